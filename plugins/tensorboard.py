"""Logs every step for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adakit import Callback, require


class TensorBoard(Callback):
    def __init__(self) -> None:
        self.writers = require("torch.utils.tensorboard", "tensorboard", "--callback tensorboard")
        self.writer: Any = None

    def on_start(self, folder: Path) -> None:
        self.writer = self.writers.SummaryWriter(str(folder / "tensorboard"), flush_secs=10)

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{name}/{phase}", value, step)

    def on_end(self) -> None:
        if self.writer:
            self.writer.close()
