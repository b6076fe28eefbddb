"""Wulfmeier, Bewley and Posner 2017: train the encoder to confuse a domain discriminator."""

from typing import Annotated

from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from adakit import Extra, FeatureSpec, Judgement, Method, MethodContext, Step

_DEFAULT_BOUNDS = {"classification": 1.0, "segmentation": 0.1}


class Adversarial(Method):
    """`bound` caps the adversarial gradient at that multiple of the task's; the weight rises over the first `ramp`
    of the adapting steps. With `bound=inf` and `ramp=0` this is the paper's fixed weight.
    """

    def __init__(
        self,
        context: MethodContext,
        bound: PositiveFloat | None = None,
        ramp: Annotated[float, Field(ge=0, le=1)] = 0.2,
    ) -> None:
        super().__init__()
        settings = context.settings
        self.loss = settings.create("loss", settings.loss)
        features, self.discriminator = self.build_discriminator(context)
        for name in settings.extra:
            self.discriminator = settings.create("extra", name, self.discriminator, features)
        self.extras = [module for module in self.discriminator.modules() if isinstance(module, Extra)]
        self.weight = self.loss.weight if settings.lambda_ is None else settings.lambda_
        self.bound, self.ramp = bound or _DEFAULT_BOUNDS[context.task], ramp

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
        return step.detached_features

    def judge(self, source: Tensor, target: Tensor, progress: float) -> Judgement:
        for extra in self.extras:
            extra.progress = progress
        judgement = Judgement(
            self.discriminator(source), self.discriminator(target), self.discriminator, source, target
        )
        for extra in self.extras:
            judgement = extra.adjust(judgement)
        return judgement
