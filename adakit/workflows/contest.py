"""The one path of every run: warm up, train source only and each candidate from there, and assess them all.

`run`, `--from` and `adapt` differ only in where the network and the feeds come from, and in where phases are kept.
"""

import functools

from adakit.features.feeds import Feed
from adakit.features.run_feeds import Feeds
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.selection.assessor import Assessor
from adakit.selection.choice import ORACLE, SOURCE_ONLY
from adakit.selection.lessons import Lesson, plan_lessons
from adakit.selection.stages import nearest_first, split_into_stages
from adakit.selection.teacher import Teacher, teachers_estimate
from adakit.settings import Settings
from adakit.tasks.contract import Task
from adakit.training.loop import Trainer
from adakit.training.schedule import WARM_UP, Phase
from adakit.workflows.candidates import build_methods, candidates, uses_estimate
from adakit.workflows.phases import Phases, stage_name
from adakit.workflows.schedules import schedule_of


class Contest:
    """A network that `is_trained` is its own baseline, just as it is. For any other, source only is trained.

    With a `teacher`, the target's feeds carry its labels.
    """

    def __init__(
        self,
        settings: Settings,
        task: Task,
        network: Network,
        feeds: Feeds,
        phases: Phases,
        is_trained: bool,
        teacher: Teacher | None = None,
    ) -> None:
        self.settings, self.task, self.network, self.feeds, self.phases = settings, task, network, feeds, phases
        self.is_trained, self.teacher, self.schedule = is_trained, teacher, schedule_of(settings)
        self.candidates = candidates(settings, task.name)

    def hold(self) -> Assessor:
        """Afterwards, `phases` can restore any model by its name."""
        if self.is_trained:
            self.phases.complete(SOURCE_ONLY, functools.partial(self._trainer, Phase(SOURCE_ONLY, range(0), None)))
        warm_up = Phase(WARM_UP, range(self.schedule.warmup_steps), self.feeds.source)
        self.phases.complete(WARM_UP, functools.partial(self._trainer, warm_up))
        self.targets = self._targets()
        assessor = Assessor(self.settings, self.task, self.network, self.feeds, self.targets[:-1], self.phases.callback)

        self._train_on_labels(SOURCE_ONLY, self.feeds.source)
        teaches = any(map(uses_estimate, self.candidates.values()))
        lesson, rehearsals = plan_lessons(self.task, self.network, self.feeds, self.targets, self.schedule, teaches)
        assessor.estimate = lesson.estimates[self.feeds.validation]
        assessor.assess(SOURCE_ONLY)
        if self.teacher and (taught := teachers_estimate(self.teacher, assessor)):
            assessor.estimate, assessor.trusts_teacher = taught, True
        assessor.validate(SOURCE_ONLY)
        for fold, _ in rehearsals:
            assessor.assess_fold(SOURCE_ONLY, fold)

        for name in self.candidates:
            self._train_candidate(name, name, lesson)
            assessor.assess(name)
            assessor.validate(name)
            for stage in range(len(self.targets) - 1):
                self.phases.restore(stage_name(name, stage))
                assessor.assess_stage(name)
            for fold, rehearsal in rehearsals:
                self._train_candidate(name, fold.phase_name(name), rehearsal)
                assessor.assess_fold(name, fold)

        if self.feeds.oracle:
            self._train_on_labels(ORACLE, self.feeds.oracle)
            assessor.assess(ORACLE)
        return assessor

    def _targets(self) -> list[Feed]:
        """The domains that a candidate passes through."""
        source, target = self.feeds.source, self.feeds.target
        if self.settings.stages == 1 or source is None:
            return [*self.feeds.via, target]
        order = ranks.from_main(lambda: nearest_first(self.network, source, target))
        return [*self.feeds.via, *split_into_stages(target, order, self.settings.stages)]

    def _trainer(self, phase: Phase) -> Trainer:
        return Trainer(self.network, self.task, self.schedule, phase)

    def _train_on_labels(self, name: str, labelled: Feed | None) -> None:
        def start() -> Trainer:
            self.phases.restore(WARM_UP)
            return self._trainer(Phase(name, self.schedule.after_warm_up, labelled))

        self.phases.complete(name, start)

    def _train_candidate(self, candidate: str, phase_name: str, lesson: Lesson) -> None:
        def start() -> Trainer:
            self.phases.restore(WARM_UP)
            names = self.candidates[candidate]
            methods = build_methods(self.settings, names, self.task, self.network, lesson.estimates)
            phase = Phase(phase_name, lesson.schedule.after_warm_up, lesson.labelled, self.targets, methods)
            return Trainer(self.network, self.task, lesson.schedule, phase)

        self.phases.complete(phase_name, start)
