"""Decides, for each set of a run, between cached features and fresh batches."""

import dataclasses
import inspect
import tempfile
import uuid

import torch
from torch.utils.flop_counter import FlopCounterMode

from adakit.backbone import Backbone
from adakit.cache import cache_folder, cache_limit
from adakit.callbacks import Callback
from adakit.data.feature_cache import CachedFeed, computation_key, view_bytes, weights_key
from adakit.data.feeds import Feed, ImageFeed
from adakit.data.image_set import ImageSet
from adakit.errors import InputError
from adakit.settings import Settings
from adakit.training.network import Network

_SETS_IN_A_RUN = 4
_MOST_VIEWS = 8
_OPERATIONS_A_SET = 10**13  # about 100 s on two cores


class Supply:
    def __init__(self, settings: Settings, backbone: Backbone, network: Network, callback: Callback) -> None:
        self.settings, self.backbone, self.network, self.callback = settings, backbone, network, callback
        self.augment = settings.create("augmentation", settings.augment)
        options = {key: value for key, value in settings.set.items() if key.startswith(f"{settings.augment}.")}
        self.augmentation_key = settings.augment, sorted(options.items()), _code_of(self.augment)
        self.weights_key = weights_key(network.trunk)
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

    def for_training(self, images: ImageSet, draws: int) -> Feed:
        """`draws` is how many images training will take from it."""
        views = self.settings.views
        if views is None:
            affordable = _OPERATIONS_A_SET // (len(images) * self.trunk_operations)
            views = min(_MOST_VIEWS, max(2 if images.labelled else 1, affordable)) if self.augment else 1
            if views * len(images) >= draws:  # training would not even read the cache once
                views = 0
        return self._feed(images, views if self.augment else min(views, 1))

    def for_scoring(self, images: ImageSet) -> Feed:
        """Without labels, so that a test set that is also the target shares its features."""
        unlabelled = [dataclasses.replace(item, index=None, mask_indices=None) for item in images.items]
        return self._feed(dataclasses.replace(images, items=unlabelled), int(self.settings.views != 0))

    def _feed(self, images: ImageSet, views: int) -> Feed:
        feed, rows = ImageFeed(images, self.backbone, self.network.trunk, self.augment), self.network.input_rows
        if not (self.network.freeze and rows and views):
            return feed
        affordable = cache_limit() // _SETS_IN_A_RUN // view_bytes(feed, rows)
        if affordable < min(views, 2):
            return feed
        keys = (self.weights_key, computation_key(self.network.trunk, self.backbone)), self.augmentation_key
        return CachedFeed(feed, rows, min(views, affordable), keys, self.callback).prepare()


def _code_of(augment: object) -> str:
    """So that editing an augmentation never brings back its old views. Code that has no file is never reused."""
    try:
        return inspect.getsource(inspect.getmodule(augment) or type(augment))
    except (OSError, TypeError):
        return uuid.uuid4().hex
