"""Decides, for each set of a run, between cached features and fresh batches."""

import dataclasses
import functools
import tempfile

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from adakit.backbone import Backbone
from adakit.cache import cache_folder, cache_limit, memory_budget
from adakit.callbacks import Callback
from adakit.data.behaviour import behaviour_key
from adakit.data.feature_cache import CachedFeed, computation_key, record_bytes, weights_key
from adakit.data.feeds import Feed, ImageFeed
from adakit.data.image_set import ImageSet
from adakit.errors import InputError
from adakit.registry import registry
from adakit.settings import Settings
from adakit.training.network import Network

_SETS_IN_A_RUN = 4
_MOST_VIEWS = 8
_OPERATIONS_A_SET = 8 * 10**12  # about 80 s on two cores


class Supply:
    def __init__(self, settings: Settings, backbone: Backbone, network: Network, callback: Callback) -> None:
        self.settings, self.backbone, self.network, self.callback = settings, backbone, network, callback
        self.augment = settings.create("augmentation", settings.augment)
        self.borrows_style = bool(registry().find("augmentation", settings.augment).traits.get("uses_target"))
        options = {key: value for key, value in settings.set.items() if key.startswith(f"{settings.augment}.")}
        self.augmentation_key = settings.augment, sorted(options.items()), behaviour_key(self.augment)
        self.weights_key, self.memory = weights_key(network.trunk), memory_budget()
        if network.freeze and settings.views != 0:
            try:
                tempfile.TemporaryFile(dir=cache_folder("features")).close()
            except OSError as error:
                raise InputError(
                    f"Cannot write to the cache ({error}). Set ADAKIT_CACHE, or give --views 0."
                ) from error
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            network.trunk.eval()(network.example[:1])
        self.trunk_operations = max(1, counter.get_total_flops())

    def fresh(self, images: ImageSet) -> ImageFeed:
        return ImageFeed(images, self.backbone, self.network.trunk, self.augment)

    def for_training(self, images: ImageSet, draws: int, style: ImageSet | None = None) -> Feed:
        """`draws` is how many images training takes from it. `style` is for augmentations that use the target."""
        feed, count, key = self.fresh(images), len(images), self.augmentation_key
        if style:
            feed.augment = functools.partial(self._styled, self.fresh(style))
            key = (*key[:2], key[2] + style.fingerprint(with_labels=False))
        if self.settings.views is None:
            affordable = _OPERATIONS_A_SET // self.trunk_operations
            least = count + (min(count, affordable * 3 // 4) if images.labelled else 0)
            records = min(count * (_MOST_VIEWS if self.augment else 1), max(least, affordable))
            records *= records < draws  # else training would not even read the cache once
        else:
            records = count * min(self.settings.views, self.settings.views if self.augment else 1)
        return self._cached(feed, records, key)

    def for_scoring(self, images: ImageSet) -> Feed:
        """Without labels, so that a test set that is also the target shares its features."""
        unlabelled = [dataclasses.replace(item, index=None, mask_indices=None) for item in images.items]
        feed = self.fresh(dataclasses.replace(images, items=unlabelled))
        return self._cached(feed, len(images) * (self.settings.views != 0), None)

    def _styled(self, style: ImageFeed, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.augment(images, masks, style.pictures(torch.randint(len(style), (len(images),)).tolist())[0])

    def _cached(self, feed: ImageFeed, records: int, augmentation_key: object) -> Feed:
        rows = self.network.input_rows
        if not (self.network.freeze and rows and records):
            return feed
        room = cache_limit() // _SETS_IN_A_RUN // record_bytes(feed, rows)
        if room < min(records, 2 * len(feed)):
            return feed
        computation = computation_key(self.network.trunk, self.backbone), self.settings.precision == "fp32"
        cached = CachedFeed(feed, rows, min(records, room), ((self.weights_key, computation), augmentation_key))
        self.memory = cached.prepare(self.memory, self.callback)
        return cached
