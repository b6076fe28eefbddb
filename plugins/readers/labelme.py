"""LabelMe: a JSON file of shapes beside each image. What no shape covers is background."""

import json
import math
import posixpath
import zlib
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from adakit import DataRequest, Dataset, InputError, Sample, read_text

_IGNORE = "__ignore__"


def read(request: DataRequest) -> Dataset | None:
    if not request.labelled:
        return None
    files = set(request.files)
    notes = {name: posixpath.splitext(name)[0] + ".json" for name in request.images}
    first = next((note for note in notes.values() if note in files), None)
    if first is None or '"shapes"' not in read_text(request.full(first)):
        return None
    dataset, labels = Dataset("LabelMe polygons", [], open_mask=_draw), set()
    for name, note in notes.items():
        try:
            labels |= {str(shape["label"]) for shape in _load(request.full(note))["shapes"]}
            dataset.samples.append(Sample(request.full(name), mask=request.full(note)))
        except (ValueError, KeyError, TypeError) as error:
            dataset.problems.append(f"{request.full(name)} has no usable LabelMe file, {note}: {error}")
    names = sorted(labels - {_IGNORE, "_background_"})
    dataset.legend = {0: "background", _value(_IGNORE): None} | {_value(name): name for name in names}
    return dataset


def _load(path: str) -> dict[str, Any]:
    return json.loads(read_text(path))


def _value(label: str) -> int:
    """The same in every file and set, so that a mask that was checked once need not be drawn again."""
    return 0 if label == "_background_" else zlib.crc32(label.encode()) >> 2


def _draw(path: str) -> np.ndarray:
    note = _load(path)
    size = note["imageWidth"], note["imageHeight"]
    if math.prod(size) > (Image.MAX_IMAGE_PIXELS or math.inf) * 2:
        raise InputError(f"it states an impossible size, {size[0]}x{size[1]}")
    mask = Image.new("I", size)
    canvas = ImageDraw.Draw(mask)
    for shape in note["shapes"]:
        kind, value = shape.get("shape_type") or "polygon", _value(str(shape["label"]))
        points = [tuple(point) for point in shape["points"]]
        if kind == "rectangle":
            canvas.rectangle([*np.min(points, 0), *np.max(points, 0)], value)
        elif kind == "circle":
            canvas.circle(points[0], math.dist(*points), value)
        elif kind == "polygon":
            canvas.polygon(points, value)
        else:
            raise InputError(f"its {kind!r} shape is no polygon, rectangle or circle")
    return np.asarray(mask)
