"""Domain discriminators."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import FeatureSpec, InputError, UnsuitableFeatures

_LEAK = 0.2  # as in DCGAN: the encoder gets a gradient even through units that are off


class Global(nn.Module):
    """The layers after the split. `layers` adds fully connected ones of `width` before the last, or removes some.

    By default it adds one if a single layer follows the split: a linear discriminator sees little but the means.
    """

    def __init__(self, features: FeatureSpec, layers: int | None = None, width: PositiveInt = 256) -> None:
        super().__init__()
        if features.build_tail is None:
            raise InputError(
                "The global discriminator needs layers after the split to copy: give --split, or --disc mlp."
            )
        if layers is None:
            layers = int(features.layers_after == 1)
        self.image_size = features.image_size
        self.tail = features.build_tail(width if layers > 0 else 1, 1 - layers if layers < 0 else 0)
        if layers < 0:
            example = next(self.tail.parameters(), torch.zeros(())).new_zeros(2, *features.shape)
            self.top: nn.Module = nn.LazyLinear(1, device=example.device)
            with torch.no_grad():
                self.eval()(example)
        else:
            added = [
                each for i in range(layers) for each in (nn.ReLU(), nn.Linear(width, width if i + 1 < layers else 1))
            ]
            self.top = nn.Sequential(*added)

    def forward(self, features: Tensor) -> Tensor:
        output = self.tail(features)
        return self.top(FeatureSpec(output.shape[1:], self.image_size).pooled(output))


class Patch(nn.Module):
    """Judges each location from its 3 x 3 neighbourhood."""

    def __init__(self, features: FeatureSpec, width: PositiveInt = 128) -> None:
        super().__init__()
        if features.layout == "NC":
            raise UnsuitableFeatures("The patch discriminator needs a map or tokens: choose an earlier --split.")
        self.features = features
        self.layers = nn.Sequential(
            nn.Conv2d(features.channels, width, 1),
            nn.LeakyReLU(_LEAK),
            nn.Conv2d(width, width, 3, padding=1),
            nn.LeakyReLU(_LEAK),
            nn.Conv2d(width, 1, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(_unit_scale(self.features.as_map(features)))


class Mlp(nn.Module):
    def __init__(self, features: FeatureSpec, width: PositiveInt = 512, depth: PositiveInt = 2) -> None:
        super().__init__()
        self.features = features
        inputs = [features.channels, *[width] * (depth - 1)]
        hidden = [layer for size in inputs for layer in (nn.Linear(size, width), nn.LeakyReLU(_LEAK))]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 1))

    def with_outputs(self, count: int) -> "Mlp":
        self.layers[-1] = nn.Linear(self.layers[-1].in_features, count)  # type: ignore[arg-type]
        return self

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(_unit_scale(self.features.pooled(features)))


def _unit_scale(features: Tensor) -> Tensor:
    """Backbones differ a hundredfold in the scale of their features; a fresh discriminator needs about one."""
    return F.normalize(features, dim=1) * features.shape[1] ** 0.5
