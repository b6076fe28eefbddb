"""Scores for choosing among candidates without target labels. They are in points, and several are summed.

scikit-learn takes seconds to import, and the default validator does not need it.
"""

import itertools
import math

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from adakit import Evidence, classes_in_use

# Points: more than any sum can outweigh, and what a small test set swings by.
_VETO, _NOISE_ON_THE_SOURCE = -1000.0, 5.0


def estimate(evidence: Evidence) -> float:
    """Source only's agreement with the estimated classes, plus the candidate's gain beyond chance."""
    if evidence.estimate is None:
        return 0.0
    agreement = 100 * float(evidence.estimate.gather(1, evidence.baseline.argmax(1, keepdim=True)).mean())
    return agreement + (evidence.gain.least if evidence.gain else 0.0)


def source_score(evidence: Evidence) -> float:
    return evidence.source_score or 0.0


def neighbours(evidence: Evidence, count: PositiveInt = 5) -> float:
    """Adjusted mutual information between the class of each row and those of its nearest rows.

    Splitting a cluster and merging clusters both lower it, and it assumes nothing about class proportions.
    """
    from sklearn import metrics, neighbors

    count = min(count, len(evidence.reference) - 1)
    if count < 1:
        return 0.0
    centred = (evidence.reference - evidence.reference.mean(0)).numpy()
    nearest = neighbors.NearestNeighbors(n_neighbors=count, metric="cosine").fit(centred).kneighbors()[1]
    classes = evidence.probabilities.argmax(1).numpy()
    if len(np.unique(classes)) < 2:  # scikit-learn calls one class for everything a perfect match
        return 0.0
    return 100 * float(metrics.adjusted_mutual_info_score(classes.repeat(count), classes[nearest].ravel()))


def reverse(evidence: Evidence) -> float:
    """Takes the mean of the rows of each predicted class, and asks how well those means fit the labelled source.

    It adds the share of the source that they classify rightly to their likeness to the source's own class means.
    Unlike a measure of structure, it notices a whole cluster under the wrong name. The ends of a gradual run are too
    far apart to compare, so there each stage is compared with the one before, and the weakest link counts.
    Without a source, the rows that the baseline is surer of stand in for it.
    """
    source = _labelled_source(evidence)
    if not len(source[1]):
        source = _surer_half(evidence)
    chain = [source, *evidence.waypoints, (evidence.reference, evidence.probabilities.argmax(1))]
    return min(_fit(*known, *new, evidence.probabilities.shape[1]) for known, new in itertools.pairwise(chain))


def _labelled_source(evidence: Evidence) -> tuple[Tensor, Tensor]:
    labelled = evidence.source_labels >= 0
    return evidence.source_reference[labelled], evidence.source_labels[labelled].long()


def _surer_half(evidence: Evidence) -> tuple[Tensor, Tensor]:
    """Of each class that the baseline predicts."""
    confidence, classes = evidence.baseline.max(1)
    kept = torch.zeros_like(classes, dtype=torch.bool)
    for own in (classes == each for each in classes.unique()):
        kept |= own & (confidence >= confidence[own].median())
    return evidence.reference[kept], classes[kept]


def _fit(source: Tensor, truth: Tensor, target: Tensor, classes: Tensor, count: int) -> float:
    source, target = (F.normalize(rows - rows.mean(0)) for rows in (source, target))
    target_means, source_means = _class_means(target, classes, count), _class_means(source, truth, count)
    accuracy = ((source @ target_means.T).argmax(1) == truth).float().mean()
    return 100 * float(accuracy + (target_means * source_means).sum(1)[classes].mean())


def _class_means(rows: Tensor, classes: Tensor, count: int) -> Tensor:
    return F.normalize(rows.new_zeros(count, rows.shape[1]).index_add_(0, classes, rows))


def variety(evidence: Evidence, weight: NonNegativeFloat = 30.0) -> float:
    """The cubed share of the classes in effective use, counting no more than the source uses.

    It breaks ties against a candidate that merges neighbouring classes, which `neighbours` can mistake for tidiness.
    Cubed, it has little to say about a target that plainly lacks classes.
    """
    used, count = classes_in_use(evidence.probabilities), evidence.probabilities.shape[1]
    labels = evidence.source_labels[evidence.source_labels >= 0].long()
    return weight * (min(used, classes_in_use(labels) if len(labels) else count) / count) ** 3


def collapse(evidence: Evidence, share: float = 0.5) -> float:
    """A veto, if the candidate in effect uses less than `share` as many classes as source only does."""
    return _VETO if classes_in_use(evidence.probabilities) < share * classes_in_use(evidence.baseline) else 0.0


def caution(evidence: Evidence, margin: NonNegativeFloat = 2.0, loss: NonNegativeFloat = 1.0) -> float:
    """A head start of `margin` for source only.

    A candidate that contradicts it on most of the target may have found structure that means nothing, as in an
    unrelated target. It is vetoed if it also costs more than `loss` points on the source for each domain that it
    adapted to. Any candidate is charged what it loses there beyond the noise of a small test set.
    """
    if evidence.probabilities is evidence.baseline:
        return margin
    agreement = (evidence.probabilities.argmax(1) == evidence.baseline.argmax(1)).float().mean()
    lost = (evidence.baseline_source_score or 0.0) - (evidence.source_score or 0.0)
    allowed = loss * (1 + len(evidence.waypoints))
    return _VETO if agreement < 0.5 and lost > allowed else min(0.0, _NOISE_ON_THE_SOURCE - lost)


def clusters(evidence: Evidence) -> float:
    """Adjusted mutual information between the predictions and k-means clusters of the candidate's own features."""
    from sklearn import cluster, metrics

    count = min(evidence.probabilities.shape[1], len(evidence.features.unique(dim=0)))
    found = cluster.KMeans(count, n_init=3, random_state=0).fit_predict(F.normalize(evidence.features).numpy())
    return 100 * float(metrics.adjusted_mutual_info_score(evidence.probabilities.argmax(1).numpy(), found))


def information(evidence: Evidence) -> float:
    """The mutual information between a row and its class, as a share of the most possible."""
    chances = evidence.probabilities
    gained = torch.special.entr(chances.mean(0)).sum() - torch.special.entr(chances).sum(1).mean()
    return 100 * float(gained) / math.log(chances.shape[1])


def consistency(evidence: Evidence, always: bool = False) -> float:
    """Cohen's kappa between the classes before and after augmentation, so that one class for everything earns none.

    It offsets a `reference` that favours source only. With a frozen one it would only cost time, unless `always`.
    """
    from sklearn import metrics

    if evidence.frozen_reference and not always:
        return 0.0
    before, after = evidence.under_augmentation()
    return 100 * float(metrics.cohen_kappa_score(before, after)) if len(before.unique()) > 1 else 0.0
