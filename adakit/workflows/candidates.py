"""Which candidates a run trains."""

from collections.abc import Iterable, Sequence

from adakit.errors import InputError
from adakit.plugin.registry import registry
from adakit.settings import Settings, TaskName

FEW_LABELS = "few_labels"


def candidates(settings: Settings, task: TaskName) -> dict[str, tuple[str, ...]]:
    """Each candidate's name and methods. Source only, which every run has, is not among them."""
    groups = [settings.method]
    for name in settings.method:
        if (plugin := registry().find("method", name)).traits.get("candidates"):
            if len(settings.method) > 1:
                raise InputError(f"The method {name!r} chooses among others, and does not combine with them.")
            offered = [*plugin.load()[task], *((tuned,) for tuned in settings.tuned_methods())]
            groups = [group for group in offered if not _misfit(group, settings, task)] or [settings.method]
    for group in groups:
        if problem := _misfit(group, settings, task):
            raise InputError(problem)
    named = {"+".join(group): tuple(group) for group in groups}
    return named | ({FEW_LABELS: ()} if settings.target_labelled else {})


def _misfit(names: Sequence[str], settings: Settings, task: TaskName) -> str | None:
    for name in names:
        traits = registry().find("method", name).traits
        if task not in traits.get("tasks", (task,)):
            return f"The method {name!r} does not fit {task}."
        if settings.from_ and not settings.source and not traits.get("source_free"):
            free = [plugin.name for plugin in registry().of_kind("method") if plugin.traits.get("source_free")]
            return f"The method {name!r} needs --source. These do not: {', '.join(free)}."
    return None


def uses_estimate(methods: Iterable[str]) -> bool:
    return any(registry().find("method", name).traits.get("uses_estimate") for name in methods)


def takes_plain_target(methods: Iterable[str], task: TaskName) -> bool:
    return all(task in registry().find("method", name).traits.get("plain_target", ()) for name in methods)
