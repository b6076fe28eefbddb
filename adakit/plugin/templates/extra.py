from torch import Tensor, nn

import adakit


class Component(adakit.Extra):
    """Hides a share of the features from the discriminator. Parameters with defaults are options, for --set."""

    def __init__(self, discriminator: nn.Module, features: adakit.FeatureSpec, share: float = 0.2) -> None:
        super().__init__(discriminator, features)
        self.dropout = nn.Dropout(share)

    def forward(self, features: Tensor) -> Tensor:
        return self.discriminator(self.dropout(features))
