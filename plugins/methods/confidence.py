"""Methods that sharpen the predictions on the target."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from adakit import Method, MethodContext, Step, joint

_FOR_IMAGES, _FOR_MAPS = (1.0, 1.0), (0.1, 0.0)  # the weight and the diversity: pixels' classes are far from even


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


class MinimumClassConfusion(Method):
    """Jin et al. 2020: penalise probability that pairs of classes share, trusting confident images more."""

    def __init__(
        self, context: MethodContext, weight: NonNegativeFloat = 1.0, temperature: PositiveFloat = 2.5
    ) -> None:
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def forward(self, step: Step) -> dict[str, Tensor]:
        logits = joint(step.target_logits) / self.temperature
        probabilities, trust = logits.softmax(1), 1 + entropy(logits.detach()).neg().exp()
        # Only the confusion matrix's diagonal and row sums are needed, and the trust's scale cancels.
        own_share = (trust @ probabilities.square()) / (trust @ probabilities).clamp_min(1e-12)
        return {"class_confusion": self.weight * (1 - own_share).mean()}


class Entropy(Method):
    """Entropy minimisation. With `diversity`, information maximisation: the batch should also use every class."""

    def __init__(
        self, context: MethodContext, weight: NonNegativeFloat | None = None, diversity: NonNegativeFloat | None = None
    ) -> None:
        super().__init__()
        usual_weight, usual_diversity = _FOR_MAPS if context.task_plugin.is_dense else _FOR_IMAGES
        self.weight = usual_weight if weight is None else weight
        self.diversity = usual_diversity if diversity is None else diversity

    def forward(self, step: Step) -> dict[str, Tensor]:
        return {"entropy": self.loss(step.target_logits)}

    def loss(self, logits: Tensor) -> Tensor:
        logits = logits.movedim(1, -1).flatten(0, -2)  # in segmentation each location is a row
        spread = entropy(joint(logits.log_softmax(1).logsumexp(0, keepdim=True)).logsumexp(0, keepdim=True))[0]
        return self.weight * (entropy(logits).mean() - self.diversity * spread)


class MinimumEntropy(Entropy):
    def __init__(self, context: MethodContext, weight: NonNegativeFloat = 0.3) -> None:
        super().__init__(context, weight, diversity=0)
