"""A frozen trunk's features, computed once for a few views of each image."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adakit.features.feeds import Feed, ImageFeed, as_targets, batch_length
from adakit.features.records import Records, key_of
from adakit.model.feature_specs import Features, Rows, laid_out_like
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.runtime.devices import to_device
from adakit.runtime.randomness import reseed

_ALIGNMENT = 8  # of each tensor in a record, so that it can be read in place as any type
_BATCHES_IN_ONE_ON_AN_ACCELERATOR = 8


class Layout:
    """One image's features as bytes. Maps are channels-last, which convolutions read fastest.

    What was computed in `reduced` precision gains nothing from more, so its maps and tokens are stored in bf16.
    """

    def __init__(self, rows: Rows, reduced: bool) -> None:
        self.rows, self.examples = rows, rows.tensors(rows.example)
        is_halved = [reduced and each.ndim > 2 and each.is_floating_point() for each in self.examples]
        self.types = [
            torch.bfloat16 if half else each.dtype for each, half in zip(self.examples, is_halved, strict=True)
        ]
        self.spans, self.size = [], 0
        for example, dtype in zip(self.examples, self.types, strict=True):
            length = example[0].numel() * dtype.itemsize
            self.spans.append(slice(self.size, self.size + length))
            self.size += math.ceil(length / _ALIGNMENT) * _ALIGNMENT

    def as_bytes(self, features: Features) -> list[bytes]:
        tensors = self.rows.tensors(features)
        records = torch.zeros(len(tensors[0]), self.size, dtype=torch.uint8)
        for field, tensor in zip(self._fields(records), tensors, strict=True):
            field.copy_(tensor.cpu())
        return [record.tobytes() for record in records.numpy()]

    def as_features(self, records: Tensor) -> Features:
        fields = self._fields(to_device(records, self.examples[0].device))
        return self.rows.rebuild(list(map(laid_out_like, fields, self.examples)), self.rows.example)

    def _fields(self, records: Tensor) -> Iterator[Tensor]:
        for span, dtype, example in zip(self.spans, self.types, self.examples, strict=True):
            values = records[:, span].view(dtype)
            if example.ndim == 4:
                yield values.view(-1, *example.shape[2:], example.shape[1]).permute(0, 3, 1, 2)
            else:
                yield values.view(-1, *example.shape[1:])


class Stores(NamedTuple):
    """A run's sets share these. Targets are kept where augmentation moves them."""

    layout: Layout
    features: Records
    targets: Records


class _View(NamedTuple):
    """`key` stands for the picture that the trunk sees. `target_key` is None where targets are not kept."""

    image: int
    number: int
    key: bytes
    target_key: bytes | None


class CachedFeed(Feed):
    """Holds `records` views in all. View 0 is the plain image, and serves scoring too. The others are augmented, and
    the last may cover only some of the images.

    A view depends on its image alone, and the trunk's batches have one length, so the cache changes no result.
    """

    def __init__(self, feed: ImageFeed, records: int, augmentation_key: object, keeps_targets: bool) -> None:
        self.keeps_targets = keeps_targets
        self.feed, self.records, self.augmentation_key = feed, records, key_of(augmentation_key)
        on_cpu = feed.backbone.device.type == "cpu"
        self._batch_length = batch_length(feed.size) * (1 if on_cpu else _BATCHES_IN_ONE_ON_AN_ACCELERATOR)

    def __len__(self) -> int:
        return len(self.feed)

    def prepare(self, stores: Stores, callback: Callback) -> None:
        """Computes the views that the cache lacks."""
        self.stores = stores
        views = [self._view(*reversed(divmod(record, len(self)))) for record in range(self.records)]
        stores.features.fetch(view.key for view in views)
        stores.targets.fetch(view.target_key for view in views if view.target_key)
        lacking = [view for view in views if view.key not in stores.features.places]
        self._compute(_of_any_process(lacking), callback)
        self._add_targets([view for view in views if view.target_key and view.target_key not in stores.targets.places])
        self._places = np.array([stores.features.places[view.key] for view in views])
        self._target_places = np.array([stores.targets.places[view.target_key] for view in views if view.target_key])

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        records, images = np.array(indices), self.feed.images
        if augmented and self.records > len(self):
            views = np.ceil((self.records - records) / len(self))
            records += len(self) * (torch.rand(len(indices)).numpy() * views).astype(int)
        features = self.stores.layout.as_features(_read(self.stores.features, self._places[records]))
        if not images.labelled:
            return features, None
        if self.keeps_targets:
            example, stored = self.feed.example_target, _read(self.stores.targets, self._target_places[records])
            labels = stored.numpy().view(example.dtype).reshape(-1, *example.shape)
        else:
            labels = np.stack([images.items[index].truth(self.feed.size) for index in indices])
        return features, as_targets(labels, self.feed.backbone.device)

    def _view(self, image: int, number: int) -> _View:
        images = self.feed.images
        item = images.items[image]
        label = item.label_key() if self.keeps_targets else None
        # An augmentation sees such a target, and may crop or mirror by it.
        key = key_of(item.pixels_key(), images.bit_depth, number and (number, self.augmentation_key, label))
        return _View(image, number, key, key_of(key, label) if label else None)

    def _compute(self, views: Sequence[_View], callback: Callback) -> None:
        if not views:
            return
        callback.on_phase("caching features", 0, len(views))
        wave = self._batch_length * ranks.world()
        with contextlib.ExitStack() as however_it_ends:
            however_it_ends.callback(self.stores.features.store)
            however_it_ends.callback(self.stores.targets.store)
            for first in range(0, len(views), wave):
                own, following = (ranks.own_share(views[start : start + wave]) for start in (first, first + wave))
                self.feed.prefetch([view.image for view in (*own, *following)])
                for computed in ranks.gathered(self._through_trunk(own) if own else {}):
                    for key, record in computed.items():
                        self.stores.features.add(key, record)
                callback.on_progress(min(len(views), first + wave))

    def _through_trunk(self, views: Sequence[_View]) -> dict[bytes, bytes]:
        pictures = list(self._pictures(views))
        padding = pictures[-1:] * (self._batch_length - len(pictures))
        records = self.stores.layout.as_bytes(self.feed.through_trunk(torch.cat(pictures + padding)))
        return {view.key: record for view, record in zip(views, records, strict=False)}

    def _add_targets(self, views: Sequence[_View]) -> None:
        """Of views whose features came from the cache, or from another process."""
        collections.deque(self._pictures(sorted(views)), maxlen=0)
        self.stores.targets.store()

    def _pictures(self, views: Sequence[_View]) -> Iterator[Tensor]:
        for image, own in itertools.groupby(views, lambda view: view.image):
            picture, label = self.feed.pictures([image], keep=False)
            yield from (self._augmented(view, picture, label if view.target_key else None) for view in own)

    def _augmented(self, view: _View, picture: Tensor, target: Tensor | None) -> Tensor:
        """Also keeps the view's target."""
        if view.number and self.feed.augment:
            reseed("view", view.number, self.feed.images.items[view.image].facts.digest)
            picture, target = self.feed.augment(picture.clone(), None if target is None else target.clone())
        if view.target_key and target is not None:
            stored = target.cpu().numpy().astype(self.feed.example_target.dtype)
            self.stores.targets.add(view.target_key, stored.tobytes())
        return picture


def _of_any_process(views: Sequence[_View]) -> list[_View]:
    """Each view once, and those of one image together, so that it is decoded once."""
    distinct = {view.key: view for own in ranks.gathered(views) for view in own}
    return sorted(distinct.values())


def _read(records: Records, places: np.ndarray) -> Tensor:
    rows = np.empty((len(places), records.size), np.uint8)
    for row, place in zip(rows, places.tolist(), strict=True):
        records.read(place, row)
    return torch.from_numpy(rows)
