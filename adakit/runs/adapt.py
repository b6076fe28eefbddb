"""Adapting a user's own `nn.Module` on their own torch datasets."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adakit.backbone import Recipe, mark_pretrained
from adakit.blame import blaming_plugins
from adakit.callbacks import Callback, Callbacks
from adakit.data.classes import IGNORED
from adakit.data.feeds import Feed
from adakit.devices import choose_device, explaining_memory, fast_kernels
from adakit.errors import InputError
from adakit.features import Features, main_tensor
from adakit.randomness import private_generators
from adakit.runs.candidates import candidates
from adakit.runs.scoring import require_finite
from adakit.runs.setup import build_methods, schedule_of, speed_up, with_schedule
from adakit.settings import load_settings
from adakit.splitting import modules_called
from adakit.tasks import Task
from adakit.training.cuts import CutPoints
from adakit.training.loop import Trainer
from adakit.training.network import Network, weight_layers
from adakit.training.schedule import WARM_UP, Phase

_SETTINGS = (
    "method loss disc extra lambda set freeze pretrained ignore_index steps warmup_steps batch_size lr clip "
    "batchnorm seed device callback accumulate precision compile plugin"
).split()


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
    callback = Callbacks([*callbacks, *(chosen.create("callback", name) for name in chosen.callback)])
    device = choose_device(chosen.device)
    working = copy.deepcopy(model).to(device)
    if chosen.pretrained:
        mark_pretrained(*working.parameters())
    with blaming_plugins(), explaining_memory(), private_generators(), fast_kernels(chosen.precision):
        example = torch.stack([_input(source[index % len(source)]) for index in range(3)]).to(device)
        points = CutPoints(working, {}, example[:2])
        rebuild = functools.partial(_with_outputs, working, example[:2])
        network = Network(working, points.path(split), points.frozen_path(chosen.freeze or "none"), example, rebuild)
        task = Task("classification" if len(network.output_shape) == 1 else "segmentation")
        (names, *others) = candidates(chosen, task.name).values()
        if others:
            raise InputError("adapt trains one candidate: name its methods, such as method='mcc'.")
        ignored = 255 if task.name == "segmentation" and network.output_shape[0] <= 255 else IGNORED
        labelled = _DatasetFeed(source, network, ignored if chosen.ignore_index is None else chosen.ignore_index)
        chosen = with_schedule(chosen, Recipe(), len(source))
        schedule = schedule_of(chosen)
        speed_up(network, chosen, candidates=0)
        methods = functools.partial(build_methods, chosen, names, task.name, network)
        methods()  # so that a bad choice is refused before the warm-up
        Trainer(network, task, schedule, Phase(WARM_UP, range(schedule.warmup_steps), labelled)).run(callback)
        steps = range(schedule.warmup_steps, schedule.steps)
        phase = Phase("+".join(names), steps, labelled, [_DatasetFeed(target, network)], methods())
        Trainer(network, task, schedule, phase).run(callback)
    require_finite(torch.stack([weight.detach().sum() for weight in working.parameters()]))
    adapted = copy.deepcopy(model)
    adapted.load_state_dict(working.state_dict())
    return adapted.eval()


def _input(item: Any) -> Tensor:
    tensor = item[0] if isinstance(item, tuple | list) else item
    if not isinstance(tensor, Tensor):
        raise InputError(f"Datasets must yield tensors as the model takes them, not {type(tensor).__name__}.")
    return tensor


class _DatasetFeed(Feed):
    """Labels are read only if there is an `ignored` index to go with them."""

    def __init__(self, dataset: Any, network: Network, ignored: int | None = None) -> None:
        self.dataset, self.network, self.ignored = dataset, network, ignored

    def __len__(self) -> int:
        return len(self.dataset)

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        items, device = [self.dataset[index] for index in indices], self.network.example.device
        with torch.no_grad():
            features = self.network.trunk(torch.stack([_input(item) for item in items]).to(device))
        if self.ignored is None:
            return features, None
        labels = torch.stack([torch.as_tensor(item[1]).squeeze(0) for item in items]).long()
        labels[labels == self.ignored] = IGNORED
        if labels.min() < IGNORED or labels.max() >= (classes := self.network.output_shape[0]):
            raise InputError(f"The source has labels outside the model's {classes} outputs; see ignore_index.")
        return features, labels.to(device)


def _with_outputs(model: nn.Module, example: Tensor, outputs: int) -> nn.Module:
    """A copy whose last weight layer has `outputs` outputs: a user's model has no factory to build it again."""
    twin = copy.deepcopy(model).requires_grad_(True)
    layers = [twin.get_submodule(path) for path in weight_layers(twin, list(modules_called(twin, example)))]
    last = layers[-1] if layers else None
    problem = InputError(
        "Cannot copy this model's tail with one output, as `global` needs. Choose disc='mlp' or 'patch'."
    )
    if not isinstance(last, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
        raise problem
    shape = list(last.weight.shape)
    shape[isinstance(last, nn.ConvTranspose2d)] = outputs
    last.weight, last.bias = nn.Parameter(last.weight.new_empty(shape)), nn.Parameter(last.weight.new_empty(outputs))
    last.reset_parameters()
    try:
        with torch.no_grad():
            fits = main_tensor(twin.eval()(example)).shape[1] == outputs
    except RuntimeError:
        fits = False
    if not fits:
        raise problem
    return twin
