"""Flags made from the definitions in `Settings`."""

import functools
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from adakit.plugin.registry import registry
from adakit.settings import FIELDS, is_repeatable

READING = ("bit_depth", "skip_unreadable", "workers", "set", "plugin")  # of every command that reads images
BASELINE = click.option("--baseline", is_flag=True, help="Take the unadapted model in place of the delivered one.")
_KINDS = {"disc": "discriminator", "augment": "augmentation"}


def setting_options(*keys: str) -> Callable[[Any], Any]:
    """Adds a flag for each of these settings, or for all. Values stay text here; `load_settings` checks them."""

    def decorate(command: Any) -> Any:
        for key in reversed(keys or list(FIELDS)):
            definition, flag = FIELDS[key], key.replace("_", "-")
            help_text, default = definition.metadata["help"], definition.default
            if definition.type in (bool, bool | None):
                option = click.option(f"--{flag}/--no-{flag}", definition.name, default=None, help=help_text)
            else:
                if isinstance(default, str | int | float | tuple) and default != ():
                    help_text += f" Default: {', '.join(default) if isinstance(default, tuple) else default}."
                metavar, multiple = definition.metadata["metavar"], is_repeatable(definition)
                option = click.option(
                    f"--{flag}",
                    definition.name,
                    metavar=metavar,
                    multiple=multiple,
                    help=help_text,
                    shell_complete=functools.partial(_complete, key),
                )
            command = option(command)
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed."""
    return {name: value for name, value in flags.items() if value is not None and value != ()}


def _complete(key: str, _context: click.Context, _option: click.Parameter, typed: str) -> list[CompletionItem]:
    if FIELDS[key].metadata.get("path"):
        return [CompletionItem(typed, type="file")]
    plugins = registry().of_kind(_KINDS.get(key, key))
    return [CompletionItem(each.name, help=each.summary) for each in plugins if each.name.startswith(typed)]
