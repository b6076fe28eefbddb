"""Writes api.md from the docstrings of everything that `adakit` exports. Usage: python docs/make_api.py"""

import inspect
from pathlib import Path

import adakit
import adakit.testing

PAGE = Path(__file__).with_name("api.md")
OPENING = """\
# API reference

Everything that `import adakit` gives, by the stage that defines it. [Python](python.md) and [Plugins](plugins.md) show
it in use. `docs/make_api.py` writes this page from the docstrings.
"""
STAGES = {
    "workflows": "Running",
    "inference": "Using a model",
    "reporting": "Reports",
    "errors": "Errors",
    "plugin": "Registering plugins",
    "testing": "Testing plugins",
    "tasks": "Tasks",
    "data": "Readers and labels",
    "labels": "Class names",
    "pictures": "Pictures",
    "files": "Text files",
    "model": "Backbones and networks",
    "engines": "Engines",
    "features": "Feeds",
    "training": "Methods",
    "selection": "Validators",
    "runtime": "Callbacks and devices",
}


def signature(name: str, target: object) -> str:
    """Names and defaults alone: the types are in the source, and how they print depends on the Python version."""
    if isinstance(target, property) or not callable(target) or getattr(target, "_is_protocol", False):
        return name
    if inspect.isclass(target) and not inspect.isfunction(vars(target).get("__init__")):
        return name + (f"({', '.join(target._fields)})" if hasattr(target, "_fields") else "")
    found = inspect.signature(target)

    def shown(parameter: inspect.Parameter) -> inspect.Parameter:
        is_plain = parameter.default is parameter.empty or isinstance(
            parameter.default, int | float | str | tuple | None
        )
        return parameter.replace(annotation=parameter.empty, default=parameter.default if is_plain else ...)

    bare = [shown(each) for each in found.parameters.values() if each.name != "self"]
    return name + str(found.replace(parameters=bare, return_annotation=found.empty)).replace("Ellipsis", "...")


def own_doc(target: object) -> str:
    text = inspect.cleandoc(target.__doc__ or "")
    is_generated = inspect.isclass(target) and text.startswith(f"{target.__name__}(")
    return "" if is_generated else text


def entry(name: str, target: object) -> str:
    lines = [f"### `{signature(name, target)}`", own_doc(target)]
    members = vars(target).items() if inspect.isclass(target) else ()
    documented = [
        f"- `{signature(member, value)}`" + (": " + " ".join(own_doc(value).split()) if own_doc(value) else "")
        for member, value in members
        if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property))
    ]
    return "\n\n".join(filter(None, [*lines, "\n".join(documented)]))


def page() -> str:
    exported = {name: getattr(adakit, name) for name in adakit.__all__ if name != "testing"}
    exported |= {f"testing.{name}": getattr(adakit.testing, name) for name in adakit.testing.__all__}
    by_stage: dict[str, list[str]] = {stage: [] for stage in STAGES}
    others = []
    for name, target in sorted(exported.items(), key=lambda pair: pair[0].lower()):
        if (inspect.isclass(target) or inspect.isfunction(target)) and target.__module__.startswith("adakit."):
            by_stage[target.__module__.split(".")[1]].append(entry(name, target))
        else:
            others.append(f"`{name}`")
    sections = [f"## {STAGES[stage]}\n\n" + "\n\n".join(entries) for stage, entries in by_stage.items()]
    return "\n".join([OPENING, "\n\n".join([*sections, f"## Constants and aliases\n\n{', '.join(others)}"]), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
