"""Masks drawn over their images."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image

_GREEN, _RED = (0, 220, 0), (230, 0, 0)
_GOLDEN_RATIO = 0.618034  # hues this far apart never repeat


def class_colours(count: int, free_space: Sequence[int] = ()) -> np.ndarray:
    """Distinct colours or, as in the paper, green for free space and red for the rest."""
    if free_space:
        return np.array([_GREEN if index in free_space else _RED for index in range(count)], np.uint8)
    colours = [colorsys.hsv_to_rgb(0.6 + index * _GOLDEN_RATIO, 1 - index // 5 % 3 * 0.3, 1) for index in range(count)]
    return (255 * np.array(colours)).astype(np.uint8)


def overlay(picture: Image.Image, indices: np.ndarray, colours: np.ndarray) -> Image.Image:
    """`indices` are rows of `colours`; pixels with a negative one keep their own colour."""
    opacity = Image.fromarray((indices >= 0) * np.uint8(100))
    return Image.composite(Image.fromarray(colours[indices]), picture, opacity)
