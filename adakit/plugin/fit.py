"""Which plugins go with which task. It reads only traits, and so loads nothing."""

from collections.abc import Mapping
from typing import Any

from adakit.plugin.registry import Plugin, registry


def task_traits(task: str) -> Mapping[str, Any]:
    return registry().find("task", task).traits


def provides(task: str, *kinds: str) -> bool:
    """Whether the task's outputs are of all these kinds: "classes", "vectors" or "maps"."""
    return set(kinds) <= set(task_traits(task).get("provides", ()))


def base_tasks() -> list[str]:
    """Those that backbones are built for, and that labels are taken for when nobody names a task. Built-ins first."""
    own = [plugin for plugin in registry().of_kind("task") if "built_as" not in plugin.traits]
    return [plugin.name for plugin in sorted(own, key=lambda plugin: plugin.provider != "adakit")]


def fits(plugin: Plugin, task: str) -> bool:
    """Of a method or validator, which may state what it `needs` or list its `tasks`."""
    is_listed = task in plugin.traits.get("tasks", (task,))
    return is_listed and provides(task, *plugin.traits.get("needs", ()))


def backbone_tasks(backbone: str) -> list[str]:
    """Those that the backbone's factory can be asked for, the usual one first."""
    return list(registry().find("backbone", backbone).traits.get("tasks", base_tasks()))


def metric_titles(task: str | None = None) -> dict[str, str]:
    """How scores are headed, the main one first. Without a task, those of every task."""
    tasks = [plugin for plugin in registry().of_kind("task") if task in (None, plugin.name)]
    return {key: title for plugin in tasks for key, title in plugin.traits["metrics"].items()}
