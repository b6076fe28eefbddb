"""Scores for choosing among candidates without target labels. They are in points, and are summed."""

import numpy as np
import torch
from pydantic import PositiveInt
from sklearn import metrics, neighbors
from torch import Tensor

from adakit import Evidence


def source_score(evidence: Evidence) -> float:
    return evidence.source_score or 0.0


def neighbours(evidence: Evidence, count: PositiveInt = 5) -> float:
    """Adjusted mutual information between the class of each row and those of its nearest rows.

    Splitting a cluster and merging clusters both lower it, and it assumes nothing about class proportions.
    """
    count = min(count, len(evidence.reference) - 1)
    if count < 1:
        return 0.0
    centred = (evidence.reference - evidence.reference.mean(0)).numpy()
    nearest = neighbors.NearestNeighbors(n_neighbors=count, metric="cosine").fit(centred).kneighbors()[1]
    classes = evidence.probabilities.argmax(1).numpy()
    if len(np.unique(classes)) < 2:  # scikit-learn calls one class for everything a perfect match
        return 0.0
    return 100 * float(metrics.adjusted_mutual_info_score(classes.repeat(count), classes[nearest].ravel()))


def collapse(evidence: Evidence, share: float = 0.5) -> float:
    """A veto, if the candidate in effect uses less than `share` as many classes as source only does."""
    return -100.0 if _classes_in_use(evidence.probabilities) < share * _classes_in_use(evidence.baseline) else 0.0


def _classes_in_use(probabilities: Tensor) -> float:
    shares = probabilities.argmax(1).bincount() / len(probabilities)
    return float(torch.special.entr(shares).sum().exp())
