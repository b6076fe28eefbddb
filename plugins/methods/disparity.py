"""Zhang et al. 2019 (MDD): a second head tries to agree with the first on the source and to differ on the target."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from adakit import Method, MethodContext, Step
from adakit_plugins.discriminators import Mlp


class MarginDisparity(Method):
    """`margin` is the paper's gamma. The encoder's gradient is at most `bound` times the task's."""

    def __init__(
        self,
        context: MethodContext,
        weight: NonNegativeFloat = 1.0,
        margin: PositiveFloat = 4.0,
        bound: PositiveFloat = 1.0,
    ) -> None:
        super().__init__()
        self.weight, self.margin, self.bound = weight, margin, bound
        self.rival = Mlp(context.features).with_outputs(context.classes)

    def forward(self, step: Step) -> dict[str, Tensor]:
        source, target = map(self.rival, step.detached_features)
        agreement = F.cross_entropy(source, step.source_logits.argmax(1))
        others = target.scatter(1, step.target_logits.argmax(1, keepdim=True), -torch.inf)
        loss = self.margin * agreement + (target.logsumexp(1) - others.logsumexp(1)).mean()  # -log(1 - p), safely
        return {"rival": loss, "disparity": step.encoder_only(-self.weight * step.progress * loss, self.bound)}
