"""Runs the phases of training so that they survive being stopped at any moment."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback, Callbacks
from adakit.settings import Settings
from adakit.store.folder import MetricsLog, RunFolder
from adakit.store.shared_phases import SharedPhases
from adakit.store.snapshots import Snapshots
from adakit.training.loop import Trainer
from adakit.training.monitor import Diverged
from adakit.workflows.phases import Phases, stage_name

log = logging.getLogger("adakit")
_CHECKPOINT = "checkpoint"


class Checkpoints(Phases):
    """Each finished phase or stage leaves its weights under its name, and the unfinished one a checkpoint.

    Every process holds the same state, so only the first touches the folder.
    """

    def __init__(
        self,
        folder: RunFolder,
        network: Network,
        settings: Settings,
        callback: Callback,
        began: float,
        shared: SharedPhases | None,
    ) -> None:
        self.folder, self.network, self.interval = folder, network, settings.checkpoint_seconds
        self.began, self.shared, self.writes = began, shared, ranks.rank() == 0
        self.metrics, self.snapshots = MetricsLog(folder.metrics), Snapshots(folder.state)
        self.callback = Callbacks([callback, self.metrics] if self.writes else [])
        self.earlier_seconds, self.metrics_length, self.saved_at = 0.0, 0, time.monotonic()

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its sittings."""
        return self.earlier_seconds + time.monotonic() - self.began

    def restore(self, name: str) -> None:
        self.network.load_trained_state(ranks.from_main(lambda: self.snapshots.load(name))["network"])

    def complete(self, name: str, start: Callable[[], Trainer]) -> None:
        if state := self._load(name):
            self.network.load_trained_state(state["network"])
            return
        first_line = self.metrics_length
        if self.shared and (state := self.shared.get(name)):
            self.network.load_trained_state(state["network"])
            self.metrics.rewind(first_line)
            self.metrics.pending.append(state["metrics"])
            self._save(name, {"network": state["network"]})
            return
        self._train(self._resumed(name, start))
        if self.shared:
            lines = self.folder.metrics.read_bytes()[first_line:].decode()
            self.shared.put(name, {"network": self.network.trained_state(), "metrics": lines})

    def _resumed(self, name: str, start: Callable[[], Trainer]) -> Trainer:
        trainer, first_line = start(), self.metrics_length
        if state := self._load(_CHECKPOINT, name):
            try:
                trainer.load_state_dict(state)
            except (RuntimeError, ValueError):
                log.warning("The method's layers have changed since the run stopped, so %s starts again.", name)
                self.metrics_length = first_line
                return start()
        return trainer

    def _train(self, trainer: Trainer) -> None:
        phase = trainer.phase
        if self.writes:
            self.metrics.rewind(self.metrics_length)
        self.saved_at = time.monotonic()
        with _deferred_stop() as stop:

            def checkpoint() -> None:
                self._save(_CHECKPOINT, trainer.state_dict() | {"phase": phase.name})

            def between_steps() -> None:
                if phase.begins_stage(trainer.step):
                    ended = stage_name(phase.name, phase.stage(trainer.step - 1))
                    self._save(ended, {"network": self.network.trained_state()})
                if stop.is_set() or time.monotonic() - self.saved_at >= self.interval:
                    trainer.monitor.catch_up(self.callback)
                    checkpoint()
                if stop.is_set():
                    raise KeyboardInterrupt

            try:
                trainer.run(self.callback, between_steps)
            except Diverged:
                checkpoint()
                raise
            self._save(phase.name, {"network": self.network.trained_state()})
            if self.writes:
                self.snapshots.drop(_CHECKPOINT)
            if stop.is_set():
                raise KeyboardInterrupt

    def _save(self, name: str, state: dict[str, Any]) -> None:
        if self.writes:
            self.metrics_length = self.metrics.flush()
            self.snapshots.save(name, state | {"seconds": self.seconds, "metrics_length": self.metrics_length})
        self.saved_at = time.monotonic()

    def _load(self, name: str, phase: str | None = None) -> dict[str, Any] | None:
        state = ranks.from_main(lambda: self.snapshots.load(name) if self.snapshots.has(name) else None)
        if state is None or state.get("phase") != phase:
            return None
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
