"""Trains a convolutional network on random windows of its images, which is cheaper and hides the scene's layout."""

from dataclasses import dataclass

import torch
from torch import Tensor

from adakit.tasks.contract import Augmentation

_MULTIPLE, _LEAST_SIDE = 32, 96  # every usual stride divides it, and less shows too little of an object


def window_size(size: tuple[int, int], share: float) -> tuple[int, int]:
    height, width = (min(side, max(_LEAST_SIDE, round(side * share / _MULTIPLE) * _MULTIPLE)) for side in size)
    return height, width


@dataclass(frozen=True)
class Windowed:
    """An augmentation that first cuts a window from each image, without resizing it."""

    size: tuple[int, int]
    augmentation: Augmentation | None

    def __call__(self, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        height, width = self.size
        tops, lefts = (
            torch.randint(whole - own + 1, (len(images),)).tolist()
            for whole, own in zip(images.shape[2:], self.size, strict=True)
        )

        def cut(batch: Tensor) -> Tensor:
            corners = zip(batch, tops, lefts, strict=True)
            return torch.stack([each[..., top : top + height, left : left + width] for each, top, left in corners])

        images, masks = cut(images), None if masks is None else cut(masks)
        return self.augmentation(images, masks) if self.augmentation else (images, masks)
