"""What validators judge a candidate by. No target label is among it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from adakit.features.feeds import Feed, chunks
from adakit.model.feature_specs import average_pool, main_tensor, upsampled
from adakit.model.network import Network
from adakit.tasks.gains import Gain

_MOST_ROWS, _MOST_MAPS = 4000, 200  # validators compare rows pair by pair
_GRID_OF_A_ROW = (2, 2)  # a classifier's map is pooled to this, which keeps left from right


@dataclass(frozen=True)
class Evidence:
    """A row is a target image or, where outputs are maps, one location of one.

    In a task without classes, `probabilities` and `baseline` are its own rows, and `source_labels` its targets.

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
def observe(
    network: Network,
    feed: Feed,
    images: int | None = None,
    augmented: bool = False,
    as_rows: Callable[[Tensor], Tensor] = lambda logits: logits.softmax(1),
) -> Observation:
    """The same rows on every call, from the first `images` images or else a sample's worth."""
    network.eval()
    is_dense = len(network.output_shape) > 1
    count = min(len(feed), images or (_MOST_MAPS if is_dense else _MOST_ROWS))
    generator, seen = torch.Generator().manual_seed(0), []
    for indices in chunks(count, network.features.image_size):
        inputs, labels = feed.batch(indices, augmented=augmented)
        encoded = network.encoder(inputs)
        outputs = as_rows(network.head(encoded)).cpu()
        features = network.features.as_map(main_tensor(encoded)).cpu()
        labels = torch.empty(0) if labels is None else labels.cpu()
        if is_dense:
            seen.append(_by_location(outputs, features, labels, len(indices) * _MOST_ROWS // count, generator))
            continue
        rows = (average_pool(features, _GRID_OF_A_ROW) if features.shape[-2:] != (1, 1) else features).flatten(1)
        # A vector from a frozen trunk knows nothing of the source, which makes it the fairer witness.
        reference = main_tensor(inputs).cpu() if network.starts_from_vectors else rows
        seen.append(Observation(outputs, rows, reference, reference, labels))
    return Observation(*(torch.cat(column) for column in zip(*seen, strict=True)))


def _by_location(
    outputs: Tensor, features: Tensor, masks: Tensor, rows: int, generator: torch.Generator
) -> Observation:
    """A random sample of the locations of a batch's feature maps."""
    grid = features.shape[-2:]
    kept = torch.randperm(len(features) * grid.numel(), generator=generator)[:rows]

    def sample(maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(0, 2)[kept]

    if len(masks):
        masks = sample(F.interpolate(masks[:, None].float(), grid, mode="nearest-exact"))[:, 0]
    return Observation(
        sample(upsampled(outputs, grid)), sample(features), sample(features), features.mean((2, 3)), masks
    )
