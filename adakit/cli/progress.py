"""Progress on standard error: a live bar in a terminal, occasional plain lines elsewhere."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from adakit.runtime.callbacks import Callback

_SECONDS_BETWEEN_LINES = 15  # a sign of life that does not flood a log
_SHOWN = {"task": "loss {:.3f}", "discriminator_accuracy": "discriminator {:.0f}% right"}
_SMOOTHING = 0.1  # a step's share in what is shown, which would else flicker


class _Display(Callback):
    def __init__(self, bar: Progress | None) -> None:
        self.bar, self.row = bar, bar.add_task("", visible=False) if bar else None
        self.printed_at = time.monotonic()

    def on_phase(self, name: str, done: int, total: int) -> None:
        self.name, self.first, self.total, self.began = name.replace("_", " "), done, total, time.monotonic()
        self.averages: dict[str, float] = {}

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        for name in _SHOWN:
            if math.isfinite(values.get(name, math.nan)):
                average = self.averages.get(name, values[name])
                self.averages[name] = average + _SMOOTHING * (values[name] - average)

    def on_progress(self, done: int) -> None:
        now = time.monotonic()
        left = datetime.timedelta(seconds=round((now - self.began) * (self.total - done) / max(1, done - self.first)))
        status = ", ".join([f"{left} left", *(_SHOWN[name].format(value) for name, value in self.averages.items())])
        if self.bar and self.row is not None:
            self.bar.update(
                self.row, description=self.name, completed=done, total=self.total, status=status, visible=True
            )
        elif now - self.printed_at >= _SECONDS_BETWEEN_LINES or (done == self.total and self.averages):
            print(f"{self.name} {done}/{self.total}: {status}", file=sys.stderr)
            self.printed_at = now


@contextlib.contextmanager
def progress() -> Iterator[Callback]:
    if not sys.stderr.isatty():
        yield _Display(None)
        return
    columns = TextColumn("{task.description}"), BarColumn(20), MofNCompleteColumn(), TextColumn("{task.fields[status]}")
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield _Display(bar)
