"""The one map from class names to indices, which comes from the source and is saved with the model."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from adakit.errors import InputError, unknown
from adakit.files.tables import whole_number

MAX_CLASSES = 30_000  # ImageNet-21k fits, and an index fits 16 bits
IGNORED = -1
BACKGROUND = "background"
Legend = Mapping[int, str | None]  # each mask value's class name, or None for pixels to leave out
_WHOLE_NUMBER = re.compile(r"^(\d+)\.0+$")


@functools.lru_cache(maxsize=2 * MAX_CLASSES)
def name_key(name: str) -> str:
    """Names match whatever their case, however a file system composed their accents, and if 3 was saved as 3.0."""
    key = _WHOLE_NUMBER.sub(r"\1", unicodedata.normalize("NFC", name).strip().casefold())
    return BACKGROUND if key.strip("_") == BACKGROUND else key  # LabelMe writes _background_


@dataclass(frozen=True)
class ClassMap:
    """`names` are those of the network's outputs. `memo` is JSON that readers and the task keep with the model.

    `ids` and `colours` are each class's value in masks. `listed` says that the user's file gave the order.
    A classifier has `ids` only if that file numbers the classes otherwise than 0, 1, 2 and so on.
    With `has_training_ids`, masks may also count the classes from 0, as Cityscapes' trainIds do.
    """

    task: str
    names: tuple[str, ...]
    ids: tuple[int, ...] = ()
    colours: tuple[int, ...] = ()
    ignored: tuple[int, ...] = ()
    listed: bool = False
    memo: dict[str, Any] = field(default_factory=dict)
    has_training_ids: bool = False

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise InputError(f"{len(self.names):,} classes are more than the limit of {MAX_CLASSES:,}.")

    @functools.cached_property
    def by_name(self) -> dict[str, int]:
        """Each class's index, by its `name_key`."""
        return {name_key(name): index for index, name in enumerate(self.names)}

    @functools.cached_property
    def _by_number(self) -> dict[int | None, int]:
        if not self.listed or any(map(str.isdecimal, self.by_name)):
            return {}
        return {number: index for index, number in enumerate(self.ids or range(len(self.names)))}

    def index(self, name: str) -> int:
        key = name_key(name)
        index = self.by_name.get(key, self._by_number.get(whole_number(key)))
        if index is None:
            raise unknown("class", name, self.names)
        return index

    @property
    def legend(self) -> Legend:
        """What the values mean in masks that bring no names of their own."""
        named = {value: self.names[index] for own in (self.ids, self.colours) for index, value in enumerate(own)}
        return dict.fromkeys(self.ignored) | named


def require_no_twins(names: Iterable[str]) -> None:
    """Refuses names that a slip of the hand has made two classes, such as "road" and "road."."""
    seen: dict[str, str] = {}
    for name in names:
        visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name_key(name))))
        if (twin := seen.setdefault(" ".join(visible.split()).rstrip(".,;") or name, name)) != name:
            raise InputError(f"{twin!r} and {name!r} look like one class. Spell them alike, or list both in --classes.")


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    first_spellings: dict[str, str] = {}
    for name in names:
        first_spellings.setdefault(name_key(name), name)
    return tuple(first_spellings.values())
