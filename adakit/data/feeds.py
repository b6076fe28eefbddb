"""Batches for the encoder: decoded, augmented on the device, and through the frozen trunk."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from adakit.backbone import Backbone
from adakit.data.image_set import ImageSet
from adakit.features import Features

Augmentation = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]
_DECODED_BYTES = 128 * 2**20


class Feed(Protocol):
    """Inputs as the encoder takes them, with their labels if they have any."""

    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]: ...


def as_batch(pixels: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """From H x W x 3 bytes to N x 3 x H x W in 0..1."""
    return torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float().div_(255)


def batch_length(size: tuple[int, int]) -> int:
    """For evaluation: about as many pixels whatever the image size."""
    return max(1, min(256, 2**19 // (size[0] * size[1])))


def chunks(count: int, size: tuple[int, int]) -> Iterator[range]:
    length = batch_length(size)
    return (range(start, min(count, start + length)) for start in range(0, count, length))


class ImageFeed:
    """Computes each batch afresh. It keeps as many resized images as fit its budget."""

    def __init__(self, images: ImageSet, backbone: Backbone, trunk: nn.Module, augment: Augmentation | None) -> None:
        self.images, self.backbone, self.trunk, self.augment = images, backbone, trunk, augment
        self.size = height, width = backbone.preprocessing.size
        self._kept: dict[int, tuple[np.ndarray, Tensor | None]] = {}
        self._room = _DECODED_BYTES // (1000 + height * width * (5 if images.has_masks else 3))

    def __len__(self) -> int:
        return len(self.images)

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        pixels, truths = zip(*self._load(indices), strict=True)
        pictures = as_batch(pixels, self.backbone.device)
        labels = torch.stack(truths).to(pictures.device, torch.long) if self.images.labelled else None
        if augmented and self.augment:
            pictures, masks = self.augment(pictures, labels if self.images.has_masks else None)
            labels = labels if masks is None else masks
        with torch.no_grad():
            return self.trunk.eval()(self.backbone.standardise(pictures)), labels

    def _load(self, indices: Sequence[int]) -> list[tuple[np.ndarray, Tensor | None]]:
        missing = [index for index in dict.fromkeys(indices) if index not in self._kept]
        loaded = {}
        for index, pixels in zip(missing, self.images.pixels(missing, self.size), strict=True):
            loaded[index] = pixels, self.images.items[index].truth(self.size) if self.images.labelled else None
            if len(self._kept) < self._room:
                self._kept[index] = loaded[index]
        return [loaded.get(index) or self._kept[index] for index in indices]


class Subset:
    def __init__(self, feed: Feed, indices: Sequence[int]) -> None:
        self.feed, self.indices = feed, indices

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        return self.feed.batch([self.indices[index] for index in indices], augmented)
