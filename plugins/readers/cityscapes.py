"""Cityscapes and ACDC, with their 19 evaluated classes."""

import dataclasses
import itertools
import os
import re

from adakit import DataRequest, Dataset, Sample
from adakit_plugins.readers.layouts import paired, with_folder

_CLASSES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light",
    20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car",
    27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle",
}  # fmt: skip
_LEGENDS = {
    "labelIds": _CLASSES | {other: None for other in (*range(34), 255) if other not in _CLASSES},
    "labelTrainIds": dict(enumerate(_CLASSES.values())) | {255: None},
}
# Foggy and Rainy Cityscapes add their weather to the name, and share the masks of the clear images.
_IMAGE = re.compile(r"_(leftImg8bit|rgb_anon|rgb_ref_anon)(_(?:foggy|rain)[^/]*)?\.(?:png|jpg)$")
_MASK_NAMES = {"leftImg8bit": ("gtFine", "gtCoarse"), "rgb_anon": ("gt",), "rgb_ref_anon": ("gt_ref",)}
_ONLY_ON_REQUEST = ("demoVideo", "train_extra")  # the first has no labels, the second only coarse ones


def read(request: DataRequest) -> Dataset | None:
    names = [name for name in request.files if _IMAGE.search(name)]
    if not names:
        return None
    if request.part:
        names = dataclasses.replace(request, role="all").in_part(names)
    if request.role != "all":
        names = [name for name in names if not set(name.split("/")).intersection(_ONLY_ON_REQUEST)] or names
    # ACDC's clear-weather reference images are another domain, and neither set publishes labels for its test part.
    names = [name for name in names if "_rgb_ref_anon" not in name] or names
    clear = [name for name in names if not _match(name)[2]]
    layout = "Cityscapes layout, the clear images" if 0 < len(clear) < len(names) else "Cityscapes layout"
    names = dataclasses.replace(request, part=None).in_part(clear or names, never="test")
    if not names:
        return None
    by_name = {os.path.basename(name): request.full(name) for name in request.files}

    def mask_of(image: str, kind: str, ids: str) -> str:
        path = _IMAGE.sub(f"_{kind}_{ids}.png", image)
        image_folders = [folder for folder in path.split("/") if folder.startswith(tuple(_MASK_NAMES))]
        usual = with_folder(path, dict.fromkeys(image_folders, kind))
        return usual if os.path.exists(usual) else by_name.get(os.path.basename(path), usual)

    first = request.full(names[0])
    if "demoVideo" in first.split("/"):
        return Dataset("Cityscapes demo video", [Sample(request.full(name)) for name in names])
    choices = list(itertools.product(_MASK_NAMES[_match(first)[1]], _LEGENDS))
    kind, ids = next((choice for choice in choices if os.path.exists(mask_of(first, *choice))), choices[0])
    layout += f", {kind} {ids}" if request.labelled else ""
    return paired(request, layout, names, lambda image: mask_of(image, kind, ids), _LEGENDS[ids])


def _match(name: str) -> re.Match[str]:
    match = _IMAGE.search(name)
    assert match
    return match
