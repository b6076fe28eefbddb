import sys
from collections.abc import Mapping

import adakit


class Component(adakit.Callback):
    """Prints the losses now and then. Parameters with defaults are options, for --set."""

    def __init__(self, every: int = 100) -> None:
        self.every = every

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        if step % self.every == 0:
            print(f"$name: {phase}, step {step}: {dict(values)}", file=sys.stderr)
