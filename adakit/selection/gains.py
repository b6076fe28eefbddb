"""How much better one model is than another on the same images, and how sure that is."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from adakit.tasks import Scorer

_BEYOND_CHANCE = 1.645  # standard errors: a one-sided test at 5%
_ERRING_TOGETHER = 6  # images that move between the same two classes are alike, so up to this many count as one
_ROWS_OF_A_RARE_CLASS = 10  # a class weighs no more for having fewer, which are mostly noise
_COST_OF_A_WRONG_CLAIM = 0.25  # to first order it is the class's IoU, which is low for the classes that change most


@dataclass(frozen=True)
class Gain:
    """In points, with its standard error. `images` is how many were compared."""

    points: float
    error: float
    images: int

    @property
    def least(self) -> float:
        """What remains after allowing for chance."""
        return self.points - _BEYOND_CHANCE * self.error

    @property
    def most(self) -> float:
        return self.points + _BEYOND_CHANCE * self.error

    def interval(self) -> tuple[float, float]:
        """Of 95%, by Student's t, and no wider than a score can move."""
        from scipy import special  # slow to import, and only a run with test labels needs it

        reach = self.error * float(special.stdtrit(max(1, self.images - 1), 0.975))
        return max(-100.0, self.points - reach), min(100.0, self.points + reach)


def measured_gain(before: Scorer, after: Scorer) -> Gain:
    """Paired: both scored the same images, in the same order."""
    first, second = np.array(before.by_image), np.array(after.by_image)
    if before.task.name == "classification":
        return _gain_in_accuracy(won=int((second > first).sum()), lost=int((second < first).sum()), images=len(first))
    points = float(_miou(second.sum(0)) - _miou(first.sum(0)))
    if len(first) < 2:
        return Gain(points, 100.0, len(first))
    without_each = _miou(second.sum(0) - second) - _miou(first.sum(0) - first)
    jackknife_variance = (len(first) - 1) * statistics.pvariance(without_each.tolist())
    return Gain(points, math.sqrt(jackknife_variance), len(first))


def _gain_in_accuracy(won: int, lost: int, images: int) -> Gain:
    """Half an image is added to each outcome for the error (Agresti and Min 2005), so that a few never look certain."""
    padded = images + 2
    variance = (won + lost + 1 - (won - lost) ** 2 / padded) / (padded * images)
    return Gain(100 * (won - lost) / images, 100 * math.sqrt(variance), images)


def _miou(areas: np.ndarray) -> np.ndarray:
    """From the last two axes: the right, true and predicted pixels, by class."""
    right, true, predicted = np.moveaxis(areas, -2, 0)
    ious = right / np.maximum(true + predicted - right, 1)
    return 100 * ious.sum(-1) / np.maximum((true > 0).sum(-1), 1)


def estimated_gain(estimate: Tensor, before: Tensor, after: Tensor, by_class: bool) -> Gain:
    """All three are probabilities by row. Only rows on which the models differ count, each as one vote.

    `by_class` follows mIoU: every class has the same weight, and a wrong claim on it has a cost.
    """
    old, new = before.argmax(1, keepdim=True), after.argmax(1, keepdim=True)
    if not by_class:
        votes = estimate.gather(1, new) - estimate.gather(1, old)
        differ = old != new
        variance = _variance_of_sum(votes[differ], changes=(old * estimate.shape[1] + new)[differ])
        return Gain(100 * float(votes.mean()), 100 * math.sqrt(variance) / len(votes), len(votes))
    shares = estimate.mean(0).clamp_min(_ROWS_OF_A_RARE_CLASS / len(estimate))
    worth = (estimate - _COST_OF_A_WRONG_CLAIM * (1 - estimate)) / (shares * len(shares))
    votes = worth.gather(1, new) - worth.gather(1, old)
    return Gain(100 * float(votes.mean()), 100 * float(votes.norm()) / len(votes), len(votes))


def _variance_of_sum(votes: Tensor, changes: Tensor) -> float:
    """A vote is the mean of a win or a loss. `changes` are equal where rows moved between the same two classes."""
    _, groups, sizes = changes.unique(return_inverse=True, return_counts=True)
    companions = sizes[groups].clamp_max(_ERRING_TOGETHER) - 1
    own, shared = 1 - votes.square(), companions * votes.square()
    return 1 + float((own + shared).sum())  # one more toss of a coin keeps a single sure row from looking certain
