"""Large convolutions on an AVX2 processor, as matrix products where those beat torch's own kernels.

Torch's kernels use every multiplication of the plain formula, and find a filter's gradient at half their usual rate.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from adakit.kernels import winograd

_LEAST_PRODUCTS = 2**27  # below this, the extra calls cost more than they save
_MOST_VALUES_AN_IMAGE = 2**24  # the temporaries hold several times as many
_SMALL_FILTERS, _ROWS_AT_ONCE = 2**16, 2048
# The least sizes at which tiles beat torch, as measured: for maps and their gradient, and for the filters' gradient.
_FOR_MAPS, _FOR_FILTERS = {"channels": 256, "pixels": 768}, {"channels": 64, "pixels": 512}
_MOST_PADDING = 1.5  # the area of the tiles over that of the map


class _Layout(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int


class _Call(NamedTuple):
    """Autograd does not look inside, so these tensors add no edges to its graph."""

    maps: Tensor
    weight: Tensor
    layout: _Layout
    output: Tensor


class FastConvolutions(TorchFunctionMode):
    """Takes over the calls that `nn.Conv2d` makes. A mode is its thread's alone, and hooks see no change."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_of_a_layer = func is F.conv2d and len(args) == 7 and all(isinstance(each, tuple) for each in args[3:6])
        # An exporter should see a plain convolution, and its tensors, which hold no values, must never be cached.
        if is_of_a_layer and not torch.compiler.is_compiling():
            maps, weight, bias, stride, padding, dilation, groups = args
            layout = _Layout(list(stride), list(padding), list(dilation), groups)
            if _is_large(maps, weight, layout) and not (torch.is_autocast_enabled("cpu") or _is_recomputed()):
                call = _Call(maps, weight, layout, _output(maps, weight, bias, layout))
                return _ToMaps.apply(maps, bias, _ToFilters.apply(weight, call), call)
        return func(*args, **kwargs or {})


def _is_recomputed() -> bool:
    """Activation checkpointing repeats the call outside this mode, and both must save the same tensors."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


@torch.no_grad()
def _output(maps: Tensor, weight: Tensor, bias: Tensor | None, layout: _Layout) -> Tensor:
    if not _tiles_pay(maps, weight, layout, **_FOR_MAPS):
        return F.conv2d(maps, weight, bias, *layout)
    out = winograd.convolve(_nhwc(maps), _nhwc(weight))
    return _nchw(out if bias is None else out.add_(bias))


class _ToMaps(torch.autograd.Function):
    """Gives the output. Its gradient goes on to the maps and the bias, and unchanged to `_ToFilters`."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, bias: Tensor | None, _filters: Tensor, call: _Call) -> Tensor:
        _remember(ctx, call)
        return call.output.detach()  # no longer a view, which an in-place activation could not change

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (gradient,), (maps, weight), (for_maps, for_bias, *_) = gradients, ctx.saved_tensors, ctx.needs_input_grad
        of_bias = gradient.sum((0, 2, 3)) if for_bias else None
        if not for_maps:
            of_maps = None
        elif not torch.is_grad_enabled() and _tiles_pay(maps, weight, ctx.layout, **_FOR_MAPS):
            of_maps = _nchw(winograd.convolve(_nhwc(gradient), _nhwc(weight.transpose(0, 1)).flip(1, 2)))
        else:
            of_maps = _torchs_gradient(gradient, maps, weight, ctx.layout, of_filters=False)
        return of_maps, of_bias, gradient, None


class _ToFilters(torch.autograd.Function):
    """A node of its own, which autograd skips where only the maps' gradient is asked for."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, call: _Call) -> Tensor:
        _remember(ctx, call)
        return weight.new_zeros(()).expand_as(call.output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (gradient,), (maps, weight), layout = gradients, ctx.saved_tensors, ctx.layout
        if not torch.is_grad_enabled():  # else a higher derivative follows
            if _tiles_pay(maps, weight, layout, **_FOR_FILTERS):
                return _nchw(winograd.filter_gradient(_nhwc(maps), _nhwc(gradient))), None
            if weight.numel() > _SMALL_FILTERS:
                return _nchw(_filter_gradient(_nhwc(maps), _nhwc(gradient), weight.shape[2:], layout)), None
        return _torchs_gradient(gradient, maps, weight, layout, of_filters=True), None


def _remember(ctx: Any, call: _Call) -> None:
    ctx.save_for_backward(call.maps, call.weight)
    ctx.layout = call.layout


def _torchs_gradient(gradient: Tensor, maps: Tensor, weight: Tensor, layout: _Layout, of_filters: bool) -> Tensor:
    wanted = [not of_filters, of_filters, False]
    found = torch.ops.aten.convolution_backward(gradient, maps, weight, None, *layout[:3], False, [0, 0], 1, wanted)
    return found[wanted.index(True)]


def _is_large(maps: Tensor, weight: Tensor, layout: _Layout) -> bool:
    """And ordinary: two-dimensional, at most 3x3, dense, fp32 and channels-last."""
    return (
        maps.ndim == weight.ndim == 4
        and len(layout.stride) == len(layout.padding) == 2
        and max(weight.shape[2:]) <= 3
        and maps.numel() * len(weight) * math.prod(weight.shape[2:]) >= _LEAST_PRODUCTS * math.prod(layout.stride)
        and maps[0].numel() <= _MOST_VALUES_AN_IMAGE
        and (maps.shape[1], layout.dilation, layout.groups) == (weight.shape[1], [1, 1], 1)
        and maps.dtype == weight.dtype == torch.float32
        and maps.is_contiguous(memory_format=torch.channels_last)
    )


def _tiles_pay(maps: Tensor, weight: Tensor, layout: _Layout, channels: int, pixels: int) -> bool:
    """With fewer `channels`, transforming the maps costs more than it saves; with fewer `pixels`, the filters."""
    same_size = weight.shape[2:] == (3, 3) and layout.stride == layout.padding == [1, 1]
    if not (same_size and _is_large(maps, weight, layout)):
        return False
    covered, places = math.prod(winograd.tiles(_nhwc(maps))), math.prod(maps.shape[2:])
    fits = covered * winograd.TILE**2 <= _MOST_PADDING * places
    return fits and min(weight.shape[:2]) >= channels and len(maps) * places >= pixels


def _filter_gradient(maps: Tensor, gradient: Tensor, size: torch.Size, layout: _Layout) -> Tensor:
    """As the product of the gradient with every window that the filter saw."""
    (down, across), (top, left), channels = layout.stride, layout.padding, maps.shape[3]
    total = maps.new_zeros(gradient.shape[3], size.numel() * channels)
    step = max(1, _ROWS_AT_ONCE // math.prod(gradient.shape[1:3]))
    for part, own in zip(maps.split(step), gradient.split(step), strict=True):
        padded = F.pad(part, (0, 0, left, left, top, top)) if top or left else part
        windows = padded.unfold(1, size[0], down).unfold(2, size[1], across).movedim(3, -1)
        total.addmm_(own.flatten(0, 2).T, windows.reshape(-1, total.shape[1]))
    return total.view(-1, *size, channels)


def _nhwc(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1)


def _nchw(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2)
