"""A run on files: from the settings to a folder with the delivered model."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adakit.data.run_data import read_run_data
from adakit.errors import InputError
from adakit.features.planner import FeedPlanner
from adakit.features.run_feeds import Feeds, prepare_feeds
from adakit.model.weights import weights_key
from adakit.reporting.diagnoses import diagnose, symptoms_of
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback, Callbacks
from adakit.runtime.devices import choose_device
from adakit.selection.assessor import Assessor
from adakit.selection.choice import SOURCE_ONLY
from adakit.selection.results import summarise
from adakit.selection.stages import require_orderable
from adakit.selection.teacher import Teacher
from adakit.settings import Settings
from adakit.store.earlier_run import EarlierRun
from adakit.store.folder import FORMAT, RunFolder, write_versioned
from adakit.store.saved_model import ModelCard, save_model, weights_of
from adakit.store.shared_phases import SharedPhases
from adakit.tasks.contract import create_task
from adakit.workflows.candidates import candidates, takes_plain_target, uses_teacher
from adakit.workflows.checkpoints import Checkpoints
from adakit.workflows.contest import Contest
from adakit.workflows.own_checks import require_skill
from adakit.workflows.schedules import schedule_of, speed_up, with_schedule
from adakit.workflows.setup import build_network
from adakit.workflows.teaching import adapted_teacher, require_teacher, taught_target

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
        self.task = create_task(data.classes, settings.set, settings.free_space)
        self.candidates = candidates(settings, self.task.name)
        self.is_taught = any(map(uses_teacher, self.candidates.values()))
        if self.is_taught:
            require_teacher(settings, self.task)
        if settings.stages > 1:
            require_orderable(bool(data.source), len(data.target))

        self.backbone, self.network, settings = build_network(settings, data, self.task, device, earlier, revision)
        settings = dataclasses.replace(settings, task=self.task.name)
        self.is_trained = bool(settings.from_ or settings.model)
        if settings.model and not earlier:
            require_skill(self.backbone, self.task, data.source, bool(settings.mean or settings.std))
            settings = dataclasses.replace(settings, warmup_steps=settings.warmup_steps or 0)
        self.settings = with_schedule(settings, self.backbone.recipe, len(data.training))
        if data.source and data.target_labelled and self.network.input_rows is None:
            raise InputError("--target-labelled needs batches that can be joined: choose another --freeze.")
        speed_up(self.network, self.settings, len(self.candidates))
        self.planner = FeedPlanner(self.settings, self.task, self.backbone, self.network, self.callback)

        self.inputs = data.fingerprints() | {"frozen trunk": self.planner.trunk.weights_key}
        if settings.model:
            self.inputs["model"] = weights_key(self.backbone.model)
        self.warnings = data.overlaps()
        self._announce()

    def complete(self, folder: RunFolder, shared: Path | None = None) -> dict[str, Any]:
        """Runs that are given the same `shared` folder train a phase that they have in common only once."""
        ranks.from_main(lambda: folder.require_same_inputs(self.inputs))
        self.callback.on_start(folder.path)
        common = SharedPhases(shared, self.settings, self.inputs) if shared else None
        self.checkpoints = Checkpoints(folder, self.network, self.settings, self.callback, self.began, common)
        try:
            teacher = adapted_teacher(self.settings, self.task, folder, self.callback) if self.is_taught else None
            feeds = self._feeds(teacher)
            contest = Contest(self.settings, self.task, self.network, feeds, self.checkpoints, self.is_trained, teacher)
            assessor = contest.hold()
            results = ranks.from_main(lambda: self._deliver(folder, assessor, teacher))
        except KeyboardInterrupt:
            log.warning("Stopped. Continue with: adakit resume %s", folder.path)
            raise
        self.callback.on_finish(results)
        return results | {"run": str(folder.path)}

    def _announce(self) -> None:
        for warning in self.warnings:
            log.warning("%s", warning)
        settings, outputs = self.settings, "classes" if self.task.has_classes else "outputs"
        job = f"{self.task.name.capitalize()} of {self.task.outputs} {outputs} at {settings.image_size}"
        split = f"split at {settings.split}" if settings.split else "not split"
        network = f"{settings.model or settings.backbone}, {split}, frozen up to: {settings.freeze}"
        log.info("%s: %s. %d steps on %s.", job, network, settings.steps, self.backbone.device)

    def _feeds(self, teacher: Teacher | None) -> Feeds:
        data, size = self.data, self.backbone.preprocessing.size
        if teacher:
            target = taught_target(teacher, self.settings, data, self.task, size, self.callback)
            data = dataclasses.replace(data, target=target)
        plain_target = all(takes_plain_target(methods, self.task.name) for methods in self.candidates.values())
        schedule = schedule_of(self.settings)
        # The same whatever the method, so that runs that differ only in that share their views and baseline.
        draws = 2 * schedule.steps * schedule.batch_size
        return prepare_feeds(data, self.planner, draws, plain_target)

    def _deliver(self, folder: RunFolder, assessor: Assessor, teacher: Teacher | None) -> dict[str, Any]:
        def restore(name: str) -> None:
            self.network.load_trained_state(self.checkpoints.snapshots.load(name)["network"])

        results: dict[str, Any] = {"format": FORMAT} | summarise(
            assessor, self.is_trained, self.data.synthetic, teacher
        )
        adapted = results["adapted"]["candidate"]
        results |= {
            "continues": self.settings.from_,
            "backbone": self.settings.backbone,
            "skipped": self.data.skipped,
            "warnings": self.warnings,
            "diagnoses": diagnose(symptoms_of(assessor, adapted, folder.read_metrics())),
        }
        restore(SOURCE_ONLY)
        baseline = weights_of(self.backbone)
        restore(results["delivered"]["candidate"])
        save_model(folder.path, self.backbone, ModelCard.of(self.settings, self.backbone, self.data.classes), baseline)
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
