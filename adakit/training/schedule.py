"""How long a run trains, and on what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from adakit.features.feeds import Feed
from adakit.training.method import Method

WARM_UP = "warm-up"
_EASE_IN = 0.05  # of the steps; a new optimiser's first ones are too large


@dataclass(frozen=True)
class Schedule:
    steps: int
    warmup_steps: int
    batch_size: int
    lr: float
    clip: float
    batchnorm: str
    seed: int
    accumulate: int = 1

    @property
    def after_warm_up(self) -> range:
        return range(self.warmup_steps, self.steps)

    def learning_rate(self, step: int, first: int) -> float:
        """A cosine over the whole schedule, eased in from the `first` step of a phase, whose optimiser is new."""
        ease_in = min(1.0, (step - first + 1) / max(1.0, _EASE_IN * self.steps))
        return self.lr * ease_in * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class Phase:
    """A stretch of the schedule. It sees no target image but its `targets`, which get equal shares of it in turn."""

    name: str
    steps: range
    labelled: Feed | None
    targets: Sequence[Feed] = ()
    methods: Sequence[Method] = ()

    def progress(self, step: int) -> float:
        return (step - self.steps.start) / len(self.steps)

    def stage(self, step: int) -> int:
        return (step - self.steps.start) * len(self.targets) // len(self.steps)

    def begins_stage(self, step: int) -> bool:
        return step in self.steps and self.stage(step) > self.stage(step - 1)
