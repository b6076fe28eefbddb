"""The default for classification: learn the run's estimate of the target's classes, beside the source."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from adakit import Feed, Method, MethodContext, Network, Step, to_device
from adakit_plugins.methods.confidence import Entropy
from adakit_plugins.methods.recall import recall


class Anchored(Method):
    """Information maximisation pushes towards even classes, so it has the weight `evenness` only on an even target.

    Without a source, recalled inputs take its place. Else the model would forget each class that the target lacks.
    """

    def __init__(
        self, context: MethodContext, weight: NonNegativeFloat = 1.0, evenness: NonNegativeFloat = 1.0
    ) -> None:
        super().__init__()
        self.estimates, self.weight, self.loss = context.estimates, weight, context.task_loss
        self.information = Entropy(context, weight=evenness)
        self.lacks_source = bool(context.settings.from_) and not context.settings.source
        self.recalled: list[Tensor] = []

    def before_stage(self, network: Network, target: Feed) -> None:
        if self.lacks_source and network.input_rows and not self.recalled:
            self.recalled = recall(network, target)

    def forward(self, step: Step) -> dict[str, Tensor]:
        estimate = self.estimates[step.target]
        logits, losses = self._beside_recalled(step) if self.recalled else (step.target_logits, {})
        classes = to_device(estimate.probabilities[step.target_indices].argmax(1), logits.device)
        losses["anchored"] = self.weight * self.loss(logits, classes)
        return losses | {"entropy": estimate.evenness * self.information.loss(logits)}

    def _beside_recalled(self, step: Step) -> tuple[Tensor, dict[str, Tensor]]:
        """The target's logits, and the loss on as many recalled inputs. They are one batch, for BatchNorm's sake."""
        rows, device = step.network.input_rows, step.network.example.device
        assert rows is not None
        numbers = torch.randint(len(self.recalled[0]), (len(step.target_indices),))
        inputs = rows.rebuild([to_device(tensor[numbers], device) for tensor in self.recalled], step.target_inputs)
        target, recalled = step.network.trained_layers()(rows.join(step.target_inputs, inputs)).chunk(2)
        return target, {"recalled": self.loss(recalled, to_device(numbers % recalled.shape[1], device))}

    def get_extra_state(self) -> list[Tensor]:
        return self.recalled

    def set_extra_state(self, state: Any) -> None:
        self.recalled = state
