"""What validators judge a candidate by. No target label is among it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from adakit.features.feeds import Feed, ImageFeed, chunks
from adakit.model.feature_specs import Features, average_pool, main_tensor
from adakit.model.network import Network
from adakit.runtime.randomness import reseed
from adakit.selection.gains import Gain
from adakit.tasks import upsampled

_MOST_ROWS, _MOST_SEGMENTED_IMAGES = 4000, 200
_AUGMENTED_IMAGES, _AUGMENTED_SEGMENTED_IMAGES = 500, 16


@dataclass(frozen=True)
class Evidence:
    """A row is a target image or, in segmentation, one location of one.

    `reference` places the rows in a feature space that no candidate has shaped, and `features` in the candidate's own.
    `source_reference` places rows of the source there too, and `source_labels` are their classes, or -1.
    `baseline` is source only's `probabilities`. Source scores are in percent, and None without images to score.
    `under_augmentation()` gives the classes of some rows, and of the same rows after augmentation. `frozen_reference`
    says that `reference` comes from a frozen trunk, and not from the warm-up, which source only is closest to.
    In a gradual run, `waypoints` hold each earlier stage's rows in that space, and the candidate's classes for them.
    `estimate` is the run's estimate of each row's class, as probabilities. `gain` is the candidate's over source
    only, by that estimate, and None for source only itself.
    """

    probabilities: Tensor
    baseline: Tensor
    features: Tensor
    reference: Tensor
    source_reference: Tensor
    source_labels: Tensor
    source_score: float | None
    baseline_source_score: float | None
    under_augmentation: Callable[[], tuple[Tensor, Tensor]]
    frozen_reference: bool = False
    waypoints: Sequence[tuple[Tensor, Tensor]] = ()
    estimate: Tensor | None = None
    gain: Gain | None = None


class Observation(NamedTuple):
    """By row, except for `pooled`, which is `reference` by image. `labels` is empty for an unlabelled set."""

    probabilities: Tensor
    features: Tensor
    reference: Tensor
    pooled: Tensor
    labels: Tensor


@torch.no_grad()
def observe(network: Network, feed: Feed, images: int | None = None, augmented: bool = False) -> Observation:
    """The same rows on every call, from the first `images` images or else a sample's worth."""
    network.eval()
    dense = len(network.output_shape) > 1
    count = min(len(feed), images or (_MOST_SEGMENTED_IMAGES if dense else _MOST_ROWS))
    size, generator, seen = network.features.image_size, torch.Generator().manual_seed(0), []
    for indices in chunks(count, size):
        inputs, labels = feed.batch(indices, augmented=augmented)
        encoded = network.encoder(inputs)
        chances, features = network.head(encoded).softmax(1).cpu(), network.features.as_map(main_tensor(encoded)).cpu()
        # A vector from a frozen trunk knows nothing of the source, which makes it the fairer witness.
        frozen = main_tensor(inputs) if network.starts_from_vectors else None
        if dense:
            grid = features.shape[-2:]
            maps = [upsampled(chances, grid), features]
            maps += [] if labels is None else [F.interpolate(labels[:, None].float().cpu(), grid, mode="nearest-exact")]
            kept = torch.randperm(len(indices) * grid.numel(), generator=generator)[
                : len(indices) * _MOST_ROWS // count
            ]
            chances, rows, *truth = (each.permute(0, 2, 3, 1).flatten(0, 2)[kept] for each in maps)
            reference, pooled, labels = rows, features.mean((2, 3)), truth[0][:, 0] if truth else None
        else:
            rows = (average_pool(features, (2, 2)) if features.shape[-2:] != (1, 1) else features).flatten(1)
            pooled = reference = rows if frozen is None else frozen.cpu()
        seen.append((chances, rows, reference, pooled, torch.empty(0) if labels is None else labels.cpu()))
    return Observation(*(torch.cat(column) for column in zip(*seen, strict=True)))


class AugmentedSample:
    """A few target images, plain and augmented, which go through the frozen trunk only if a validator asks."""

    def __init__(self, network: Network, feed: ImageFeed) -> None:
        self.network, self.feed, self.dense = network, feed, len(network.output_shape) > 1
        self.batches: list[tuple[Features, Features, Tensor | None]] = []

    @torch.no_grad()
    def classes(self) -> tuple[Tensor, Tensor]:
        self.network.eval()
        self.batches = self.batches or self._prepare()
        pairs = []
        for plain, augmented, origins in self.batches:
            before, after = map(self._classes, (plain, augmented))
            if origins is not None:
                before, after = before.gather(1, origins.clamp_min(0))[origins >= 0], after[origins >= 0]
            pairs.append(torch.stack([before, after]).cpu())
        before, after = torch.cat(pairs, 1)
        return before, after

    def _classes(self, inputs: Features) -> Tensor:
        logits = self.network.trained_layers()(inputs)
        return upsampled(logits, self.feed.size).max(1).indices.flatten(1) if self.dense else logits.argmax(1)

    def _prepare(self) -> list[tuple[Features, Features, Tensor | None]]:
        feed, batches = self.feed, []
        reseed("augmented sample")
        for indices in chunks(
            min(len(feed), _AUGMENTED_SEGMENTED_IMAGES if self.dense else _AUGMENTED_IMAGES), feed.size
        ):
            pictures, _ = feed.pictures(indices)
            # A mask of pixel numbers comes out of the augmentation saying where each pixel came from.
            origins = (
                torch.arange(pictures[0, 0].numel(), device=pictures.device).view(feed.size).repeat(len(indices), 1, 1)
            )
            augmented, moved = (feed.augment or (lambda *both: both))(pictures, origins if self.dense else None)
            inputs = feed.through_trunk(pictures), feed.through_trunk(augmented)
            batches.append((*inputs, None if moved is None else moved.flatten(1)))
        return batches
