"""Reads a --classes file: names, or a colour table."""

import re
from typing import Any

from adakit.data.classes import MAX_CLASSES, Listed, name_key
from adakit.data.dataset import read_text
from adakit.data.images import colour_value
from adakit.data.tables import read_rows
from adakit.errors import InputError

_NUMBER = re.compile(r"\d+(\.\d*)?([eE][+-]?\d+)?")
_COLOUR_LINE = re.compile(r"\s*(?:\d+\s+\d+\s+\d+\s+\S.*|\S.*\s\d+\s+\d+\s+\d+\s*)")


def read_classes(path: str) -> Listed:
    """The names in a --classes file, and their colours if it is a colour table."""
    text = read_text(path)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) > MAX_CLASSES + 10:
        raise InputError(f"{path} lists more classes than the limit of {MAX_CLASSES:,}.")
    if lines and all(_COLOUR_LINE.fullmatch(line) and not re.search('[,;|"]', line) for line in lines):
        rows = [(number, line.split()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    else:
        rows = read_rows(path, text, _is_colour_row)
    first = next((i for i, (_, cells) in enumerate(rows) if _is_colour_row(cells)), None)
    if first is None:
        names, colours = _without_numbering(lines), ()
    else:
        above = [row for row in rows[:first] if any(cell.isdecimal() for cell in row[1][1:])]  # no title or header
        header = [cell.casefold() for cell in rows[first - 1][1]] if first else []
        entries = (_colour_entry(f"{path}, line {line}", cells, header) for line, cells in above + rows[first:])
        names, colours = zip(*entries, strict=True)
    for what, keys in (("name", [name_key(name) for name in names]), ("colour", list(colours))):
        seen: dict[Any, str] = {}
        for key, name in zip(keys, names, strict=False):
            if key in seen:
                raise InputError(f"{path}: the classes {seen[key]!r} and {name!r} have the same {what}.")
            seen[key] = name
    if len(names) < 2:
        raise InputError(f"{path} must name at least two classes, one a line.")
    return names, colours


def _without_numbering(lines: list[str]) -> tuple[str, ...]:
    """The names from `0,road` lines, which may have a header. Other lines are names as they stand."""
    for body in (lines, lines[1:]):
        matches = [re.fullmatch(rf"{index}\s*[,;:\s]\s*(\S.*)", line) for index, line in enumerate(body)]
        if len(matches) > 1 and all(matches):
            return tuple(match[1] for match in matches if match)
    return tuple(lines)


def _is_colour_row(cells: list[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= 3


def _colour_entry(place: str, cells: list[str], header: list[str]) -> tuple[str, int]:
    by_title = dict(zip(header, cells, strict=False))
    titles = next((each for each in ("rgb", ("red", "green", "blue")) if set(each) <= by_title.keys()), None)
    cells = [cell for cell in cells if cell]
    if titles:
        others = [title for title in by_title if title and title not in set(titles)]
        name = by_title.get(next((title for title in others if title not in ("id", "index")), "?"), "")
        channels = [by_title[title] for title in titles]
    elif all(map(_NUMBER.fullmatch, cells[-3:])):
        name, channels = " ".join(cells[:-3]), cells[-3:]
    else:
        name, channels = " ".join(cells[3:]), cells[:3]
    if not name or not all(_NUMBER.fullmatch(cell) and float(cell) in range(256) for cell in channels):
        raise InputError(f"{place}: expected name,r,g,b with values from 0 to 255, not {','.join(cells)!r}.")
    return name, colour_value(*(int(float(cell)) for cell in channels))
