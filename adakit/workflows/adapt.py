"""Adapting a user's own `nn.Module` on their own torch datasets."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from adakit.data.classes import IGNORED
from adakit.errors import InputError
from adakit.features.feeds import Feed, Subset
from adakit.features.torch_datasets import LabelledFeed, UnlabelledFeed, stacked_inputs
from adakit.model.backbone import Recipe, mark_pretrained
from adakit.model.cuts import CutPoints
from adakit.model.last_layers import with_outputs
from adakit.model.network import Network
from adakit.runtime.callbacks import Callback, Callbacks
from adakit.runtime.devices import training_on
from adakit.runtime.guest import as_guest
from adakit.runtime.randomness import batch_indices
from adakit.selection.estimator import Estimator
from adakit.settings import Settings, load_settings
from adakit.store.folder import RunFolder
from adakit.tasks import Task, require_finite
from adakit.training.loop import Trainer
from adakit.training.schedule import WARM_UP, Phase
from adakit.training.target_estimate import Estimate
from adakit.workflows.candidates import candidates, uses_estimate
from adakit.workflows.setup import build_methods, schedule_of, speed_up, with_schedule

_SETTINGS = (
    "method loss disc extra lambda set freeze pretrained ignore_index steps warmup_steps batch_size lr clip "
    "batchnorm seed device callback out accumulate precision compile plugin"
).split()


@as_guest()
def adapt(
    model: nn.Module, source: Any, target: Any, split: str, *, callbacks: Sequence[Callback] = (), **settings: Any
) -> nn.Module:
    """An adapted copy of `model`, in evaluation mode and on the same device. The original is left as it is.

    `source` yields `(input, class index or mask)` and `target` yields inputs, or tuples that start with one.
    `split` and `freeze` are module paths. Give `pretrained=False` for a model that is not trained yet.
    """
    chosen = load_settings(None, **{"method": "adversarial"} | settings)
    for name in settings:
        if name.rstrip("_") not in _SETTINGS:
            raise InputError(f"adapt does not take {name!r}. It takes: {', '.join(_SETTINGS)}.")
    if not (len(source) and len(target)):
        raise InputError("The source and the target each need at least one image.")
    with training_on(chosen.device, chosen.precision) as device:
        working = copy.deepcopy(model).to(device, torch.float32)
        if not any(weight.requires_grad for weight in working.parameters()):  # set up for inference
            working.requires_grad_(True)
        if chosen.pretrained:
            mark_pretrained(*working.parameters())
        example = stacked_inputs([source[index % len(source)] for index in range(3)], device)
        points = CutPoints(working, {}, example[:2])
        rebuild = functools.partial(with_outputs, working, example[:2])
        network = Network(working, points.path(split), points.frozen_path(chosen.freeze or "none"), example, rebuild)
        _train(network, source, target, chosen, callbacks)
    require_finite(torch.stack([weight.detach().sum() for weight in working.parameters()]))
    adapted = copy.deepcopy(model)
    adapted.load_state_dict(network.trained_state(), strict=False)
    return adapted.eval()


def _train(network: Network, source: Any, target: Any, settings: Settings, callbacks: Sequence[Callback]) -> None:
    task = Task("classification" if len(network.output_shape) == 1 else "segmentation")
    (names, *others) = candidates(settings, task.name).values()
    if others:
        raise InputError("adapt trains one candidate: name its methods, such as method='mcc'.")
    ignored = 255 if task.name == "segmentation" and network.output_shape[0] <= 255 else IGNORED
    labelled = LabelledFeed(source, network, ignored if settings.ignore_index is None else settings.ignore_index)
    settings = with_schedule(settings, Recipe(), len(source))
    schedule = schedule_of(settings)
    speed_up(network, settings, candidates=0)
    methods = functools.partial(build_methods, settings, names, task.name, network)
    methods()  # so that a bad choice is refused before the warm-up
    with _started(settings, callbacks) as callback:
        Trainer(network, task, schedule, Phase(WARM_UP, range(schedule.warmup_steps), labelled)).run(callback)
        steps = range(schedule.warmup_steps, schedule.steps)
        unlabelled: Feed = UnlabelledFeed(target, network)
        estimates = _estimates(network, labelled, unlabelled) if uses_estimate(names) else {}
        phase = Phase("+".join(names), steps, labelled, [unlabelled], methods(estimates))
        Trainer(network, task, schedule, phase).run(callback)


def _estimates(network: Network, source: Feed, target: Feed) -> dict[Feed, Estimate]:
    """A dataset may be sorted by class, and the estimator takes any stretch of a feed for a fair sample."""
    source_order, target_order = (batch_indices(len(feed), len(feed), 0) for feed in (source, target))
    (shuffled,) = Estimator(network, Subset(source, source_order)).along([], [Subset(target, target_order)])
    return {target: Estimate(shuffled.probabilities[torch.tensor(target_order).argsort()], shuffled.evenness)}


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
