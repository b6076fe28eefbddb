"""A whole run: warm up, train source only and each candidate from there, score them, and save one."""

import dataclasses
import functools
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adakit.data.run_data import read_run_data
from adakit.errors import InputError
from adakit.features.feeds import Feed
from adakit.features.planner import FeedPlanner
from adakit.features.run_feeds import prepare_feeds
from adakit.reporting.diagnoses import diagnose, symptoms_of
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback, Callbacks
from adakit.runtime.devices import choose_device
from adakit.selection.assessor import Assessor
from adakit.selection.choice import SOURCE_ONLY
from adakit.selection.lessons import Lesson, plan_lessons
from adakit.selection.scoring import free_space_indices
from adakit.selection.stages import nearest_first, require_orderable, split_into_stages
from adakit.settings import Settings
from adakit.store.earlier_run import EarlierRun
from adakit.store.folder import RunFolder, write_versioned
from adakit.store.results import ORACLE, summarise
from adakit.store.saved_model import ModelCard, save_model
from adakit.store.shared_phases import SharedPhases
from adakit.tasks import Task
from adakit.training.loop import Trainer
from adakit.training.schedule import WARM_UP, Phase
from adakit.workflows.candidates import candidates, takes_plain_target, uses_estimate
from adakit.workflows.checkpoints import Checkpoints, stage_name
from adakit.workflows.setup import build_methods, build_network, schedule_of, speed_up, with_schedule

log = logging.getLogger("adakit")


class Job:
    """Everything that can refuse the input happens on construction, before any file is written."""

    def __init__(self, settings: Settings, callbacks: Sequence[Callback], revision: int | None = None) -> None:
        self.began = time.monotonic()
        named = (settings.create("callback", name) for name in settings.callback)
        self.callback = Callbacks([*callbacks, *named] if ranks.rank() == 0 else [])
        device = choose_device(settings.device)
        earlier = EarlierRun(settings.from_) if settings.from_ else None
        self.data = data = read_run_data(settings, self.callback, earlier.card.classes if earlier else None)
        self.task, self.candidates = Task(data.classes.task), candidates(settings, data.classes.task)
        free_space_indices(data.classes, settings.free_space)
        if settings.stages > 1:
            require_orderable(bool(data.source), len(data.target))
        self.backbone, self.network, settings = build_network(settings, data, device, earlier, revision)
        settings = dataclasses.replace(settings, task=self.task.name)
        self.settings = with_schedule(settings, self.backbone.recipe, len(data.training))
        self.schedule = schedule_of(self.settings)
        if data.source and data.target_labelled and self.network.input_rows is None:
            raise InputError("--target-labelled needs batches that can be joined: choose another --freeze.")
        speed_up(self.network, self.settings, len(self.candidates))
        self.planner = FeedPlanner(self.settings, self.backbone, self.network, self.callback)
        self.inputs = data.fingerprints() | {"frozen trunk": self.planner.trunk.weights_key}
        self.warnings = data.overlaps()
        for warning in self.warnings:
            log.warning("%s", warning)
        log.info(
            "%s of %d classes at %s: %s, split at %s, frozen up to: %s. %d steps on %s.",
            self.task.name.capitalize(), len(data.classes.names), settings.image_size, settings.backbone,
            settings.split, settings.freeze, self.schedule.steps, device,
        )  # fmt: skip

    def complete(self, folder: RunFolder, shared: Path | None = None) -> dict[str, Any]:
        """Runs that are given the same `shared` folder train a phase that they have in common only once."""
        ranks.from_main(lambda: folder.require_same_inputs(self.inputs))
        self.callback.on_start(folder.path)
        common = SharedPhases(shared, self.settings, self.inputs) if shared else None
        self.checkpoints = Checkpoints(folder, self.network, self.settings, self.callback, self.began, common)
        try:
            plain_target = all(takes_plain_target(methods, self.task.name) for methods in self.candidates.values())
            # The same whatever the method, so that runs that differ only in that share their views and baseline.
            draws = 2 * self.schedule.steps * self.schedule.batch_size
            self.feeds = prepare_feeds(self.data, self.planner, draws, plain_target)
            assessor = self._train_all()
            results = ranks.from_main(lambda: self._deliver(folder, assessor))
        except KeyboardInterrupt:
            log.warning("Stopped. Continue with: adakit resume %s", folder.path)
            raise
        self.callback.on_finish(results)
        return results | {"run": str(folder.path)}

    def _train_all(self) -> Assessor:
        checkpoints = self.checkpoints
        checkpoints.complete(WARM_UP, functools.partial(self._start, WARM_UP))
        self.targets = self._targets()
        assessor = Assessor(self.settings, self.data, self.feeds, self.planner, self.targets[:-1])
        checkpoints.complete(SOURCE_ONLY, functools.partial(self._start, SOURCE_ONLY))
        teaches = any(map(uses_estimate, self.candidates.values()))
        lesson, rehearsals = plan_lessons(self.network, self.data, self.feeds, self.targets, self.schedule, teaches)
        assessor.estimate = lesson.estimates[assessor.target]
        assessor.assess(SOURCE_ONLY, validate=True)
        for fold, _ in rehearsals:
            assessor.assess_fold(SOURCE_ONLY, fold)
        for name in self.candidates:
            self._teach(name, name, lesson)
            assessor.assess(name, validate=True)
            for stage in range(len(self.targets) - 1):
                checkpoints.restore(stage_name(name, stage))
                assessor.assess_stage(name)
            for fold, rehearsal in rehearsals:
                self._teach(name, fold.phase_name(name), rehearsal)
                assessor.assess_fold(name, fold)
        if self.feeds.oracle:
            checkpoints.complete(ORACLE, functools.partial(self._start, ORACLE))
            assessor.assess(ORACLE, validate=False)
        return assessor

    def _targets(self) -> list[Feed]:
        """The domains that a candidate passes through."""
        source, target = self.feeds.source, self.feeds.target
        if self.settings.stages == 1 or source is None:
            return [*self.feeds.via, target]
        order = ranks.from_main(lambda: nearest_first(self.network, source, target))
        return [*self.feeds.via, *split_into_stages(target, order, self.settings.stages)]

    def _start(self, name: str) -> Trainer:
        feeds, steps = self.feeds, range(self.schedule.warmup_steps, self.schedule.steps)
        if name != WARM_UP:
            self.checkpoints.restore(WARM_UP)
        if name == WARM_UP:
            phase = Phase(name, range(steps.start), feeds.source)
        elif name == SOURCE_ONLY:  # the baseline of a continued model is that model as it is
            phase = Phase(name, range(0) if self.settings.from_ else steps, feeds.source)
        else:
            phase = Phase(name, steps, feeds.oracle)
        return Trainer(self.network, self.task, self.schedule, phase)

    def _teach(self, candidate: str, phase_name: str, lesson: Lesson) -> None:
        def start() -> Trainer:
            self.checkpoints.restore(WARM_UP)
            names, steps = self.candidates[candidate], range(lesson.schedule.warmup_steps, lesson.schedule.steps)
            methods = build_methods(self.settings, names, self.task.name, self.network, lesson.estimates)
            phase = Phase(phase_name, steps, lesson.labelled, self.targets, methods)
            return Trainer(self.network, self.task, lesson.schedule, phase)

        self.checkpoints.complete(phase_name, start)

    def _deliver(self, folder: RunFolder, assessor: Assessor) -> dict[str, Any]:
        def restore(name: str) -> None:
            self.network.load_trained_state(self.checkpoints.snapshots.load(name)["network"])

        results = summarise(self.task, assessor)
        results["warnings"] = self.warnings
        adapted = results["adapted"]["candidate"]
        results["diagnoses"] = diagnose(symptoms_of(assessor, adapted, folder.read_metrics()))
        restore(results["delivered"]["candidate"])
        save_model(folder.path, self.backbone, ModelCard.of(self.settings, self.backbone, self.data.classes))
        if self.settings.report:
            from adakit.reporting import page, samples  # matplotlib is slow to import

            try:
                samples.save(folder, assessor, adapted, restore)
                page.write_report(folder, results)
            except Exception as error:  # a picture must not cost the model
                log.warning("The report could not be made: %r", error)
        results["seconds"] = round(self.checkpoints.seconds, 1)
        write_versioned(folder.results, results)
        return results
