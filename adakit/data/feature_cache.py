"""A frozen trunk's features, computed once for a few views of each image and kept on disk."""

import hashlib
import os
import weakref
from collections.abc import Sequence
from importlib import metadata
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from adakit.backbone import Backbone
from adakit.cache import cache_folder, make_room
from adakit.callbacks import Callback
from adakit.data.feeds import ImageFeed, chunks
from adakit.features import Features, Rows
from adakit.files import replacing
from adakit.randomness import reseed


def weights_key(trunk: nn.Module) -> str:
    hasher = hashlib.sha256()
    for tensor in dict.fromkeys(trunk.state_dict(keep_vars=True).values()):
        hasher.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def computation_key(trunk: nn.Module, backbone: Backbone) -> str:
    """Everything but the weights and the images that decides a trunk's output."""
    versions = [metadata.version(name) for name in ("adakit", "torch", "timm", "pillow")]
    graphs = [(each, each.code) for each in trunk.children()]
    return repr((graphs, backbone.preprocessing, backbone.device.type, versions))


def view_bytes(feed: ImageFeed, rows: Rows) -> int:
    return len(feed) * _record_type(feed, rows).itemsize


def _record_type(feed: ImageFeed, rows: Rows) -> np.dtype[Any]:
    """One image's features and, since augmentation moves it, its mask."""
    fields = [
        (f"{i}", _stored(each).dtype, _stored(each).shape[1:]) for i, each in enumerate(rows.tensors(rows.example))
    ]
    return np.dtype(fields + ([("mask", np.dtype(np.int16), feed.size)] if feed.images.has_masks else []), align=True)


def _stored(tensor: Tensor) -> np.ndarray:
    """Maps are kept channels-last, which convolutions read fastest."""
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).cpu().numpy()


def _restored(stored: np.ndarray, like: Tensor) -> Tensor:
    """With the strides that the trunk gives, which later layers may count on."""
    tensor = torch.from_numpy(stored.copy()).to(like.device)
    if like.ndim != 4:
        return tensor
    return tensor.permute(0, 3, 1, 2).contiguous() if like.is_contiguous() else tensor.permute(0, 3, 1, 2)


class CachedFeed:
    """View 0 is the plain image and serves scoring too; the others are augmented.

    Views depend on no seed and are computed in fixed batches, so a cold and a warm cache give the same weights.
    """

    def __init__(
        self, feed: ImageFeed, rows: Rows, views: int, keys: tuple[object, object], callback: Callback
    ) -> None:
        self.feed, self.rows, self.views, self.callback = feed, rows, views, callback
        self.trunk_key, self.augmentation_key = keys
        self.record = _record_type(feed, rows)
        self.content = feed.images.fingerprint(with_labels=feed.images.has_masks)
        self.files: dict[int, BinaryIO] = {}
        weakref.finalize(self, lambda files: [file.close() for file in files.values()], self.files)

    def __len__(self) -> int:
        return len(self.feed)

    def prepare(self) -> "CachedFeed":
        for view in range(self.views):
            key = repr((self.trunk_key, self.content, self.record, view, view and self.augmentation_key))
            path = cache_folder("features") / hashlib.sha256(key.encode()).hexdigest()
            size = len(self) * self.record.itemsize
            if not path.exists() or path.stat().st_size != size:
                make_room(path.parent, size)
                with replacing(path) as stream:
                    self._compute(view, stream)
            os.utime(path)
            self.files[view] = path.open("rb", buffering=0)
        return self

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        views = torch.randint(self.views if augmented else 1, (len(indices),)).tolist()
        buffer = np.empty((len(indices), self.record.itemsize), np.uint8)
        for row, index, view in zip(buffer, indices, views, strict=True):
            self.files[view].seek(index * self.record.itemsize)
            self.files[view].readinto(row)  # type: ignore[attr-defined]
        records, backbone, images = buffer.view(self.record)[:, 0], self.feed.backbone, self.feed.images
        tensors = [_restored(records[f"{i}"], like) for i, like in enumerate(self.rows.tensors(self.rows.example))]
        labels = None
        if images.labelled:
            truths = records["mask"].copy() if images.has_masks else [images.items[index].index for index in indices]
            labels = torch.as_tensor(truths).to(backbone.device, torch.long)
        return self.rows.rebuild(tensors, self.rows.example), labels

    def _compute(self, view: int, stream: BinaryIO) -> None:
        self.callback.on_phase(f"caching features, view {view + 1}", 0, len(self))
        for indices in chunks(len(self), self.feed.size):
            reseed("view", view, indices.start)
            features, labels = self.feed.batch(indices, augmented=view > 0)
            records = np.zeros(len(indices), self.record)
            for i, tensor in enumerate(self.rows.tensors(features)):
                records[f"{i}"] = _stored(tensor)
            if self.feed.images.has_masks:
                records["mask"] = labels.cpu().numpy()
            stream.write(records.tobytes())
            self.callback.on_progress(indices.stop)
