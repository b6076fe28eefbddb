"""One or more numbers an image. The network works in standard units, and users see their own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import Augmentation, ClassMap, ImageSet, Prediction, Scorer, Task
from adakit_plugins.tasks.number_labels import units_of

_LEAST_VARIANCE = 1e-6  # as a share of the source's, for a test set whose labels are all alike


class Regression(Task):
    """An angle or a position changes when its image is cropped or mirrored, so by default no augmentation may do that.

    Give `movable` for numbers that stay the same, such as an age.
    """

    keeps_layout = True

    def __init__(self, classes: ClassMap, movable: bool = False) -> None:
        super().__init__(classes)
        self.movable = movable

    def augmentation_options(self, labelled: ImageSet) -> dict[str, Any]:
        return {} if self.movable else {"crop": 1.0, "flip": False}

    def augment(
        self, augmentation: Augmentation, images: Tensor, targets: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Any plugin may move pixels. A mask of their numbers shows where it did, and that image stays as it was."""
        if self.movable:
            return super().augment(augmentation, images, targets)
        places = torch.arange(images[0, 0].numel(), device=images.device).view(images.shape[2:])
        changed, moved = augmentation(images.clone(), places.repeat(len(images), 1, 1))
        if moved is None:
            return changed, targets
        stayed = (moved == places).flatten(1).all(1)
        return torch.where(stayed[:, None, None, None], changed, images), targets

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(outputs, targets)

    def scorer(self) -> Scorer:
        return ExplainedVariance(self.metric, self.classes.names)

    def as_target(self, prediction: Prediction) -> np.ndarray:
        centres, spreads = units_of(self.classes)
        return ((self.as_exported(prediction) - centres) / spreads).astype(np.float32)

    def export_head(self) -> nn.Module:
        return _InOwnUnits(*units_of(self.classes))


class _InOwnUnits(nn.Module):
    def __init__(self, centres: np.ndarray, spreads: np.ndarray) -> None:
        super().__init__()
        self.centres, self.spreads = (nn.Buffer(torch.tensor(each).float()) for each in (centres, spreads))

    def forward(self, outputs: Tensor, _size: tuple[int, int]) -> Tensor:
        return outputs * self.spreads + self.centres


class ExplainedVariance(Scorer):
    """R², averaged over the columns. An image's tally is 1, its label, that squared, and the squared error."""

    def __init__(self, metric: str, names: tuple[str, ...]) -> None:
        super().__init__(metric)
        self.names = names

    def tally(self, outputs: Tensor, truth: Tensor) -> np.ndarray:
        label, predicted = truth.double().numpy(), outputs.cpu().double().numpy()
        return np.stack([np.ones_like(label), label, label**2, (predicted - label) ** 2])

    def metric_of(self, totals: np.ndarray) -> np.ndarray:
        return _by_column(totals).mean(1)

    def scores(self) -> dict[str, Any]:
        columns = _by_column(np.sum(self.by_image, 0)[None])[0].tolist()
        by_name = {"per_column_r2": dict(zip(self.names, columns, strict=True))}
        return super().scores() | (by_name if len(columns) > 1 else {})


def _by_column(totals: np.ndarray) -> np.ndarray:
    """Labels that do not vary leave nothing to explain, so their error is set against the source's variance, 1."""
    images, sums, squares, errors = np.moveaxis(totals, 1, 0)
    variance = squares / images - (sums / images) ** 2
    return 100 * (1 - errors / images / np.where(variance < _LEAST_VARIANCE, 1, variance))
