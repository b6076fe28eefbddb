"""COCO JSON, as semantic masks. What no annotation covers is background."""

import json
import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from adakit import DataRequest, Dataset, InputError, Sample, read_text, require

_USUAL_NAME = re.compile(r".*(coco|instances|annotations|result)[^/]*\.json", re.IGNORECASE)


def read(request: DataRequest) -> Dataset | None:
    path = _annotation_file(request)
    if path is None:
        return None
    try:
        return _dataset(path, json.loads(read_text(path)), request.labelled)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"{path} is not COCO JSON ({type(error).__name__}: {error}).") from error


def _annotation_file(request: DataRequest) -> Path | None:
    if request.path.suffix.lower() == ".json" and request.path.is_file():
        return request.path
    if not request.labelled or request.task == "classification":
        return None
    names = [name for name in request.files if _USUAL_NAME.fullmatch(name) and _has_outlines(request.path / name)]
    names = [name for name in names if "instances" in name] or names
    parts = {match[0]: name for name in names if (match := re.search("train|val|test", name))}
    if len(names) > max(1, len(parts)):
        raise InputError(f"{request.location} has several annotation files ({', '.join(names[:3])}). Give one.")
    return request.path / (parts[request.choose_part(parts)] if parts else names[0]) if names else None


def _has_outlines(path: Path) -> bool:
    """Other JSON files among the images are passed over, like any stray file."""
    content = path.read_bytes()
    return b'"categories"' in content and b'"segmentation"' in content


def _dataset(path: Path, content: dict[str, Any], labelled: bool) -> Dataset:
    images = {str(image["id"]): image for image in content["images"]}
    files = {key: image["file_name"].replace("\\", "/") for key, image in images.items()}
    part, first = path.stem.rpartition("_")[2], next(iter(files.values()))
    folders = [
        top / below for top in (path.parent, path.parent.parent) for below in ("", part, "images", f"images/{part}")
    ]
    folder = next((each for each in folders if (each / first).exists()), path.parent)
    dataset = Dataset("COCO JSON", [Sample(posixpath.join(folder, name)) for name in files.values()])
    if not labelled:
        return dataset
    masks = require("pycocotools.mask", "coco", f"Reading {path}")
    values = {category["id"]: value for value, category in enumerate(content["categories"], 1)}
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        if not annotation.get("segmentation"):
            raise InputError(f"{path}: annotation {annotation.get('id')} has no outline, and boxes give no masks.")
        annotations[str(annotation["image_id"])].append((values[annotation["category_id"]], annotation["segmentation"]))

    def draw(name: str) -> np.ndarray:
        key = name.rpartition("#")[2]
        size = images[key]["height"], images[key]["width"]
        regions = [(value, _region(masks, outline, size)) for value, outline in annotations[key]]
        mask = np.zeros(size, np.int32)
        for value, region in sorted(regions, key=lambda entry: -int(entry[1].sum())):  # small things lie on top
            mask[region] = value
        return mask

    for sample, key in zip(dataset.samples, images, strict=True):
        sample.mask = f"{path}#{key}"
    dataset.legend = dict(enumerate(["background", *(str(category["name"]) for category in content["categories"])]))
    dataset.open_mask = draw
    return dataset


def _region(masks: Any, outline: Any, size: tuple[int, int]) -> np.ndarray:
    if isinstance(outline, list):
        polygons = [polygon for polygon in outline if len(polygon) >= 6]
        if not polygons:
            return np.zeros(size, bool)
        outline = masks.merge(masks.frPyObjects(polygons, *size))
    elif isinstance(outline["counts"], list):
        outline = masks.frPyObjects(outline, *size)
    return masks.decode(outline).astype(bool)
