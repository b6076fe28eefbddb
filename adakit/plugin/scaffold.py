"""Writes a new plugin package."""

import re
from importlib import resources
from pathlib import Path
from string import Template

from adakit.errors import InputError
from adakit.plugin.registry import HOOKS, registry

_FLAGS = {
    "task": "--task $name --source TAGS.csv --target FOLDER",
    "backbone": "--backbone $name",
    "split_points": "--backbone lenet --split $name",
    "loss": "--loss $name",
    "discriminator": "--disc $name",
    "extra": "--method adversarial --extra $name",
    "method": "--method $name",
    "dataset": "--source FOLDER --target FOLDER",
    "augmentation": "--augment $name",
    "validator": "--validator $name",
    "callback": "--callback $name",
    "engine": "--engine $name",
}
_PROJECT = """\
[build-system]
requires = ["setuptools>=64"]
build-backend = "setuptools.build_meta"

[project]
name = "adakit-$name"
version = "0.1.0"
dependencies = ["adakit"]

[project.entry-points.adakit]
$name = "$package"

[tool.setuptools]
packages = ["$package"]
"""
_REGISTRATION = """\
import adakit


@adakit.hookimpl
def $hook(register):
    # A string, so that listing plugins need not import torch.
    register("$registered", "$package.$kind:$attribute", "Describe $name here"$traits)
"""
_TRAITS_OF_A_TASK = """,
        labelling="$package.labelling:Labelling",
        metrics={"f1": "F1"},
        provides=("vectors",),
        built_as="classification",
        methods=[("adversarial",)],
    """
_TEST = """\
import adakit.testing


def test_it_keeps_the_contract():
    adakit.testing.check("$kind", "$registered")
"""
_README = """\
# $name

A plugin for adakit. The code is in `$package/$kind.py`.

```sh
pip install -e . pytest && pytest
adakit run $flags
```
"""


def write_plugin(name: str, kind: str, parent: Path) -> str:
    """Makes the folder `name`. Returns the flags of a run that uses the plugin."""
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]{0,60}[A-Za-z0-9])?", name):
        raise InputError(f"Bad name {name!r}: use letters, digits, - and _, from a letter to a letter or digit.")
    package = f"adakit_{name.lower().replace('-', '_')}"
    # Options are set by name alone, so a name must be free among all kinds.
    taken = [plugin.provider for plugin in registry().plugins if plugin.name == name]
    if taken or package == "adakit_plugins":
        raise InputError(f"The name {name!r} is taken by {taken[0] if taken else 'adakit'}. Choose another.")
    if (parent / name).exists():
        raise InputError(f"{parent / name} exists already.")
    source = _template(kind)
    values = {
        "name": name,
        "kind": kind,
        "hook": HOOKS[kind],
        "package": package,
        "attribute": "Component" if "class Component" in source else "component",
        "registered": "lenet" if kind == "split_points" else name,
        "flags": Template(_FLAGS[kind]).substitute(name=name),
        "traits": Template(_TRAITS_OF_A_TASK).substitute(package=package) if kind == "task" else "",
    }
    files = {
        "pyproject.toml": _PROJECT,
        "README.md": _README,
        f"{package}/__init__.py": _REGISTRATION,
        f"{package}/{kind}.py": source,
        f"tests/test_{package}.py": _TEST,
    }
    if kind == "task":
        files[f"{package}/labelling.py"] = _template("labelling")
    for relative, text in files.items():
        (parent / name / relative).parent.mkdir(parents=True, exist_ok=True)
        (parent / name / relative).write_text(Template(text).substitute(values), encoding="utf-8")
    return values["flags"]


def _template(name: str) -> str:
    return resources.files("adakit.plugin.templates").joinpath(f"{name}.py").read_text(encoding="utf-8")
