"""YOLO polygons: a text file for each image, with a class and an outline on each line, and names in `data.yaml`."""

import functools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from adakit import DataRequest, Dataset, InputError, Sample, is_image, open_file, read_text, read_yaml, visible_files
from adakit_plugins.readers import outlines
from adakit_plugins.readers.layouts import nearest_above, with_folder
from adakit_plugins.readers.mask_content import spread
from adakit_plugins.readers.pairing import sidecars

_YAML = (".yaml", ".yml")
_NOT_PARTS = ("path", "names", "nc", "download")
_FILES_GLANCED_AT = 20  # some label files may be empty
_NUMBERS_OF_A_BOX = (4, 5)  # the fifth is a confidence
_OVERHANG = 0.1  # tools let outlines run a little past the image
_NO_OBJECTS = "#no objects"
_QUARTER_TURNS, _ORIENTATION_TAG = (5, 6, 7, 8), 0x0112
Objects = list[tuple[int, list[float]]]
_NUMBERS_OF_A_TRIANGLE = 6


def read(request: DataRequest) -> Dataset | None:
    is_yaml = request.path.suffix.lower() in _YAML and request.path.is_file()
    if not is_yaml and (not request.labelled or request.task == "classification" or not request.files):
        return None
    file = request.path if is_yaml else _yaml_in(request.path)
    images = (_listed_images(request, file) if file else None) or [request.full(name) for name in request.images]
    if is_yaml and not images:
        raise InputError(f"{file} leads to no images. Expected entries such as 'train: images/train'.")
    labels = _label_files(request, images) if request.labelled else {}
    if not any(map(_looks_like_labels, spread(list(labels.values()), _FILES_GLANCED_AT))):
        return Dataset("YOLO images", [Sample(image) for image in images]) if is_yaml else None
    file = file or next(filter(None, map(_yaml_in, list(request.path.parents)[:3])), None)
    return _dataset(request, file, images, labels)


def _dataset(request: DataRequest, file: Path | None, images: list[str], labels: dict[str, str]) -> Dataset | None:
    content = read_yaml(file) if file else {}
    if "kpt_shape" in content:
        raise InputError(f"{file} is for keypoints, and adakit cannot train a pose model.")
    names = _names(file, content) if file else _names_beside(next(iter(labels.values())))
    counts: Counter[tuple[int, bool]] = Counter()
    for label in labels.values():
        for number, coordinates in _objects(label):
            if names and number not in names:
                raise InputError(f"{label}: class {number} is none of the {len(names)} that the set names.")
            counts[number, len(coordinates) in _NUMBERS_OF_A_BOX] += 1
    boxes = sum(count for (_, is_box), count in counts.items() if is_box)
    if boxes == counts.total():
        if not any(label.startswith(os.path.join(request.location, "")) for label in labels.values()) and request.files:
            return None  # the path is to the images alone, as a target's is
        raise outlines.only_boxes(request.location)
    names = names or {number: str(number) for number, _ in sorted(counts)}
    # An image without objects needs no file.
    masks = {labels.get(image, image + _NO_OBJECTS): image for image in images}
    dataset = Dataset("YOLO polygons", [Sample(image, mask=labels.get(image, image + _NO_OBJECTS)) for image in images])
    dataset.open_mask = functools.partial(_draw, masks)
    dataset.legend = {outlines.BACKGROUND: "background", **{number + 1: name for number, name in names.items()}}
    dataset.tool_ids = {number + 1: number for number in names}
    if boxes:
        dataset.notes.append(outlines.boxes_left_out(request.location, boxes, counts.total()))
    if len(labels) < len(images):
        dataset.layout += f", {len(images) - len(labels):,} images without a label file being all background"
    return dataset


def _yaml_in(folder: Path) -> Path | None:
    files = [file for suffix in _YAML for file in sorted(folder.glob(f"[!.]*{suffix}")) if _describes_data(file)]
    if len(files) > 1 and folder / "data.yaml" not in files:
        raise InputError(f"{folder} has several YOLO files ({', '.join(file.name for file in files)}). Give one.")
    return folder / "data.yaml" if len(files) > 1 else next(iter(files), None)


def _describes_data(file: Path) -> bool:
    try:
        content = read_yaml(file)
    except InputError:
        if file.stem == "data":
            raise
        return False
    return isinstance(content, dict) and "names" in content


def _listed_images(request: DataRequest, file: Path) -> list[str]:
    content = read_yaml(file)
    if not isinstance(content, dict) or "names" not in content:
        raise InputError(f"{file} is no YOLO data file: it has no 'names'.")
    roots = [file.parent / content["path"], file.parent] if isinstance(content.get("path"), str) else [file.parent]
    parts = {}
    for part, entry in content.items():
        entries = [each for each in (entry if isinstance(entry, list) else [entry]) if isinstance(each, str) and each]
        found = [path for each in entries if (path := _located(each, roots))]
        if found and part not in _NOT_PARTS:
            parts[part] = found
    if not parts:
        return []
    wanted = parts.values() if request.role == "all" and not request.part else [parts[request.choose_part(parts)]]
    return list(dict.fromkeys(image for paths in wanted for path in paths for image in _images_at(path, roots)))


def _located(written: str, roots: list[Path]) -> Path | None:
    """Exports carry paths such as `../train/images` or `/content/set/train`, so the longest end that exists counts."""
    levels = written.replace("\\", "/").rstrip("/").split("/")
    ends = ["/".join(levels[start:]) for start in range(len(levels))]
    ends = ends[:-1] if len(ends) > 1 and ends[-1] == "images" else ends  # that alone would be every part
    inside_first = sorted(ends, key=lambda end: end.startswith(("../", "/")))
    return next((path for end in inside_first for root in roots if os.path.exists(path := root / end)), None)


def _images_at(path: Path, roots: list[Path]) -> Iterator[str]:
    if path.is_dir():
        yield from (os.path.normpath(path / name) for name in visible_files(path) if is_image(name))
    else:
        for line in filter(None, map(str.strip, read_text(path).split("\n"))):
            yield os.path.normpath(_located(line, [path.parent, *roots]) or path.parent / line)


def _label_files(request: DataRequest, images: list[str]) -> dict[str, str]:
    """YOLO's own rule turns the last `images` of the path into `labels`. Elsewhere the files pair by name."""
    usual = {image: os.path.splitext(with_folder(image, {"images": "labels"}))[0] + ".txt" for image in images}
    found = {image: label for image, label in usual.items() if os.path.isfile(label)}
    texts = [name for name in request.files if name.lower().endswith(".txt")]
    if found or not texts:
        return found
    pairs = sidecars([name for name in request.files if is_image(name)], texts)
    by_name = {request.full(image): request.full(label) for image, label in pairs.items()}
    return {image: by_name[image] for image in images if image in by_name}


def _looks_like_labels(path: str) -> bool:
    try:
        return bool(_objects(path))
    except InputError:
        return False


def _objects(path: str) -> Objects:
    objects = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            label, *coordinates = map(float, line.split())
        except ValueError:
            label, coordinates = -1.0, []
        has_a_shape = len(coordinates) in _NUMBERS_OF_A_BOX or (
            len(coordinates) >= _NUMBERS_OF_A_TRIANGLE and len(coordinates) % 2 == 0
        )
        in_image = all(-_OVERHANG <= each <= 1 + _OVERHANG for each in coordinates)
        if not (has_a_shape and in_image and label.is_integer() and 0 <= label < 2**16):
            raise InputError(f"{path}, line {number}: expected a class number, then x y pairs from 0 to 1.")
        objects.append((int(label), coordinates))
    return objects


def _names(file: Path, content: dict[str, Any]) -> dict[int, str]:
    listed = content["names"]
    pairs = list(listed.items() if isinstance(listed, dict) else enumerate(listed if isinstance(listed, list) else ()))
    if not pairs or not all(str(number).isdecimal() and name and isinstance(name, str) for number, name in pairs):
        raise InputError(f"{file}: 'names' must list the classes, or map their numbers to their names.")
    return dict(sorted((int(number), name) for number, name in pairs))


def _names_beside(label: str) -> dict[int, str]:
    """Label Studio and Darknet write the names one a line."""
    file = nearest_above(os.path.dirname(label), ("classes.txt", "obj.names"), levels=2)
    return dict(enumerate(filter(None, map(str.strip, read_text(file).split("\n"))))) if file else {}


def _draw(images: dict[str, str], name: str) -> np.ndarray:
    with open_file(images[name]) as image:
        turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION_TAG) in _QUARTER_TURNS
        size = image.size if turned else image.size[::-1]
    objects = [] if name.endswith(_NO_OBJECTS) else _objects(name)
    return outlines.layered((_region(number, coordinates, size) for number, coordinates in objects), size)


def _region(number: int, coordinates: list[float], size: outlines.Size) -> tuple[int, np.ndarray]:
    if len(coordinates) in _NUMBERS_OF_A_BOX:
        x, y, width, height = np.multiply(coordinates[:4], size[::-1] * 2).tolist()
        return outlines.LEFT_OUT, outlines.box(x - width / 2, y - height / 2, width, height, size)
    return number + 1, outlines.polygon(np.reshape(coordinates, (-1, 2)) * size[::-1], size)
