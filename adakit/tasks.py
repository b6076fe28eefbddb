"""What differs between classification and segmentation: the loss and the scores."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adakit.data.classes import IGNORED
from adakit.errors import RunError
from adakit.runtime import ranks
from adakit.settings import TaskName

_PROBABILITY_BINS, _PIXELS_IN_THE_LOSS = 10_000, 8000


@dataclass(frozen=True)
class Task:
    name: TaskName

    @property
    def metric(self) -> str:
        return "accuracy" if self.name == "classification" else "miou"

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        dense = self.name == "segmentation"
        if dense:
            logits, labels = _on_one_grid(logits, labels)
        total = F.cross_entropy(
            logits, labels, ignore_index=IGNORED, reduction="sum", label_smoothing=0 if dense else 0.1
        )
        # A plain mean would be NaN if everything is ignored, and would weigh the devices' pixels unequally.
        mean = total / ranks.averaged((labels != IGNORED).sum().float()).clamp_min(1e-3)
        return mean + _soft_iou_loss(logits, labels) if dense else mean


def _on_one_grid(logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """A large mask is sampled: its every pixel would cost more than a small head does, and add little."""
    step = max(1.0, math.sqrt(math.prod(masks.shape[-2:]) / _PIXELS_IN_THE_LOSS))
    size = [
        min(side, max(own, round(side / step))) for side, own in zip(masks.shape[-2:], logits.shape[-2:], strict=True)
    ]
    return upsampled(logits, size), F.interpolate(masks[:, None].float(), size, mode="nearest-exact")[:, 0].long()


def _soft_iou_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Every class counts the same, as it does in mIoU, however few its pixels."""
    chances = logits.softmax(1) * (masks != IGNORED)[:, None]
    truth = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
    sums = torch.stack([each.sum((0, 2, 3)) for each in (chances * truth, chances, truth)])
    both, predicted, true = ranks.averaged(sums) * ranks.world()
    return (1 - (both + 1) / (predicted + true - both + 1)).mean()


def require_finite(output: Tensor) -> None:
    if not output.isfinite().all():
        raise RunError("Training diverged: the network's output is not finite. Try a lower --lr.")


def upsampled(logits: Tensor, size: Sequence[int]) -> Tensor:
    if logits.shape[-2:] == tuple(size):
        return logits
    return F.interpolate(logits, tuple(size), mode="bilinear", align_corners=False)


def most_likely(logits: Tensor, size: Sequence[int]) -> Tensor:
    """One image's class map at `size`. Classes are enlarged a few at a time, so that large images fit in memory."""
    best, classes = logits.new_full(tuple(size), -torch.inf), logits.new_zeros(tuple(size), dtype=torch.long)
    group = max(1, 2**25 // best.numel())
    for first in range(0, len(logits), group):
        some = logits[None, first : first + group].contiguous(memory_format=torch.channels_last)
        value, index = upsampled(some, size)[0].max(0)
        classes, best = torch.where(value > best, index + first, classes), torch.maximum(value, best)
    return classes


class Scorer:
    """Scores a stream of predictions. It keeps counts, which scikit-learn takes as weights.

    `by_image` is for paired comparisons: whether each image is right, or its right, true and predicted pixels by class.
    """

    def __init__(self, task: Task, names: Sequence[str], free_space: Sequence[int] = ()) -> None:
        self.task, self.names, self.free_space = task, names, list(free_space)
        self.pairs: Counter[int] = Counter()
        self.by_image: list[Any] = []
        self.free_space_counts = np.zeros(2 * _PROBABILITY_BINS)

    def add(self, logits: Tensor, truths: Sequence[Tensor]) -> None:
        """A batch's logits with its class indices, or with its masks at any size."""
        if self.task.name == "classification":
            truth, predicted = torch.stack(list(truths)), logits.argmax(1).cpu()
            self._count(truth, predicted)
            self.by_image += (truth == predicted).tolist()
        else:
            for own_logits, mask in zip(logits, truths, strict=True):
                self._add_mask(own_logits, mask.to(logits.device))

    def merge(self, other: "Scorer") -> "Scorer":
        self.pairs += other.pairs
        self.by_image += other.by_image
        self.free_space_counts += other.free_space_counts
        return self

    def _count(self, truth: Tensor, predicted: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pairs of a true and a predicted class that occur, each as one number, and their counts."""
        pairs, counts = np.unique((truth * len(self.names) + predicted).cpu().numpy(), return_counts=True)
        self.pairs.update(dict(zip(pairs.tolist(), counts.tolist(), strict=True)))
        return pairs, counts

    def _add_mask(self, logits: Tensor, truth: Tensor) -> None:
        scored = truth != IGNORED
        pairs, counts = self._count(truth[scored], most_likely(logits, truth.shape)[scored])
        true, predicted = np.divmod(pairs, len(self.names))
        areas = (true, counts * (true == predicted)), (true, counts), (predicted, counts)
        by_class = [np.bincount(classes, pixels, minlength=len(self.names)) for classes, pixels in areas]
        self.by_image.append(np.array(by_class, np.int32))
        if self.free_space:
            probability = upsampled(logits.softmax(0)[self.free_space].sum(0)[None, None], truth.shape)[0, 0]
            bins = (probability * _PROBABILITY_BINS).long().clamp(0, _PROBABILITY_BINS - 1)
            bins += _PROBABILITY_BINS * torch.isin(truth, truth.new_tensor(self.free_space))
            self.free_space_counts += bins[scored].bincount(minlength=2 * _PROBABILITY_BINS).cpu().numpy()

    def scores(self) -> dict[str, Any]:
        """In percent. mIoU is over the classes present in the labels, which `per_class_iou` lists."""
        truth, predicted = np.divmod(np.array(list(self.pairs)), len(self.names))
        weight = np.array(list(self.pairs.values()))
        accuracy = 100 * float(np.average(truth == predicted, weights=weight))
        if self.task.name == "classification":
            return {"accuracy": accuracy}
        from sklearn import metrics

        present = np.unique(truth).tolist()
        ious = 100 * metrics.jaccard_score(truth, predicted, labels=present, average=None, sample_weight=weight)
        scores = {
            "miou": float(ious.mean()),
            "pixel_accuracy": accuracy,
            "per_class_iou": {self.names[index]: float(iou) for index, iou in zip(present, ious, strict=True)},
            "absent_classes": [name for index, name in enumerate(self.names) if index not in present],
        }
        if self.free_space:
            is_free, level = np.divmod(np.arange(2 * _PROBABILITY_BINS), _PROBABILITY_BINS)
            precisions = [
                metrics.average_precision_score(side, rank, sample_weight=self.free_space_counts)
                for side, rank in ((is_free, level), (1 - is_free, -level))
                if side @ self.free_space_counts
            ]
            scores["mean_average_precision"] = 100 * float(np.mean(precisions))
        return scores
