"""Methods that match statistics of the two domains' pooled features, without a discriminator."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from adakit import Method, MethodContext, Step, joint


class _Matching(Method):
    name: str

    def __init__(self, context: MethodContext, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__()
        self.features, self.weight = context.features, weight

    def forward(self, step: Step) -> dict[str, Tensor]:
        source, target = (joint(self.features.pooled(each)) for each in (step.source_features, step.target_features))
        return {self.name: self.weight * self.distance(source, target)}

    def distance(self, source: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError


class MaximumMeanDiscrepancy(_Matching):
    """Long et al. 2015, with five Gaussian kernels whose widths surround the batch's mean squared distance."""

    name = "mmd"

    def distance(self, source: Tensor, target: Tensor) -> Tensor:
        both = torch.cat([source, target])
        lengths = both.square().sum(1)
        squared = (lengths[:, None] + lengths - 2 * both @ both.T).clamp_min(0)  # rounding can make it negative
        width = squared.detach().mean().clamp_min(1e-12)
        kernel = torch.stack([(-squared / (width * 2.0**power)).exp() for power in range(-2, 3)]).sum(0)
        signs = torch.cat([both.new_full((len(each),), sign / len(each)) for each, sign in ((source, 1), (target, -1))])
        return signs @ kernel @ signs


class Coral(_Matching):
    """Sun and Saenko 2016: the squared difference of the covariances."""

    name = "coral"

    def distance(self, source: Tensor, target: Tensor) -> Tensor:
        return (source.T.cov() - target.T.cov()).square().mean() / 4
