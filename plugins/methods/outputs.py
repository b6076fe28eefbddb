"""An adversary on a segmenter's output: softmax maps (Tsai et al. 2018) or entropy maps (Vu et al. 2019)."""

import math
from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor, nn

from adakit import FeatureSpec, Judgement, MethodContext, Step
from adakit_plugins.methods.adversarial import Adversarial

_WIDTH = 32  # maps of a few classes need no more


class OutputAdversarial(Adversarial):
    """Only the target's side moves the encoder, since the source's output is already held by its labels."""

    def __init__(
        self, context: MethodContext, maps: Literal["softmax", "entropy"] = "softmax", bound: PositiveFloat = 0.3
    ) -> None:
        super().__init__(context, bound)
        self.maps = maps

    def build_discriminator(self, context: MethodContext) -> tuple[FeatureSpec, nn.Module]:
        shapes = ((context.classes, _WIDTH), (_WIDTH, 2 * _WIDTH), (2 * _WIDTH, 2 * _WIDTH))
        layers = [each for shape in shapes for each in (nn.Conv2d(*shape, 3, stride=2, padding=1), nn.LeakyReLU(0.2))]
        output = FeatureSpec(tuple(context.network.output_shape), context.features.image_size)
        return output, nn.Sequential(*layers, nn.Conv2d(2 * _WIDTH, 1, 1))

    def judgements(self, step: Step) -> tuple[Judgement, Judgement]:
        source, target = self.judged(step)
        # The head lies between the encoder and these maps, and the discriminator's loss must not reach it.
        return self.judge(source, target.detach(), step.progress), self.judge(source, target, step.progress)

    def judged(self, step: Step) -> tuple[Tensor, Tensor]:
        return self._map(step.source_logits.detach()), self._map(step.detached_target_logits)

    def _map(self, logits: Tensor) -> Tensor:
        if self.maps == "softmax":
            return logits.softmax(1)
        return -logits.softmax(1) * logits.log_softmax(1) / math.log(logits.shape[1])
