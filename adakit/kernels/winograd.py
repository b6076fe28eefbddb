"""Same-size 3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray 2016.

Each 6x6 tile of a map, and each filter, is evaluated at 36 points. There the convolution is 36 matrix products.
Maps are N x H x W x C.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional as F

TILE, _SPAN = 4, 6
_TILES_AT_ONCE = 512  # so that the temporaries stay in the processor's cache


@functools.cache
def _transforms() -> list[Tensor]:
    """For inputs, filters and outputs. Made on first use: an import runs under the caller's modes."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)  # small ones, which round little

    def powers(count: int) -> Tensor:  # the last row is the point at infinity
        return torch.cat([torch.linalg.vander(points, N=count), torch.eye(count)[-1:]])

    along_a_side = powers(_SPAN).inverse().T.contiguous(), powers(3), powers(TILE)
    return [torch.kron(each, each).float() for each in along_a_side]


def tiles(maps: Tensor) -> tuple[int, int]:
    return -(-maps.shape[1] // TILE), -(-maps.shape[2] // TILE)


def convolve(maps: Tensor, filters: Tensor) -> Tensor:
    """`filters` is outputs x 3 x 3 x inputs."""
    of_inputs, of_filters, of_outputs = _transforms()
    (rows, columns), step = tiles(maps), _images_at_once(maps)
    filters = torch.bmm(of_filters.expand(len(filters), -1, -1), filters.flatten(1, 2).contiguous()).permute(1, 2, 0)
    whole = maps.new_empty(len(maps), rows, TILE, columns, TILE, filters.shape[2])
    for part, out in zip(maps.split(step), whole.split(step), strict=True):
        products = _at_points(part, of_inputs, margin=1) @ filters
        values = (of_outputs.T @ products.flatten(1)).view(TILE, TILE, len(part), rows, columns, -1)
        out.copy_(values.permute(2, 3, 0, 4, 1, 5))
    return whole.flatten(3, 4).flatten(1, 2)[:, : maps.shape[1], : maps.shape[2]].contiguous()


def filter_gradient(maps: Tensor, gradient: Tensor) -> Tensor:
    """From the gradient of `convolve`'s output."""
    of_inputs, of_filters, of_outputs = _transforms()
    total, step = maps.new_empty(_SPAN**2, gradient.shape[3], maps.shape[3]), _images_at_once(maps)
    for number, (part, own) in enumerate(zip(maps.split(step), gradient.split(step), strict=True)):
        gradients, inputs = _at_points(own, of_outputs, margin=0), _at_points(part, of_inputs, margin=1)
        total.baddbmm_(gradients.mT, inputs, beta=min(number, 1))
    return (of_filters.T @ total.flatten(1)).view(3, 3, *total.shape[1:]).permute(2, 0, 1, 3).contiguous()


def _images_at_once(maps: Tensor) -> int:
    rows, columns = tiles(maps)
    return max(1, _TILES_AT_ONCE // (rows * columns))


def _at_points(maps: Tensor, transform: Tensor, margin: int) -> Tensor:
    """36 x tiles x channels."""
    _, height, width, channels = maps.shape
    padding, side = (0, 0, margin, margin + -width % TILE, margin, margin + -height % TILE), TILE + 2 * margin
    windows = (F.pad(maps, padding) if any(padding) else maps).unfold(1, side, TILE).unfold(2, side, TILE)
    return (transform @ windows.permute(4, 5, 0, 1, 2, 3).reshape(side**2, -1)).view(_SPAN**2, -1, channels)
