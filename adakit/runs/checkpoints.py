"""Runs the phases of training so that they survive being stopped at any moment."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from adakit.callbacks import Callback, Callbacks
from adakit.runs.folder import MetricsLog, RunFolder
from adakit.training.loop import Diverged, Trainer
from adakit.training.network import Network

log = logging.getLogger("adakit")
_CHECKPOINT = "checkpoint"


class Checkpoints:
    """Each finished phase leaves its weights under its name, and the unfinished one a checkpoint."""

    def __init__(self, folder: RunFolder, network: Network, interval: float, callback: Callback, began: float) -> None:
        self.folder, self.network, self.interval, self.began = folder, network, interval, began
        self.metrics = MetricsLog(folder.metrics)
        self.callback = Callbacks([callback, self.metrics])
        self.earlier_seconds, self.metrics_length, self.saved_at = 0.0, 0, time.monotonic()

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its sittings."""
        return self.earlier_seconds + time.monotonic() - self.began

    def restore(self, name: str) -> None:
        """Put a finished phase's weights into the network."""
        self.network.load_trained_state(self.folder.load_state(name)["network"])

    def complete(self, name: str, start: Callable[[], Trainer]) -> None:
        """Train the phase that `start` sets up, or what is left of it. The network ends with its weights."""
        if self.folder.has_state(name):
            self.network.load_trained_state(self._load(name)["network"])
            return
        trainer = start()
        if self.folder.has_state(_CHECKPOINT) and (state := self._load(_CHECKPOINT))["phase"] == name:
            trainer.load_state_dict(state)
            del state
        self.metrics.rewind(self.metrics_length)
        self.saved_at = time.monotonic()
        with _deferred_stop() as stop:

            def checkpoint() -> None:
                self._save(_CHECKPOINT, trainer.state_dict() | {"phase": name})

            def between_steps() -> None:
                if stop.is_set() or time.monotonic() - self.saved_at >= self.interval:
                    checkpoint()
                if stop.is_set():
                    raise KeyboardInterrupt

            try:
                trainer.run(self.callback, between_steps)
            except Diverged:
                checkpoint()
                raise
            self._save(name, {"network": self.network.trained_state()})
            self.folder.drop_state(_CHECKPOINT)
            if stop.is_set():
                raise KeyboardInterrupt

    def _save(self, name: str, state: dict[str, Any]) -> None:
        self.metrics_length = self.metrics.flush()
        self.folder.save_state(name, state | {"seconds": self.seconds, "metrics_length": self.metrics_length})
        self.saved_at = time.monotonic()

    def _load(self, name: str) -> dict[str, Any]:
        state = self.folder.load_state(name)
        self.earlier_seconds = max(self.earlier_seconds, state["seconds"])
        self.metrics_length = max(self.metrics_length, state["metrics_length"])
        return state


@contextlib.contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the step can end and be saved. A second one stops at once."""
    stop = threading.Event()

    def request_stop(_signal: int, _frame: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, request_stop))
        yield stop
