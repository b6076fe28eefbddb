"""A whole run: check the data, warm up, train source only and the method, score both, save one."""

import dataclasses
import functools
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adakit.callbacks import Callback, Callbacks
from adakit.data.feeds import Subset
from adakit.devices import choose_device
from adakit.errors import InputError
from adakit.randomness import private_generators
from adakit.runs.checkpoints import Checkpoints
from adakit.runs.data import read_run_data
from adakit.runs.folder import FORMAT, RunFolder, read_versioned, write_versioned
from adakit.runs.model import ModelCard, save_model
from adakit.runs.scoring import free_space_indices, score
from adakit.runs.setup import build_methods, build_network, schedule_of, with_data, with_schedule
from adakit.runs.supply import Supply
from adakit.runs.verdict import verdict
from adakit.settings import Settings, load_settings
from adakit.tasks import Task
from adakit.training.loop import Phase, Trainer

log = logging.getLogger("adakit")
_WARM_UP = "warm-up"


def run(
    config: str | os.PathLike[str] | None = None, *, callbacks: Sequence[Callback] = (), **settings: Any
) -> dict[str, Any]:
    """Adapt a model and write a run folder. Returns what results.json holds, and the folder's path as "run".

    Keywords are the flags of `adakit run`, with underscores; they override the TOML file `config`.
    """
    chosen = with_data(load_settings(config, **settings))
    folder = RunFolder.new(chosen.out)
    with private_generators():
        prepared = _Run(chosen, callbacks)
        with folder.locked():
            folder.require_unused()
            folder.write_config(prepared.settings)
            return prepared.complete(folder)


def resume(run: str | os.PathLike[str], *, callbacks: Sequence[Callback] = ()) -> dict[str, Any]:
    """Continue a stopped run to the weights that it would have reached. A finished run just returns its results."""
    folder = RunFolder(Path(run).absolute())
    if not folder.config.is_file():
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    if not folder.results.exists() or folder.state.exists():
        with private_generators(), folder.locked():
            if not folder.results.exists():
                return _Run(load_settings(folder.config), callbacks).complete(folder)
    return read_versioned(folder.results) | {"run": str(folder.path)}


class _Run:
    """Everything that can refuse the input happens on construction, before any file is written."""

    def __init__(self, settings: Settings, callbacks: Sequence[Callback]) -> None:
        self.began = time.monotonic()
        self.callback = Callbacks([*callbacks, *(settings.create("callback", name) for name in settings.callback)])
        device = choose_device(settings.device)
        self.data = data = read_run_data(settings, self.callback)
        self.task = Task(data.classes.task)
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
            "%s, %d classes: %d source and %d target images at %s. %s, split at %s, frozen: %s. %d steps on %s.",
            self.task.name.capitalize(), len(data.classes.names), len(data.source), len(data.target),
            settings.image_size, settings.backbone, settings.split, settings.freeze, self.schedule.steps, device,
        )  # fmt: skip

    def complete(self, folder: RunFolder) -> dict[str, Any]:
        folder.require_same_inputs(self.data.fingerprints() | {"frozen trunk": self.supply.trunk_key})
        checkpoints = Checkpoints(folder, self.network, self.settings.checkpoint_seconds, self.callback, self.began)
        try:
            scores = self._train_and_score(checkpoints)
            checkpoints.restore("adapted")
            save_model(folder.path, self.backbone, ModelCard.of(self.settings, self.backbone, self.data.classes))
            results = self._results(scores, checkpoints.seconds)
            write_versioned(folder.results, results)
        except KeyboardInterrupt:
            log.warning("Stopped. Continue with: adakit resume %s", folder.path)
            raise
        self.callback.on_finish(results)
        return results | {"run": str(folder.path)}

    def _train_and_score(self, checkpoints: Checkpoints) -> dict[str, dict[str, Any]]:
        data, schedule = self.data, self.schedule
        adapting = range(schedule.warmup_steps, schedule.steps)
        draws = len(adapting) * schedule.batch_size
        whole_source = self.supply.for_training(data.source, draws + schedule.steps * schedule.batch_size)
        source = Subset(whole_source, data.training)

        def start(name: str) -> Trainer:
            if name == _WARM_UP:
                return Trainer(self.network, self.task, schedule, Phase(name, range(adapting.start), source))
            checkpoints.restore(_WARM_UP)
            phase = Phase(name, adapting, source)
            if name == "adapted":
                target = self.supply.for_training(data.target, draws)
                methods = build_methods(self.settings, self.task.name, len(data.classes.names), self.network)
                phase = Phase(name, adapting, source, target, methods)
            elif name == "oracle" and data.oracle:
                phase = Phase(name, adapting, self.supply.for_training(data.oracle, draws))
            return Trainer(self.network, self.task, schedule, phase)

        tests: dict[str, Any] = {}
        if data.held_out:
            tests["source"] = data.source.subset(data.held_out), Subset(whole_source, data.held_out)
        for domain, images in (("source", data.source_test), ("target", data.target_test)):
            if images:
                tests[domain] = images, self.supply.for_scoring(images)
        checkpoints.complete(_WARM_UP, functools.partial(start, _WARM_UP))
        scores = {}
        for name in ("source_only", "adapted", *(["oracle"] if data.oracle else [])):
            checkpoints.complete(name, functools.partial(start, name))
            scores[name] = {domain: self._score(*test) for domain, test in tests.items()}
        return scores

    def _score(self, images: Any, feed: Any) -> dict[str, Any]:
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

    def _results(self, scores: dict[str, dict[str, Any]], seconds: float) -> dict[str, Any]:
        metric = self.task.metric
        rows = {
            name: {domain: own[domain][metric] if domain in own else None for domain in ("source", "target")}
            for name, own in scores.items()
        }
        results = {
            "format": FORMAT,
            "task": self.task.name,
            "metric": metric,
            "seconds": round(seconds, 1),
            "source_only": rows["source_only"],
            "adapted": rows["adapted"],
            "delivered": rows["adapted"] | {"candidate": "+".join(self.settings.method)},
            "oracle": rows.get("oracle"),
            "synthetic": self.data.synthetic,
            "details": scores,
            "warnings": self.warnings,
            "skipped": self.data.skipped,
        }
        return results | {"verdict": verdict(results)}
