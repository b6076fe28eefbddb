"""Text tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

from adakit.errors import InputError

Row = tuple[int, list[str]]  # a line's number, and its cells
_DELIMITERS = "\t,;|"
_ROWS_THAT_DECIDE = 200  # enough to get past any title or comment
_NUMBER = re.compile(r"[+-]?\d{1,15}(\.\d*)?([eE][+-]?\d{1,2})?", re.ASCII)
_TITLE_BREAKS = re.compile(r"[\W_]+")


def read_rows(path: str | Path, text: str, is_data: Callable[[list[str]], bool]) -> list[Row]:
    """The numbered rows that are not blank, split by the delimiter under which most of them look like data."""
    opening = "\n".join(text.split("\n", _ROWS_THAT_DECIDE)[:_ROWS_THAT_DECIDE])

    def cells_of_data(delimiter: str) -> int:
        return sum(min(2, len(filled(cells))) for _, cells in _split(path, opening, delimiter) if is_data(cells))

    return _split(path, text, max(_DELIMITERS, key=cells_of_data))


def _split(path: str | Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def title_key(title: str) -> str:
    """A column's title, however its words were joined: "Class Name" and "class-name" give "class_name"."""
    return _TITLE_BREAKS.sub("_", title.casefold()).strip("_")


def whole_number(cell: str) -> int | None:
    """Spreadsheets also write 128 as 128.0 or 1.28E+02."""
    return int(float(cell)) if _NUMBER.fullmatch(cell) and float(cell).is_integer() else None


def as_text(cell: str) -> str:
    """A leading apostrophe stops spreadsheets from running the cell as a formula."""
    return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-\d+", cell) else cell
