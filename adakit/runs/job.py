"""A whole run: warm up, train source only and each candidate from there, score them, and save one."""

import dataclasses
import functools
import logging
import time
from collections.abc import Sequence
from typing import Any

from adakit.callbacks import Callback, Callbacks
from adakit.data.feeds import Feed, Subset
from adakit.data.image_set import ImageSet
from adakit.devices import choose_device
from adakit.runs.candidates import SOURCE_ONLY, candidates, validate
from adakit.runs.checkpoints import Checkpoints
from adakit.runs.data import read_run_data
from adakit.runs.folder import RunFolder, write_versioned
from adakit.runs.model import ModelCard, save_model
from adakit.runs.results import ORACLE, summarise
from adakit.runs.scoring import free_space_indices, require_finite, score
from adakit.runs.setup import build_methods, build_network, schedule_of, with_schedule
from adakit.runs.supply import Supply
from adakit.settings import Settings
from adakit.tasks import Task
from adakit.training.evidence import Evidence, observe
from adakit.training.loop import WARM_UP, Phase, Trainer

log = logging.getLogger("adakit")


class Job:
    """Everything that can refuse the input happens on construction, before any file is written."""

    def __init__(self, settings: Settings, callbacks: Sequence[Callback]) -> None:
        self.began = time.monotonic()
        self.callback = Callbacks([*callbacks, *(settings.create("callback", name) for name in settings.callback)])
        device = choose_device(settings.device)
        self.data = data = read_run_data(settings, self.callback)
        self.task, self.candidates = Task(data.classes.task), candidates(settings, data.classes.task)
        free_space_indices(data.classes, settings.free_space)
        self.backbone, self.network, settings = build_network(settings, data, device)
        settings = dataclasses.replace(settings, task=self.task.name)
        self.settings = with_schedule(settings, self.backbone.recipe, len(data.training))
        self.schedule = schedule_of(self.settings)
        self.supply = Supply(self.settings, self.backbone, self.network, self.callback)
        self.warnings = data.overlaps()
        for warning in self.warnings:
            log.warning("%s", warning)
        log.info(
            "%s of %d classes at %s: %s, split at %s, frozen up to: %s. %d steps on %s.",
            self.task.name.capitalize(), len(data.classes.names), settings.image_size, settings.backbone,
            settings.split, settings.freeze, self.schedule.steps, device,
        )  # fmt: skip

    def complete(self, folder: RunFolder) -> dict[str, Any]:
        folder.require_same_inputs(self.data.fingerprints() | {"frozen trunk": self.supply.weights_key})
        checkpoints = Checkpoints(folder, self.network, self.settings.checkpoint_seconds, self.callback, self.began)
        try:
            self._prepare_feeds()
            scores, validation = self._train_all(checkpoints)
            facts = {"synthetic": self.data.synthetic, "warnings": self.warnings, "skipped": self.data.skipped}
            results = summarise(self.task, scores, validation, **facts)
            checkpoints.restore(results["delivered"]["candidate"])
            save_model(folder.path, self.backbone, ModelCard.of(self.settings, self.backbone, self.data.classes))
            results["seconds"] = round(checkpoints.seconds, 1)
            write_versioned(folder.results, results)
        except KeyboardInterrupt:
            log.warning("Stopped. Continue with: adakit resume %s", folder.path)
            raise
        self.callback.on_finish(results)
        return results | {"run": str(folder.path)}

    def _prepare_feeds(self) -> None:
        data, supply, schedule = self.data, self.supply, self.schedule
        draws = (schedule.steps - schedule.warmup_steps) * schedule.batch_size
        source = supply.for_training(data.source, len(self.candidates) * draws + schedule.steps * schedule.batch_size)
        self.source = Subset(source, data.training)
        self.target = supply.for_training(data.target, len(self.candidates) * draws)
        self.oracle = supply.for_training(data.oracle, draws) if data.oracle else None
        self.tests: dict[str, tuple[ImageSet, Feed]] = {}
        if data.held_out:
            self.tests["source"] = data.source.subset(data.held_out), Subset(source, data.held_out)
        for domain, images in (("source", data.source_test), ("target", data.target_test)):
            if images:
                self.tests[domain] = images, supply.for_scoring(images)

    def _train_all(self, checkpoints: Checkpoints) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each phase's scores on the test sets, and each candidate's from the validators."""
        checkpoints.complete(WARM_UP, functools.partial(self._start, WARM_UP, checkpoints))
        _, reference = observe(self.network, self.target)
        scores, validation, predictions = {}, {}, {}
        for name in (SOURCE_ONLY, *self.candidates, *([ORACLE] if self.oracle else [])):
            checkpoints.complete(name, functools.partial(self._start, name, checkpoints))
            scores[name] = {domain: self._score(*test) for domain, test in self.tests.items()}
            if name != ORACLE:
                predictions[name], _ = observe(self.network, self.target)
                require_finite(predictions[name])
                source_score = scores[name].get("source", {}).get(self.task.metric)
                evidence = Evidence(predictions[name], predictions[SOURCE_ONLY], reference, source_score)
                validation[name] = validate(self.settings, evidence)
        return scores, validation

    def _start(self, name: str, checkpoints: Checkpoints) -> Trainer:
        network, steps = self.network, range(self.schedule.warmup_steps, self.schedule.steps)
        if name == WARM_UP:
            return Trainer(network, self.task, self.schedule, Phase(name, range(steps.start), self.source))
        checkpoints.restore(WARM_UP)
        if name in self.candidates:
            methods = build_methods(self.settings, self.candidates[name], self.task.name, network)
            phase = Phase(name, steps, self.source, self.target, methods)
        else:
            phase = Phase(name, steps, self.oracle if name == ORACLE and self.oracle else self.source)
        return Trainer(network, self.task, self.schedule, phase)

    def _score(self, images: ImageSet, feed: Feed) -> dict[str, Any]:
        network = self.network
        network.eval()
        return score(
            lambda indices: network.head(network.encoder(feed.batch(indices, augmented=False)[0])),
            images,
            self.backbone.preprocessing.size,
            self.data.classes,
            self.settings.free_space,
            self.callback,
        )
