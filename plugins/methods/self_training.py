"""A slowly changing teacher labels the target, and the network learns those labels from harder versions of it."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import IGNORED, Method, MethodContext, Step, joint

Share = Annotated[float, Field(ge=0, le=1)]
_MASK_GRID = 6  # cells along each side, so that a hidden one is about the size of an object
_BALANCING_RATE, _MOST_EXCESS = 0.1, 3  # slow and bounded, since one batch's class counts are noisy
_THRESHOLD_FOR_MAPS = 0.9  # there are pixels to spare, and the unsure ones lie at edges
_HIDDEN_SHARE = 0.2  # of an image; a frozen trunk's features already hold their surroundings, so none of those


class SelfTraining(Method):
    """The teacher is a moving average of the network (Tarvainen and Valpola 2017).

    Labels that it is less than `threshold` sure of count for nothing. `balance` steers them towards the source's class
    proportions, `mix` pastes half of a source image's classes over the target (ClassMix, Olsson et al. 2021), and
    `mask` is the share of the target that is hidden (MIC, Hoyer et al. 2023).
    """

    def __init__(
        self,
        context: MethodContext,
        weight: NonNegativeFloat = 1.0,
        decay: Share = 0.95,
        threshold: Share | None = None,
        balance: bool | None = None,
        mix: bool = True,
        mask: Share | None = None,
    ) -> None:
        super().__init__()
        self.dense, self.classes, self.loss = context.task_plugin.is_dense, context.classes, context.task_loss
        self.weight, self.decay, self.mix = weight, decay, mix and self.dense
        self.threshold = _THRESHOLD_FOR_MAPS * self.dense if threshold is None else threshold
        self.balance = not self.dense if balance is None else balance
        self.mask = (0.0 if context.network.freeze else _HIDDEN_SHARE) if mask is None else mask
        self.teacher = context.network.frozen_copy()
        self.bias, self.source_counts = nn.Buffer(torch.zeros(self.classes)), nn.Buffer(torch.ones(self.classes))

    def forward(self, step: Step) -> dict[str, Tensor]:
        inputs, labels = step.target_inputs, self.pseudo_labels(step)
        if self.mask:
            seen = torch.rand(len(labels), 1, _MASK_GRID, _MASK_GRID, device=labels.device) >= self.mask
            inputs = step.network.edit_inputs(lambda own: own * _kept(seen, own, self.mask), inputs)
        if self.mix and step.labels is not None:
            source_labels = _nearest(step.labels, labels)
            chosen = torch.rand(len(labels), self.classes + 1, device=labels.device) < 0.5
            pasted = chosen.gather(1, source_labels.flatten(1) + 1).view_as(labels) & (source_labels != IGNORED)
            labels = torch.where(pasted, source_labels, labels)

            def paste(target: Tensor, source: Tensor) -> Tensor:
                return torch.where(_nearest(pasted, target)[:, None], source, target)

            inputs = step.network.edit_inputs(paste, inputs, step.source_inputs)
        return {"self_training": self.weight * self.loss(step.network.trained_layers()(inputs), labels)}

    @torch.no_grad()
    def pseudo_labels(self, step: Step) -> Tensor:
        # A crop moves the pixels, so a segmenter's teacher must see the view that the student does.
        logits = self.teacher.eval()(step.target_inputs if self.dense else step.plain_target_inputs).contiguous()
        bias = self.bias[:, None, None] if self.dense else self.bias
        confidence, labels = (logits + bias).softmax(1).max(1)
        if self.balance:
            if step.labels is not None:
                self.source_counts.add_(self._counts(step.labels))
            used = self._counts(labels)
            excess = (used / used.sum()) / (self.source_counts / self.source_counts.sum()) - 1
            self.bias.sub_(_BALANCING_RATE * excess.clamp(max=_MOST_EXCESS))
        step.record("pseudo_label_confidence", confidence.mean())
        return labels.masked_fill(confidence < self.threshold, IGNORED)

    @torch.no_grad()
    def after_step(self, step: Step) -> None:
        student = step.network.trained_layers()
        for own, followed in zip(self.teacher.parameters(), student.parameters(), strict=True):
            own.lerp_(followed, 1 - self.decay)
        for buffer, current in zip(self.teacher.buffers(), student.buffers(), strict=True):
            buffer.copy_(current)

    def _counts(self, labels: Tensor) -> Tensor:
        places = joint(labels).flatten() + 1
        return self.bias.new_zeros(self.classes + 1).index_add_(0, places, self.bias.new_ones(len(places)))[1:]


def _nearest(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps[:, None].float(), like.shape[-2:], mode="nearest-exact")[:, 0].to(maps.dtype)


def _kept(seen: Tensor, inputs: Tensor, share: float) -> Tensor:
    """A vector has no places to hide, so it loses channels instead."""
    return torch.rand_like(inputs) >= share if inputs.shape[-2:] == (1, 1) else _nearest(seen[:, 0], inputs)[:, None]
