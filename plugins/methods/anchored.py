"""The default for classification: learn the run's estimate of the target's classes, beside the source."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from adakit import Method, MethodContext, Step
from adakit_plugins.methods.confidence import Entropy

_SMOOTHING = 0.1  # as the source's labels have, so that the two losses agree on how sure to be


class Anchored(Method):
    """Information maximisation pushes towards even classes, so `evenness` weighs it only as far as they are even."""

    def __init__(
        self, context: MethodContext, weight: NonNegativeFloat = 1.0, evenness: NonNegativeFloat = 1.0
    ) -> None:
        super().__init__()
        self.estimates, self.weight = context.estimates, weight
        self.information = Entropy(context, weight=evenness)

    def forward(self, step: Step) -> dict[str, Tensor]:
        estimate, logits = self.estimates[step.target], step.target_logits
        classes = estimate.probabilities[step.target_indices].argmax(1).to(logits.device)
        losses = {"anchored": self.weight * F.cross_entropy(logits, classes, label_smoothing=_SMOOTHING)}
        return losses | {name: estimate.evenness * loss for name, loss in self.information(step).items()}
