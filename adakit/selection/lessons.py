"""What the candidates learn from, and how they are scored on the few target labels that they also train on.

For that, each candidate rehearses twice, each time without half of those labels, which then score it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adakit.data.image_set import ImageSet
from adakit.data.run_data import RunData
from adakit.features.feeds import Blend, Feed, Subset
from adakit.features.run_feeds import Feeds
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.selection.estimator import Estimator, classes_in_turn
from adakit.training.schedule import Schedule
from adakit.training.target_estimate import Estimate


@dataclass(frozen=True)
class Lesson:
    labelled: Feed | None
    estimates: Mapping[Feed, Estimate]
    schedule: Schedule


@dataclass(frozen=True)
class Fold:
    """Indices of the labelled target images."""

    number: int
    training: list[int]
    scored: list[int]

    def phase_name(self, candidate: str) -> str:
        return f"{candidate} rehearsal {self.number}"


def plan_lessons(
    network: Network, data: RunData, feeds: Feeds, targets: Sequence[Feed], schedule: Schedule, teaches: bool
) -> tuple[Lesson, list[tuple[Fold, Lesson]]]:
    """The candidates' lesson and their rehearsals. `network` is source only.

    The validation images always get an estimate. The `targets` get one too if a method `teaches` it.
    """
    order = classes_in_turn([data.source.items[index].index for index in data.training])
    estimator = Estimator(network, Subset(feeds.source, order) if feeds.source else None)
    waypoints, taught = targets[:-1], targets[-1:] if teaches else []

    def lesson(few: Feed | None, ends: Sequence[Feed], schedule: Schedule) -> Lesson:
        estimates = ranks.from_main(lambda: estimator.along(waypoints, ends, few))
        by_feed = dict(zip([*waypoints, *ends], estimates, strict=True))
        if feeds.styled and few and network.input_rows:
            return Lesson(Blend(feeds.styled, few, network.input_rows), by_feed, schedule)
        return Lesson(few or feeds.styled, by_feed, schedule)

    whole = lesson(feeds.few, list(dict.fromkeys([feeds.validation[1], *taught])), schedule)
    if feeds.few is None:
        return whole, []
    short = _halved(schedule, len(targets))
    halves = _folds(data.target_labelled)
    return whole, [(fold, lesson(Subset(feeds.few, fold.training), taught, short)) for fold in halves]


def _folds(labelled: ImageSet) -> list[Fold]:
    """Each class is shared between the halves. Copies of a picture stay in one, and a single picture makes no folds."""
    by_class = sorted(labelled.items, key=lambda item: item.index or 0)
    pictures = list(dict.fromkeys(item.facts.digest for item in by_class))
    if len(pictures) < 2:
        return []
    first_half = set(pictures[::2])
    first = [index for index, item in enumerate(labelled.items) if item.facts.digest in first_half]
    second = [index for index, item in enumerate(labelled.items) if item.facts.digest not in first_half]
    return [Fold(1, first, second), Fold(2, second, first)]


def _halved(schedule: Schedule, stages: int) -> Schedule:
    """Half the adapting steps, so that both rehearsals together cost what the candidate does."""
    adapting = max(stages, (schedule.steps - schedule.warmup_steps) // 2)
    return dataclasses.replace(schedule, steps=schedule.warmup_steps + adapting)
