"""Decoding pictures as a viewer shows them, and masks as the values that they hold."""

import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps

from adakit.errors import InputError, require

MAX_PIXELS = 150_000_000
COLOUR = 1 << 30
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "AVIF")

# MAX_PIXELS is enforced instead; Pillow warns well below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def colour_value(red: int, green: int, blue: int) -> int:
    """How a colour appears in a decoded mask, where it cannot be mistaken for an id."""
    return COLOUR | red << 16 | green << 8 | blue


def describe_value(value: int) -> str:
    return f"colour {tuple((value ^ COLOUR).to_bytes(3))}" if value >= COLOUR else f"id {value}"


def open_file(path: str) -> Image.Image:
    """The image with only its header read."""
    try:
        image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        image = None
    if image is None or image.width * image.height > MAX_PIXELS:
        raise InputError(f"more pixels than the limit of {MAX_PIXELS:,}")
    if image.format == "TIFF" and image.mode != "RGB" and orientation(image) != 1:
        image.filename = ""  # with a name, Pillow maps the file into memory at the rotated size and scrambles it
    return image


def orientation(image: Image.Image) -> int:
    """The turn that is still to be made; Pillow turns a TIFF as it loads."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def is_16_bit(image: Image.Image) -> bool:
    """Call before loading: Pillow cuts 16-bit colour to 8 bits as it decodes."""
    return image.mode.startswith("I") or any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def as_viewed(image: Image.Image, bit_depth: int | None = None, for_size: tuple[int, int] | None = None) -> Image.Image:
    """Upright 8-bit RGB, with transparency over white. `bit_depth` is how many of 16 bits are in use.

    A JPEG that is far larger than `for_size` is decoded at a reduced size, still twice that.
    """
    if for_size:
        image.draft(None, (2 * max(for_size),) * 2)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(np.asarray(image), bit_depth, image)
    elif bit_depth not in (None, 16) and is_16_bit(image):
        cv2 = require("cv2", "opencv", "Colour images with --bit-depth")
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.fromfile(getattr(image, "filename", ""), np.uint8), flags)
        image = _to_8_bits(pixels[..., ::-1], bit_depth, image)
    if orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def from_array(pixels: np.ndarray, bit_depth: int | None = None) -> Image.Image:
    """An 8-bit picture from H x W (x C) bytes, 16-bit integers, or floats from 0 to 1."""
    if pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind in "fb" else 2 ** (bit_depth or 16) - 1
        if not (pixels.min() >= 0 and pixels.max() <= white):
            advice = "" if white == 1 else "; see --bit-depth"
            raise InputError(f"its values run from {pixels.min()} to {pixels.max()}, outside 0 to {white}{advice}")
        # Dropping the low bits undoes both ways of widening a byte: shifting it and repeating it.
        pixels = (np.rint(pixels * 255.0) if white == 1 else pixels // ((white + 1) // 256)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _to_8_bits(pixels: np.ndarray, bit_depth: int | None, original: Image.Image) -> Image.Image:
    image = from_array(pixels, bit_depth)
    if isinstance(original.info.get("transparency"), int):
        image.putalpha(Image.fromarray(pixels != original.info["transparency"]))
    image.getexif()[ExifTags.Base.Orientation] = orientation(original)
    return image


def mask_values(mask: Image.Image) -> np.ndarray:
    """H x W integers: ids, also from a palette image, or `colour_value`s."""
    if mask.format == "JPEG":
        raise InputError("JPEG blurs a mask's values; save masks as PNG")
    if mask.mode == "F":
        raise InputError("a mask must hold whole numbers")
    mask = ImageOps.exif_transpose(mask)
    if mask.mode in ("1", "LA"):
        mask = mask.convert("L")
    if len(mask.getbands()) == 1:
        return np.asarray(mask).astype(np.int32)
    red, green, blue = np.moveaxis(np.asarray(mask.convert("RGB")).astype(np.int32), -1, 0)
    return np.asarray(colour_value(red, green, blue))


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
