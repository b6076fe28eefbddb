"""The commands that list what is installed or stored."""

import json
from typing import Any

import click

from adakit.cli.options import given, setting_options
from adakit.cli.output import print_table
from adakit.registry import HOOKS, registry
from adakit.settings import load_settings

_COLUMNS = ("kind", "name", "summary", "provider")


@click.command("list-plugins")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def list_plugins(as_json: bool) -> None:
    """List every component, and plugins that failed to load."""
    rows = [[getattr(plugin, column) for column in _COLUMNS] for kind in HOOKS for plugin in registry().of_kind(kind)]
    rows += [["failed", entry, why, provider] for (provider, entry), why in registry().failures.items()]
    if as_json:
        print(json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows], indent=2))
    else:
        print_table(_COLUMNS, rows)


@click.command()
@setting_options("backbone", "task", "image_size", "set")
def splits(**flags: Any) -> None:
    """List the places where a backbone can be split or frozen."""
    settings = load_settings(**given(flags))

    from adakit.backbone import backbone_tasks, build_backbone, split_points
    from adakit.training.cuts import CutPoints

    task = settings.task or backbone_tasks(settings.backbone)[0]
    backbone = build_backbone(settings.backbone, settings.set, classes=2, task=task, image_size=settings.size)
    points = CutPoints(backbone.model, split_points(settings.backbone, backbone), backbone.example(1))
    print_table(
        ["name", "module", "features at {}x{}".format(*backbone.preprocessing.size), ""],
        (
            [name, path, "x".join(map(str, points.shapes[path])), "default" if name == backbone.splits[0] else ""]
            for name, path in points.named.items()
        ),
    )


@click.command()
@click.option("--clear", is_flag=True, help="Delete it all. Runs and models are not affected.")
def cache(clear: bool) -> None:
    """Show or clear the cache of file checks and frozen features."""
    from adakit.cache import cache_usage, clear_cache

    if clear:
        clear_cache()
    print_table(["folder", "MB"], ([str(folder), size / 1e6] for folder, size in cache_usage().items()))
