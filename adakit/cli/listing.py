"""The commands that list split points and the cache."""

from typing import Any

import click

from adakit.cli.options import given, setting_options
from adakit.cli.output import print_table
from adakit.plugin.fit import backbone_tasks
from adakit.settings import load_settings


@click.command()
@setting_options("backbone", "task", "image_size", "set", "plugin")
def splits(**flags: Any) -> None:
    """List the places where a backbone can be split or frozen."""
    settings = load_settings(**given(flags))

    from adakit.model.backbone import build_backbone, split_points
    from adakit.model.cuts import CutPoints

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
    from adakit.files.cache import cache_usage, clear_cache

    if clear:
        clear_cache()
    print_table(["folder", "MB"], ([str(folder), size / 1e6] for folder, size in cache_usage().items()))
