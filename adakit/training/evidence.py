"""What validators judge a candidate by. No target label is among it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from adakit.data.feeds import Feed, chunks
from adakit.features import FeatureSpec, main_tensor
from adakit.training.network import Network

_MOST_ROWS, _MOST_SEGMENTED_IMAGES = 4000, 200


@dataclass(frozen=True)
class Evidence:
    """A row is a target image or, in segmentation, one location of one.

    `reference` places the rows in a feature space that no candidate has shaped. `baseline` is source only's
    `probabilities`. `source_score` is in percent, and None without source images to score.
    """

    probabilities: Tensor
    baseline: Tensor
    reference: Tensor
    source_score: float | None


@torch.no_grad()
def observe(network: Network, target: Feed) -> tuple[Tensor, Tensor]:
    """Class probabilities and features for the same rows on every call."""
    network.eval()
    dense = len(network.output_shape) > 1
    count = min(len(target), _MOST_SEGMENTED_IMAGES if dense else _MOST_ROWS)
    size, generator = network.features.image_size, torch.Generator().manual_seed(0)
    probabilities, features = [], []
    for indices in chunks(count, size):
        inputs, _ = target.batch(indices, augmented=False)
        encoded = network.encoder(inputs)
        chances = network.head(encoded).softmax(1)
        # A vector from a frozen trunk knows nothing of the source, which makes it the fairer witness.
        seen = main_tensor(inputs if network.freeze and main_tensor(inputs).ndim == 2 else encoded)
        seen = FeatureSpec(tuple(seen.shape[1:]), size).as_map(seen)
        if dense:
            chances = F.interpolate(chances, seen.shape[-2:], mode="bilinear")
            chances, seen = (each.permute(0, 2, 3, 1).flatten(0, 2) for each in (chances, seen))
            kept = torch.randperm(len(seen), generator=generator)[: len(indices) * _MOST_ROWS // count]
            chances, seen = chances[kept], seen[kept]
        elif seen.shape[-2:] != (1, 1):
            seen = F.adaptive_avg_pool2d(seen.cpu(), 2)
        probabilities.append(chances.cpu())
        features.append(seen.flatten(1).cpu())
    return torch.cat(probabilities), torch.cat(features)
