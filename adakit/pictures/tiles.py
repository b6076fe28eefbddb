"""Cuts a large picture into overlapping tiles, each of which decides the pixels nearest to its middle."""

import itertools
import math
from collections.abc import Iterator

from PIL import Image

Window = tuple[slice, slice]
_LEAST_OVERLAP = 0.25  # so that no pixel is decided at the edge of a tile


def tiles(picture: Image.Image, size: tuple[int, int]) -> Iterator[tuple[Image.Image, Window, Window]]:
    """Each tile, with the part that it decides: as rows and columns of the tile, and of the picture."""
    for rows, columns in itertools.product(_spans(picture.height, size[0]), _spans(picture.width, size[1])):
        tile = picture.crop((columns[0].start, rows[0].start, columns[0].stop, rows[0].stop))
        yield tile, (rows[1], columns[1]), (rows[2], columns[2])


def _spans(length: int, side: int) -> list[tuple[slice, slice, slice]]:
    side = min(side, length)
    gaps = min(length - side, math.ceil((length - side) / (side * (1 - _LEAST_OVERLAP))))
    starts = [(length - side) * number // max(1, gaps) for number in range(gaps + 1)]
    edges = [0, *((first + second + side) // 2 for first, second in itertools.pairwise(starts)), length]
    return [
        (slice(start, start + side), slice(low - start, high - start), slice(low, high))
        for start, (low, high) in zip(starts, itertools.pairwise(edges), strict=True)
    ]
