"""Scores of a segmenter, with masks at their own size."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adakit import IGNORED, Scorer, Tile, upsampled
from adakit_plugins.tasks.class_tasks import ClassScorer

_PROBABILITY_BINS = 10_000  # fine enough that the average precision is exact to two decimals
_VALUES_AT_ONCE = 2**25  # of enlarged logits, so that large images fit in memory


def most_likely(logits: Tensor, size: Sequence[int]) -> Tensor:
    """One image's class map at `size`. Classes are enlarged a few at a time."""
    best, classes = logits.new_full(tuple(size), -torch.inf), logits.new_zeros(tuple(size), dtype=torch.long)
    group = max(1, _VALUES_AT_ONCE // best.numel())
    for first in range(0, len(logits), group):
        some = logits[None, first : first + group].contiguous(memory_format=torch.channels_last)
        value, index = upsampled(some, size)[0].max(0)
        classes, best = torch.where(value > best, index + first, classes), torch.maximum(value, best)
    return classes


def decided_part(tile: Tile) -> Tensor:
    """The logits of the tile's window, at the picture's resolution."""
    rows, columns = tile.inner
    return upsampled(tile.outputs[None], tile.size)[0, :, rows, columns]


class MeanIou(ClassScorer):
    """An image's tally is its right, true and predicted pixels, by class."""

    def __init__(self, metric: str, names: Sequence[str], free_space: Sequence[int] = ()) -> None:
        super().__init__(metric, names)
        self.free_space = list(free_space)
        self.free_space_counts = np.zeros(2 * _PROBABILITY_BINS)  # by level, for obstacles and then for free space

    def tally(self, outputs: Tensor, truth: Tensor) -> np.ndarray:
        truth = truth.to(outputs.device)
        scored = truth != IGNORED
        if self.free_space:
            self._count_free_space(outputs, truth, scored)
        true, predicted, counts = self.count(truth[scored], most_likely(outputs, truth.shape)[scored])
        areas = (true, counts * (true == predicted)), (true, counts), (predicted, counts)
        return np.array([np.bincount(classes, pixels, len(self.names)) for classes, pixels in areas], np.int32)

    def add_tiles(self, tiles: Iterable[Tile], truth: Tensor) -> None:
        self.by_image.append(sum(self.tally(decided_part(tile), truth[tile.window]) for tile in tiles))

    def merge(self, other: Scorer) -> Scorer:
        assert isinstance(other, MeanIou)
        self.free_space_counts += other.free_space_counts
        return super().merge(other)

    def metric_of(self, totals: np.ndarray) -> np.ndarray:
        """Over the classes that are present in the labels."""
        present = totals[:, 1] > 0
        return _ious(totals).sum(1) / np.maximum(present.sum(1), 1)

    def scores(self) -> dict[str, Any]:
        totals = np.sum(self.by_image, 0)[None]
        by_class = list(zip(self.names, _ious(totals)[0].tolist(), totals[0, 1] > 0, strict=True))
        scores = super().scores() | {
            "pixel_accuracy": self.accuracy(),
            "per_class_iou": {name: iou for name, iou, is_present in by_class if is_present},
            "absent_classes": [name for name, _, is_present in by_class if not is_present],
        }
        return scores | ({"mean_average_precision": self._mean_average_precision()} if self.free_space else {})

    def chance(self) -> float:
        return self.largest_share() / len(self.scores()["per_class_iou"])

    def _count_free_space(self, logits: Tensor, truth: Tensor, scored: Tensor) -> None:
        coarse = logits.softmax(0)[self.free_space].sum(0)
        probability = upsampled(coarse[None, None], truth.shape)[0, 0]
        bins = (probability * _PROBABILITY_BINS).long().clamp(0, _PROBABILITY_BINS - 1)
        bins += _PROBABILITY_BINS * torch.isin(truth, truth.new_tensor(self.free_space))
        self.free_space_counts += bins[scored].bincount(minlength=2 * _PROBABILITY_BINS).cpu().numpy()

    def _mean_average_precision(self) -> float:
        """Over free space and obstacles, as in the paper."""
        from sklearn import metrics  # slow to import

        is_free, level = np.divmod(np.arange(2 * _PROBABILITY_BINS), _PROBABILITY_BINS)
        precisions = [
            metrics.average_precision_score(side, rank, sample_weight=self.free_space_counts)
            for side, rank in ((is_free, level), (1 - is_free, -level))
            if side @ self.free_space_counts
        ]
        return 100 * float(np.mean(precisions))


def _ious(totals: np.ndarray) -> np.ndarray:
    right, true, predicted = np.moveaxis(totals, 1, 0)
    return 100 * right / np.maximum(true + predicted - right, 1)
