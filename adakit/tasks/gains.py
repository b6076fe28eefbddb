"""How much better one model is than another on the same images, and how sure that is."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

_BEYOND_CHANCE = 1.645  # standard errors: a one-sided test at 5%
_UPPER_END = 0.975  # the quantile that ends a 95% interval
_UNKNOWN_ERROR = 100.0  # of a gain on one image, which says nothing about the next


@dataclass(frozen=True)
class Gain:
    """In points, with its standard error. `images` is how many were compared, and `widest` bounds the interval."""

    points: float
    error: float
    images: int
    widest: float = 100.0

    @property
    def least(self) -> float:
        """What remains after allowing for chance."""
        return self.points - _BEYOND_CHANCE * self.error

    @property
    def most(self) -> float:
        return self.points + _BEYOND_CHANCE * self.error

    def interval(self) -> tuple[float, float]:
        """Of 95%, by Student's t."""
        from scipy import special  # slow to import, and only a run with test labels needs it

        reach = self.error * float(special.stdtrit(max(1, self.images - 1), _UPPER_END))
        return max(-self.widest, self.points - reach), min(self.widest, self.points + reach)


def jackknife_gain(
    before: np.ndarray, after: np.ndarray, metric_of: Callable[[np.ndarray], np.ndarray], widest: float
) -> Gain:
    """From two models' tallies by image. The error comes from leaving out each image in turn."""
    images = len(before)
    old_totals, new_totals = before.sum(0, keepdims=True), after.sum(0, keepdims=True)
    points = float((metric_of(new_totals) - metric_of(old_totals))[0])
    if images < 2:
        return Gain(points, _UNKNOWN_ERROR, images, widest)
    without_each = metric_of(new_totals - after) - metric_of(old_totals - before)
    variance = (images - 1) * statistics.pvariance(without_each.tolist())
    return Gain(points, math.sqrt(variance), images, widest)


def gain_in_closeness(estimate: Tensor, before: Tensor, after: Tensor) -> Gain:
    """How much of the estimate's variance the rows `after` explain beyond the rows `before`."""
    variance = estimate.var(0, correction=0).clamp_min(1e-12)
    votes = (((before - estimate).square() - (after - estimate).square()) / variance).mean(1)
    return Gain(100 * float(votes.mean()), 100 * float(votes.norm()) / len(votes), len(votes), math.inf)
