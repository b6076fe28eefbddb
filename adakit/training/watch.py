"""Reads each step's numbers off the device in arrears, and deals with steps that were not finite."""

import math
from collections.abc import Sequence

from torch import Tensor

from adakit.callbacks import Callback
from adakit.errors import RunError
from adakit.training.schedule import Phase

MAX_BAD_STEPS = 10
_STEPS_IN_ARREARS = 20


class Diverged(RunError):
    pass


class Watch:
    """A bad step never reaches the weights, but it has reached the `buffers`, which are put back here."""

    def __init__(self, phase: Phase, buffers: Sequence[Tensor]) -> None:
        self.phase, self.buffers, self.bad_steps = phase, buffers, 0
        self.pending: list[tuple[int, list[str], Tensor, Tensor]] = []
        self.good_buffers: list[Tensor] = []

    def before_step(self) -> None:
        if not self.pending:
            self.good_buffers = [buffer.clone() for buffer in self.buffers]

    def after_step(self, step: int, names: list[str], values: Tensor, sound: Tensor, callback: Callback) -> None:
        self.pending.append((step, names, values, sound))
        if values.is_cpu or len(self.pending) >= _STEPS_IN_ARREARS:
            self.catch_up(callback)

    def catch_up(self, callback: Callback) -> None:
        pending, self.pending = self.pending, []
        if not all(sound for *_, sound in pending):
            for buffer, good in zip(self.buffers, self.good_buffers, strict=True):
                buffer.copy_(good)
        for step, names, values, sound in pending:
            named = dict(zip(names, values.tolist(), strict=True))
            self.bad_steps = 0 if sound else self.bad_steps + 1
            if self.bad_steps >= min(MAX_BAD_STEPS, len(self.phase.steps)):
                raise self._diverged(step, next(name for name, value in named.items() if not math.isfinite(value)))
            callback.on_step(self.phase.name, step, named if sound else named | {"skipped": 1.0})

    def _diverged(self, step: int, term: str) -> Diverged:
        advice = "a lower --lr or --lambda, or more --warmup-steps" if self.phase.targets else "a lower --lr"
        return Diverged(
            f"Training diverged in {self.phase.name} at step {step}: the term {term!r} was not finite "
            f"{self.bad_steps} times in a row. None of those steps changed the weights. Try {advice}."
        )
