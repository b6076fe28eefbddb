"""What is noted of each picture when its file is checked."""

import base64
import hashlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from adakit.pictures import decoding
from adakit.pictures.scaling import PixelType, range_in_use

SKETCH_SIDE = 12  # small enough that compression and slight shifts leave a sketch alone


class Facts(NamedTuple):
    """`digest` identifies the picture whatever its file's name or format, and `sketch` tells its near copies.

    `value_range` is empty for a picture of bytes. The rest is what its mask holds, if it has one.
    """

    digest: str
    height: int
    width: int
    sketch: str
    pixel_type: PixelType
    value_range: tuple[float, ...]
    mask_digest: str = ""
    mask_values: tuple[tuple[int, int], ...] = ()
    mask_orientation: int = 1
    palette: tuple[int, ...] = ()


def survey(stored: Image.Image, bit_depth: int | None) -> Facts:
    """Of an image that is open, and not yet loaded."""
    values = decoding.deep_values(stored)
    picture = decoding.as_viewed(stored, bit_depth)
    sketch = picture.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    return Facts(
        digest(picture.size, picture.tobytes()),
        picture.height,
        picture.width,
        base64.b64encode(sketch.tobytes()).decode(),
        _pixel_type(values),
        () if values is None else range_in_use(values),
    )


def digest(shape: tuple[int, ...], pixels: bytes) -> str:
    hasher = hashlib.sha256(repr(shape).encode())
    hasher.update(pixels)
    return hasher.hexdigest()[:24]


def sketch_pixels(sketches: list[str]) -> np.ndarray:
    """N x side x side bytes."""
    return np.frombuffer(b"".join(map(base64.b64decode, sketches)), np.uint8).reshape(-1, SKETCH_SIDE, SKETCH_SIDE)


def _pixel_type(values: np.ndarray | None) -> PixelType:
    if values is None:
        return "uint8"
    fits_16_bits = values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= np.iinfo(np.uint16).max
    return "uint16" if fits_16_bits else "float32"
