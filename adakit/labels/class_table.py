"""What a class file says, and whether that fits the data."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adakit.errors import InputError
from adakit.labels.classes import BACKGROUND, Legend, name_key

_USUAL_FIRST_CLASSES = {BACKGROUND, "bg", "void", "unlabeled", "unlabelled", "unknown", "none"}
_WORDS_OF_A_TITLE = re.compile(r"\b(class(es)?|labels?|names?|categor(y|ies)|legend|list)\b|[:=]", re.IGNORECASE)
_LINES_OF_A_HEADING = 3  # a title, a subtitle and a header


class Entry(NamedTuple):
    """A line of a class file. Without a `name` it marks pixels to leave out."""

    name: str | None
    id: int
    colour: int | None = None


@dataclass(frozen=True)
class ClassTable:
    """`entries` are in the order of their ids. A `bare` table holds only names, so that a title looks like one.

    `heading` is the line above bare names that was taken for their header.
    """

    path: str
    entries: tuple[Entry, ...]
    bare: bool = False
    heading: str | None = None

    @classmethod
    def of_names(cls, path: str, names: Sequence[str], bare: bool = True, heading: str | None = None) -> "ClassTable":
        return cls(path, tuple(Entry(name, number) for number, name in enumerate(names)), bare, heading)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries if entry.name is not None)

    @property
    def legend(self) -> Legend:
        values = ((value, entry.name) for entry in self.entries for value in (entry.id, entry.colour))
        return {value: name for value, name in values if value is not None}

    def ignoring(self, number: int | None) -> "ClassTable":
        entries = (entry._replace(name=None) if entry.id == number else entry for entry in self.entries)
        return dataclasses.replace(self, entries=tuple(entries))

    def fitted_to_ids(self, ids: Collection[int]) -> "ClassTable":
        """The reading that fits the source's ids. A line too many at the top would move every name by one."""
        if not self.bare or not ids:
            return self
        if self.heading and 0 in ids and max(ids) == len(self.names):
            return self._with_heading_as_class()
        unused = len(self.names) - 1 - max(ids)
        if unused > 0:
            self._refuse_stray_line(unused, f"no label of the source has the last id, {len(self.names) - 1}")
        return self

    def fitted_to_names(self, names: Collection[str]) -> "ClassTable":
        """The reading that fits the names that the source uses."""
        used = set(map(name_key, names))
        if self.heading and name_key(self.heading) in used:
            return self._with_heading_as_class()
        unused = [name for name in self.names if name_key(name) not in used]
        if self.bare and self.names[0] in unused and len(unused) < len(self.names):
            self._refuse_stray_line(len(unused), "the source has nothing of that class")
        return self

    def _with_heading_as_class(self) -> "ClassTable":
        assert self.heading
        return ClassTable.of_names(self.path, (self.heading, *self.names))

    def _refuse_stray_line(self, unused: int, because: str) -> None:
        first = self.names[0]
        if self.heading or name_key(first) in _USUAL_FIRST_CLASSES:
            return
        worded_as_title = any(map(_WORDS_OF_A_TITLE.search, self.names[:_LINES_OF_A_HEADING]))
        if unused <= _LINES_OF_A_HEADING or worded_as_title or _look(first) not in map(_look, self.names[1:]):
            raise InputError(
                f"{self.path}: its first line, {first!r}, may be a title or a class: {because}. "
                "If it is a title, put # before it. If every line is a class, put a line 'name' above them."
            )


def _look(name: str) -> tuple[bool, bool]:
    return " " in name, name[0].isupper()
