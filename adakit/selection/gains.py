"""How much better one model is than another on the same images, and how sure that is."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adakit.tasks import Scorer

# In standard errors. The estimate is already cautious, and a stricter test would give up most gains on small targets.
_BEYOND_CHANCE = 1.1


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

    `by_class` gives each class the same weight, as mIoU does.
    """
    old, new = before.argmax(1), after.argmax(1)
    worth = estimate * _class_weights(estimate) if by_class else estimate
    votes = (worth.gather(1, new[:, None]) - worth.gather(1, old[:, None]))[:, 0]
    sizes = worth.sum(1)[old != new]
    return Gain(100 * float(votes.mean()), 100 * float(sizes.norm()) / len(votes), len(votes))


def _class_weights(estimate: Tensor) -> Tensor:
    shares = estimate.mean(0).clamp_min(10 / len(estimate))  # a class of a few rows is mostly noise
    weights = shares.reciprocal()
    return weights / torch.dot(weights, estimate.mean(0))
