"""Tells labels that measure something, such as an angle, from numbers that stand for classes."""

import re
from collections.abc import Sequence

from adakit import DataRequest, InputError

_NUMBER = r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_ONE_NUMBER = re.compile(_NUMBER, re.ASCII)
_SEPARATORS = re.compile(r"[\s,;]+")
_MOST_ODD_CLASS_NUMBERS = 20  # past this, numbers that do not count up from 0 or 1 are likelier ages or speeds


def refuse_quantities(request: DataRequest, labels: Sequence[str]) -> None:
    """Unless the user or the source has said that the labels are classes."""
    if request.task is not None or request.classes_named or not labels:
        return
    distinct = set(labels)
    if all(map(_ONE_NUMBER.fullmatch, distinct)):
        numbers = {float(label.replace(",", ".")) for label in distinct}
        if not _are_quantities(numbers, len(labels)):
            return
        found = f"{len(numbers):,} different numbers from {min(numbers):g} to {max(numbers):g}"
    elif all(_ONE_NUMBER.fullmatch(part) for label in distinct for part in _SEPARATORS.split(label)):
        found = f"rows of numbers such as {labels[0][:40]!r}, as for boxes or positions"
    else:
        return
    raise InputError(
        f"{request.location}: its labels are {found}, and adakit cannot train a model to predict numbers. "
        "If each one is a class, give --task classification."
    )


def _are_quantities(numbers: set[float], images: int) -> bool:
    if not all(number.is_integer() for number in numbers) or (min(numbers) < 0 and len(numbers) > 3):
        return True
    counts_up = min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)
    mostly_unique = len(numbers) > max(5, images / 2)
    return not counts_up and (mostly_unique or len(numbers) > _MOST_ODD_CLASS_NUMBERS)
