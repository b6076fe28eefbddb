"""What an engine plugin is asked, and what it answers."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adakit.kernels.convolutions import FastConvolutions
from adakit.runtime.devices import uses_fast_convolutions

Forward = Callable[[Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Workload:
    """`network` is in evaluation mode, and maps a batch like `example` to a tuple of tensors with a row an image.

    `operations` are the floating-point operations for one image, and `convolution_share` of them are in convolutions.
    With `full_precision`, the user has ruled out anything less than fp32.
    """

    network: nn.Module
    example: Tensor
    operations: int
    convolution_share: float
    full_precision: bool = False

    @property
    def device(self) -> torch.device:
        return self.example.device

    def fast_convolutions(self) -> contextlib.AbstractContextManager:
        """Inside it, torch's layers use adakit's own convolutions where those are faster."""
        precision = "fp32" if self.full_precision else "auto"
        return FastConvolutions() if uses_fast_convolutions(precision, self.device) else contextlib.nullcontext()

    def speedup(self, of_matrices: float, of_convolutions: float) -> float:
        """The whole network's, from those of its two kinds of work."""
        return 1 / ((1 - self.convolution_share) / of_matrices + self.convolution_share / of_convolutions)


@dataclass(frozen=True)
class Forecast:
    """`speedup` is over plain torch in fp32. An engine that is `reduced` computes with fewer bits than that."""

    setup_seconds: float
    speedup: float
    reduced: bool = False


class Engine:
    def forecast(self, work: Workload) -> Forecast:
        """What to expect, without doing any of the work. Raise `InputError` to say why the engine cannot be used.

        Do not time anything here: the same run on the same machine must choose the same engine.
        """
        raise NotImplementedError

    def prepare(self, work: Workload) -> Forward:
        """A function that computes what `work.network` does, for batches of any length. Leave the network as it is."""
        raise NotImplementedError
