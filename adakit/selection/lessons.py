"""What the candidates learn from, and how they are scored on the few target labels that they also train on.

For that, each candidate rehearses twice, each time without half of those labels, which then score it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adakit.features.feeds import Blend, Feed, Subset
from adakit.features.run_feeds import Feeds, Fold
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.selection.estimator import Estimator
from adakit.selection.evidence import observe
from adakit.tasks.contract import Task
from adakit.training.schedule import Schedule
from adakit.training.target_estimate import Estimate


@dataclass(frozen=True)
class Lesson:
    labelled: Feed | None
    estimates: Mapping[Feed, Estimate]
    schedule: Schedule


def plan_lessons(
    task: Task, network: Network, feeds: Feeds, targets: Sequence[Feed], schedule: Schedule, teaches: bool
) -> tuple[Lesson, list[tuple[Fold, Lesson]]]:
    """The candidates' lesson and their rehearsals. `network` is source only.

    The validation images always get an estimate. The `targets` get one too if a method `teaches` it.
    """
    waypoints, taught = targets[:-1], targets[-1:] if teaches else []

    def estimates_of(ends: Sequence[Feed], few: Feed | None) -> list[Estimate]:
        if task.has_classes:
            return Estimator(network, feeds.source_by_class).along(waypoints, ends, few)
        return [_abstaining(task, network, feed) for feed in (*waypoints, *ends)]

    def lesson(few: Feed | None, ends: Sequence[Feed], schedule: Schedule) -> Lesson:
        estimates = ranks.from_main(lambda: estimates_of(ends, few))
        by_feed = dict(zip([*waypoints, *ends], estimates, strict=True))
        if feeds.styled and few and network.input_rows:
            return Lesson(Blend(feeds.styled, few, network.input_rows), by_feed, schedule)
        return Lesson(few or feeds.styled, by_feed, schedule)

    few = feeds.few.feed if feeds.few else None
    whole = lesson(few, list(dict.fromkeys([feeds.validation, *taught])), schedule)
    if few is None:
        return whole, []
    short = _halved(schedule, len(targets))
    return whole, [(fold, lesson(Subset(few, fold.training), taught, short)) for fold in feeds.folds]


def _abstaining(task: Task, network: Network, feed: Feed) -> Estimate:
    """Classes form clusters, which unlabelled images reveal. Other outputs have nothing of the kind to go by."""
    return Estimate(observe(network, feed, as_rows=task.rows).probabilities, evenness=0.0, abstains=True)


def _halved(schedule: Schedule, stages: int) -> Schedule:
    """Half the adapting steps, so that both rehearsals together cost what the candidate does."""
    adapting = max(stages, (schedule.steps - schedule.warmup_steps) // 2)
    return dataclasses.replace(schedule, steps=schedule.warmup_steps + adapting)
