from torch import Tensor

import adakit


class Component(adakit.Method):
    """Draws the two domains' mean features together. Parameters with defaults are options, for --set."""

    def __init__(self, context: adakit.MethodContext, weight: float = 1.0) -> None:
        super().__init__()
        self.features, self.weight = context.features, weight

    def forward(self, step: adakit.Step) -> dict[str, Tensor]:
        difference = self.features.pooled(step.source_features) - self.features.pooled(step.target_features)
        return {"mean_distance": self.weight * adakit.joint(difference).mean(0).square().mean()}
