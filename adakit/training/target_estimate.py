"""What a run takes the target's classes to be. Methods may learn from it, and candidates are judged by it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_SURE = 0.8  # with label smoothing, a plain case gets a probability of about 0.9
_AS_EVEN = 0.9  # a share of the classes in use


@dataclass(frozen=True)
class Estimate:
    """`probabilities` are by target row. Where the evidence is unclear, they are the unadapted model's.

    `evenness` runs from 0 to 1: how far the data bears out that the classes are about equally frequent.
    An estimate that `abstains` only repeats that model, since the target is too far from the source to say more.
    """

    probabilities: Tensor
    evenness: float
    abstains: bool = False

    @property
    def proportions(self) -> Tensor:
        counts = self.probabilities.argmax(1).bincount(minlength=self.probabilities.shape[1])
        return counts / counts.sum()

    def trusting(self, candidate: Tensor, baseline: Tensor) -> Tensor:
        """The probabilities to judge a candidate by, where the estimate comes from the unadapted model's own features.

        It then repeats that model's guesses. On an even target, a candidate that is as even may know those better.
        """
        if not self.evenness or classes_in_use(candidate) < _AS_EVEN * classes_in_use(self.probabilities):
            return self.probabilities
        is_a_guess = baseline.amax(1, keepdim=True) < _SURE
        return self.probabilities.lerp(candidate, self.evenness * is_a_guess)

    @staticmethod
    def joined(parts: Sequence["Estimate"]) -> "Estimate":
        evenness = sum(part.evenness for part in parts) / len(parts)
        return Estimate(
            torch.cat([part.probabilities for part in parts]), evenness, all(part.abstains for part in parts)
        )


def classes_in_use(probabilities: Tensor) -> float:
    """How many equally frequent classes would give the predictions' entropy. Class indices serve as well."""
    classes = probabilities.argmax(1) if probabilities.ndim > 1 else probabilities
    return float(torch.special.entr(classes.bincount() / len(classes)).sum().exp())
