"""Finds the classes of masks that a mirror would turn into something else: a left lane, a right hand, a turn arrow."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from adakit import ImageSet

_MASKS_LOOKED_AT, _SIZE = 120, (96, 128)  # enough to see a habit, in about a second
_LEAST_MASKS, _LEAST_SHARE_OF_MASKS = 4, 0.1  # a rarer class may keep to one side by chance
_NEARLY_ALWAYS = 0.9
_MOST_CLASSES_A_MASK, _LEAST_PIXELS = 64, 8  # pairs of classes are compared, and a speck has no shape
_CLEAR_OFFSET = 0.25  # in widths of the classes themselves, as standard deviations
_CLEAR_LEAN = 0.1  # a triangle that points sideways has a skew of 0.57

Clue = tuple[str, tuple[int, ...]]  # what was measured, and of which classes


def sided_classes(images: ImageSet, names: Sequence[str]) -> set[int]:
    """The indices of the classes whose name or whose place in the masks tells left from right."""
    stride = max(1, len(images) // _MASKS_LOOKED_AT)
    named = {index for index, name in enumerate(names) if _names_a_side(name)}
    return named or _sided_in(item.truth(_SIZE) for item in images.items[::stride])


def _names_a_side(name: str) -> bool:
    return any(word.lower() in ("left", "right") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def _sided_in(masks: Iterable[np.ndarray]) -> set[int]:
    """Classes that nearly always lie to one side of another class, or lie or point opposite to one."""
    signs: dict[Clue, list[int]] = defaultdict(list)
    count = 0
    for mask in masks:
        count += 1
        for clue, strength in _clues(mask):
            signs[clue].append(int(np.sign(strength)) if abs(strength) >= 1 else 0)
    least = max(_LEAST_MASKS, _LEAST_SHARE_OF_MASKS * count)
    usual = {clue: _usual_sign(own) for clue, own in signs.items() if len(own) >= least}
    # One class that leans one way is a habit of the scenes, as a kerb is. Two that lean apart mirror each other.
    seen = {(measure, sign) for (measure, _), sign in usual.items()}
    telling = [
        classes
        for (measure, classes), sign in usual.items()
        if sign and (len(classes) == 2 or (measure, -sign) in seen)
    ]
    return {index for classes in telling for index in classes}


def _usual_sign(signs: list[int]) -> int:
    return next((sign for sign in (-1, 1) if signs.count(sign) >= _NEARLY_ALWAYS * len(signs)), 0)


def _clues(mask: np.ndarray) -> Iterator[tuple[Clue, float]]:
    """Measures whose sign a mirror turns, scaled so that 1 is clear."""
    indices, areas = np.unique(mask[mask >= 0], return_counts=True)
    largest = sorted(zip(areas.tolist(), indices.tolist(), strict=True), reverse=True)[:_MOST_CLASSES_A_MASK]
    places: dict[int, tuple[float, float]] = {}
    for index in sorted(index for area, index in largest if area >= _LEAST_PIXELS):
        rows, columns = np.nonzero(mask == index)
        centre, width = columns.mean(), max(1, columns.std())
        across, down = (columns - centre) / width, (rows - rows.mean()) / max(1, rows.std())
        places[index] = centre, width
        yield ("side", (index,)), (centre - (mask.shape[1] - 1) / 2) / width / _CLEAR_OFFSET
        yield ("point", (index,)), (across**3).mean() / _CLEAR_LEAN
        yield ("slant", (index,)), (across * down).mean() / _CLEAR_LEAN
    for (first, (centre, width)), (second, (other_centre, other_width)) in combinations(places.items(), 2):
        yield ("order", (first, second)), (centre - other_centre) / min(width, other_width) / _CLEAR_OFFSET
