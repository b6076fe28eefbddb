"""KITTI road: magenta is road, red is not, and the rest is ignored."""

import re

from adakit import DataRequest, Dataset, colour_value
from adakit_plugins.readers.layouts import paired, with_folder

_LEGEND = {
    colour_value(255, 0, 0): "not road",
    colour_value(255, 0, 255): "road",
    colour_value(0, 0, 0): None,
    colour_value(0, 0, 255): None,  # road outside the evaluated area
}
_IMAGE = re.compile(r"(?:.*/)?image_2/(?:um|umm|uu)_\d+\.(?:png|jpg)")


def read(request: DataRequest) -> Dataset | None:
    names = [name for name in request.files if _IMAGE.fullmatch(f"{request.path.name}/{name}")]
    if not names:
        return None
    return paired(request, "KITTI road", request.in_part(names, never="test"), _mask_of, _LEGEND)


def _mask_of(image: str) -> str:
    return with_folder(re.sub(r"_(\d+)\.\w+$", r"_road_\1.png", image), {"image_2": "gt_image_2"})
