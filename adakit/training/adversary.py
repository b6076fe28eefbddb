"""Base classes for the pluggable parts of an adversarial method."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from adakit.model.feature_specs import FeatureSpec


@dataclass(frozen=True)
class Judgement:
    """A discriminator's logits, high for "source", with what it judged and the labels that it should learn."""

    source: Tensor
    target: Tensor
    discriminator: nn.Module
    source_features: Tensor
    target_features: Tensor
    source_label: float = 1.0
    target_label: float = 0.0


class DomainLoss:
    """The two sides of the adversarial game. `weight` is the default of `--lambda`."""

    weight = 1.0

    def discriminator(self, judgement: Judgement) -> Tensor:
        """Reaches only the discriminator."""
        raise NotImplementedError

    def encoder(self, judgement: Judgement) -> Tensor:
        """Reaches only the encoder."""
        raise NotImplementedError


class Extra(nn.Module):
    """Wraps a discriminator, which is called once for each domain. `progress` is kept at the step's, 0 to 1."""

    def __init__(self, discriminator: nn.Module, features: FeatureSpec) -> None:
        super().__init__()
        self.discriminator, self.features, self.progress = discriminator, features, 0.0

    def forward(self, features: Tensor) -> Tensor:
        return self.discriminator(features)

    def adjust(self, judgement: Judgement) -> Judgement:
        """A chance to change the judgement before the loss sees it."""
        return judgement


class GradientReversal(nn.Module):
    """The identity forwards; multiplies the gradient by `-scale` backwards."""

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, features: Tensor) -> Tensor:
        return _Reverse.apply(features, self.scale)


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return -ctx.scale * gradients[0], None
