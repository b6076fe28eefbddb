"""Finds the columns of a table that a regressor is to predict."""

import re
from collections.abc import Sequence

from adakit import DataRequest, InputError, title_key, unknown
from adakit_plugins.readers.quantities import are_numbers, untitled, wants_numbers

_BOOKKEEPING_TITLE = re.compile(r"|unnamed_\d+|(\w+_)?(id|index|idx|frame|time|timestamp|stamp|fold)")


def cell_at(cells: Sequence[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def columns_of_numbers(
    request: DataRequest, titles: list[str], rows: Sequence[list[str]], possible: Sequence[int], named: str
) -> dict[str, int]:
    """By title, or none if the table's labels are not numbers. `named` is the user's choice, with commas between."""
    keys = list(map(title_key, titles))
    chosen = _named(request, keys, named) if named else _recognised(request, keys, rows, possible)
    by_title = {cell_at(titles, column) or untitled(place, len(chosen)): column for place, column in enumerate(chosen)}
    if len(by_title) < len(chosen):
        raise InputError(f"{request.location}: two columns have the same title.")
    return by_title


def _named(request: DataRequest, keys: list[str], named: str) -> list[int]:
    wanted = [title_key(name) for name in named.split(",")]
    if missing := [key for key in wanted if key not in keys]:
        raise InputError(f"{request.location}: {unknown('column', missing[0], keys)}")
    return [keys.index(key) for key in wanted]


def _recognised(request: DataRequest, keys: list[str], rows: Sequence[list[str]], possible: Sequence[int]) -> list[int]:
    measured = [column for column in possible if not (keys and _BOOKKEEPING_TITLE.fullmatch(cell_at(keys, column)))]
    filled = {column: [cell for cells in rows if (cell := cell_at(cells, column))] for column in measured}
    numeric = [column for column in measured if are_numbers(filled[column])]
    may_have_classes = len(numeric) < len(measured) and request.task != "regression"
    if may_have_classes or not wants_numbers(request, [cell for column in numeric for cell in filled[column]]):
        return []
    return numeric
