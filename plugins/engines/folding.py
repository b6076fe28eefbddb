"""Folds BatchNorm into the convolutions before it, for inference."""

import contextlib
import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

_ROUNDING = 1e-3  # relative to the largest output


@torch.no_grad()
def folded(model: nn.Module, example: Tensor) -> nn.Module:
    """A faster copy of a model in evaluation mode, or the model itself if folding would change its output."""
    pairs = _pairs(model, example)
    if not pairs:
        return model
    fast = copy.deepcopy(model)
    for convolution_path, norm_path in pairs.items():
        convolution, norm = fast.get_submodule(convolution_path), fast.get_submodule(norm_path)
        fast.set_submodule(convolution_path, nn.utils.fuse_conv_bn_eval(convolution, norm))  # type: ignore[type-var, arg-type]
        fast.set_submodule(norm_path, getattr(norm, "act", nn.Identity()))  # some of timm's hold their activation
    # They differ if a convolution's output also goes elsewhere.
    outputs = zip(fast(example), model(example), strict=True)
    agrees = all((found - wanted).abs().max() <= _ROUNDING * wanted.abs().max() for found, wanted in outputs)
    return fast if agrees else model


def _pairs(model: nn.Module, example: Tensor) -> dict[str, str]:
    """Found by running the model, since many cannot be traced whole."""
    pairs: dict[str, str] = {}
    last: list[Any] = [None, None]

    def note(path: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            last[:] = path, output
        elif isinstance(module, nn.BatchNorm2d) and inputs[0] is last[1] and module.running_mean is not None:
            pairs[last[0]] = path

    layers = [each for each in model.named_modules() if isinstance(each[1], nn.Conv2d | nn.BatchNorm2d)]
    if any(isinstance(module, nn.BatchNorm2d) for _, module in layers):
        with contextlib.ExitStack() as hooks:
            for path, module in layers:
                hooks.enter_context(module.register_forward_hook(functools.partial(note, path)))
            model(example)
    return pairs
