"""Reads a class file: names alone, or names with ids or colours."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from adakit.errors import InputError
from adakit.files.tables import Row, filled, read_rows, title_key, whole_number
from adakit.files.text import read_text, read_yaml
from adakit.labels.class_table import ClassTable, Entry
from adakit.labels.classes import BACKGROUND, MAX_CLASSES, name_key
from adakit.labels.colours import WHITE, WHITE_OF_16_BITS, written_colour

MAX_TABLE_BYTES = 10_000_000  # several hundred bytes for each of the most classes
_LABELME_IGNORE = "__ignore__"
_VOID = re.compile(r"void|ignored?|unlabell?ed|unknown|none")
_COMMENT = re.compile(r"\s*(\"?#(?![0-9a-fA-F]{6}\b)|//|sep=.\s*$|[-=_*]{3,}\s*$)")
_TRAILING_COMMENT = re.compile(r"\s#\s.*")
_HEADING = re.compile(r"(class_?|label_|category_)?(names?|labels?)|class|category|(.*_)?(classes|labels|categories)")
_NAME_TITLES = ("name", "class_name", "classname", "label_name", "class", "label", "category")
_ID_TITLE = re.compile(r"((class|label|train|category|pixel|mask)_?)?(id|index|idx|value)")
_COLOUR_TITLES = (("r", "g", "b"), ("red", "green", "blue"), ("rgb",), ("colour",), ("color",), ("hex",))
_CVAT_LINE = re.compile(r"(.+?):\s*(\d+\s*,\s*\d+\s*,\s*\d+)\s*(?::.*)?")
_RGB = r"\d+\s+\d+\s+\d+"
# Lines without a delimiter: "0 road 128 64 128", "128 64 128 road", "road 128 64 128", "7: road" and "road = 7".
_TYPED_LINES = [
    re.compile(pattern)
    for pattern in (
        rf"(\d+)\s+(\D.*?)\s+({_RGB})",
        rf"({_RGB})\s+(\S.*)",
        rf"(\S.*?):?\s+({_RGB})",
        r"(-?\d+)(?:\s*[:=]|[.)]?\s)\s*(\S.*)",
        r"(\S.*?)\s*[:=\s]\s*(-?\d+)",
    )
]
_WRITTEN_AS_CODE = re.compile(r"\s*(\{|\[\s*[\"'])")
_LONGEST_LINE = 1000  # bounds the time that the patterns can take


def read_classes(path: str) -> ClassTable:
    is_structured = Path(path).suffix.lower() in (".json", ".yaml", ".yml")
    if is_structured or _WRITTEN_AS_CODE.match(read_text(path, MAX_TABLE_BYTES)):
        table = _from_rows(path, _structured_rows(path), [])
    else:
        table = _from_lines(path, table_lines(path))
    _require_distinct(table)
    if len(table.entries) > MAX_CLASSES:
        raise InputError(f"{path} lists more classes than the limit of {MAX_CLASSES:,}.")
    if len(table.names) + bool(table.heading) < 2:
        raise InputError(f"{path} must name at least two classes, one a line.")
    return table


def table_lines(path: str) -> list[str]:
    """The lines of a class file or label map, with its comments blanked."""
    lines = read_text(path, MAX_TABLE_BYTES).split("\n")
    if sum(map(bool, map(str.strip, lines))) > 2 * MAX_CLASSES:
        raise InputError(f"{path} lists more classes than the limit of {MAX_CLASSES:,}.")
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{path}, line {number}: longer than the limit of {_LONGEST_LINE:,} characters.")
    return ["" if _COMMENT.match(line) else _TRAILING_COMMENT.sub("", line) for line in lines]


def _from_lines(path: str, lines: list[str]) -> ClassTable:
    typed = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if cvat := _matching(typed, _CVAT_LINE):
        return _from_rows(path, cvat, [])
    rows = read_rows(path, "\n".join(lines), _is_entry)
    first = next((index for index, (_, cells) in enumerate(rows) if _is_entry(cells)), None)
    if first is None or not all(_is_entry(cells) for _, cells in rows[first:]):
        for pattern in _TYPED_LINES:
            if spaced := _matching(typed, pattern):
                return _from_rows(path, spaced, [])
    if first is None:
        return _from_names(path, _bare_names(path, lines))
    # A title may hold a number too, so a header is looked for a little further down.
    headers = [index for index, (_, cells) in enumerate(rows[: first + 3]) if _is_header(cells)]
    first = headers[0] + 1 if headers else first
    header = rows[first - 1][1] if first else []
    return _from_rows(path, [row for row in rows[first:] if row[1] != header], list(map(title_key, header)))


def _is_entry(cells: list[str]) -> bool:
    return len(filled(cells)) > 1 and any(whole_number(cell) is not None or written_colour(cell) for cell in cells)


def _is_header(cells: list[str]) -> bool:
    return len(filled(cells)) > 1 and not _is_entry(cells) and any(title_key(cell) in _NAME_TITLES for cell in cells)


def _matching(lines: list[tuple[int, str]], pattern: re.Pattern[str]) -> list[Row]:
    """The lines as cells, if all below a heading have this form. Names like "zone 1" and "zone 2" only seem to."""
    matches = [(number, pattern.fullmatch(line)) for number, line in lines]
    first = next((index for index, (_, match) in enumerate(matches) if match), len(matches))
    rows = [(number, [cell.strip("\"',") for cell in match.groups()]) for number, match in matches if match]
    if len(rows) < max(2, len(lines) - first):
        return []
    distinct = all(len(set(column)) == len(rows) for column in zip(*(cells for _, cells in rows), strict=True))
    opening = rows[0][1]
    starts_a_count = "0" in opening or opening[0] == "1"
    is_table = any(map(written_colour, opening)) or (distinct and (first == 0 or starts_a_count))
    return rows if is_table else []


def _bare_names(path: str, lines: list[str]) -> list[str]:
    """A name may hold commas, so a line is split only if a header says so, or if it is the only line."""
    rows = [cells for _, cells in read_rows(path, "\n".join(line.strip(",;\t ") for line in lines), any)]
    if len(rows) == 1:
        return filled(rows[0])
    if rows and _is_header(rows[0]):
        column = _name_column(list(map(title_key, rows[0])))
        return filled([cells[column] for cells in rows if column is not None and column < len(cells)])
    names = filled([line.strip(",;\t ") for line in lines])
    return filled([name[1:-1].replace('""', '"').strip() if re.fullmatch('".*"', name) else name for name in names])


def _from_names(path: str, names: list[str]) -> ClassTable:
    if _LABELME_IGNORE in names[:3]:  # LabelMe counts from -1
        return ClassTable.of_names(path, _plain(names[names.index(_LABELME_IGNORE) + 1 :]), bare=False)
    if len(names) > 1 and (_HEADING.fullmatch(title_key(names[0])) or names[0].endswith(":")):
        rest = names[2:] if title_key(names[1]) in _NAME_TITLES[:4] else names[1:]
        return ClassTable.of_names(path, _plain(rest), heading=names[0])
    return ClassTable.of_names(path, _plain(names))


def _plain(names: list[str]) -> list[str]:
    """Without bullets, if every name has one, and with LabelMe's _background_ as everyone else spells it."""
    if all(name.startswith(("- ", "* ")) for name in names):
        names = [name[2:].strip() for name in names]
    return [BACKGROUND if name.startswith("_") and name_key(name) == BACKGROUND else name for name in names]


def _structured_rows(path: str) -> list[Row]:
    """JSON or YAML: a list of names, or names that map to ids or colours or from ids, perhaps under `names`."""
    try:
        is_json = path.lower().endswith(".json")
        content = json.loads(read_text(path, MAX_TABLE_BYTES)) if is_json else read_yaml(path)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from error
    if isinstance(content, dict):
        content = next((content[key] for key in ("names", "classes", "id2label") if key in content), content)
    if not isinstance(content, dict | list):
        raise InputError(f"{path} must hold a list of class names, or names with their ids or colours.")
    pairs = content.items() if isinstance(content, dict) else enumerate(content)
    return [(number, [str(key), *_scalars(path, value)]) for number, (key, value) in enumerate(pairs, 1)]


def _scalars(path: str, value: Any) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, str | int):
            raise InputError(f"{path} must hold a list of class names, or names with their ids or colours.")
        yield str(item)


def _from_rows(path: str, rows: list[Row], titles: list[str]) -> ClassTable:
    entries = []
    for position, (line, cells) in enumerate(rows):
        try:
            name, number, colour = _by_titles(cells, titles) or _by_content(filled(cells), filled(rows[0][1]))
            entries.append(_entry(name, number or str(position), colour))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}, not {','.join(filled(cells))!r}.") from error
    if len({entry.colour is None for entry in entries}) > 1:
        raise InputError(f"{path}: either every class has a colour or none has.")
    names = iter(_plain([entry.name for entry in entries if entry.name]))
    entries = [entry._replace(name=entry.name and next(names)) for entry in entries]
    return ClassTable(path, tuple(sorted(entries, key=lambda entry: entry.id)))


Fields = tuple[str, str | None, Sequence[str]]  # the cells of a name, an id and a colour


def _name_column(titles: list[str]) -> int | None:
    return next((titles.index(title) for title in _NAME_TITLES if title in titles), None)


def _by_titles(cells: list[str], titles: list[str]) -> Fields | None:
    cell = dict.fromkeys(titles, "") | dict(zip(titles, cells, strict=False))
    colour = next((each for each in _COLOUR_TITLES if cell.keys() >= set(each)), ())
    ids = [title for title in cell if _ID_TITLE.fullmatch(title)]
    others = [title for title in cell if title and title not in (*colour, *ids)]
    name = next((title for title in (*_NAME_TITLES, *others) if title in cell), None)
    if name is None or not (colour or ids):
        return None
    if len({cell[title] for title in ids}) > 1:
        raise ValueError(f"the columns {' and '.join(ids)} could each be the id; expected only one of them")
    if len(filled(cells[len(titles) :])) > 0:
        raise ValueError("expected no more cells than the header has, and quotes around names with commas")
    return cell[name], (cell[ids[0]] or "?") if ids else None, [cell[title] for title in colour]


def _by_content(cells: list[str], first_row: list[str]) -> Fields:
    """Without titles, the first row shows which cell is which."""
    kinds = "".join(map(_kind, first_row))
    if len(cells) != len(first_row) and not re.fullmatch("nt+", kinds):
        raise ValueError(f"expected {len(first_row)} cells as in the first row")
    if re.fullmatch("nt+|nn", kinds):
        return ", ".join(cells[1:]), cells[0], ()
    if kinds == "tn":
        return cells[0], cells[1], ()
    if re.fullmatch("[tn](nnn|c)", kinds):
        return cells[0], None, cells[1:]
    if kinds in ("nnnt", "ct"):
        return cells[-1], None, cells[:-1]
    if re.fullmatch("nt(nnn|c)", kinds):
        return cells[1], cells[0], cells[2:]
    raise ValueError("expected id,name or name,r,g,b, or a header that says which column is which")


def _kind(cell: str) -> str:
    """n for a number, c for a colour, t for text."""
    return "n" if whole_number(cell.strip("()[]")) is not None else "c" if written_colour(cell) else "t"


def _entry(name: str, id_cell: str, colour_cells: Sequence[str]) -> Entry:
    number = whole_number(id_cell)
    if not name or number is None or not -1 <= number <= WHITE_OF_16_BITS:
        raise ValueError(f"expected a name and an id from 0 to {WHITE_OF_16_BITS}")
    channels = [str(whole_number(cell.strip("()[]"))) for cell in colour_cells]
    colour = written_colour(colour_cells[0] if len(colour_cells) == 1 else " ".join(channels))
    if colour_cells and colour is None:
        raise ValueError("expected name,r,g,b with values from 0 to 255")
    left_out = number < 0 or name == _LABELME_IGNORE or (number == WHITE and _VOID.fullmatch(name_key(name)))
    return Entry(None if left_out else name, number, colour)


def _require_distinct(table: ClassTable) -> None:
    seen: dict[tuple[str, object], str] = {}
    for name, number, colour in table.entries:
        if name is None:
            continue
        for what, key in (("name", name_key(name)), ("id", number), ("colour", colour)):
            if key is not None and (what, key) in seen:
                raise InputError(
                    f"{table.path}: the classes {seen[what, key]!r} and {name!r} have the same {what}."
                    + (" To merge classes, use --label-map." if what == "name" else "")
                )
            seen[what, key] = name
