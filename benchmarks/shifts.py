"""The arena's targets: parts of a labelled set in which the class proportions have changed. No image is repeated."""

from collections.abc import Callable

import numpy as np

TAIL_RATIO, DOMINANT_SHARE, SMALL_TARGET = 30, 0.7, 25


def _by_class(labels: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Each class's images. Both the classes and their images come in a random order."""
    return [random.permutation(np.flatnonzero(labels == each)) for each in random.permutation(np.unique(labels))]


def whole(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.arange(len(labels))


def third(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    classes = _by_class(labels, random)
    return np.concatenate(classes[: round(len(classes) / 3)])


def long_tail(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The largest class leads. Where it has under 30 images, the tail is as steep as that allows."""
    classes = _by_class(labels, random)
    classes.insert(0, classes.pop(int(np.argmax([len(own) for own in classes]))))
    most = len(classes[0])
    counts = np.geomspace(most, max(1, most / TAIL_RATIO), len(classes)).round().astype(int)
    return np.concatenate([own[:count] for own, count in zip(classes, counts, strict=True)])


def dominant(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    leading, *others = _by_class(labels, random)
    rest = round(len(leading) * (1 - DOMINANT_SHARE) / DOMINANT_SHARE)
    return np.concatenate([leading, random.permutation(np.concatenate(others))[:rest]])


def one_class(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return _by_class(labels, random)[0]


def small(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.permutation(len(labels))[:SMALL_TARGET]


SHIFTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "whole": whole,
    "a third of the classes": third,
    "long tail": long_tail,
    "one class has 70%": dominant,
    "one class": one_class,
    "25 images": small,
}
