"""Batches for the encoder: decoded, augmented on the device, and through the frozen trunk."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from adakit.data.image_set import ImageSet
from adakit.model.backbone import Backbone
from adakit.model.feature_specs import Features, Rows
from adakit.runtime.devices import to_device
from adakit.tasks.contract import Augmentation

_DECODED_IN_MEMORY, _DECODED_IN_ALL = 32 * 2**20, 2 * 2**30  # bytes; beyond the first they go to a temporary file
_PIXELS_AT_ONCE, _MOST_AT_ONCE = 2**19, 256  # larger batches fall out of a processor's cache
_SHARE_OF_THE_FEW = 0.25  # enough that ten labels count, and too little to learn them by heart at once


class Feed(Protocol):
    """Inputs as the encoder takes them, with their labels if they have any."""

    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]: ...

    def prefetch(self, indices: Sequence[int]) -> None:
        """These will be asked for soon."""
        return


def as_batch(pixels: Sequence[np.ndarray] | np.ndarray, device: torch.device) -> Tensor:
    """From H x W x 3 bytes to N x 3 x H x W in 0..1."""
    return to_device(torch.from_numpy(np.array(pixels)), device).permute(0, 3, 1, 2).float().div_(255)


def as_targets(labels: np.ndarray, device: torch.device | None = None) -> Tensor:
    """Whole numbers travel in their own small type, and are widened where they arrive."""
    targets = torch.tensor(labels.copy())
    targets = to_device(targets, device) if device else targets
    return targets if targets.is_floating_point() else targets.long()


def batch_length(size: tuple[int, int]) -> int:
    """For evaluation: about as many pixels whatever the image size."""
    return max(1, min(_MOST_AT_ONCE, _PIXELS_AT_ONCE // (size[0] * size[1])))


def chunks(count: int, size: tuple[int, int]) -> Iterator[range]:
    length = batch_length(size)
    return (range(start, min(count, start + length)) for start in range(0, count, length))


class ImageFeed(Feed):
    """Computes each batch afresh. Each image is decoded and resized once, as long as the store has room.

    `augment` takes images with their targets, and keeps those true.
    """

    def __init__(
        self, images: ImageSet, backbone: Backbone, trunk: Callable[[Tensor], Features], augment: Augmentation | None
    ) -> None:
        self.images, self.backbone, self.trunk, self.augment = images, backbone, trunk, augment
        self.size = backbone.preprocessing.size
        self.example_target = images.items[0].truth(self.size) if images.labelled else np.zeros((), np.uint8)
        truth = "truth", self.example_target.dtype, self.example_target.shape
        self._record = np.dtype([("pixels", np.uint8, (*self.size, 3)), truth], align=True)
        self._store = tempfile.SpooledTemporaryFile(_DECODED_IN_MEMORY)  # noqa: SIM115
        self._places: dict[int, int] = {}
        self._pool, self._loading = ThreadPoolExecutor(max(1, images.workers)), dict[int, Future[bytes]]()
        weakref.finalize(self, self._store.close)

    def __len__(self) -> int:
        return len(self.images)

    def prefetch(self, indices: Sequence[int]) -> None:
        if self.images.workers:
            missing = [index for index in dict.fromkeys(indices) if index not in self._places]
            self._loading = {i: self._loading.get(i) or self._pool.submit(self._decode, i) for i in missing}

    def pictures(self, indices: Sequence[int], keep: bool = True) -> tuple[Tensor, Tensor | None]:
        """Images from 0 to 1, and their labels."""
        if any(index not in self._places and index not in self._loading for index in indices):
            self.prefetch([*indices, *self._loading])
        records = np.frombuffer(b"".join(self._load(index, keep) for index in indices), self._record)
        labels = as_targets(records["truth"], self.backbone.device) if self.images.labelled else None
        return as_batch(records["pixels"], self.backbone.device), labels

    def batch(self, indices: Sequence[int], augmented: bool = True, keep: bool = True) -> tuple[Features, Any]:
        pictures, labels = self.pictures(indices, keep)
        if augmented and self.augment:
            pictures, labels = self.augment(pictures, labels)
        return self.through_trunk(pictures), labels

    def through_trunk(self, pictures: Tensor) -> Features:
        return self.trunk(self.backbone.standardise(pictures))

    def _decode(self, index: int) -> bytes:
        item, record = self.images.items[index], np.zeros((), self._record)
        record["pixels"] = item.pixels(self.size, self.images.bit_depth)
        if self.images.labelled:
            record["truth"] = item.truth(self.size)
        return record.tobytes()

    def _load(self, index: int, keep: bool) -> bytes:
        if index in self._places:
            self._store.seek(self._places[index])
            return self._store.read(self._record.itemsize)
        record = self._loading.pop(index).result() if index in self._loading else self._decode(index)
        if keep and (end := len(self._places) * len(record)) < _DECODED_IN_ALL:
            self._store.seek(end)
            self._store.write(record)
            self._places[index] = end
        return record


class Subset(Feed):
    def __init__(self, feed: Feed, indices: Sequence[int]) -> None:
        self.feed, self.indices = feed, indices

    def __len__(self) -> int:
        return len(self.indices)

    def prefetch(self, indices: Sequence[int]) -> None:
        self.feed.prefetch([self.indices[index] for index in indices])

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        return self.feed.batch([self.indices[index] for index in indices], augmented)


class Blend(Feed):
    """A large labelled set in which a few other images take `share` of every batch."""

    def __init__(self, many: Feed, few: Feed, rows: Rows, share: float = _SHARE_OF_THE_FEW) -> None:
        self.many, self.few, self.rows, self.share = many, few, rows, share

    def __len__(self) -> int:
        return len(self.many)

    def prefetch(self, indices: Sequence[int]) -> None:
        self.many.prefetch(indices)

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        count = int(self.share * len(indices) + torch.rand(()))  # rounded at random, for batches of any size
        chosen = torch.randint(len(self.few), (count,)).tolist()
        parts = [feed.batch(own, augmented) for feed, own in ((self.many, indices[count:]), (self.few, chosen)) if own]
        inputs, labels = zip(*parts, strict=True)
        return self.rows.join(*inputs), torch.cat(labels)
