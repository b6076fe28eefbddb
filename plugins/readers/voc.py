"""Pascal VOC segmentation, which CVAT and LabelMe also export."""

import posixpath
import re
from pathlib import Path

from adakit import DataRequest, Dataset, InputError, Sample, is_image, read_text
from adakit_plugins.readers.layouts import exported_class_file, paired, with_folder

_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_IMAGE = re.compile(r"(?:(.*)/)?JPEGImages/(.+)\.[^.]+")
_MASK_FOLDERS = ("SegmentationClassPNG", "SegmentationClass")  # older LabelMe keeps NumPy files in the second


def read(request: DataRequest, standard_classes: bool | None = None) -> Dataset | None:
    """Many data sets borrow this layout, so VOC's 21 names apply only under a folder called VOC2007 or VOC2012."""
    found = [match for name in request.files if is_image(name) and (match := _IMAGE.fullmatch(name))]
    roots = {match[1] or "" for match in found}
    if not roots:
        return None
    root = request.path / min(roots)
    masks = next((folder for folder in _MASK_FOLDERS if (root / folder).is_dir()), None)
    if masks is None and (request.labelled or len(roots) > 1):
        return None  # its labels, if it has any, are of another kind
    if len(roots) > 1:
        raise InputError(f"{request.location} holds several VOC folders ({', '.join(sorted(roots))}). Give one.")
    layout, names = _in_list(request, root, {match[2]: match[0] for match in found})
    if masks is None:
        return Dataset(layout, [Sample(request.full(name)) for name in names])

    def mask_of(image: str) -> str:
        return with_folder(posixpath.splitext(image)[0] + ".png", {"JPEGImages": masks})

    class_file = exported_class_file(root / masks)
    if standard_classes is None:
        standard_classes = root.name in ("VOC2007", "VOC2012")
    legend = {**dict(enumerate(_CLASSES.split())), 255: None} if standard_classes else None
    dataset = paired(request, layout, names, mask_of, legend)
    dataset.class_file = class_file
    return dataset


def _in_list(request: DataRequest, root: Path, by_stem: dict[str, str]) -> tuple[str, list[str]]:
    lists = {path.stem: path for path in sorted(root.glob("ImageSets/Segmentation/[!.]*.txt"))}
    if not lists:
        return "Pascal VOC layout", request.in_part(list(by_stem.values()))
    if request.role == "all" and not request.part:
        return "Pascal VOC layout", list(by_stem.values())
    part = request.choose_part(lists)
    folder = (root / "JPEGImages").relative_to(request.path).as_posix()
    stems = filter(None, map(str.strip, read_text(lists[part]).splitlines()))
    return f"Pascal VOC layout, {part} list", [by_stem.get(stem, f"{folder}/{stem}.jpg") for stem in stems]
