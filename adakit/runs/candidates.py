"""Which candidates a run trains, and which of them it delivers."""

from collections.abc import Mapping

from adakit.errors import InputError
from adakit.registry import registry
from adakit.settings import Settings, TaskName
from adakit.training.evidence import Evidence

SOURCE_ONLY = "source_only"


def candidates(settings: Settings, task: TaskName) -> dict[str, tuple[str, ...]]:
    """Each candidate's name and methods. Source only, which every run has, is not among them."""
    groups = [settings.method]
    for name in settings.method:
        if (plugin := registry().find("method", name)).traits.get("candidates"):
            if len(settings.method) > 1:
                raise InputError(f"The method {name!r} chooses among others, and does not combine with them.")
            groups = plugin.load()[task]
    for name in (name for group in groups for name in group):
        if task not in registry().find("method", name).traits.get("tasks", (task,)):
            raise InputError(f"The method {name!r} does not fit {task}.")
    return {"+".join(group): tuple(group) for group in groups}


def validate(settings: Settings, evidence: Evidence) -> dict[str, float]:
    return {name: float(settings.create("validator", name, evidence)) for name in settings.validator}


def ranking(validation: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Best first. A tie goes to the candidate that was trained first, which is source only."""
    return sorted(validation, key=lambda name: -sum(validation[name].values()))
