"""Tells masks from photos by their pixels."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from adakit import InputError, open_file

_SIDE = 96  # outlines still show at this size
_MAIN_SHARE = 0.98  # of the pixels; the rest may be the blur along edges
_MOST_SHADES_IF_FLAT, _MOST_SHADES_IF_BUSY, _FLAT = 64, 8, 0.6
_LEAST_SHADES_OF_A_PHOTO = 16
_LEAST_CONTRAST = 4  # photos have this many times the shades of their masks, unlike any two classes of drawings
_PAIRS_COMPARED, _LEAST_PAIRS = 16, 4
_LEAST_ADVANTAGE = 1.15  # true pairs of street scenes reach 1.2 even in neighbouring frames, false ones under 1.1
_UNREADABLE = (OSError, ValueError, SyntaxError, InputError)  # the check of every file will name them
Element = TypeVar("Element")


def spread(elements: Sequence[Element], most: int) -> Sequence[Element]:
    return elements[:: max(1, -(-len(elements) // most))]


class Look(NamedTuple):
    shades: float  # how many values cover nearly all of the picture
    flatness: float  # the share of neighbouring pixels that are equal


def look_of(paths: Sequence[str]) -> Look | None:
    """Of a typical picture among these. None if none can be read."""
    looks = []
    for path in paths:
        with contextlib.suppress(*_UNREADABLE):
            values = _values(path)
            sizes = np.sort(np.unique(values, return_counts=True)[1])[::-1]
            shades = 1 + np.searchsorted(sizes.cumsum(), _MAIN_SHARE * values.size)
            looks.append((shades, 1 - np.count_nonzero(_steps(values)) / (2 * values.size)))
    return Look(*np.median(looks, 0)) if looks else None


def is_mask(look: Look | None, photo_shades: float) -> bool:
    """Beside photos with that many shades. A dim photo has few too, but its noise keeps it from being flat."""
    if look is None or photo_shades < max(_LEAST_SHADES_OF_A_PHOTO, _LEAST_CONTRAST * look.shades):
        return False
    return look.shades <= (_MOST_SHADES_IF_FLAT if look.flatness > _FLAT else _MOST_SHADES_IF_BUSY)


def show_other_scenes(pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether the masks' outlines follow their images' edges no better than the other images'.

    False where that says nothing: too few pairs, masks that are all alike, or images of noise.
    """
    edges, outlines = [], []
    for image, mask in spread(pairs, _PAIRS_COMPARED):
        with contextlib.suppress(*_UNREADABLE), open_file(image) as picture:
            grey = np.asarray(picture.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX))
            values = np.asarray(Image.fromarray(_values(mask)).resize((_SIDE, _SIDE), Image.Resampling.NEAREST))
            steps, outline = _steps(grey), _steps(values) > 0
            if outline.any() and 0 < steps.mean() < grey.std() / 2 and min(picture.size) >= _SIDE / 2:
                edges.append(steps / steps.mean())
                outlines.append(outline / outline.sum())
    if len({outline.tobytes() for outline in outlines}) < _LEAST_PAIRS:
        return False
    agreement = np.stack(edges) @ np.stack(outlines).T
    own = np.eye(len(edges), dtype=bool)
    return bool(agreement[own].mean() < _LEAST_ADVANTAGE * agreement[~own].mean())


def _values(path: str) -> np.ndarray:
    """One number for each pixel of a small copy."""
    with open_file(path) as picture:
        size = min(picture.width, _SIDE), min(picture.height, _SIDE)
        pixels = np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.NEAREST)))[..., :3]
    return (pixels @ 256.0 ** np.arange(pixels.shape[2])).astype(np.float32)


def _steps(values: np.ndarray) -> np.ndarray:
    return np.concatenate([abs(np.diff(values, axis=axis)).ravel() for axis in (0, 1)])
