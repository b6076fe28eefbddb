"""Gaussian-process regression from features to classes: what the source says of a target image, and what the other
target images can add. A score is a class's probability minus that of an even guess."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

# Variances, as shares of the kernel's own. Labels are nearly exact, and estimated ones are not.
_LABEL_NOISE, _ESTIMATE_NOISE = 0.03, 0.4
_SHARED_SHIFT = 0.05  # the domain may favour a class in every image alike. More lets a majority absorb rare classes
# A model's probabilities have no variance of their own. These make them about as open to correction as the source's.
_MODEL_DOUBT, _MODEL_SHARPNESS = 0.6, 2.0


class Labelled(NamedTuple):
    rows: Tensor
    classes: Tensor


class Field(NamedTuple):
    """Each target row's `scores` before it has seen the others, and its direction in feature space.

    Row i of `coupling` weighs the others' surprises into a correction for i. Its diagonal is zero, so that no row
    confirms itself. The source pins down what it has seen, so rows are coupled most where they differ from it.
    """

    scores: Tensor
    coupling: Tensor
    directions: Tensor


class SourceFit:
    def __init__(self, known: Labelled, classes: int) -> None:
        self.centre, self.counts = known.rows.mean(0), known.classes.bincount(minlength=classes)
        self.directions = F.normalize(known.rows - self.centre)
        covariance = _kernel(self.directions, self.directions)
        covariance.diagonal().add_(_LABEL_NOISE)
        self.factor = torch.linalg.cholesky(covariance)
        self.whitened_labels = self._whitened(F.one_hot(known.classes, classes) - 1 / classes)

    def field(self, rows: Tensor) -> Field:
        directions = F.normalize(rows - self.centre)
        explained = self._whitened(_kernel(self.directions, directions))
        unexplained = _kernel(directions, directions) - explained.T @ explained
        return Field(explained.T @ self.whitened_labels, _coupling(unexplained), directions)

    def _whitened(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, columns, upper=False)


def field_without_source(rows: Tensor, probabilities: Tensor) -> Field:
    """The model's own `probabilities` stand in for the source."""
    directions = F.normalize(rows)
    covariance = _MODEL_DOUBT * _kernel(directions, directions) ** _MODEL_SHARPNESS
    return Field(probabilities - 1 / probabilities.shape[1], _coupling(covariance), directions)


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T - 1).exp()


def _coupling(covariance: Tensor) -> Tensor:
    """Leave-one-out regression weights, for all rows from one inverse."""
    noisy = covariance + _SHARED_SHIFT
    noisy.diagonal().add_(_ESTIMATE_NOISE)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(noisy))
    return (-precision / precision.diagonal()[:, None]).fill_diagonal_(0)
