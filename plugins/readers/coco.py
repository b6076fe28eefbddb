"""COCO JSON, as semantic masks. What no annotation covers is background."""

import functools
import json
import os
import posixpath
import re
import urllib.parse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from adakit import DataRequest, Dataset, InputError, Sample, is_image, part_of, read_text, require, visible_files
from adakit_plugins.readers import outlines
from adakit_plugins.readers.names import says_labels
from adakit_plugins.readers.pairing import stem

_KEYS = ('"images"', '"annotations"', '"categories"')
_LEAST_FILL_OF_A_RECTANGLE = 0.8
Entry = dict[str, Any]
_NUMBERS_OF_A_TRIANGLE = 6


def read(request: DataRequest) -> Dataset | None:
    path = _annotation_file(request)
    if path is None:
        return None
    try:
        return _dataset(path, json.loads(read_text(path)), request)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not COCO JSON ({type(error).__name__}: {error}).") from error


def _annotation_file(request: DataRequest) -> Path | None:
    if request.path.suffix.lower() == ".json" and request.path.is_file():
        request.refuse_part()
        return request.path
    if not request.labelled or request.task == "classification":
        return None
    names = [name for name in request.files if name.lower().endswith(".json")]
    stems = {stem(name) for name in request.files if is_image(name)} if names else set()
    names = [name for name in names if stem(name) not in stems and _has_coco_keys(request.path / name)]
    names = [name for name in names if "instances" in name] or names
    if not names:
        return None
    parts = {_part(name): name for name in names}
    if len(parts) < len(names):
        raise InputError(f"{request.location} has several annotation files ({', '.join(names[:3])}). Give one.")
    return request.path / parts[request.choose_part(parts)]


def _has_coco_keys(path: Path) -> bool:
    """Other JSON files among the images are passed over, like any stray file."""
    try:
        text = read_text(path)
    except InputError as error:
        if isinstance(error.__cause__, UnicodeDecodeError):
            return False
        raise
    return all(key in text for key in _KEYS)


def _part(name: str) -> str:
    """`instances_Validation.json` and `valid/_annotations.coco.json` are both "val"."""
    words = re.split(r"[/_.\- ]", name.rpartition(".")[0])
    return next(filter(None, map(part_of, words)), name.partition("/")[0] if words[-1] == "coco" else words[-1])


def _dataset(path: Path, content: Entry, request: DataRequest) -> Dataset:
    images = {str(image["id"]): image for image in content["images"]}
    finder = _ImageFinder(path, request.path)
    files = {key: finder.find(image["file_name"]) for key, image in images.items()}
    if not request.labelled:
        return Dataset("COCO JSON", [Sample(file) for file in files.values()])
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        annotations[str(annotation["image_id"])].append(annotation)
    boxes = sum(not _has_outline(annotation) for annotation in content["annotations"])
    if boxes == len(content["annotations"]):
        raise outlines.only_boxes(str(path)) if boxes else InputError(f"{path} has no annotations.")
    masks = require("pycocotools.mask", "coco", f"Reading {path}")
    categories = list(enumerate(content["categories"], 1))
    values = {category["id"]: value for value, category in categories}
    used = {values[annotation["category_id"]] for annotation in content["annotations"]}
    parents = {category.get("supercategory") for _, category in categories}
    # Roboflow lists the project as category 0, the parent of the real ones.
    real = [
        (value, each)
        for value, each in categories
        if value in used or not (each["id"] == 0 or each["name"] in parents - {each.get("supercategory")})
    ]

    def draw(name: str) -> np.ndarray:
        key = name.rpartition("#")[2]
        size = outlines.checked_size(images[key]["height"], images[key]["width"])
        return outlines.layered((_region(masks, each, values, size) for each in annotations[key]), size)

    # Label Studio gives no size for an image that nobody has labelled.
    keys = [key for key, image in images.items() if image.get("height") or annotations[key]]
    dataset = Dataset("COCO JSON", [Sample(files[key], mask=f"{path}#{key}") for key in keys], open_mask=draw)
    dataset.legend = {outlines.BACKGROUND: "background", **{value: str(each["name"]) for value, each in real}}
    dataset.tool_ids = {value: each["id"] for value, each in real if isinstance(each["id"], int)}
    if boxes:
        dataset.notes.append(outlines.boxes_left_out(str(path), boxes, len(content["annotations"])))
    if len(keys) < len(images):
        dataset.notes.append(f"{path}: {len(images) - len(keys):,} images were never labelled and are left out.")
    return dataset


class _ImageFinder:
    """Tools write paths from their own machine, so an image that is not where its path says is found by its name."""

    def __init__(self, file: Path, location: Path) -> None:
        part = file.stem.rpartition("_")[2]
        tops = file.parent, file.parent.parent
        self.folders = [top / below for top in tops for below in ("", part, "images", f"images/{part}")]
        self.root = tops[1] if says_labels(tops[0].name) else location if location.is_dir() else tops[0]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in filter(is_image, visible_files(self.root)):
            found[posixpath.basename(name)].append(os.path.join(self.root, name))
        return found

    def find(self, file_name: str) -> str:
        written = file_name.replace("\\", "/")
        for folder in self.folders:
            if os.path.isfile(path := os.path.join(folder, written)):
                return path
        name = posixpath.basename(written)
        found = self._by_name.get(name) or self._by_name.get(urllib.parse.unquote(name).partition("?")[0], [])
        beside = [path for path in found if path.startswith(f"{self.folders[0]}{os.sep}")]
        found = beside or found
        if len(found) > 1:
            raise InputError(f"{file_name} is not where its path says, and could be {found[0]} or {found[1]}.")
        return found[0] if found else os.path.join(self.folders[0], written)


def _has_outline(annotation: Entry) -> bool:
    outline = annotation.get("segmentation")
    if isinstance(outline, list):
        return any(len(polygon) >= _NUMBERS_OF_A_TRIANGLE for polygon in outline) or _is_labelme_rectangle(annotation)
    return bool(outline)


def _is_labelme_rectangle(annotation: Entry) -> bool:
    """LabelMe's converter writes two corners for a rectangle, as for a line, whose area is small."""
    if [len(polygon) for polygon in annotation["segmentation"]] != [4] or "bbox" not in annotation:
        return False
    return annotation.get("area", 0) >= _LEAST_FILL_OF_A_RECTANGLE * annotation["bbox"][2] * annotation["bbox"][3]


def _region(masks: Any, annotation: Entry, values: dict[Any, int], size: outlines.Size) -> tuple[int, np.ndarray]:
    value, outline = values[annotation["category_id"]], annotation.get("segmentation")
    left, top, width, height = annotation.get("bbox") or (0, 0, 0, 0)
    if not outline or not _has_outline(annotation):
        return outlines.LEFT_OUT, outlines.box(left, top, width, height, size)
    if isinstance(outline, list):
        if _is_labelme_rectangle(annotation):
            return value, outlines.box(left, top, width, height, size)
        polygons = [
            np.ravel(outlines.checked_points(each, size)).tolist()
            for each in outline
            if len(each) >= _NUMBERS_OF_A_TRIANGLE
        ]
        outline = masks.merge(masks.frPyObjects(polygons, *size))
    elif tuple(outline["size"]) != size:
        raise InputError(f"annotation {annotation.get('id')} has another size than its image")
    elif isinstance(outline["counts"], list):
        outline = masks.frPyObjects(outline, *size)
    return value, masks.decode(outline).astype(bool)
