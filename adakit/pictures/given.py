"""The pictures that a caller hands to a model: paths, PIL images, arrays and tensors."""

import os
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from adakit.errors import InputError
from adakit.pictures import decoding
from adakit.pictures.scaling import LEVELS, Scaling, range_in_use

_MOST_16_BITS = 2**16 - 1


def is_one_image(given: Any) -> bool:
    if not isinstance(given, np.ndarray | Tensor):
        return isinstance(given, str | os.PathLike | Image.Image)
    channels = given.shape[0 if isinstance(given, Tensor) else -1]
    return given.ndim == 2 or (given.ndim == 3 and channels in (1, 3, 4))


def as_picture(image: Any, bit_depth: int | None, scaling: Scaling, for_size: tuple[int, int] | None) -> Image.Image:
    """As a run would read it. `for_size` lets a large JPEG file be decoded small."""
    try:
        if isinstance(image, str | os.PathLike):
            with decoding.open_file(os.fspath(image)) as stored:
                return _viewed(stored, bit_depth, scaling, for_size)
        if isinstance(image, Image.Image):
            return _viewed(image, bit_depth, scaling)
        if isinstance(image, Tensor):
            image = (image.movedim(0, -1) if image.ndim == 3 else image).numpy(force=True)
        return _viewed(decoding.from_array(_understood(np.asarray(image), scaling)), bit_depth, scaling)
    except (OSError, ValueError, TypeError) as error:
        name = image if isinstance(image, str | os.PathLike) else type(image).__name__
        raise InputError(f"Cannot read {name} as an image: {error}") from error


def _viewed(
    image: Image.Image, bit_depth: int | None, scaling: Scaling, for_size: tuple[int, int] | None = None
) -> Image.Image:
    if scaling.bands and (values := decoding.deep_values(image)) is not None:
        scaling.require_fit([range_in_use(values)], "it")
    return decoding.as_viewed(image, bit_depth, for_size, scaling)


def _understood(pixels: np.ndarray, scaling: Scaling) -> np.ndarray:
    """An array has no format to say what white is, so its values must be in a range that the model knows."""
    if pixels.dtype in (np.uint8, np.uint16, np.bool_):
        return pixels
    least, most, is_whole = pixels.min(), pixels.max(), pixels.dtype.kind in "iu"
    knows_small_values = any(high <= 4 * LEVELS for _, high in scaling.bands)
    if is_whole and least >= 0 and most < LEVELS and not knows_small_values:
        return pixels.astype(np.uint8)
    white = _MOST_16_BITS if is_whole else 1
    if not scaling.bands and not 0 <= least <= most <= white:
        raise InputError(f"its {pixels.dtype} values run from {least} to {most}, outside 0 to {white}")
    return pixels
