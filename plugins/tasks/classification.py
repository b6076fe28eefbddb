"""One class an image."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from adakit import Gain, Prediction, PredictionFolder, Scorer
from adakit_plugins.tasks.class_tasks import ClassScorer, ClassTask, mean_cross_entropy

_LABEL_SMOOTHING = 0.1  # keeps the source's classes from drifting ever farther apart, which transfers badly
_ERRING_TOGETHER = 6  # images that move between the same two classes are alike, so up to this many count as one


class Classification(ClassTask):
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return mean_cross_entropy(outputs, targets, _LABEL_SMOOTHING)

    def scorer(self) -> Scorer:
        return Accuracy(self.metric, self.classes.names)

    def as_target(self, prediction: Prediction) -> np.ndarray:
        return self.as_exported(prediction).astype(np.int16)

    def estimated_gain(self, estimate: Tensor, before: Tensor, after: Tensor) -> Gain:
        """Only rows on which the models differ count, each as one vote."""
        old, new = before.argmax(1, keepdim=True), after.argmax(1, keepdim=True)
        votes = estimate.gather(1, new) - estimate.gather(1, old)
        differ = old != new
        variance = _variance_of_sum(votes[differ], changes=(old * estimate.shape[1] + new)[differ])
        return Gain(100 * float(votes.mean()), 100 * math.sqrt(variance) / len(votes), len(votes))

    def decode(self, outputs: Tensor, sizes: Sequence[tuple[int, int]]) -> Iterator[Prediction]:
        confidences, indices = outputs.softmax(1).max(1)
        for index, confidence in zip(indices.tolist(), confidences.tolist(), strict=True):
            yield Prediction(self.classes.names[index], confidence)

    def write(self, predictions: Iterable[Prediction], folder: PredictionFolder) -> Path:
        def cells(each: Prediction) -> list[str | float]:
            probabilities = [] if each.probabilities is None else each.probabilities.tolist()
            return [str(each.label), f"{each.confidence:.4f}", *probabilities]

        by_class = [f"p({name})" for name in self.classes.names] if folder.has_probabilities else []
        return folder.write_table(["label", "confidence", *by_class], map(cells, predictions))

    def show(self, picture: Image.Image, prediction: Prediction) -> str:
        return f"{prediction.label}, {prediction.confidence:.0%}"

    def export_head(self) -> nn.Module:
        return _Likeliest()

    def as_exported(self, prediction: Prediction) -> np.ndarray:
        return np.array(self.classes.names.index(str(prediction.label)))


class _Likeliest(nn.Module):
    def forward(self, logits: Tensor, _size: tuple[int, int]) -> Tensor:
        return logits.argmax(1)


class Accuracy(ClassScorer):
    """An image's tally is whether it is right, and a 1 that counts it."""

    def add(self, outputs: Tensor, truths: Sequence[Tensor]) -> None:
        truth, predicted = torch.stack(list(truths)), outputs.argmax(1).cpu()
        labelled = truth >= 0
        self.count(truth[labelled], predicted[labelled])
        self.by_image += [(int(is_right), 1) for is_right in (truth == predicted)[labelled].tolist()]

    def metric_of(self, totals: np.ndarray) -> np.ndarray:
        return 100 * totals[:, 0] / totals[:, 1]

    def scores(self) -> dict[str, Any]:
        return {self.metric: self.accuracy()}

    def gain_over(self, before: Scorer) -> Gain:
        """For the error, half an image is added to each outcome (Agresti and Min 2005): a few never look certain."""
        changes = np.array(self.by_image)[:, 0] - np.array(before.by_image)[:, 0]
        won, lost, images = int((changes > 0).sum()), int((changes < 0).sum()), len(changes)
        padded = images + 2
        variance = (won + lost + 1 - (won - lost) ** 2 / padded) / (padded * images)
        return Gain(100 * (won - lost) / images, 100 * math.sqrt(variance), images)

    def by_class(self) -> dict[str, float]:
        truth, predicted, counts = self.counted()
        right, images = (np.bincount(truth, weights) for weights in (counts * (truth == predicted), counts))
        return {self.names[index]: 100 * float(right[index] / images[index]) for index in np.flatnonzero(images)}

    def chance(self) -> float:
        return self.largest_share()

    def confusion(self) -> list[list[int]]:
        return np.stack(self.counted(), 1).tolist()


def _variance_of_sum(votes: Tensor, changes: Tensor) -> float:
    """A vote is the mean of a win or a loss. `changes` are equal where rows moved between the same two classes."""
    _, groups, sizes = changes.unique(return_inverse=True, return_counts=True)
    companions = sizes[groups].clamp_max(_ERRING_TOGETHER) - 1
    own, shared = 1 - votes.square(), companions * votes.square()
    return 1 + float((own + shared).sum())  # one more toss of a coin keeps a single sure row from looking certain
