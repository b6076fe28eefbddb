from torch import Tensor

import adakit


class Component(adakit.DomainLoss):
    """A hinge loss. Parameters with defaults are options, for --set."""

    def __init__(self, margin: float = 1.0) -> None:
        self.margin = margin

    def discriminator(self, judgement: adakit.Judgement) -> Tensor:
        return (self.margin - judgement.source).relu().mean() + (self.margin + judgement.target).relu().mean()

    def encoder(self, judgement: adakit.Judgement) -> Tensor:
        return judgement.source.mean() - judgement.target.mean()
