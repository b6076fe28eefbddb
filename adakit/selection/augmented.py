"""A few target images, plain and augmented, which go through the frozen trunk only if a validator asks."""

from typing import NamedTuple

import torch
from torch import Tensor

from adakit.errors import InputError
from adakit.features.feeds import ImageFeed, chunks
from adakit.model.feature_specs import Features, upsampled
from adakit.model.network import Network
from adakit.runtime.randomness import reseed

_IMAGES, _MAPS = 500, 16  # each costs two passes through the trunk, and a map gives many rows


class _Pair(NamedTuple):
    """For maps, `origins` says which pixel of the plain image each augmented pixel came from, or -1."""

    plain: Features
    augmented: Features
    origins: Tensor | None


class AugmentedSample:
    def __init__(self, network: Network, pictures: ImageFeed | None) -> None:
        self.network, self.pictures, self.dense = network, pictures, len(network.output_shape) > 1
        self.pairs: list[_Pair] = []

    @torch.no_grad()
    def classes(self) -> tuple[Tensor, Tensor]:
        """Of some rows, and of the same rows after augmentation."""
        self.network.eval()
        self.pairs = self.pairs or self._prepare()
        found = []
        for plain, augmented, origins in self.pairs:
            before, after = self._classes(plain), self._classes(augmented)
            if origins is not None:
                inside = origins >= 0
                before, after = before.gather(1, origins.clamp_min(0))[inside], after[inside]
            found.append(torch.stack([before, after]).cpu())
        before, after = torch.cat(found, 1)
        return before, after

    def _classes(self, inputs: Features) -> Tensor:
        logits = self.network.trained_layers()(inputs)
        if self.dense:
            return upsampled(logits, self.network.features.image_size).max(1).indices.flatten(1)
        return logits.argmax(1)

    def _prepare(self) -> list[_Pair]:
        if (feed := self.pictures) is None:
            raise InputError("This validator augments images, which it cannot do with your own datasets.")
        reseed("augmented sample")
        pairs = []
        for indices in chunks(min(len(feed), _MAPS if self.dense else _IMAGES), feed.size):
            pictures, _ = feed.pictures(indices)
            places = torch.arange(pictures[0, 0].numel(), device=pictures.device).view(feed.size)
            origins = places.repeat(len(indices), 1, 1) if self.dense else None
            augmented, origins = feed.augment(pictures, origins) if feed.augment else (pictures, origins)
            plain, changed = feed.through_trunk(pictures), feed.through_trunk(augmented)
            pairs.append(_Pair(plain, changed, None if origins is None else origins.flatten(1)))
        return pairs
