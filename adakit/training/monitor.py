"""Reads each step's numbers off the device in arrears, and deals with steps that were not finite."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from adakit.errors import RunError
from adakit.runtime.callbacks import Callback
from adakit.training.schedule import Phase

MAX_BAD_STEPS = 10  # in a row; an unlucky batch or two is no divergence
_STEPS_IN_ARREARS = 20  # so that the device is waited for only now and then


class Diverged(RunError):
    pass


class StepMonitor:
    """A bad step never reaches the weights, but it has reached the `buffers`, which are put back here.

    The device itself chooses between their old and new values, so that the next step neither waits nor is spoilt.
    """

    def __init__(self, phase: Phase, buffers: Sequence[Tensor]) -> None:
        self.phase, self.bad_steps = phase, 0
        self.pending: list[tuple[int, list[str], Tensor, Tensor]] = []
        kinds: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for buffer in buffers:
            kinds.setdefault((buffer.device, buffer.dtype), []).append(buffer)
        self.groups = list(kinds.values())  # each is handled as one vector, in a few kernels
        self.before: list[Tensor] = []

    def before_step(self) -> None:
        self.before = [_joined(group) for group in self.groups]

    def after_step(self, step: int, names: list[str], values: Tensor, sound: Tensor, callback: Callback) -> None:
        if not (sound.is_cpu and sound):  # on a CPU, looking is free
            self._undo_unless(sound)
        self.pending.append((step, names, values, sound))
        if values.is_cpu or len(self.pending) >= _STEPS_IN_ARREARS:
            self.catch_up(callback)

    @torch.no_grad()
    def _undo_unless(self, sound: Tensor) -> None:
        for group, before in zip(self.groups, self.before, strict=True):
            kept = torch.where(sound.to(before.device), _joined(group), before)
            pieces = kept.split([buffer.numel() for buffer in group])
            torch._foreach_copy_(group, [piece.view_as(buffer) for piece, buffer in zip(pieces, group, strict=True)])

    def catch_up(self, callback: Callback) -> None:
        pending, self.pending = self.pending, []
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


def _joined(buffers: Sequence[Tensor]) -> Tensor:
    return torch.cat([buffer.detach().flatten() for buffer in buffers])
