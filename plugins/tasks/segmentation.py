"""One class a pixel."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import (
    IGNORED,
    WHITE,
    Augmentation,
    ClassMap,
    Gain,
    ImageSet,
    InputError,
    Prediction,
    PredictionFolder,
    Scorer,
    Tile,
    class_colours,
    overlay,
    summed,
    upsampled,
)
from adakit_plugins.tasks.class_tasks import ClassTask, mean_cross_entropy
from adakit_plugins.tasks.mask_scores import MeanIou, decided_part, most_likely
from adakit_plugins.tasks.sides import sided_classes

log = logging.getLogger("adakit")
_PIXELS_IN_THE_LOSS = 8000  # a mask's every pixel would cost more than a small head does, and add little
_ROWS_OF_A_RARE_CLASS = 10  # a class weighs no more for having fewer, which are mostly noise
_COST_OF_A_WRONG_CLAIM = 0.25  # to first order it is the class's IoU, which is low for the classes that change most
_OVERLAYS, _PROBABILITIES = "overlays", "probabilities"


class Segmentation(ClassTask):
    moves_targets = True
    wanted = "a mask of class indices"

    def __init__(self, classes: ClassMap) -> None:
        super().__init__(classes)
        self.free_space: list[int] = []
        self._ids = np.array(classes.ids, np.uint8 if max(classes.ids) <= WHITE else np.uint16)

    def with_free_space(self, names: Sequence[str]) -> "Segmentation":
        task = type(self)(self.classes)
        try:
            task.free_space = [self.classes.index(name) for name in names]
        except InputError as error:
            raise InputError(f"--free-space: {error}") from error
        return task

    def augmentation_options(self, labelled: ImageSet) -> dict[str, Any]:
        if not (sided := sided_classes(labelled, self.classes.names)):
            return {}
        names = ", ".join(self.classes.names[index] for index in sorted(sided))
        log.info("Mirroring is off by default, since these classes differ by left and right: %s.", names)
        return {"flip": False}

    def augment(
        self, augmentation: Augmentation, images: Tensor, targets: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        images, moved = augmentation(images, targets)
        return images, targets if moved is None else moved

    def given_target(self, label: Tensor, ignore_index: int | None) -> Tensor:
        usual = WHITE if self.outputs <= WHITE else None
        return super().given_target(label, usual if ignore_index is None else ignore_index)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logits, masks = _on_one_grid(outputs, targets)
        return mean_cross_entropy(logits, masks) + _soft_iou_loss(logits, masks)

    def scorer(self) -> Scorer:
        return MeanIou(self.metric, self.classes.names, self.free_space)

    def as_target(self, prediction: Prediction) -> np.ndarray:
        return np.searchsorted(self._ids, self.as_exported(prediction)).astype(np.int16)

    def estimated_gain(self, estimate: Tensor, before: Tensor, after: Tensor) -> Gain:
        """As in mIoU, every class has the same weight, and a wrong claim on it has a cost."""
        old, new = before.argmax(1, keepdim=True), after.argmax(1, keepdim=True)
        shares = estimate.mean(0).clamp_min(_ROWS_OF_A_RARE_CLASS / len(estimate))
        worth = (estimate - _COST_OF_A_WRONG_CLAIM * (1 - estimate)) / (shares * len(shares))
        votes = worth.gather(1, new) - worth.gather(1, old)
        return Gain(100 * float(votes.mean()), 100 * float(votes.norm()) / len(votes), len(votes))

    def decode(self, outputs: Tensor, sizes: Sequence[tuple[int, int]]) -> Iterator[Prediction]:
        for logits, size in zip(outputs, sizes, strict=True):
            yield Prediction(mask=self._ids[most_likely(logits, size).cpu().numpy()])

    def join_tiles(self, tiles: Iterable[Tile], size: tuple[int, int]) -> Prediction:
        mask = np.empty(size, self._ids.dtype)
        for tile in tiles:
            mask[tile.window] = self._ids[decided_part(tile).max(0).indices.cpu().numpy()]
        return Prediction(mask=mask)

    def write(self, predictions: Iterable[Prediction], folder: PredictionFolder) -> Path:
        stems = folder.stems()
        if any(Path(stem).parts[0] in (_OVERLAYS, _PROBABILITIES) for stem in stems):
            stems = [f"masks/{stem}" for stem in stems]
        patterns = ["{}.png", f"{_OVERLAYS}/{{}}.png", *[f"{_PROBABILITIES}/{{}}.npy"] * folder.has_probabilities]
        files = [[folder.path / pattern.format(stem) for pattern in patterns] for stem in stems]
        outputs, images = folder.make_way([file for own in files for file in own]), folder.images
        for item, prediction, own in zip(images.items, predictions, files, strict=True):
            drawn = self.show(item.picture(images.bit_depth), prediction)
            for file, picture in zip(own, (Image.fromarray(self.as_exported(prediction)), drawn), strict=False):
                with outputs.writing(file) as stream:
                    picture.save(stream, "PNG", compress_level=1)
            if prediction.probabilities is not None:
                with outputs.writing(own[-1]) as stream:
                    np.save(stream, prediction.probabilities.astype(np.float16))
        return folder.path

    def show(self, picture: Image.Image, prediction: Prediction) -> Image.Image:
        return overlay(picture, self.as_target(prediction), class_colours(self.outputs, self.free_space))

    def export_head(self) -> nn.Module:
        return _MaskOfIds(self.classes.ids)

    def as_exported(self, prediction: Prediction) -> np.ndarray:
        assert prediction.mask is not None
        return prediction.mask


class _MaskOfIds(nn.Module):
    def __init__(self, ids: Sequence[int]) -> None:
        super().__init__()
        self.ids = nn.Buffer(torch.tensor(ids, dtype=torch.long))

    def forward(self, logits: Tensor, size: tuple[int, int]) -> Tensor:
        return self.ids[F.interpolate(logits, size, mode="bilinear").argmax(1)]


def _on_one_grid(logits: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """A large mask is sampled, but never more coarsely than the logits are."""
    step = max(1.0, math.sqrt(math.prod(masks.shape[-2:]) / _PIXELS_IN_THE_LOSS))
    sides = zip(masks.shape[-2:], logits.shape[-2:], strict=True)
    size = [min(of_mask, max(of_logits, round(of_mask / step))) for of_mask, of_logits in sides]
    sampled = F.interpolate(masks[:, None].float(), size, mode="nearest-exact")[:, 0].long()
    return upsampled(logits, size), sampled


def _soft_iou_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Every class counts the same, as it does in mIoU, however few its pixels."""
    chances = logits.softmax(1) * (masks != IGNORED)[:, None]
    truth = masks[:, None] == torch.arange(logits.shape[1], device=masks.device)[:, None, None]
    areas = torch.stack([each.sum((0, 2, 3)) for each in (chances * truth, chances, truth)])
    both, predicted, true = summed(areas)
    return (1 - (both + 1) / (predicted + true - both + 1)).mean()
