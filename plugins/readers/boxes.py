"""Annotation files that no other reader takes. They are refused, so that the images do not pass as unlabelled."""

from adakit import DataRequest, Dataset, InputError
from adakit_plugins.readers.mask_content import spread
from adakit_plugins.readers.outlines import only_boxes
from adakit_plugins.readers.pairing import sidecars

_SUFFIXES = (".xml", ".json", ".txt")
_FILES_GLANCED_AT, _OPENING_BYTES = 20, 1 << 16  # enough to meet one annotation
_SIGNS_OF_OUTLINES = (b"<polygon", b"<mask ", b'"polygon"', b'"bitmap"')
_SIGNS_OF_BOXES = (b"<bndbox", b"<box ", b'"bbox"', b'"box2d"', b'"rectangle"', b'"coordinates"')
_FIELDS_OF_A_KITTI_OBJECT = 15


def read(request: DataRequest) -> Dataset | None:
    files = [name for name in request.files if name.lower().endswith(_SUFFIXES)]
    if not request.labelled or request.task == "classification" or not files or not request.images:
        return None
    paired = sidecars(request.images, files)
    if len({name.rpartition("/")[0] for name in request.images}) == 1:  # one file may label them all
        paired = paired or dict(enumerate(files))
    for name in spread(list(paired.values()), _FILES_GLANCED_AT):
        with open(request.full(name), "rb") as file:
            opening = file.read(_OPENING_BYTES)
        if any(sign in opening for sign in _SIGNS_OF_OUTLINES):
            raise InputError(
                f"{request.full(name)} holds outlines in a format that adakit does not read. Export masks or COCO."
            )
        if any(sign in opening for sign in _SIGNS_OF_BOXES) or _is_kitti_object(opening):
            raise only_boxes(request.location)
    return None


def _is_kitti_object(opening: bytes) -> bool:
    fields = opening.partition(b"\n")[0].split()
    return len(fields) == _FIELDS_OF_A_KITTI_OBJECT and all(field[-1:].isdigit() for field in fields[1:])
