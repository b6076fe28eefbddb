import numpy as np
from torch import Tensor
from torch.nn import functional as F

import adakit


class Component(adakit.Task):
    """Any number of tags an image, each with its own logit. Parameters with defaults are options, for --set."""

    exported_names = ("logits", "probabilities")

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, targets)

    def rows(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def scorer(self) -> adakit.Scorer:
        return F1(self.metric)


class F1(adakit.Scorer):
    def tally(self, outputs: Tensor, truth: Tensor) -> list[int]:
        found, true = outputs.cpu() > 0, truth > 0
        return [int((found & true).sum()), int(found.sum() + true.sum())]

    def metric_of(self, totals: np.ndarray) -> np.ndarray:
        return 200 * totals[:, 0] / totals[:, 1].clip(min=1)
