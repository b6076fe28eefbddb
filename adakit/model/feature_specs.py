"""What crosses a cut in a network.

Features are a tensor or, where skips and sizes cross too, a nested tuple. The first floating-point tensor in it is
the main one: the output of the module that was cut. Of a dictionary with the key "out", as torchvision's segmenters
and their backbones return, it is that entry.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils import _pytree as pytree

Features: TypeAlias = Any
Layout = Literal["NC", "NLC", "NCHW", "NHWC"]
_MAX_PREFIX_TOKENS = 9  # a class token and up to eight registers
_CLEARLY_CLOSER = 0.2  # in the logarithm of a grid's proportions; a tie goes to the usual layout


def _main_index(features: Features, leaves: list[Any]) -> int:
    output = features[0] if isinstance(features, tuple) else features
    if isinstance(output, Mapping) and isinstance(output.get("out"), Tensor):
        return next(i for i, leaf in enumerate(leaves) if leaf is output["out"])
    return next(i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.is_floating_point())


def main_tensor(features: Features) -> Tensor:
    if isinstance(features, Tensor):
        return features
    leaves = pytree.tree_leaves(features)
    return leaves[_main_index(features, leaves)]


def with_main(features: Features, tensor: Tensor) -> Features:
    if isinstance(features, Tensor):
        return tensor
    leaves, structure = pytree.tree_flatten(features)
    leaves[_main_index(features, leaves)] = tensor
    return pytree.tree_unflatten(leaves, structure)


def laid_out_like(tensor: Tensor, example: Tensor) -> Tensor:
    """With the example's type and, for maps, its order in memory, which later layers may count on."""
    is_channels_last = example.ndim == 4 and not example.is_contiguous()
    order = torch.channels_last if is_channels_last else torch.contiguous_format
    return tensor.to(example.dtype, memory_format=order).contiguous(memory_format=order)


def average_pool(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Adaptive average pooling on any device. MPS has it only where `size` divides the maps' own."""
    if maps.is_cpu or maps.is_cuda or (maps.shape[-2] % size[0], maps.shape[-1] % size[1]) == (0, 0):
        return F.adaptive_avg_pool2d(maps, size)
    return F.adaptive_avg_pool2d(maps.cpu(), size).to(maps.device)


def upsampled(maps: Tensor, size: Sequence[int]) -> Tensor:
    """N x C x h x w maps at another height and width, bilinearly."""
    if maps.shape[-2:] == tuple(size):
        return maps
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=False)


@dataclass(frozen=True)
class Rows:
    """Takes features apart by image, so that batches can be joined, sliced and cached."""

    example: Features
    per_image: tuple[bool, ...]

    @classmethod
    def probe(cls, two: Features, three: Features) -> "Rows | None":
        """From the features of two and of three images; None if the batch size itself crosses the cut."""
        per_image = []
        for a, b in zip(pytree.tree_leaves(two), pytree.tree_leaves(three), strict=True):
            if isinstance(a, Tensor):
                per_image.append(a.shape[:1] == (2,) and b.shape == (3, *a.shape[1:]))
                constant = a.shape == b.shape and torch.equal(a, b)
            else:
                per_image.append(False)
                constant = a == b
            if not (per_image[-1] or constant):
                return None
        return cls(two, tuple(per_image))

    def tensors(self, features: Features) -> list[Tensor]:
        return [leaf for leaf, own in zip(pytree.tree_leaves(features), self.per_image, strict=True) if own]

    def rebuild(self, tensors: Sequence[Tensor], like: Features) -> Features:
        leaves, structure = pytree.tree_flatten(like)
        remaining = iter(tensors)
        filled = [next(remaining) if own else leaf for leaf, own in zip(leaves, self.per_image, strict=True)]
        return pytree.tree_unflatten(filled, structure)

    def join(self, *batches: Features) -> Features:
        return self.rebuild([torch.cat(own) for own in zip(*map(self.tensors, batches), strict=True)], batches[0])

    def halves(self, features: Features) -> tuple[Features, Features]:
        firsts, seconds = zip(*(tensor.chunk(2) for tensor in self.tensors(features)), strict=True)
        return self.rebuild(firsts, features), self.rebuild(seconds, features)


@dataclass(frozen=True)
class FeatureSpec:
    """Describes the main tensor at the split.

    `build_tail(outputs, drop)` copies the layers after the split, with `outputs` outputs. With `drop`, the copy
    instead stops short of its last `drop` weight layers and returns what would have entered them. `layers_after`
    counts the weight matrices and kernels after the split.
    """

    shape: tuple[int, ...]
    image_size: tuple[int, int]
    build_tail: Callable[[int, int], nn.Module] | None = None
    layers_after: int = 0

    @property
    def layout(self) -> Layout:
        if len(self.shape) < 3:
            return "NC" if len(self.shape) == 1 else "NLC"
        # Models misreport their layout, so take the reading whose grid has the image's proportions.
        aspect = self.image_size[0] / self.image_size[1]
        first, second, third = self.shape[-3:]
        as_nchw, as_nhwc = abs(math.log(second / third / aspect)), abs(math.log(first / second / aspect))
        return "NHWC" if as_nhwc < as_nchw - _CLEARLY_CLOSER else "NCHW"

    @property
    def channels(self) -> int:
        return self.shape[0] if self.layout == "NCHW" else self.shape[-1]

    def as_map(self, features: Tensor) -> Tensor:
        """N x C x H x W whatever the layout. Class tokens are dropped; a vector becomes a 1 x 1 map."""
        if self.layout == "NC":
            return features[:, :, None, None]
        if self.layout == "NCHW":
            return features.flatten(2, -2)
        if self.layout == "NHWC":
            return features.flatten(1, -3).permute(0, 3, 1, 2)
        height, width = self._token_grid()
        return features[:, -height * width :].unflatten(1, (height, width)).permute(0, 3, 1, 2)

    def pooled(self, features: Tensor) -> Tensor:
        """N x C, averaged over locations."""
        return features if self.layout == "NC" else self.as_map(features).mean((2, 3))

    def _token_grid(self) -> tuple[int, int]:
        tokens, (height, width) = self.shape[0], self.image_size
        for patch in range(1, max(height, width) + 1):
            for rounded in (math.floor, math.ceil):
                grid = rounded(height / patch), rounded(width / patch)
                if min(grid) > 0 and 0 <= tokens - grid[0] * grid[1] <= _MAX_PREFIX_TOKENS:
                    return grid
        return tokens, 1
