"""What a dataset reader is asked for, and what it returns."""

import functools
import itertools
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from adakit.errors import InputError, unknown
from adakit.files.ownership import LEDGER, own_files

log = logging.getLogger("adakit")
# HEIC cannot be decoded, but a photo in it must be refused by name, not passed over like a stray file.
_ENDINGS = "jpg jpeg jpe jfif png webp bmp tif tiff ppm pgm pbm pnm gif avif heic"
IMAGE_SUFFIXES = tuple(f".{ending}" for ending in _ENDINGS.split())
MAX_FILES = 2_000_000  # ImageNet has 1.4 million; listing this many takes a few seconds
_CONTENTS = r"(?:set|data|split|ref|extra|annot|ann|gt|seg|labels?|masks?|images?|imgs?|frames)"
_PART = re.compile(
    rf"(?:{_CONTENTS}[_ -])?(train|val|test)(?:ing|id|idation)?(?:[_ -]?(?:\d{{4}}|{_CONTENTS}))?", re.IGNORECASE
)
_PART_WORD = re.compile(r"(?<![^\W_])(train|val|test)(?:ing|id|idation)?(?![^\W_])", re.IGNORECASE)
_PREFERRED_PARTS = {"train": ("train", "val", "test"), "test": ("test", "val", "train")}
Role = Literal["train", "test", "all"]


@dataclass(slots=True)
class Sample:
    """`image` and `mask` are file paths, or names of the form FILE#ITEM for the dataset's own openers.

    `annotation` is for any other kind of label, in the form that its task documents. `time` is when a
    recording took the frame, in nanoseconds.
    """

    image: str
    label: str | None = None
    mask: str | None = None
    annotation: Any = None
    time: int | None = None


@dataclass
class Dataset:
    """`layout` says in a few words what was recognised. `problems` refuse the data; `notes` are only shown.

    `legend` names the mask values of a layout that fixes them, in class order, with None for ignored ones.
    `memo` is JSON that the source leaves for the readers of later data, and is saved with the model.
    `class_file` is the table of names that a labelling tool wrote beside the masks.
    `tool_ids` gives the tool's own id for each mask value, where the reader draws the masks with other values.
    `task` is the one that the annotations are for, which lets a run do without --task.
    """

    layout: str
    samples: list[Sample]
    legend: Mapping[int, str | None] | None = None
    open_image: Callable[[str], Image.Image] | None = None
    open_mask: Callable[[str], np.ndarray] | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    memo: dict[str, Any] = field(default_factory=dict)
    synthetic: bool = False
    class_file: str | None = None
    tool_ids: Mapping[int, int] | None = None
    task: str | None = None


@dataclass
class DataRequest:
    """`location` is a path, or `READER:NAME`. `part` is what followed a path as `PATH:PART`.

    Unless `labelled`, a reader returns the images alone and opens no labels. `task` is None until it is known.
    `classes_named` says that the user has given a class file or a label map.
    """

    location: str
    role: Role = "all"
    labelled: bool = True
    part: str | None = None
    task: str | None = None
    memo: Mapping[str, Any] = field(default_factory=dict)
    classes_named: bool = False

    @property
    def path(self) -> Path:
        return Path(self.location)

    @functools.cached_property
    def files(self) -> list[str]:
        """Every visible file below the path, relative to it, with forward slashes, but for adakit's own output."""
        return without_own_output(self.path, visible_files(self.path)) if self.path.is_dir() else []

    @functools.cached_property
    def images(self) -> list[str]:
        """The image files among `files`, of the part that was asked for or that suits the role."""
        return self.in_part([name for name in self.files if is_image(name)])

    def full(self, relative: str) -> str:
        return os.path.join(self.location, relative)

    def refuse_part(self) -> None:
        """For data that has no parts."""
        if self.part is not None:
            raise InputError(f"{self.location} has no parts, so :{self.part} names nothing in it.")

    def choose_part(self, parts: Collection[str]) -> str:
        """Of the parts that one file or name holds, the one asked for, else the one that suits the role."""
        if self.part is not None and self.part in parts:
            return self.part
        wanted: Sequence[str] = _PREFERRED_PARTS.get(self.role, _PREFERRED_PARTS["train"])
        if self.part is not None:
            wanted = (part_of(self.part) or self.part,)
        elif len(parts) == 1:
            return next(iter(parts))
        elif not all(map(part_of, parts)) and self.role != "test":
            wanted = ("train",)  # a part such as "default" is likelier to be for training than "val" is
        for kind in wanted:
            fitting = [kind] if kind in parts else [part for part in parts if part_of(part) == kind]
            if len(fitting) == 1:
                return fitting[0]
            if fitting:
                break
        if self.part is not None:
            raise unknown(f"part of {self.location}", self.part, parts)
        raise InputError(f"{self.location} has the parts {', '.join(parts)}. Choose one, as {self.location}:PART.")

    def in_part(self, names: Sequence[str], never: str = "") -> list[str]:
        """The names under the folder `part`. If all lie in train, val or test folders, those that suit the role."""
        if self.part is not None and names:
            named = [name for name in names if self.part in name.split("/")[:-1]]
            names = named or [name for name in names if part_of(name.rpartition("/")[0]) == self.part]
            if not names:
                raise InputError(f"{self.location} has no images in a folder named {self.part!r}.")
        parts = [part_of(name.rpartition("/")[0]) for name in names]
        if self.role == "all" or None in parts:
            return list(names)
        chosen = next((part for part in _PREFERRED_PARTS[self.role] if part in parts and part != never), never)
        return [name for name, part in zip(names, parts, strict=True) if part == chosen]


@functools.lru_cache(maxsize=1024)
def part_of(folder: str) -> str | None:
    """The part, train, val or test, that a folder on this path is named for, as `Validation` and `train2017` are."""
    names = folder.split("/")
    part = next((match[1].lower() for name in names if (match := _PART.fullmatch(name))), None)
    mentioned = {word.lower() for name in names for word in _PART_WORD.findall(name)}  # as in `train_A`
    return part or (mentioned.pop() if len(mentioned) == 1 else None)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible_files(root: Path) -> list[str]:
    found: list[str] = []
    seen = itertools.count(1)

    def walk(folder: str, prefix: str, above: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in above:  # a link back to a folder above
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if next(seen) > MAX_FILES:
                    raise InputError(f"{root} holds more files than the limit of {MAX_FILES:,}.")
                if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN"):
                    continue
                if entry.is_dir():
                    walk(entry.path, f"{prefix}{entry.name}/", above | {real})
                else:
                    found.append(prefix + entry.name)

    walk(str(root), "", frozenset())
    return sorted(found)


def without_own_output(root: Path, names: list[str]) -> list[str]:
    """Predictions and the like are data only if `root` is the folder that they went to, with no other image in it."""
    own = own_files(names, root)
    others = [name for name in names if name not in own]
    if (root / LEDGER).exists() and not any(map(is_image, others)):
        return names
    if left_out := sorted(filter(is_image, own)):
        ledger = (root / left_out[0]).with_name(LEDGER)
        log.info("Left out %d images that adakit wrote. To make those beside it data, delete %s", len(left_out), ledger)
    return others
