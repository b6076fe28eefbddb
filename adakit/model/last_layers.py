"""Changes the number of outputs of a user's model, which has no factory to build it again."""

import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn

from adakit.errors import InputError
from adakit.model.feature_specs import main_tensor
from adakit.model.network import weight_layers

_CANNOT = "Cannot copy this model's tail with one output, as `global` needs. Choose disc='mlp' or 'patch'."


def with_outputs(model: nn.Module, example: Tensor, outputs: int) -> nn.Module:
    """A copy whose last weight layers are new, and have `outputs` outputs."""
    twin = copy.deepcopy(model).requires_grad_(True).eval()
    for layer in _last_layers(twin, example):
        if not isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            raise InputError(_CANNOT)
        shape = list(layer.weight.shape)
        shape[isinstance(layer, nn.ConvTranspose2d)] = outputs
        layer.weight = nn.Parameter(layer.weight.new_empty(shape))
        layer.bias = nn.Parameter(layer.weight.new_empty(outputs))
        layer.reset_parameters()
    try:
        with torch.no_grad():
            fits = main_tensor(twin(example)).shape[1] == outputs
    except RuntimeError:
        fits = False
    if not fits:
        raise InputError(_CANNOT)
    return twin


@torch.enable_grad()
def _last_layers(model: nn.Module, example: Tensor) -> list[nn.Module]:
    """Those that reach the main output through no other. Several may be summed, and an auxiliary head is not one.

    With every layer's input detached, they are the only ones that the output's gradient reaches.
    """
    layers = [model.get_submodule(path) for path in weight_layers(model, [path for path, _ in model.named_modules()])]

    def detach(_layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(each.detach() if isinstance(each, Tensor) else each for each in inputs)

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(detach))
        output = main_tensor(model(example))
    if not (layers and output.requires_grad):
        return []
    weights = [next(layer.parameters()) for layer in layers]
    gradients = torch.autograd.grad(output.sum(), weights, allow_unused=True)
    return [layer for layer, gradient in zip(layers, gradients, strict=True) if gradient is not None]
