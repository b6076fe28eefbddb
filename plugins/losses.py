"""Adversarial losses. All take logits, so a saturated discriminator leaves them finite."""

import torch
from torch import Tensor
from torch.nn import functional as F

from adakit import DomainLoss, Judgement


class Confusion(DomainLoss):
    """The encoder learns from the opposite of each domain's label."""

    def discriminator(self, judgement: Judgement) -> Tensor:
        return self.towards(judgement, judgement.source_label, judgement.target_label)

    def encoder(self, judgement: Judgement) -> Tensor:
        return self.towards(judgement, 0.0, 1.0)

    def towards(self, judgement: Judgement, source_label: float, target_label: float) -> Tensor:
        return self.error(judgement.source, source_label) + self.error(judgement.target, target_label)

    def error(self, logits: Tensor, label: float) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))


class Minimax(Confusion):
    def encoder(self, judgement: Judgement) -> Tensor:
        return -self.discriminator(judgement)


class Uniform(Confusion):
    def encoder(self, judgement: Judgement) -> Tensor:
        return self.towards(judgement, 0.5, 0.5)


class LeastSquares(Confusion):
    """Labels 0 and 1 are coded as -1 and 1, so that the sign of a logit still names the domain."""

    weight = 0.25

    def error(self, logits: Tensor, label: float) -> Tensor:
        return (logits - (2 * label - 1)).square().mean()
