"""The commands about plugins."""

import inspect
import json
import re
import typing
from pathlib import Path
from typing import Any

import click

from adakit.cli.options import setting_options
from adakit.cli.output import print_table
from adakit.errors import unknown
from adakit.plugin.registry import HOOKS, Plugin, registry

_COLUMNS = ("kind", "name", "summary", "provider")


@click.command("list-plugins")
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@setting_options("plugin")
def list_plugins(name: str | None, as_json: bool, plugin: tuple[str, ...]) -> None:
    """List every component and the plugins that failed to load, or show NAME's options."""
    for file in plugin:
        registry().add_file(file)
    if name:
        _show(name, as_json)
        return
    rows = [[getattr(each, column) for column in _COLUMNS] for kind in HOOKS for each in registry().of_kind(kind)]
    rows += [["failed", entry, why, provider] for (provider, entry), why in registry().failures.items()]
    if as_json:
        print(json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows], indent=2))
    else:
        print_table(_COLUMNS, rows)


def _show(name: str, as_json: bool) -> None:
    found = [_described(each) for each in registry().plugins if each.name == name.partition(":")[0]]
    if not found:
        raise registry().with_failures(unknown("plugin", name, dict.fromkeys(each.name for each in registry().plugins)))
    if as_json:
        print(json.dumps(found, indent=2, default=repr))
        return
    for each in found:
        print(f"{each['name']} ({each['kind']}, from {each['provider']}): {each['summary']}")
        print(f"{each['help']}\n" if each["help"] else "")
        rows = [[f"{each['name']}.{own['name']}", own["type"], str(own["default"])] for own in each["options"]]
        if rows:
            print_table(["option, for --set", "type", "default"], rows)
        print("" if rows else "It has no options.\n")


def _described(plugin: Plugin) -> dict[str, Any]:
    target = plugin.load()
    options = [{"name": name, "type": _type(own), "default": own.default} for name, own in plugin.options().items()]
    own_help = inspect.cleandoc(target.__doc__ or "") if callable(target) else ""
    return {column: getattr(plugin, column) for column in _COLUMNS} | {"help": own_help, "options": options}


def _type(option: inspect.Parameter) -> str:
    def bare(kind: Any) -> str:
        origin, members = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Annotated:
            return bare(members[0])
        if origin is typing.Literal or type(None) in members:
            return " | ".join(map(repr if origin is typing.Literal else bare, members))
        return "None" if kind is type(None) else re.sub(r"\w+\.", "", inspect.formatannotation(kind))

    return bare(type(option.default) if option.annotation is option.empty else option.annotation)


@click.command("new-plugin")
@click.argument("name")
@click.option("--kind", type=click.Choice(list(HOOKS)), default="loss", show_default=True, help="What it adds.")
def new_plugin(name: str, kind: str) -> None:
    """Write an installable plugin package, with a working component and a test, in NAME/."""
    from adakit.plugin.scaffold import write_plugin

    flags = write_plugin(name, kind, Path())
    print(
        f"The {kind} {name!r} is in {name}/. Next:",
        f"pip install -e ./{name} pytest",
        f"pytest {name}",
        f"adakit run {flags}",
        sep="\n  ",
    )
