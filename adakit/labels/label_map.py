"""Reads a --label-map file, which says what one set's labels are in the source's classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from adakit.errors import InputError, unknown
from adakit.files.tables import Row, filled, read_rows, title_key, whole_number
from adakit.labels.classes import ClassMap, name_key
from adakit.labels.classes_file import table_lines
from adakit.labels.colours import written_colour

Key = int | str  # an id or a colour as a mask's value, or a name's `name_key`
_FROM_TITLES = ("from", "id", "old", "source", "value", "pixel_value", "colour", "color", "rgb")
_TO_TITLES = ("to", "name", "new", "target", "class", "class_name", "label")


class Rule(NamedTuple):
    """Without a class to go `to`, what the rule matches is left out."""

    line: int
    to: str | None


@dataclass(frozen=True)
class LabelMap:
    path: str
    rules: dict[Key, Rule]

    def find(self, keys: Iterable[Key | None]) -> Rule | None:
        return next((self.rules[key] for key in keys if key is not None and key in self.rules), None)

    def mentions(self, names: Iterable[str]) -> bool:
        return any(name_key(name) in self.rules for name in names)

    def names_by_value(self) -> list[str]:
        """The classes that ids and colours go to, in the order of those."""
        values = sorted(key for key in self.rules if isinstance(key, int))
        return [name for value in values if (name := self.rules[value].to)]

    def require_known(self, classes: ClassMap, rules: Iterable[Rule]) -> None:
        for line, name in sorted(rules, key=lambda rule: rule.line):
            if name and name_key(name) not in classes.by_name:
                raise InputError(f"{self.path}, line {line}: {unknown('class', name, classes.names)}")


def label_key(label: str) -> Key:
    """What a label is looked up by."""
    number = whole_number(label)
    return number if number is not None else written_colour(label) or name_key(label)


def read_label_map(path: str) -> LabelMap:
    rules: dict[Key, Rule] = {}
    for line, cells in _pairs(path, read_rows(path, "\n".join(table_lines(path)), any)):
        if len(filled(cells[2:])) > 0 or not cells[0] or (len(cells) < 2 and isinstance(label_key(cells[0]), str)):
            raise InputError(f"{path}, line {line}: expected from,to, not {','.join(cells)!r}.")
        rule = Rule(line, cells[1] if cells[1:] and cells[1] else None)
        earlier = rules.setdefault(label_key(cells[0]), rule)
        if name_key(earlier.to or "") != name_key(rule.to or ""):
            raise InputError(f"{path}: lines {earlier.line} and {line} send {cells[0]!r} to different classes.")
    if not any(rule.to for rule in rules.values()):
        raise InputError(f"{path} sends nothing to a class. Expected from,to rows, such as 7,road.")
    return LabelMap(path, rules)


def _pairs(path: str, rows: list[Row]) -> list[Row]:
    """The rows below any title and header, with `from` first."""
    for index, (_, header) in enumerate(rows):
        titles = list(map(title_key, header))
        if {"from", "to"} <= set(titles):
            body = [row for row in rows[index + 1 :] if row[1] != header]
            for line, cells in body:
                if any(cells[len(header) :]):
                    raise InputError(f"{path}, line {line}: more cells than the header has. Write a colour as r g b.")
            columns = titles.index("from"), titles.index("to")
            return [(line, [cells[column] for column in columns if column < len(cells)]) for line, cells in body]
    first = next((i for i, (_, cells) in enumerate(rows) if cells[1:] or isinstance(label_key(cells[0]), int)), 0)
    titles = list(map(title_key, filled(rows[first][1]))) if rows else []
    has_header = len(titles) == 2 and titles[0] in _FROM_TITLES and titles[1] in _TO_TITLES
    return rows[first + has_header :]
