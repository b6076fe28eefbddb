"""Wrappers around a discriminator."""

import dataclasses
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from adakit import Extra, FeatureSpec, Judgement, joint


class Minibatch(Extra):
    """Salimans et al. 2016: the logit also depends on how close an image is to the others of its batch."""

    def __init__(
        self, discriminator: nn.Module, features: FeatureSpec, kernels: PositiveInt = 32, size: PositiveInt = 8
    ) -> None:
        super().__init__(discriminator, features)
        self.kernels = kernels
        self.project = nn.Linear(features.channels, kernels * size, bias=False)
        self.weigh = nn.Linear(kernels, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        points = self.project(F.normalize(self.features.pooled(features))).unflatten(1, (self.kernels, -1))
        others = joint(points)
        closeness = (points[:, None] - others[None]).abs().sum(-1).neg().exp()
        to_others = (closeness.sum(1) - 1) / max(1, len(others) - 1)
        logits = self.discriminator(features)
        return logits + self.weigh(to_others).view(-1, *[1] * (logits.ndim - 1))


class Noise(Extra):
    """Gaussian noise of `std` times the features' own spread, falling linearly to none by the last step."""

    def __init__(self, discriminator: nn.Module, features: FeatureSpec, std: NonNegativeFloat = 0.3) -> None:
        super().__init__(discriminator, features)
        self.std = std

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            features = features + torch.randn_like(features) * features.detach().std() * self.std * (1 - self.progress)
        return self.discriminator(features)


class LabelSmoothing(Extra):
    def __init__(
        self, discriminator: nn.Module, features: FeatureSpec, amount: Annotated[float, Field(ge=0, lt=0.5)] = 0.1
    ) -> None:
        super().__init__(discriminator, features)
        self.amount = amount

    def adjust(self, judgement: Judgement) -> Judgement:
        return dataclasses.replace(judgement, source_label=1 - self.amount, target_label=self.amount)


class SpectralNorm(Extra):
    def __init__(self, discriminator: nn.Module, features: FeatureSpec) -> None:
        super().__init__(discriminator, features)
        for layer in list(discriminator.modules()):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                if not layer.weight.any():  # a layer that starts at zero has no norm to divide by
                    layer.reset_parameters()
                parametrizations.spectral_norm(layer)
