"""NumPy archives: `x` and `y` or `images` and `labels`, alone or as `x_train`, `y_test` and so on."""

import math
import re
import zipfile
import zlib

import numpy as np

from adakit import MAX_FILES, DataRequest, Dataset, InputError, Sample, from_array
from adakit_plugins.readers.quantities import numbers_of, wants_numbers

MAX_ARRAY_BYTES = 16_000_000_000  # an array is held in memory whole
_KEY = re.compile(r"(?:(train|val|test)_?)?(x|images|y|labels|masks)(?:_?(train|val|test))?", re.IGNORECASE)


def read(request: DataRequest) -> Dataset | None:
    if request.path.suffix.lower() != ".npz":
        return None
    try:
        with np.load(request.path, allow_pickle=False) as archive:
            parts: dict[str, dict[bool, str]] = {}
            for match in filter(None, map(_KEY.fullmatch, archive.files)):
                part = (match[1] or match[3] or "whole").lower()
                parts.setdefault(part, {})[match[2].lower() in ("x", "images")] = match[0]
            parts = {part: keys for part, keys in parts.items() if True in keys}
            if not parts:
                raise ValueError(f"it has {', '.join(archive.files)}, but no array x, images, x_train or x_test")
            keys = parts[request.choose_part(parts)]
            for key in keys.values():
                _require_within_limits(archive, key)
            images = _as_images(archive[keys[True]])
            truths = archive[keys[False]] if request.labelled and False in keys else None
            numbers = None if truths is None else _as_numbers(request, truths, len(images))
            truths = None if truths is None or numbers else _as_truths(truths, len(images))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {request.location}: {error}.") from error
    except MemoryError as error:
        raise InputError(f"{request.location} does not fit in memory. Save its images as files.") from error
    samples = [Sample(f"{request.location}#{keys[True]}/{index}") for index in range(len(images))]
    dataset = Dataset(f"NumPy array {keys[True]}", samples, open_image=lambda name: from_array(images[_index(name)]))
    for sample, annotation in zip(samples, numbers or (), strict=False):
        sample.annotation, dataset.task = annotation, "regression"
    if truths is not None and truths.ndim == 3:
        dataset.open_mask = lambda name: truths[_index(name)]
    for sample, truth in zip(samples, () if truths is None else truths, strict=False):
        sample.label, sample.mask = (None, sample.image) if dataset.open_mask else (str(truth), None)
    return dataset


def _require_within_limits(archive: np.lib.npyio.NpzFile, key: str) -> None:
    """From the array's header, since a small archive can unpack to any size."""
    assert archive.zip
    with archive.zip.open(f"{key}.npy") as member:
        is_first_version = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise ValueError(f"{key} is larger than the limit of {MAX_ARRAY_BYTES / 1e9:.0f} GB")
    if shape and shape[0] > MAX_FILES:
        raise ValueError(f"{key} holds more images than the limit of {MAX_FILES:,}")


def _index(name: str) -> int:
    return int(name.rpartition("/")[2])


def _as_images(array: np.ndarray) -> np.ndarray:
    if array.ndim == 4 and array.shape[-1] not in (1, 3, 4) and array.shape[1] in (1, 3, 4):
        array = np.moveaxis(array, 1, -1)
    if array.ndim not in (3, 4) or array.dtype.kind not in "uifb" or not array.size:
        raise ValueError(f"expected images as N x H x W (x C) numbers, not {array.dtype} of shape {array.shape}")
    # Arrays of any type often hold bytes.
    holds_bytes = array.dtype != np.uint16 and array.min() >= 0 and 1 < array.max() <= 255
    return array.astype(np.uint8) if holds_bytes and (array.dtype.kind != "f" or (array % 1 == 0).all()) else array


def _as_numbers(request: DataRequest, array: np.ndarray, count: int) -> list[dict[str, float]] | None:
    """Unless the labels are classes or masks."""
    if array.ndim not in (1, 2) or len(array) != count or array.dtype.kind not in "uif":
        return None
    rows = array.reshape(count, -1).astype(str)
    if not wants_numbers(request, rows.ravel().tolist()):
        return None
    return [numbers_of(" ".join(row)) for row in rows]


def _as_truths(array: np.ndarray, count: int) -> np.ndarray:
    if array.ndim in (2, 4) and array.shape[-1] == 1:
        array = array[..., 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.ndim not in (1, 3) or len(array) != count:
        raise ValueError(f"expected {count} labels or masks, not an array of shape {array.shape}")
    if array.dtype.kind == "f" and (array % 1 != 0).any():
        raise ValueError("its classes or masks are not whole numbers")
    return array.astype(int) if array.dtype.kind in "fb" else array.astype(str) if array.dtype.kind == "S" else array
