"""Tells labels that measure something, such as an angle, from numbers that stand for classes."""

import math
import re
from collections.abc import Mapping, Sequence

from adakit import DataRequest, InputError
from adakit_plugins.tasks.number_labels import UNTITLED

_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}", re.ASCII)
_GROUPED = re.compile(r"[+-]?\d{1,3}([,.'\s]\d{3})+([.,]\d+)?")
_SEPARATORS = re.compile(r"[\s;]+|,\s+")
_MOST_ODD_CLASS_NUMBERS = 20  # past this, numbers that do not count up from 0 or 1 are likelier ages or speeds
_LARGEST = 1e18  # its square must fit single precision


class UnclearNumbers(InputError):
    """The file does hold labels, but they can be read in two ways."""


def are_numbers(cells: Sequence[str]) -> bool:
    """Most of them, however they are written. What then cannot be read is named by its line."""
    return 2 * sum(bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell)) for cell in cells) > len(cells)


def wants_numbers(request: DataRequest, labels: Sequence[str]) -> bool:
    """Whether the labels are for regression. Unless the user or the source has said, they must be clearly so."""
    if not labels or request.task not in (None, "regression") or (request.task is None and request.classes_named):
        return False
    with_commas = [label for label in labels if "," in label]
    if with_commas and all(map(_THOUSANDS.fullmatch, with_commas)):
        raise UnclearNumbers(
            f"{request.location}: in {with_commas[0]!r}, the comma may mark thousands or decimals. "
            "Write the numbers with a decimal point, and no other mark."
        )
    if request.task:
        return True
    if are_numbers(labels):
        numbers = {_number(label) for label in set(labels) if _NUMBER.fullmatch(label)}
        if not (numbers and all(number.is_integer() for number in numbers)):
            return True
        if not _are_quantities(numbers, len(labels)):
            return False
        found = f"{len(numbers):,} different whole numbers from {min(numbers):g} to {max(numbers):g}"
    elif all(_NUMBER.fullmatch(part) for label in set(labels) for part in _SEPARATORS.split(label)):
        found = f"rows of numbers such as {labels[0][:40]!r}"
    else:
        return False
    raise UnclearNumbers(
        f"{request.location}: its labels are {found}. To predict numbers, give --task regression. "
        "If each one is a class, give --task classification."
    )


def untitled(place: int, count: int) -> str:
    return UNTITLED if count == 1 else f"{UNTITLED}{place + 1}"


def numbers_of(label: Mapping[str, str] | str) -> dict[str, float]:
    """Regression's annotation, from cells by title or from a row of numbers."""
    if isinstance(label, str):
        cells = _SEPARATORS.split(label)
        label = {untitled(place, len(cells)): cell for place, cell in enumerate(cells)}
    for title, cell in label.items():
        if not (_NUMBER.fullmatch(cell) and math.fabs(_number(cell)) <= _LARGEST):
            raise ValueError(f"expected a number up to {_LARGEST:g} for {title!r}, not {cell[:40]!r}")
    return {title: _number(cell) for title, cell in label.items()}


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _are_quantities(numbers: set[float], images: int) -> bool:
    if min(numbers) < 0 and len(numbers) > 3:
        return True
    counts_up = min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)
    mostly_unique = len(numbers) > max(5, images / 2)
    return not counts_up and (mostly_unique or len(numbers) > _MOST_ODD_CLASS_NUMBERS)
