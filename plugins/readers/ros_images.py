"""Pictures from the messages sensor_msgs/Image and sensor_msgs/CompressedImage."""

import functools
import io
import re
from typing import Any

import numpy as np
from PIL import Image
from rosbags.typesys import Stores, get_typestore

from adakit import MAX_PIXELS, InputError, from_array, open_file, require

KINDS = ("Image", "CompressedImage")
_NAMED = re.compile(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)")
_OF_OPENCV = re.compile(r"(8U|16U|16S|32F)C([134])")
_TYPES = {"8": "u1", "16": "u2", "8U": "u1", "16U": "u2", "16S": "i2", "32F": "f4"}
_OPENCV_ORDERS = {"1": "mono", "3": "bgr", "4": "bgra"}
_YUV = {"yuv422": "UYVY", "uyvy": "UYVY", "yuv422_yuy2": "YUY2", "yuyv": "YUY2"}
# OpenCV names a Bayer pattern by the second row's second and third pixels.
_BAYER = {"bayer_rggb": "BG", "bayer_bggr": "RG", "bayer_gbrg": "GR", "bayer_grbg": "GB"}


@functools.cache
def _types(is_ros1: bool) -> Any:
    return get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)


def picture_of(content: bytes, kind: str, is_ros1: bool) -> Image.Image:
    types = _types(is_ros1)
    message = (types.deserialize_ros1 if is_ros1 else types.deserialize_cdr)(content, f"sensor_msgs/msg/{kind}")
    if kind == "Image":
        return from_array(_raw(message))
    picture = open_file(io.BytesIO(message.data.tobytes()))
    original = _NAMED.match(message.format)  # as in "bayer_rggb8; jpeg compressed"
    if original and original[1] in _BAYER and len(picture.getbands()) == 1:
        return from_array(_converted(np.asarray(picture), f"Bayer{_BAYER[original[1]]}2RGB"))
    return picture


def _raw(message: Any) -> np.ndarray:
    if message.height * message.width > MAX_PIXELS:
        raise InputError(f"more pixels than the limit of {MAX_PIXELS:,}")
    if message.encoding in _YUV:
        return _converted(_pixels(message, "u1", channels=2), f"YUV2RGB_{_YUV[message.encoding]}")
    if named := _NAMED.fullmatch(message.encoding):
        order, depth = named[1], named[2]
    elif plain := _OF_OPENCV.fullmatch(message.encoding):
        order, depth = _OPENCV_ORDERS[plain[2]], plain[1]
    else:
        raise InputError(f"its encoding {message.encoding!r} is not one that adakit reads")
    if order in _BAYER:
        return _converted(_pixels(message, _TYPES[depth], channels=1), f"Bayer{_BAYER[order]}2RGB")
    if order == "mono":
        return _pixels(message, _TYPES[depth], channels=1)
    # A camera's fourth channel is padding, not transparency.
    return _pixels(message, _TYPES[depth], channels=len(order))[..., [order.index(colour) for colour in "rgb"]]


def _pixels(message: Any, depth: str, channels: int) -> np.ndarray:
    """Rows may be padded, and values in either byte order."""
    stored = np.dtype(("<", ">")[bool(message.is_bigendian)] + depth)
    rows = message.data.reshape(message.height, message.step)[:, : message.width * channels * stored.itemsize]
    return np.ascontiguousarray(rows).view(stored).reshape(message.height, message.width, channels).astype(depth)


def _converted(pixels: np.ndarray, conversion: str) -> np.ndarray:
    cv2 = require("cv2", "opencv", "Reading Bayer and YUV frames")
    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))
