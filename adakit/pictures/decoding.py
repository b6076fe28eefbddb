"""Decoding pictures as a viewer shows them, and masks as the values that they hold."""

import itertools
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from adakit.errors import InputError, require
from adakit.pictures.scaling import LEVELS, Scaling

MAX_PIXELS = 150_000_000  # above any camera, and 450 MB once decoded
COLOUR = 1 << 30  # a bit above every id, which marks a value as a colour
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF")
_DEEP_VALUES = "adakit_deep_values"  # an attribute, which unlike `info` does not pass to a crop of the image
_FLOAT_ROUNDING = 1e-6
_OPAQUE, _FAINT = 250, 64  # alpha levels, with room for rounding
_ALPHA_SAMPLES_A_SIDE, _MOST_BENDS_IN_A_FADE = 32, 0.2  # enough to tell a gradient from a measurement
_MOST_PREVIEWS = 32  # a pyramid of halvings never has more
_PREVIEW_OR_MASK = 0b101  # in a TIFF page's NewSubfileType


def colour_value(red: int, green: int, blue: int) -> int:
    """How a colour appears in a decoded mask, where it cannot be mistaken for an id."""
    return COLOUR | red << 16 | green << 8 | blue


def describe_value(value: int) -> str:
    return f"colour {tuple((value ^ COLOUR).to_bytes(3))}" if value >= COLOUR else f"id {value}"


def open_file(path: str | BinaryIO) -> Image.Image:
    """The image with only its header read."""
    try:
        image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        image = None
    if image is None or image.width * image.height > MAX_PIXELS:
        raise InputError(f"more pixels than the limit of {MAX_PIXELS:,}")
    if _has_more_pictures(image):
        image.close()
        raise InputError("it holds several pages or frames; save each as a file of its own")
    if image.format == "TIFF" and image.mode != "RGB" and orientation(image) != 1:
        image.filename = ""  # with a name, Pillow maps the file into memory at the rotated size and scrambles it
    return image


def _has_more_pictures(image: Any) -> bool:
    """Previews do not count: phones add them to a JPEG, and maps and slides to a TIFF."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    pages = itertools.islice(ImageSequence.Iterator(image), 1, _MOST_PREVIEWS)
    more = any(not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK for page in pages)
    image.seek(0)
    return more


def orientation(image: Image.Image) -> int:
    """The turn that is still to be made; Pillow turns a TIFF as it loads."""
    if image.format == "PNG":
        deep_values(image)  # while they can be had: looking for the tag loads the picture
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def is_16_bit(image: Image.Image) -> bool:
    """Call before loading: Pillow cuts 16-bit colour to 8 bits as it decodes."""
    tiles = getattr(image, "tile", ()) if image.format != "BMP" else ()  # a BMP's 16 bits hold all three colours
    is_deep_ppm = any(tile.codec_name == "ppm" and tile.args[-1] >= LEVELS for tile in tiles)
    return image.mode.startswith("I") or is_deep_ppm or any(";16" in str(tile.args) for tile in tiles)


def deep_values(image: Image.Image) -> np.ndarray | None:
    """H x W (x 3) values of an image that has more than 8 bits, else None. Call before loading."""
    if _DEEP_VALUES not in vars(image):
        if image.mode.startswith(("I", "F")):
            vars(image)[_DEEP_VALUES] = np.asarray(image)
        elif is_16_bit(image):
            vars(image)[_DEEP_VALUES] = _deep_colours(image)
    return vars(image).get(_DEEP_VALUES)


def _deep_colours(image: Any) -> np.ndarray:
    cv2 = require("cv2", "opencv", "Reading 16-bit colour")
    image.fp.seek(0)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), flags)
    if pixels is None:
        raise InputError("its 16-bit colours cannot be decoded")
    return pixels[..., ::-1]


def as_viewed(
    image: Image.Image,
    bit_depth: int | None = None,
    for_size: tuple[int, int] | None = None,
    scaling: Scaling | None = None,
) -> Image.Image:
    """Upright 8-bit RGB, with transparency over white. `bit_depth`, or else `scaling`, brings deeper values to 8 bits.

    A JPEG that is far larger than `for_size` is decoded at a reduced size, still twice that.
    """
    if for_size:
        image.draft(None, (2 * max(for_size),) * 2)
    file_format = image.format
    if (values := deep_values(image)) is not None:
        image = _in_8_bits(image, values, (scaling or Scaling()).to_bytes(values, bit_depth))
    if orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data and not _has_fourth_band(image, file_format):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _in_8_bits(original: Image.Image, values: np.ndarray, pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels)
    if "A" in original.getbands():
        image.putalpha(original.getchannel("A"))
    elif (clear := original.info.get("transparency")) is not None:
        image.putalpha(Image.fromarray((np.atleast_3d(values) != clear).any(-1)))
    image.getexif()[ExifTags.Base.Orientation] = orientation(original)
    return image


def _has_fourth_band(image: Image.Image, file_format: str | None) -> bool:
    """Whether the alpha channel is a measurement, such as near infrared or depth, and so hides nothing.

    A cut-out is opaque in most of what it shows, a drawing has one colour or leaves most pixels clear, and a fade is
    smooth. TIFF is where instruments put further bands.
    """
    if "A" not in image.getbands():
        return False
    stride = max(1, min(image.size) // _ALPHA_SAMPLES_A_SIDE)
    sample = np.asarray(image)[::stride, ::stride].astype(int)
    alpha = sample[..., -1]
    if np.asarray(image.getchannel("A")).max() < _FAINT:  # nobody means a picture to be invisible
        return bool((sample[..., :-1] != sample[0, 0, :-1]).any())
    shown = sample[alpha > 0, :-1]
    if 2 * (alpha >= _OPAQUE).sum() >= len(shown) or (shown == shown[0]).all():
        return False
    bends = np.abs(np.diff(alpha, 2)) > 1
    is_rough = bool(bends.sum() > _MOST_BENDS_IN_A_FADE * len(shown))
    return file_format == "TIFF" or (is_rough and 2 * len(shown) > alpha.size)


def from_array(pixels: np.ndarray, bit_depth: int | None = None) -> Image.Image:
    """An 8-bit picture from H x W (x C) numbers. It keeps deeper values, which are then scaled as a file's are."""
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels)
    values = pixels.astype(np.float32) if pixels.dtype.kind == "b" else pixels
    in_bytes = Scaling().to_bytes(values, bit_depth)
    image = Image.fromarray(in_bytes)
    were_bytes = values.dtype.kind == "f" and np.allclose(values, in_bytes / 255, rtol=0, atol=_FLOAT_ROUNDING)
    if not were_bytes and not bit_depth:
        colours = values[..., 0] if image.mode == "LA" else values[..., :3] if image.mode == "RGBA" else values
        vars(image)[_DEEP_VALUES] = colours
    return image


def mask_values(mask: Image.Image) -> np.ndarray:
    """H x W integers: ids, also from a palette image, or `colour_value`s."""
    if mask.format == "JPEG":
        raise InputError("JPEG blurs a mask's values; save masks as PNG")
    if mask.mode == "F":
        raise InputError("a mask must hold whole numbers")
    if mask.mode.startswith("RGB") and (deep := deep_values(mask)) is not None and _holds_ids(deep):
        return turned(_ids_of_one_channel(deep), orientation(mask))
    mask = ImageOps.exif_transpose(mask)
    if mask.mode in ("1", "LA"):
        mask = mask.convert("L")
    if len(mask.getbands()) == 1:
        return np.asarray(mask).astype(np.int32)
    red, green, blue = np.moveaxis(np.asarray(mask.convert("RGB")).astype(np.int32), -1, 0)
    return np.asarray(colour_value(red, green, blue))


def _holds_ids(channels: np.ndarray) -> bool:
    """Colours were widened to 16 bits by repeating or shifting each byte. Ids are stored as they are."""
    return bool((channels % 257).any() and (channels % 256).any())


def _ids_of_one_channel(channels: np.ndarray) -> np.ndarray:
    """The only channel in use, or else red, as in SYNTHIA, whose green numbers the instances."""
    in_use = np.flatnonzero(channels.any((0, 1)))
    is_grey = (channels == channels[..., :1]).all()
    if len(in_use) > 1 and not is_grey and not (in_use[0] == 0 and channels[..., 0].max() <= 255):
        raise InputError("several of its 16-bit channels could hold the classes; save that one as a grey PNG")
    return channels[..., in_use[0]].astype(np.int32)


def turned(values: np.ndarray, exif_orientation: int) -> np.ndarray:
    """A mask drawn on the stored pixels of a rotated photo, made upright like the photo."""
    if exif_orientation == 1:
        return values
    mask = Image.fromarray(values)
    mask.getexif()[ExifTags.Base.Orientation] = exif_orientation
    return np.asarray(ImageOps.exif_transpose(mask))


def resized(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """H x W x 3 bytes at the network's `size` (height, width)."""
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))
