"""Cityscapes and ACDC, with their 19 evaluated classes."""

import os
import re

from adakit import DataRequest, Dataset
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
_IMAGE = re.compile(r"_(leftImg8bit|rgb_anon|rgb_ref_anon)\.(png|jpg)$")
_MASK_NAMES = {"leftImg8bit": "gtFine", "rgb_anon": "gt", "rgb_ref_anon": "gt_ref"}


def read(request: DataRequest) -> Dataset | None:
    names = [name for name in request.files if _IMAGE.search(name)]
    # ACDC's clear-weather reference images are another domain, and neither set publishes labels for its test part.
    names = request.in_part([name for name in names if "_rgb_ref_anon" not in name] or names, never="test")
    if not names:
        return None
    by_name = {os.path.basename(name): request.full(name) for name in request.files}

    def mask_of(image: str, ids: str) -> str:
        path = _IMAGE.sub(lambda match: f"_{_MASK_NAMES[match[1]]}_{ids}.png", image)
        usual = with_folder(path, _MASK_NAMES)
        return usual if os.path.exists(usual) else by_name.get(os.path.basename(path), usual)

    ids = next((ids for ids in _LEGENDS if os.path.exists(mask_of(request.full(names[0]), ids))), "labelIds")
    return paired(request, "Cityscapes layout", names, lambda image: mask_of(image, ids), _LEGENDS[ids])
