"""The network learns the labels that a stronger model, adapted first, has given the target."""

from pydantic import NonNegativeFloat
from torch import Tensor

from adakit import Method, MethodContext, Step


class Taught(Method):
    """`--teacher` picks that model: a backbone, or a finished run."""

    def __init__(self, context: MethodContext, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__()
        self.weight, self.loss = weight, context.task_loss

    def forward(self, step: Step) -> dict[str, Tensor]:
        if step.teachers_labels is None:  # a condition in between, which only the teacher passes through
            return {}
        return {"teacher": self.weight * self.loss(step.target_logits, step.teachers_labels)}
