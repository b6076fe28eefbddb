"""Draws masks from the outlines that labelling tools save."""

from collections.abc import Iterable, Sequence

import numpy as np

from adakit import MAX_PIXELS, InputError

BACKGROUND, LEFT_OUT = 0, -1  # the values of what no outline covers, and of a box that has no outline
_FARTHEST_POINT = 10  # in sizes of the image; drawing takes time and memory for the whole outline
Size = tuple[int, int]  # height and width


def checked_size(height: float, width: float) -> Size:
    if not (height >= 1 and width >= 1 and height * width <= MAX_PIXELS):
        raise InputError(f"it states a size of {width}x{height}, and the limit is {MAX_PIXELS:,} pixels")
    return int(height), int(width)


def checked_points(coordinates: Sequence[float] | Sequence[Sequence[float]], size: Size) -> list[tuple[float, float]]:
    points = np.asarray(coordinates, float).reshape(-1, 2)
    if not (abs(points) <= _FARTHEST_POINT * max(size)).all():
        raise InputError("an outline lies far outside the image")
    return [(x, y) for x, y in points.tolist()]


def polygon(points: np.ndarray, size: Size) -> np.ndarray:
    """The pixels whose centres lie inside. Pillow also fills those that the outline touches, which fattens it."""
    crossings = np.zeros((size[0], size[1] + 1), bool)
    for (x0, y0), (x1, y1) in zip(points, np.roll(points, 1, 0), strict=True):
        rows = np.arange(*np.ceil(np.sort([y0, y1]) - 0.5).clip(0, size[0]).astype(int))
        columns = x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0 or 1)
        crossings[rows, np.ceil(columns - 0.5).clip(0, size[1]).astype(int)] ^= True
    return np.logical_xor.accumulate(crossings, 1)[:, :-1]


def box(left: float, top: float, width: float, height: float, size: Size) -> np.ndarray:
    region = np.zeros(size, bool)
    region[max(0, round(top)) : max(0, round(top + height)), max(0, round(left)) : max(0, round(left + width))] = True
    return region


def layered(regions: Iterable[tuple[int, np.ndarray]], size: Size) -> np.ndarray:
    """Where regions overlap the smaller lies on top, as a car does on a road. Only one is held at a time."""
    mask, smallest = np.full(size, BACKGROUND, np.int32), np.full(size, np.inf, np.float32)
    for value, region in regions:
        area = np.float32(region.sum())
        on_top = region & (area <= smallest)
        mask[on_top], smallest[on_top] = value, area
    return mask


def boxes_left_out(place: str, count: int, total: int) -> str:
    return f"{place}: {count:,} of {total:,} objects have a box but no outline. The pixels in those boxes are left out."


def only_boxes(place: str) -> InputError:
    return InputError(
        f"{place} is labelled with boxes, and adakit cannot train a detector. It needs masks, outlines or classes."
    )
