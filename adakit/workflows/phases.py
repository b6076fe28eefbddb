"""Where the weights of a run's finished phases are kept."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from adakit.model.network import Network
from adakit.runtime.callbacks import Callback
from adakit.training.loop import Trainer


def stage_name(phase: str, stage: int) -> str:
    return f"{phase} stage {stage + 1}"


class Phases(Protocol):
    callback: Callback

    def complete(self, name: str, start: Callable[[], Trainer]) -> None:
        """Train the phase that `start` sets up, or what is left of it. The network ends with its weights."""

    def restore(self, name: str) -> None:
        """Put a finished phase's weights into the network."""


class PhasesInMemory(Phases):
    """For work that writes nothing, and so cannot be resumed."""

    def __init__(self, network: Network, callback: Callback) -> None:
        self.network, self.callback = network, callback
        self._weights: dict[str, dict[str, Tensor]] = {}

    def complete(self, name: str, start: Callable[[], Trainer]) -> None:
        if name in self._weights:
            self.restore(name)
        else:
            start().run(self.callback)
            self._weights[name] = {key: each.to("cpu", copy=True) for key, each in self.network.trained_state().items()}

    def restore(self, name: str) -> None:
        self.network.load_trained_state(self._weights[name])
