"""LabelMe: a JSON file of shapes or flags for each image. What no shape covers is background."""

import base64
import functools
import io
import json
import math
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from adakit import DataRequest, Dataset, InputError, Sample, open_file, read_text
from adakit_plugins.readers import outlines
from adakit_plugins.readers.mask_content import spread
from adakit_plugins.readers.pairing import sidecars

_IGNORE, _BACKGROUND = "__ignore__", "_background_"
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # as LabelMe's own converter draws them
_FILES_GLANCED_AT = 8
_EMBEDDED = "#imageData"
Note = dict[str, Any]


def read(request: DataRequest) -> Dataset | None:
    files = [name for name in request.files if name.lower().endswith(".json")]
    if not request.labelled or not files:
        return None
    by_name = sidecars(request.images, files)
    glanced = spread(list(by_name.values()) or files, _FILES_GLANCED_AT)
    if not any(b'"shapes"' in (request.path / name).read_bytes() for name in glanced):
        return None
    dataset = Dataset("LabelMe", [], open_image=_open_image, open_mask=_draw, tool_ids={})
    shape_labels: set[str] = set()
    for image, file, note in _notes(request, files, by_name, dataset.problems):
        shape_labels |= {str(shape["label"]) for shape in note["shapes"]}
        ticked = [flag for flag, is_on in (note.get("flags") or {}).items() if is_on and flag != _IGNORE]
        dataset.samples.append(Sample(image, ticked[0] if len(ticked) == 1 else None, file))
    by_flags = request.task == "classification" or (not shape_labels and request.task is None)
    if by_flags and not any(sample.label for sample in dataset.samples) and not dataset.problems:
        return None
    for sample in dataset.samples:
        if by_flags and not sample.label:
            dataset.problems.append(f"{sample.mask} must have exactly one flag ticked, the image's class.")
        sample.label, sample.mask = (sample.label, None) if by_flags else (None, sample.mask)
    dataset.layout += " flags" if by_flags else " shapes"
    names = sorted(shape_labels - {_IGNORE, _BACKGROUND})
    dataset.legend = {outlines.BACKGROUND: "background", _value(_IGNORE): None} | {_value(name): name for name in names}
    return dataset


def _notes(
    request: DataRequest, files: list[str], by_name: dict[str, str], problems: list[str]
) -> Iterator[tuple[str, str, Note]]:
    """Each image with its file. LabelMe finds the image by `imagePath`, and may keep a copy of it in the file."""
    images = {request.full(name) for name in request.images}
    of_other_parts = {request.full(name) for name in request.files} - images
    named_after = {file: request.full(image) for image, file in by_name.items()}
    files_of_part = functools.cache(lambda: set(request.in_part(files)))
    without_a_file = set(images)
    for name in files:
        file, namesake = request.full(name), named_after.get(name)
        without_a_file.discard(namesake or "")
        try:
            note = _load(file)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            problems += [f"{namesake} has no usable LabelMe file, {name}: {error}"] if namesake else []
            continue
        written = str(note.get("imagePath") or "").replace("\\", "/")
        stated = os.path.normpath(os.path.join(os.path.dirname(file), written))
        image = stated if os.path.isfile(stated) else namesake
        if image and namesake and os.path.splitext(image)[0] != os.path.splitext(namesake)[0]:
            problems.append(f"{file} is named after {namesake}, but its imagePath is {written}. Mend one.")
        if image and image not in of_other_parts:
            without_a_file.discard(image)
            yield image, file, note
        elif image is None and name in files_of_part():
            if note.get("imageData"):
                yield file + _EMBEDDED, file, note
            else:
                problems.append(f"{file}: its image, {written}, is missing.")
    problems += [f"{image} has no usable LabelMe file." for image in sorted(without_a_file)]


def _load(path: str) -> Note:
    note = json.loads(read_text(path))
    for shape in note["shapes"]:
        _ = shape["label"], shape["points"]
    return note


def _open_image(name: str) -> Image.Image:
    return _picture(_load(name.removesuffix(_EMBEDDED))["imageData"]) if name.endswith(_EMBEDDED) else open_file(name)


def _picture(encoded: str) -> Image.Image:
    return open_file(io.BytesIO(base64.b64decode(encoded)))


def _value(label: str) -> int:
    """The same in every file and set, so that a mask that was checked once need not be drawn again."""
    return outlines.BACKGROUND if label == _BACKGROUND else zlib.crc32(label.encode(errors="replace")) >> 2


def _draw(path: str) -> np.ndarray:
    """Later shapes lie on top, as in LabelMe."""
    note = _load(path)
    stated = note.get("imageHeight"), note.get("imageWidth")
    if None in stated and not note.get("imageData"):
        raise InputError("it has no imageHeight and imageWidth")
    size = outlines.checked_size(*(_picture(note["imageData"]).size[::-1] if None in stated else stated))
    mask = Image.new("I", size[::-1])
    for shape in note["shapes"]:
        _draw_shape(ImageDraw.Draw(mask), shape, outlines.checked_points(shape["points"], size))
    return np.asarray(mask)


def _draw_shape(canvas: ImageDraw.ImageDraw, shape: Note, points: list[tuple[float, float]]) -> None:
    kind, value = shape.get("shape_type") or "polygon", _value(str(shape["label"]))
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        canvas.polygon(points, value)
    elif kind == "rectangle":
        canvas.rectangle([*np.min(points, 0), *np.max(points, 0)], value)
    elif kind == "circle":
        canvas.circle(points[0], math.dist(*points), value)
    elif kind in ("line", "linestrip"):
        canvas.line(points, value, _LINE_WIDTH, joint="curve")
    elif kind in ("point", "points"):
        for point in points:
            canvas.circle(point, _POINT_RADIUS, value)
    elif kind == "mask":  # a bitmap whose top left corner is the first point
        bitmap = Image.fromarray(np.asarray(_picture(shape["mask"]).convert("L")) > 0)
        canvas.bitmap((int(points[0][0]), int(points[0][1])), bitmap, value)
    else:
        raise InputError(f"its {kind!r} shape is none that LabelMe draws")
