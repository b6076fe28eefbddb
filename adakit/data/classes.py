"""The one map from class names to indices, which comes from the source and is saved with the model."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from natsort import natsorted

from adakit.data.images import COLOUR, colour_value, describe_value
from adakit.errors import InputError, unknown
from adakit.settings import TaskName

MAX_CLASSES = 30_000
IGNORED = -1
Listed = tuple[tuple[str, ...], tuple[int, ...]]  # the user's class names, and their colours if any
_WHOLE_NUMBER = re.compile(r"^(\d+)\.0+$")


@functools.lru_cache(maxsize=2 * MAX_CLASSES)
def name_key(name: str) -> str:
    """Names match whatever their case, however a file system composed their accents, and if 3 was saved as 3.0."""
    return _WHOLE_NUMBER.sub(r"\1", unicodedata.normalize("NFC", name).strip().casefold())


@dataclass(frozen=True)
class ClassMap:
    """`ids` and `colours` are each class's value in masks. `listed` says that the user's file gave the order."""

    task: TaskName
    names: tuple[str, ...]
    ids: tuple[int, ...] = ()
    colours: tuple[int, ...] = ()
    ignored: tuple[int, ...] = ()
    listed: bool = False
    memo: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise InputError(f"{len(self.names):,} classes are more than the limit of {MAX_CLASSES:,}.")

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        return {name_key(name): index for index, name in enumerate(self.names)}

    def index(self, name: str) -> int:
        if (key := name_key(name)) in self._indices:
            return self._indices[key]
        by_number = self.listed and not any(map(str.isdecimal, self._indices))
        if by_number and re.fullmatch(r"\d{1,9}", key) and int(key) < len(self.names):
            return int(key)
        raise unknown("class", name, self.names)

    def mask_indices(self, values: Collection[int], legend: Mapping[int, str | None] | None) -> dict[int, int | str]:
        """For each value in one set's masks, its class index, or else what is wrong with it."""
        if legend is not None:
            return {value: self._index_by_legend(value, legend) for value in values}
        known = dict.fromkeys(self.ignored, IGNORED)
        known |= {value: index for own in (self.ids, self.colours) for index, value in enumerate(own)}
        meant = {value: value for value in values}
        if not all(value in known for value in values):
            meant = grey_as_ids(values)
        return {value: known.get(meant[value], self._stray(meant[value])) for value in values}

    def _index_by_legend(self, value: int, legend: Mapping[int, str | None]) -> int | str:
        if value not in legend:
            return f"{describe_value(value)} has no meaning in this layout"
        name = legend[value]
        return IGNORED if name is None else self._indices.get(name_key(name), f"the source has no class {name!r}")

    def _stray(self, value: int) -> str:
        if value < COLOUR:
            return f"id {value} is none of the source's {len(self.ids)} classes (see --classes and --ignore-index)"
        advice = "is not in the colour table" if self.colours else "needs a name,r,g,b table given as --classes"
        return f"{describe_value(value)} {advice}"


def grey_as_ids(values: Collection[int]) -> dict[int, int]:
    """Masks saved as RGB that are grey throughout hold ids."""
    all_grey = all(value == colour_value(*[value & 255] * 3) for value in values if value >= COLOUR)
    return {value: value & 255 if all_grey and value >= COLOUR else value for value in values}


def is_blurred_binary(pixels: Mapping[int, int]) -> bool:
    """Whether masks with these pixel counts per value were binary until something resized or compressed them."""
    ids = grey_as_ids(pixels.keys())
    black, white = (sum(count for value, count in pixels.items() if ids[value] == end) for end in (0, 255))
    return len(pixels) > 32 and min(black, white) > 0 and black + white > 0.9 * sum(pixels.values())


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple({name_key(name): name for name in reversed(list(names))}.values())[::-1]


def classes_of_labels(labels: Iterable[str], listed: Listed | None) -> ClassMap:
    if listed:
        return ClassMap("classification", listed[0], listed=True)
    return ClassMap("classification", tuple(natsorted(distinct_names(sorted(set(labels))), key=name_key)))


def classes_of_masks(
    values: Collection[int], legend_names: Iterable[str], listed: Listed | None, ignore_index: int | None
) -> ClassMap:
    """`values` are those of the source's masks that have no legend."""
    names, colours = listed or (distinct_names(legend_names), ())
    found = {value for value in grey_as_ids(values).values() if value < COLOUR}
    if found == {0, 255} and ignore_index is None and len(names) in (0, 2):
        return ClassMap("segmentation", names or ("0", "255"), (0, 255), colours)
    if ignore_index is None:
        ignore_index = 255 if len(names) <= 255 else 65535
    if not names:
        ids = tuple(sorted(found - {ignore_index}))
        return ClassMap("segmentation", tuple(map(str, ids)), ids, ignored=(ignore_index,))
    ids = tuple(index for index in range(len(names)) if index != ignore_index)
    return ClassMap(
        "segmentation",
        tuple(names[index] for index in ids),
        ids,
        tuple(colours[index] for index in ids) if colours else (),
        (ignore_index, *(colour for index, colour in enumerate(colours) if index == ignore_index)),
    )
