"""Observers of a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class Callback:
    def on_start(self, folder: Path) -> None:
        """The input is accepted, and the run begins or resumes in this folder."""

    def on_phase(self, name: str, done: int, total: int) -> None:
        """Some work begins or resumes: checking files, caching features, training or scoring."""

    def on_progress(self, done: int) -> None:
        """The current phase has come this far."""

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        """A training step has ended, with these losses and records."""

    def on_finish(self, results: Mapping[str, Any]) -> None:
        """The run folder is complete; `results` is what results.json holds."""

    def on_end(self) -> None:
        """The last call, however the work has ended: the place to close what `on_start` opened."""


class Callbacks(Callback):
    def __init__(self, members: Sequence[Callback] = ()) -> None:
        self.members = list(members)

    def on_start(self, folder: Path) -> None:
        for member in self.members:
            member.on_start(folder)

    def on_phase(self, name: str, done: int, total: int) -> None:
        for member in self.members:
            member.on_phase(name, done, total)

    def on_progress(self, done: int) -> None:
        for member in self.members:
            member.on_progress(done)

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        for member in self.members:
            member.on_step(phase, step, values)

    def on_finish(self, results: Mapping[str, Any]) -> None:
        for member in self.members:
            member.on_finish(results)

    def on_end(self) -> None:
        for member in self.members:
            member.on_end()


def tracked(items: Iterable[T], name: str, total: int, callback: Callback) -> Iterator[T]:
    """`items`, reported as a phase."""
    callback.on_phase(name, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        callback.on_progress(done)
