"""Decides, for each set of a run, between cached features and fresh batches."""

import dataclasses

from adakit.backbone import Backbone
from adakit.cache import cache_limit
from adakit.callbacks import Callback
from adakit.data.feature_cache import CachedFeed, default_views, trunk_key, view_bytes
from adakit.data.feeds import ImageFeed
from adakit.data.image_set import ImageSet
from adakit.settings import Settings
from adakit.training.network import Network

_SETS_IN_A_RUN = 4


class Supply:
    def __init__(self, settings: Settings, backbone: Backbone, network: Network, callback: Callback) -> None:
        self.settings, self.backbone, self.network, self.callback = settings, backbone, network, callback
        self.augment = settings.create("augmentation", settings.augment)
        options = {key: value for key, value in settings.set.items() if key.startswith(f"{settings.augment}.")}
        self.augmentation_key = settings.augment, sorted(options.items())
        self.trunk_key = trunk_key(network.trunk, backbone) if network.freeze else ""

    def for_training(self, images: ImageSet, draws: int) -> ImageFeed | CachedFeed:
        """`draws` is how many images training will take from it."""
        views = default_views(len(images), draws) if self.settings.views is None else self.settings.views
        return self._feed(images, views if self.augment else min(views, 1))

    def for_scoring(self, images: ImageSet) -> ImageFeed | CachedFeed:
        """Without labels, so that a test set that is also the target shares its features."""
        unlabelled = [dataclasses.replace(item, index=None, mask_indices=None) for item in images.items]
        return self._feed(dataclasses.replace(images, items=unlabelled), int(self.settings.views != 0))

    def _feed(self, images: ImageSet, views: int) -> ImageFeed | CachedFeed:
        feed, rows = ImageFeed(images, self.backbone, self.network.trunk, self.augment), self.network.input_rows
        if not (self.trunk_key and rows and views):
            return feed
        affordable = cache_limit() // _SETS_IN_A_RUN // view_bytes(feed, rows)
        if affordable < min(views, 2):
            return feed
        keys = self.trunk_key, self.augmentation_key
        return CachedFeed(feed, rows, min(views, affordable), keys, self.callback).prepare()
