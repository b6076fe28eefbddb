from torch import Tensor, nn

import adakit


class Component(nn.Module):
    """Judges the pooled features. Parameters with defaults are options, for --set."""

    def __init__(self, features: adakit.FeatureSpec, width: int = 128) -> None:
        super().__init__()
        self.features, channels = features, features.channels
        self.layers = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(self.features.pooled(features))
