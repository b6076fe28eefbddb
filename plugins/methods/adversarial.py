"""Wulfmeier, Bewley and Posner 2017: train the encoder to confuse a domain discriminator."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import Extra, FeatureSpec, Judgement, Method, MethodContext, Step, joint

# A segmenter's locations are all pushed the same way, which adds up in the weights, where the task's gradients cancel.
_BOUND, _BOUND_FOR_MAPS = 1.0, 0.01


class Adversarial(Method):
    """`bound` caps the adversarial gradient at that multiple of the task's; the weight rises over the first `ramp`
    of the adapting steps. With `bound=inf` and `ramp=0` this is the paper's fixed weight.

    `within_classes` hides a segmenter's class proportions from the discriminator. It is on, except without a bound.
    """

    def __init__(
        self,
        context: MethodContext,
        bound: PositiveFloat | None = None,
        ramp: Annotated[float, Field(ge=0, le=1)] = 0.2,
        within_classes: bool | None = None,
    ) -> None:
        super().__init__()
        settings, task = context.settings, context.task_plugin
        self.loss = settings.create("loss", settings.loss)
        features, self.discriminator = self.build_discriminator(context)
        for name in settings.extra:
            self.discriminator = settings.create("extra", name, self.discriminator, features)
        self.extras = [module for module in self.discriminator.modules() if isinstance(module, Extra)]
        self.weight = self.loss.weight if settings.lambda_ is None else settings.lambda_
        self.bound, self.ramp = bound or (_BOUND_FOR_MAPS if task.is_dense else _BOUND), ramp
        wanted = math.isfinite(self.bound) if within_classes is None else within_classes
        self.within_classes, self.split = wanted and task.is_dense and task.has_classes, context.features

    def build_discriminator(self, context: MethodContext) -> tuple[FeatureSpec, nn.Module]:
        return context.features, context.settings.create("discriminator", context.settings.disc, context.features)

    def forward(self, step: Step) -> dict[str, Tensor]:
        for_discriminator, for_encoder = self.judgements(step)
        right = (for_discriminator.source > 0).float().mean() + (for_discriminator.target <= 0).float().mean()
        step.record("discriminator_accuracy", 50 * right)
        weight = self.weight * (min(1.0, step.progress / self.ramp) if self.ramp else 1.0)
        return {
            "discriminator": self.loss.discriminator(for_discriminator),
            "adversarial": step.encoder_only(weight * self.loss.encoder(for_encoder), self.bound),
        }

    def judgements(self, step: Step) -> tuple[Judgement, Judgement]:
        """For the discriminator's loss and for the encoder's."""
        return (self.judge(*self.judged(step), step.progress),) * 2

    def judged(self, step: Step) -> tuple[Tensor, Tensor]:
        """What the discriminator sees of the source and of the target."""
        return self._within_classes(step) if self.within_classes else step.detached_features

    def _within_classes(self, step: Step) -> tuple[Tensor, Tensor]:
        """Each location's features, less the source's mean for the class that is predicted there."""
        source, target = (features.clone() for features in step.detached_features)
        maps = [self.split.as_map(features) for features in (source, target)]
        source_classes, target_classes = (
            F.interpolate(logits.detach().softmax(1), maps[0].shape[-2:], mode="bilinear")
            for logits in (step.source_logits, step.target_logits)
        )
        sums = joint(torch.einsum("nkhw,nchw->nkc", source_classes, maps[0].detach())).sum(0)
        means = sums / joint(source_classes.sum((2, 3))).sum(0).clamp_min(1e-3)[:, None]
        for own, classes in zip(maps, (source_classes, target_classes), strict=True):
            own.sub_(torch.einsum("nkhw,kc->nchw", classes, means))  # a view, whatever the features' layout
        return source, target

    def judge(self, source: Tensor, target: Tensor, progress: float) -> Judgement:
        for extra in self.extras:
            extra.progress = progress
        judgement = Judgement(
            self.discriminator(source), self.discriminator(target), self.discriminator, source, target
        )
        for extra in self.extras:
            judgement = extra.adjust(judgement)
        return judgement
