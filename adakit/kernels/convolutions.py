"""Large convolutions on an AVX2 processor, as matrix products where those beat torch's own kernels.

Torch's kernels use every multiplication of the plain formula, and find a filter's gradient at half their usual rate.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from adakit import kernels
from adakit.kernels import winograd

_LEAST_PRODUCTS = 2**27
_MOST_VALUES_AN_IMAGE = 2**24  # the temporaries hold several times as many
_SMALL_FILTERS, _ROWS_AT_ONCE = 2**16, 2048
_in_use = threading.Lock()
_kept_alive: dict[str, Any] = {}  # another thread may be entering a kernel just as it is withdrawn


class _Layout(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


@contextlib.contextmanager
def fast_convolutions() -> Iterator[None]:
    """For this thread. They stand in below autograd, so that models, hooks and higher derivatives see no change."""
    with _registered(), kernels.using(fast=True):
        yield


@contextlib.contextmanager
def _registered() -> Iterator[None]:
    if not _in_use.acquire(blocking=False):  # a run may start another
        yield
        return
    library = torch.library.Library("aten", "IMPL")
    try:
        for name, ours in (("convolution", _forward), ("convolution_backward", _backward)):
            original = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
            library.impl(name, functools.partial(_if_wanted, ours, original), "CPU", with_keyset=True)
            _kept_alive[name] = torch.library.get_kernel(f"aten::{name}", "CPU")
        yield
    finally:
        del library  # which brings torch's kernels back
        _in_use.release()


def _if_wanted(ours: Any, original: Any, *arguments: Any) -> Any:
    return ours(original, *arguments) if kernels.wanted.get() else original(*arguments)


def _forward(original: Any, keys: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    if not _tiles_pay(maps, weight, _Layout(*rest), channels=256, pixels=768):
        return original(keys, maps, weight, bias, *rest)
    out = winograd.convolve(_nhwc(maps), _nhwc(weight))
    return _nchw(out if bias is None else out.add_(bias))


def _backward(original: Any, keys: Any, gradient: Tensor, maps: Tensor, weight: Tensor, *rest: Any) -> Any:
    layout, wanted = _Layout(*rest[1:-1]), rest[-1]
    found: list[Tensor | None] = [None, None, None]
    if wanted[0] and _tiles_pay(maps, weight, layout, channels=256, pixels=768):
        found[0] = _nchw(winograd.convolve(_nhwc(gradient), _nhwc(weight.transpose(0, 1)).flip(1, 2)))
    if wanted[1] and _tiles_pay(maps, weight, layout, channels=64, pixels=512):
        found[1] = _nchw(winograd.filter_gradient(_nhwc(maps), _nhwc(gradient)))
    elif wanted[1] and _is_large(maps, weight, layout) and weight.numel() > _SMALL_FILTERS:
        found[1] = _nchw(_filter_gradient(_nhwc(maps), _nhwc(gradient), weight.shape[2:], layout))
    if wanted[2] and found[1] is not None:
        found[2] = gradient.sum((0, 2, 3))
    left = [wants and own is None for wants, own in zip(wanted, found, strict=True)]
    theirs = original(keys, gradient, maps, weight, *rest[:-1], left) if any(left) else found
    return tuple(other if own is None else own for own, other in zip(found, theirs, strict=True))


def _is_large(maps: Tensor, weight: Tensor, layout: _Layout) -> bool:
    """And ordinary: two-dimensional, at most 3x3, dense, fp32 and channels-last."""
    return (
        maps.ndim == weight.ndim == 4
        and len(layout.stride) == len(layout.padding) == 2
        and max(weight.shape[2:]) <= 3
        and maps.numel() * len(weight) * math.prod(weight.shape[2:]) >= _LEAST_PRODUCTS * math.prod(layout.stride)
        and maps[0].numel() <= _MOST_VALUES_AN_IMAGE
        and (maps.shape[1], layout.dilation, layout.transposed, layout.groups) == (weight.shape[1], [1, 1], False, 1)
        and maps.dtype == weight.dtype == torch.float32
        and maps.is_contiguous(memory_format=torch.channels_last)
    )


def _tiles_pay(maps: Tensor, weight: Tensor, layout: _Layout, channels: int, pixels: int) -> bool:
    """With fewer `channels`, transforming the maps costs more than it saves; with fewer `pixels`, the filters."""
    same_size = weight.shape[2:] == (3, 3) and layout.stride == layout.padding == [1, 1]
    if not (same_size and _is_large(maps, weight, layout)):
        return False
    covered, places = math.prod(winograd.tiles(_nhwc(maps))), math.prod(maps.shape[2:])
    fits = covered * winograd.TILE**2 <= 1.5 * places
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
