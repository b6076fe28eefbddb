"""Scores a stream of outputs against their labels."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from adakit.tasks.gains import Gain, jackknife_gain

if TYPE_CHECKING:
    from adakit.tasks.contract import Tile


class Scorer:
    """Keeps a few counts or sums for each image in `by_image`. A set's metric follows from their totals.

    That is what lets two models be compared on the same images, with an interval. Only `tally` and `metric_of` must be
    written. `widest_gain` is how far the metric can move.
    """

    widest_gain = math.inf

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.by_image: list[Any] = []

    def tally(self, outputs: Tensor, truth: Tensor) -> Any:
        """One image's counts or sums. `truth` is its loaded label, at the image's own size, and on the CPU."""
        raise NotImplementedError

    def metric_of(self, totals: np.ndarray) -> np.ndarray:
        """In percent, higher better. `totals` holds the summed tallies of several sets, along its first axis."""
        raise NotImplementedError

    def add(self, outputs: Tensor, truths: Sequence[Tensor]) -> None:
        self.by_image += [self.tally(own, truth) for own, truth in zip(outputs, truths, strict=True)]

    def add_tiles(self, tiles: "Iterable[Tile]", truth: Tensor) -> None:
        """One picture in pieces. Only a task that provides "maps" is asked."""
        raise NotImplementedError

    def merge(self, other: "Scorer") -> "Scorer":
        self.by_image += other.by_image
        return self

    def scores(self) -> dict[str, Any]:
        """The metric, and any others. One that is a dictionary is shown as a table by class."""
        return {self.metric: float(self.metric_of(np.sum(self.by_image, 0)[None])[0])}

    def by_class(self) -> dict[str, float]:
        """The metric for each class or output, where it has one."""
        return next((own for own in self.scores().values() if isinstance(own, dict)), {})

    def gain_over(self, before: "Scorer") -> Gain:
        """Paired: both scored the same images, in the same order."""
        return jackknife_gain(np.array(before.by_image), np.array(self.by_image), self.metric_of, self.widest_gain)

    def chance(self) -> float:
        """The metric of a model that gives every image the same answer."""
        return 0.0

    def confusion(self) -> list[list[int]]:
        """For the report: rows of a true class, a predicted class and a count."""
        return []

    def doubt(self) -> str | None:
        """A sentence on why the labels may be wrong."""
        return None
