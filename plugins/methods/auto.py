"""The default method: the candidates that each task's plugin names. All train from one warm-up."""

from collections.abc import Iterator, Mapping, Sequence

from adakit import plugins_of


class _ByTask(Mapping[str, Sequence[tuple[str, ...]]]):
    """Looked up on use, since tasks may be registered later. One that names none gets the paper's method."""

    def __getitem__(self, task: str) -> Sequence[tuple[str, ...]]:
        return plugins_of("task")[task].get("methods", [("adversarial",)])

    def __iter__(self) -> Iterator[str]:
        return iter(plugins_of("task"))

    def __len__(self) -> int:
        return len(plugins_of("task"))


CANDIDATES = _ByTask()
