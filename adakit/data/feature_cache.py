"""A frozen trunk's features, computed once for a few views of each image and kept on disk."""

import collections
import hashlib
import io
import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from adakit import ranks
from adakit.backbone import Backbone
from adakit.cache import cache_folder, open_entry, store_entry
from adakit.callbacks import Callback
from adakit.data.feeds import Feed, ImageFeed, chunks
from adakit.devices import to_device
from adakit.errors import RunError
from adakit.features import Features, Rows
from adakit.randomness import private_generators, reseed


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


def record_bytes(feed: ImageFeed, rows: Rows) -> int:
    return _record_type(feed, rows).itemsize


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
    tensor = to_device(torch.from_numpy(stored.copy()), like.device)
    if like.ndim != 4:
        return tensor
    return tensor.permute(0, 3, 1, 2).contiguous() if like.is_contiguous() else tensor.permute(0, 3, 1, 2)


def _spooled(records: Iterable[bytes]) -> BinaryIO:
    """In a file without a name, which nothing that is done to the cache can reach."""
    spool = tempfile.TemporaryFile(dir=cache_folder("features"))  # noqa: SIM115
    try:
        spool.writelines(records)
        spool.flush()
    except OSError as error:
        raise RunError(f"Cannot write to the cache: {error.strerror}. Set ADAKIT_CACHE, or give --views 0.") from error
    return spool


class CachedFeed(Feed):
    """Holds `records` views in all. View 0 is the plain image, and serves scoring too. The others are augmented, and
    the last may cover only some of the images.

    Views depend on no seed and are computed in fixed batches, so a cold and a warm cache give the same weights.
    """

    def __init__(self, feed: ImageFeed, rows: Rows, records: int, keys: tuple[object, object]) -> None:
        self.feed, self.rows, self.records = feed, rows, records
        self.trunk_key, self.augmentation_key = keys
        self.record = _record_type(feed, rows)
        self.views: list[BinaryIO] = []
        self._modified: dict[int, int] = {}  # of the views that are read from disk
        weakref.finalize(self, lambda views: [view.close() for view in views], self.views)

    def __len__(self) -> int:
        return len(self.feed)

    def prepare(self, memory: int, callback: Callback) -> int:
        """Computes the views that the cache lacks, and keeps `memory` bytes of them at hand. Returns what is left."""
        content = self.feed.images.fingerprint(with_labels=self.feed.images.has_masks)
        for view in range(math.ceil(self.records / len(self))):
            key = repr((self.trunk_key, content, self.record, view, self._count(view), view and self.augmentation_key))
            stream = self._fetch(view, ranks.gathered(hashlib.sha256(key.encode()).hexdigest())[0], callback)
            size = self._count(view) * self.record.itemsize
            if size <= memory:
                with stream as stored:
                    stored.seek(0)
                    stream, memory = io.BytesIO(stored.read()), memory - size
            else:
                self._modified[view] = os.fstat(stream.fileno()).st_mtime_ns
            self.views.append(stream)
        return memory

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        buffer = np.empty((len(indices), self.record.itemsize), np.uint8)
        draws = torch.rand(len(indices)).tolist() if augmented and len(self.views) > 1 else [0] * len(indices)
        for row, index, draw in zip(buffer, indices, draws, strict=True):
            view = self._intact(int(draw * math.ceil((self.records - index) / len(self))))
            view.seek(index * self.record.itemsize)
            view.readinto(row)  # type: ignore[attr-defined]
        records, backbone, images = buffer.view(self.record)[:, 0], self.feed.backbone, self.feed.images
        tensors = [_restored(records[f"{i}"], like) for i, like in enumerate(self.rows.tensors(self.rows.example))]
        labels = None
        if images.labelled:
            truths = records["mask"].copy() if images.has_masks else [images.items[index].index for index in indices]
            labels = to_device(torch.as_tensor(truths), backbone.device).long()
        return self.rows.rebuild(tensors, self.rows.example), labels

    def _count(self, view: int) -> int:
        return min(len(self), self.records - view * len(self))

    def _fetch(self, view: int, key: str, callback: Callback) -> BinaryIO:
        stream = open_entry("features", key)
        if any(ranks.gathered(stream is None)):
            writes = stream is None and os.environ.get("LOCAL_RANK", "0") == "0"  # one process on each machine
            computed = self._computed_together(view, callback)
            if writes:
                with _spooled(computed) as spool:
                    store_entry("features", key, spool)
                    stream = open_entry("features", key) or open(os.dup(spool.fileno()), "rb")  # noqa: SIM115
            else:
                collections.deque(computed, maxlen=0)  # its share of the work, for the process that writes
            ranks.gathered("written")
        return stream or open_entry("features", key) or self._computed_alone(view)

    def _intact(self, view: int) -> BinaryIO:
        """Deleting a file does not disturb those who have it open, but writing to it does."""
        if view in self._modified and os.fstat(self.views[view].fileno()).st_mtime_ns != self._modified[view]:
            del self._modified[view]
            self.views[view].close()
            self.views[view] = self._computed_alone(view)
        return self.views[view]

    def _computed_alone(self, view: int) -> BinaryIO:
        with private_generators():
            return _spooled(self._records(view, indices) for indices in chunks(self._count(view), self.feed.size))

    def _computed_together(self, view: int, callback: Callback) -> Iterator[bytes]:
        callback.on_phase(f"caching features, view {view + 1}", 0, self._count(view))
        batches = list(chunks(self._count(view), self.feed.size))
        for first in range(0, len(batches), ranks.world()):
            wave, following = (batches[start:][: ranks.world()] for start in (first, first + ranks.world()))
            self.feed.prefetch([index for indices in ranks.own_share(wave + following) for index in indices])
            yield from ranks.gathered(b"".join(self._records(view, indices) for indices in ranks.own_share(wave)))
            callback.on_progress(wave[-1].stop)

    def _records(self, view: int, indices: range) -> bytes:
        reseed("view", view, indices.start)
        features, labels = self.feed.batch(indices, augmented=view > 0, keep=False)
        records = np.zeros(len(indices), self.record)
        for i, tensor in enumerate(self.rows.tensors(features)):
            records[f"{i}"] = _stored(tensor)
        if self.feed.images.has_masks:
            records["mask"] = labels.cpu().numpy()
        return records.tobytes()
