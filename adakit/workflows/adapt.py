"""Adapting a caller's own `nn.Module` on their own torch datasets."""

import contextlib
import copy
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from adakit.errors import InputError
from adakit.features.run_feeds import Feeds
from adakit.features.torch_datasets import dataset_feeds, stacked_inputs
from adakit.labels.classes import ClassMap
from adakit.model.backbone import Recipe, mark_pretrained
from adakit.model.cuts import CutPoints
from adakit.model.last_layers import with_outputs
from adakit.model.network import Network
from adakit.plugin.fit import base_tasks, provides
from adakit.runtime.callbacks import Callback, Callbacks
from adakit.runtime.devices import training_on
from adakit.runtime.guest import as_guest
from adakit.selection.assessor import score_network
from adakit.selection.results import summarise
from adakit.selection.scoring import is_near_chance
from adakit.settings import Settings, load_settings
from adakit.store.folder import RunFolder
from adakit.tasks.contract import Task, create_task
from adakit.workflows.candidates import candidates, try_methods
from adakit.workflows.contest import Contest
from adakit.workflows.phases import PhasesInMemory
from adakit.workflows.schedules import speed_up, with_schedule

log = logging.getLogger("adakit")
_SETTINGS = (
    "task method loss disc extra lambda set validator guard freeze pretrained ignore_index steps warmup_steps "
    "batch_size lr clip batchnorm seed device callback out accumulate precision compile plugin"
).split()


@as_guest()
def adapt(
    model: nn.Module, source: Any, target: Any, split: str, *, callbacks: Sequence[Callback] = (), **settings: Any
) -> nn.Module:
    """An adapted copy of `model`, in evaluation mode and on the same device. The original is left as it is.

    `source` yields `(input, label)` and `target` yields inputs, or tuples that start with one. `split` and `freeze`
    are module paths. Give `pretrained=False` for a model that is not trained yet.

    If the evidence does not back the adapted weights, the copy has the baseline's. `guard=False` always returns the
    adapted ones. The verdict goes to the logger `adakit`, and the results to each callback's `on_finish`.
    """
    chosen = _checked_settings(settings)
    if not (len(source) and len(target)):
        raise InputError("The source and the target each need at least one image.")
    with training_on(chosen.device, chosen.precision) as device:
        network = _network_of(model, source, split, chosen, device)
        task = _task_of(network, chosen)
        feeds = dataset_feeds(source, target, network, task, chosen.ignore_index)
        chosen = with_schedule(chosen, Recipe(), len(source))
        speed_up(network, chosen, len(candidates(chosen, task.name)))
        try_methods(chosen, task, network)

        with _started(chosen, callbacks) as callback:
            needs_no_baseline = not chosen.guard  # it could never be returned, so none is trained
            is_trained = needs_no_baseline or (chosen.pretrained and _knows_the_source(task, network, feeds))
            phases = PhasesInMemory(network, callback)
            results = summarise(Contest(chosen, task, network, feeds, phases, is_trained).hold(), is_trained)
            phases.restore(results["delivered"]["candidate"])
            log.info("%s", results["verdict"])
            callback.on_finish(results)
    adapted = copy.deepcopy(model)
    adapted.load_state_dict(network.trained_state(), strict=False)
    return adapted.eval()


def _checked_settings(keywords: Mapping[str, Any]) -> Settings:
    settings = load_settings(None, **{"method": "adversarial", **keywords})
    for name in keywords:
        if name.rstrip("_") not in _SETTINGS:
            raise InputError(f"adapt does not take {name!r}. It takes: {', '.join(_SETTINGS)}.")
    return settings


def _network_of(model: nn.Module, source: Any, split: str, settings: Settings, device: torch.device) -> Network:
    working = copy.deepcopy(model).to(device, torch.float32)
    if not any(weight.requires_grad for weight in working.parameters()):  # set up for inference
        working.requires_grad_(True)
    if settings.pretrained:
        mark_pretrained(*working.parameters())
    example = stacked_inputs([source[index % len(source)] for index in range(3)], device)
    points = CutPoints(working, {}, example[:2])
    rebuild = functools.partial(with_outputs, working, example[:2])
    return Network(working, points.path(split), points.frozen_path(settings.freeze or "none"), example, rebuild)


def _task_of(network: Network, settings: Settings) -> Task:
    """The one that was named, or else the first whose outputs have the network's shape."""
    outputs, *grid = network.output_shape
    kind = "maps" if grid else "vectors"
    name = settings.task or next(task for task in base_tasks() if provides(task, kind))
    if not provides(name, kind):
        raise InputError(f"The model's outputs have the shape {tuple(network.output_shape)}, which {name} cannot use.")
    indices = tuple(range(outputs))
    return create_task(ClassMap(name, tuple(map(str, indices)), indices), settings.set)


def _knows_the_source(task: Task, network: Network, feeds: Feeds) -> bool:
    """A pretrained trunk under a new head does not, and would make a useless baseline."""
    held_out = feeds.tests.get("source")
    return held_out is not None and not is_near_chance(score_network(task, network, held_out, Callback()))


@contextlib.contextmanager
def _started(settings: Settings, callbacks: Sequence[Callback]) -> Iterator[Callback]:
    """adapt itself writes nothing, so there is a folder only if a callback asks for one, by defining `on_start`."""
    callback = Callbacks([*callbacks, *(settings.create("callback", name) for name in settings.callback)])
    try:
        if any(type(member).on_start is not Callback.on_start for member in callback.members):
            folder = RunFolder.new(settings.out).path
            folder.mkdir(parents=True, exist_ok=True)
            callback.on_start(folder)
        yield callback
    finally:
        callback.on_end()
