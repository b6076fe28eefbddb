"""The user's own network, from --model and --weights, as a backbone."""

import contextlib
import functools
import math
import operator
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from adakit.errors import InputError
from adakit.model.backbone import Backbone, BackboneRequest, Preprocessing, Recipe, mark_pretrained
from adakit.model.splitting import undisturbed
from adakit.model.weights import read_weights
from adakit.plugin.registry import importing_from, run_file
from adakit.tasks.contract import Task

INSIDE = "network"  # the path of the user's module in the backbone's
_USUAL_SIDE = 224  # what nearly every classifier of photos is trained at
_MOST_PIXELS_OF_A_MAP = 360 * 480  # a larger image was probably reduced for training too
_USUAL_STRIDE = 32  # networks with skips take only multiples of theirs
_NAMES_OF_OUTPUTS = ("logits", "out")  # as Hugging Face and torchvision call them
_SMALLEST_PROBABILITY = 1e-12
_KEYS_SHOWN = 3
# Every weight counts as pretrained, and so learns at a tenth of these rates.
_RECIPE = Recipe(steps=300, epochs=2, batch_size=16, lr=1e-3)
_RECIPE_FOR_MAPS = Recipe(steps=500, epochs=4, batch_size=8, lr=1e-2, window=0.5)


class _Logits(nn.Module):
    """Gives the network's output in the form that the tasks take."""

    def __init__(self, network: nn.Module, pick: Callable[[Any], Tensor], form: str) -> None:
        super().__init__()
        self.network, self.pick, self.form = network, pick, form

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.pick(self.network(images))
        if self.form == "probabilities":
            return outputs.clamp_min(_SMALLEST_PROBABILITY).log()
        if self.form == "one logit":  # of the second class against the first
            return torch.cat([torch.zeros_like(outputs), outputs], 1)
        return outputs


def own_backbone(
    model: str, request: BackboneRequest, task: Task, mean: Sequence[float] = (), std: Sequence[float] = ()
) -> Backbone:
    network = _created(model)
    if request.weights:
        _load_strictly(network, read_weights(request.weights), request.weights)
    size, output = _first_size_that_fits(network, _sizes(request, task))
    wrapped = _Logits(network, *_reading_of(output, task))
    mark_pretrained(*network.parameters())
    preprocessing = Preprocessing(size, tuple(mean) or Preprocessing.mean, tuple(std) or Preprocessing.std)
    recipe = _RECIPE_FOR_MAPS if task.is_dense else _RECIPE
    return Backbone(wrapped, preprocessing, (), (INSIDE,), recipe, _takes_channels_last(network, size), saved=INSIDE)


def _created(model: str) -> nn.Module:
    place, _, name = model.rpartition(":")
    is_file = place.endswith(".py")
    try:
        with importing_from(Path(place).parent if is_file else Path.cwd()):
            function = getattr(run_file(place), name) if is_file else pkgutil.resolve_name(model)
            network = function()
    except (Exception, SystemExit) as error:
        raise InputError(f"--model {model} failed: {type(error).__name__}: {error}") from error
    if not (isinstance(network, nn.Module) and list(network.parameters())):
        raise InputError(f"--model {model} must return an nn.Module with weights, not {type(network).__name__}.")
    if not any(weight.requires_grad for weight in network.parameters()):  # set up for inference
        network.requires_grad_(True)
    return network.to("cpu", torch.float32)


def _load_strictly(network: nn.Module, state: Mapping[str, Tensor], path: str) -> None:
    """A wrapper, such as a Lightning module or torch.compile, puts one prefix before every key."""
    wanted = network.state_dict()
    first = next(iter(wanted))
    prefixes = [key.removesuffix(first) for key in state if key == first or key.endswith(f".{first}")]
    if prefixes:
        prefix = min(prefixes, key=len)
        state = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
    shared = {id(tensor) for key, tensor in network.state_dict(keep_vars=True).items() if key in state}
    missing = [key for key, tensor in network.state_dict(keep_vars=True).items() if id(tensor) not in shared]
    faults = {
        "it lacks": [key for key in missing if not key.endswith("num_batches_tracked")],
        "the model has no": [key for key in state if key not in wanted],
        "it has another shape for": [
            f"{key} ({_shape(tensor)}, not {_shape(wanted[key])})"
            for key, tensor in state.items()
            if key in wanted and tensor.shape != wanted[key].shape
        ],
    }
    if found := [f"{what} {_some(keys)}" for what, keys in faults.items() if keys]:
        raise InputError(f"{os.path.basename(path)} does not fit the model: {'; '.join(found)}.")
    network.load_state_dict(state, strict=False)


def _shape(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape))


def _some(keys: Sequence[str]) -> str:
    return ", ".join(keys[:_KEYS_SHOWN]) + (f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else "")


def _sizes(request: BackboneRequest, task: Task) -> list[tuple[int, int]]:
    """To try in turn: the one that was given, or else those at which the network was probably trained."""
    if request.image_size:
        return [request.image_size]
    if task.is_dense or task.keeps_layout:
        return [request.fit_size(_MOST_PIXELS_OF_A_MAP, multiple) for multiple in (1, _USUAL_STRIDE)]
    usual = (_USUAL_SIDE, _USUAL_SIDE)
    return [request.data_size, usual] if math.prod(request.data_size) < math.prod(usual) else [usual]


@torch.no_grad()
def _first_size_that_fits(network: nn.Module, sizes: Sequence[tuple[int, int]]) -> tuple[tuple[int, int], Any]:
    for size in sizes:
        try:
            with undisturbed(network):
                return size, network.eval()(torch.randn(2, 3, *size))
        except Exception as error:
            problem = f"The model cannot take RGB images of {size[0]}x{size[1]} ({error}); see --image-size."
    raise InputError(problem)


def _reading_of(output: Any, task: Task) -> tuple[Callable[[Any], Tensor], str]:
    """How to pick the task's outputs from all that the network returns, and which form they have."""
    picks = _named_picks(output) or [
        functools.partial(_leaf, place) for place in range(len(pytree.tree_leaves(output)))
    ]
    found = [(pick, tensor) for pick in picks if isinstance(tensor := pick(output), Tensor)]
    shaped = [(pick, tensor) for pick, tensor in found if tensor.ndim == (4 if task.is_dense else 2)]
    for pick, tensor in shaped:
        if tensor.shape[1] == task.outputs:
            sums_to_one = tensor.min() >= 0 and torch.allclose(tensor.sum(1), torch.ones(()), atol=1e-4)
            return pick, "probabilities" if task.has_classes and sums_to_one else "as they are"
        if task.has_classes and (tensor.shape[1], task.outputs) == (1, 2):
            return pick, "one logit"
    if shaped:
        raise InputError(
            f"The model has {shaped[0][1].shape[1]} outputs, and the source's labels need {task.outputs}. "
            "If the source lacks some of the model's classes, list them all in the model's order with --classes."
        )
    shapes = ", ".join(_shape(tensor) for _, tensor in found) or type(output).__name__
    wanted = "N x K x h x w" if task.is_dense else "N x K"
    raise InputError(f"The model gives {shapes} for two images, and {task.name} needs {wanted}.")


def _named_picks(output: Any) -> list[Callable[[Any], Tensor]]:
    if isinstance(output, Mapping):
        return [operator.itemgetter(name) for name in _NAMES_OF_OUTPUTS if name in output]
    return [operator.attrgetter(name) for name in _NAMES_OF_OUTPUTS if hasattr(output, name)]


def _leaf(place: int, output: Any) -> Tensor:
    return pytree.tree_leaves(output)[place]


def _takes_channels_last(network: nn.Module, size: tuple[int, int]) -> bool:
    """That order in memory is faster, but a network that calls `view` refuses it."""

    def reorder(_module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].contiguous(memory_format=torch.channels_last)

    with contextlib.suppress(InputError), network.register_forward_pre_hook(reorder):
        _first_size_that_fits(network, [size])
        return True
    return False
