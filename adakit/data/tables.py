"""Text tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

from adakit.errors import InputError


def read_rows(path: str | Path, text: str, is_data: Callable[[list[str]], bool]) -> list[tuple[int, list[str]]]:
    """The numbered rows that are not blank, split by the delimiter under which most of them look like data."""
    readings = []
    for delimiter in "\t,;|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
        readings.append([(line, cells) for line, cells in rows if any(cells)])
    return max(readings, key=lambda rows: sum(min(2, sum(map(bool, cells))) for _, cells in rows if is_data(cells)))


def as_text(cell: str) -> str:
    """A leading apostrophe stops spreadsheets from running the cell as a formula."""
    return f"'{cell}" if re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-\d+", cell) else cell
