"""Long et al. 2018 (CDAN): the discriminator sees features together with the predicted classes."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from adakit import FeatureSpec, MethodContext, Step
from adakit_plugins.methods.adversarial import Adversarial


class Conditional(Adversarial):
    """Uses the paper's randomised multilinear map to `size` values, and an `mlp` discriminator."""

    def __init__(self, context: MethodContext, bound: PositiveFloat | None = None, size: PositiveInt = 512) -> None:
        self.size, self.features = size, context.features
        super().__init__(context, bound)
        self.feature_map = torch.nn.Buffer(torch.randn(context.features.channels, size))
        self.class_map = torch.nn.Buffer(torch.randn(context.classes, size) / size**0.5)

    def build_discriminator(self, context: MethodContext) -> tuple[FeatureSpec, torch.nn.Module]:
        product = FeatureSpec((self.size,), context.features.image_size)
        return product, context.settings.create("discriminator", "mlp", product)

    def judged(self, step: Step) -> tuple[Tensor, Tensor]:
        source, target = (
            (self.features.pooled(features) @ self.feature_map) * (logits.detach().softmax(1) @ self.class_map)
            for features, logits in zip(step.detached_features, (step.source_logits, step.target_logits), strict=True)
        )
        return source, target
