"""Decides, for each set of a run, between cached features and fresh batches."""

import functools
import logging
import tempfile

import torch
from torch import Tensor

from adakit.data.image_set import ImageSet
from adakit.errors import InputError
from adakit.features.augmentation_key import behaviour_key
from adakit.features.cached_feed import CachedFeed, Layout, Stores
from adakit.features.feeds import Feed, ImageFeed
from adakit.features.records import Records
from adakit.features.trunk import Trunk
from adakit.features.windows import Windowed, window_size
from adakit.files.cache import cache_folder, cache_limit
from adakit.model.backbone import Backbone
from adakit.model.network import Network
from adakit.model.splitting import undisturbed
from adakit.plugin.registry import registry
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.settings import Settings
from adakit.tasks.contract import Task

log = logging.getLogger("adakit")
_SETS_IN_A_RUN = 4  # each gets an equal share of the cache
_MOST_VIEWS = 8  # of one image; more gain nothing
# Augmented views are what carries a small source to other lighting, and they gain little beyond this much work.
_OPERATIONS_A_SET, _OPERATIONS_FOR_A_LARGE_SOURCE = 14 * 10**12, 6 * 10**12


def default_views(images: int, labelled: bool, operations: int) -> int:
    """How many views a set gets in all, plain ones included, behind a trunk of so many operations an image."""
    least = images + (min(images, _OPERATIONS_FOR_A_LARGE_SOURCE // operations) if labelled else 0)
    return min(images * _MOST_VIEWS, max(least, _OPERATIONS_A_SET // operations))


class FeedPlanner:
    """Its feeds can be read once `fill` has been called."""

    def __init__(
        self, settings: Settings, task: Task, backbone: Backbone, network: Network, callback: Callback
    ) -> None:
        self.task = task
        self.settings, self.backbone, self.network, self.callback = settings, backbone, network, callback
        self.augment = settings.create("augmentation", settings.augment)
        self.borrows_style = bool(registry().find("augmentation", settings.augment).traits.get("uses_target"))
        options = {
            key: value for key, value in settings.set.items() if key.partition(".")[0] in (settings.augment, task.name)
        }
        self.augmentation_key = (settings.augment, task.name), sorted(options.items()), behaviour_key(self.augment)
        if network.freeze and settings.views != 0:
            _require_writable_cache()
        self.trunk = Trunk(network, backbone, settings)
        self._target_bytes = 1  # until a set with targets to keep is planned
        self.window = _window(backbone, network) if task.is_dense and not self.borrows_style else None
        self._cached: list[CachedFeed] = []
        self._passes = 0  # of images through the trunk, were the cache empty

    def fresh(self, images: ImageSet) -> ImageFeed:
        augment = functools.partial(self.task.augment, self.augment) if self.augment else None
        return ImageFeed(images, self.backbone, self.trunk, augment)

    def for_training(self, images: ImageSet, draws: int, style: ImageSet | None = None, plain: bool = False) -> Feed:
        """`draws` is how many images training takes from it. `style` is for augmentations that use the target.

        A set that serves as well `plain` gets no augmented views behind a frozen trunk, unless --views asks for them.
        """
        feed, key = self.fresh(images), self.augmentation_key
        if style:
            feed.augment = functools.partial(self.task.augment, functools.partial(self._styled, self.fresh(style)))
            key = (*key[:2], key[2] + style.fingerprint(with_labels=False))
        elif self.window:
            feed.augment = functools.partial(self.task.augment, Windowed(self.window, self.augment))
        return self._planned(feed, self._views(images, draws, plain), key, draws)

    def for_scoring(self, images: ImageSet) -> Feed:
        """Without labels, which scoring reads at their own size."""
        feed = self.fresh(images.unlabelled())
        return self._planned(feed, len(images) * (self.settings.views != 0), None, len(images))

    def fill(self) -> None:
        """The engine is chosen by all of the run's work, so that it does not depend on what the cache holds."""
        runner, rows = self.trunk.runner, self.network.input_rows
        if not (runner and rows):
            return
        runner.expect(self._passes // ranks.world())
        log.debug("The frozen layers run on the engine %s.", runner.engine)
        if self._cached:
            layout, key = Layout(rows, runner.reduced), self.trunk.key()
            stores = Stores(layout, Records(key, layout.size), Records(("targets", key), self._target_bytes))
            for feed in self._cached:
                feed.prepare(stores, self.callback)

    def _views(self, images: ImageSet, draws: int, plain: bool) -> int:
        if self.trunk.runner is None or self.settings.views == 0:
            return 0
        if not self.augment or (plain and self.settings.views is None):
            views = len(images)
        elif self.settings.views:
            views = len(images) * self.settings.views
        else:
            views = default_views(len(images), images.labelled, self.trunk.runner.work.operations)
        is_read_through = views < draws
        return views if is_read_through or self.settings.views else 0

    def _styled(self, style: ImageFeed, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.augment(images, masks, style.pictures(torch.randint(len(style), (len(images),)).tolist())[0])

    def _planned(self, feed: ImageFeed, views: int, augmentation_key: object, draws: int) -> Feed:
        keeps_targets = self.task.moves_targets and feed.images.labelled
        if keeps_targets:
            self._target_bytes = feed.example_target.nbytes
        room = self._room(keeps_targets * self._target_bytes)
        if not views or room < min(views, 2 * len(feed)):
            self._passes += draws
            return feed
        self._cached.append(CachedFeed(feed, min(views, room), augmentation_key, keeps_targets))
        self._passes += min(views, room)
        return self._cached[-1]

    def _room(self, target_bytes: int) -> int:
        """How many views of this set the cache can hold. Every process has its own copy of them."""
        rows = self.network.input_rows
        if not (self.trunk.runner and rows):
            return 0
        view_bytes = Layout(rows, reduced=False).size + target_bytes
        return cache_limit() // (_SETS_IN_A_RUN * ranks.world() * view_bytes)


@torch.no_grad()
def _window(backbone: Backbone, network: Network) -> tuple[int, int] | None:
    """Cached features and discriminators have the whole image's size, and some networks take no other."""
    if backbone.recipe.window >= 1 or network.freeze or network.split:
        return None
    height, width = size = window_size(backbone.preprocessing.size, backbone.recipe.window)
    try:
        with undisturbed(network.model):
            network.model.eval()(network.example[:1, :, :height, :width])
    except Exception:
        return None
    return size


def _require_writable_cache() -> None:
    try:
        tempfile.TemporaryFile(dir=cache_folder("features")).close()
    except OSError as error:
        raise InputError(f"Cannot write to the cache ({error}). Set ADAKIT_CACHE, or give --views 0.") from error
