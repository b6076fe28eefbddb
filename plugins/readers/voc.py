"""Pascal VOC segmentation."""

import posixpath

from adakit import DataRequest, Dataset, InputError, Sample, is_image, read_text
from adakit_plugins.readers.layouts import paired, with_folder

_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


def read(request: DataRequest, standard_classes: bool | None = None) -> Dataset | None:
    """Many data sets borrow this layout, so VOC's 21 names apply only under a folder called VOC2007 or VOC2012."""
    names = [name for name in request.files if is_image(name) and name.split("/")[-2:-1] == ["JPEGImages"]]
    roots = {posixpath.dirname(posixpath.dirname(name)) for name in names}
    if not roots:
        return None
    if len(roots) > 1:
        raise InputError(f"{request.location} holds several VOC folders ({', '.join(sorted(roots))}). Give one.")
    root = request.path / roots.pop()
    lists = {path.stem: path for path in sorted(root.glob("ImageSets/Segmentation/[!.]*.txt"))}
    layout = "Pascal VOC layout"
    if lists and (request.part or request.role != "all"):
        part = request.choose_part(lists)
        by_stem = {posixpath.splitext(posixpath.basename(name))[0]: name for name in names}
        stems = filter(None, map(str.strip, read_text(lists[part]).splitlines()))
        names = [by_stem.get(stem, f"{posixpath.dirname(names[0])}/{stem}.jpg") for stem in stems]
        layout += f", {part} list"
    if not (root / "SegmentationClass").is_dir():
        return Dataset(layout, [Sample(request.full(name)) for name in names])
    dataset = paired(request, layout, names, _mask_of, dict(enumerate(_CLASSES.split())) | {255: None})
    if not (root.name in ("VOC2007", "VOC2012") if standard_classes is None else standard_classes):
        dataset.legend = None
    return dataset


def _mask_of(image: str) -> str:
    return with_folder(posixpath.splitext(image)[0] + ".png", {"JPEGImages": "SegmentationClass"})
