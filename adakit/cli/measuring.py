"""The commands that measure a delivered model's gain and its speed."""

import json
from typing import Any

import click

import adakit
from adakit.cli.options import READING, given, setting_options
from adakit.cli.output import print_table
from adakit.plugin.fit import metric_titles

_JSON = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")


@click.command()
@click.argument("run", type=click.Path())
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@_JSON
@click.option(
    "--sheet", metavar="FILE.png", help="Draw the images that got better, and below them those that got worse."
)
@click.option("--label-map", metavar="FILE", help="A CSV of from,to rows that gives the labels the model's classes.")
@setting_options("device", "engine", "model", *READING)
def compare(run: str, paths: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Score a run's baseline and its delivered model on the same labelled data."""
    from adakit.cli.progress import progress

    with progress() as display:
        found = adakit.compare(run, *paths, callback=display, **given(flags))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    rows = {f"{metric_titles()[found['metric']]} of the set": found} | found["by_class"]
    print_table(
        ["", "baseline", "delivered", "change"],
        ([name, own["baseline"], own["delivered"], own["delivered"] - own["baseline"]] for name, own in rows.items()),
    )
    low, high = found["interval"]
    effect = "Adapting helped" if low > 0 else "Adapting did harm" if high < 0 else "There is no measurable change"
    print(f"\n{effect}: {found['difference']:+.1f} points (95% interval {low:+.1f} to {high:+.1f}).")
    if found["independent_images"] < found["images"]:
        print(f"The {found['images']:,} images follow each other, and count as {found['independent_images']:,}.")
    if found["sheet"]:
        print(
            f"{found['sheet']} shows {len(found['better'])} that got better and {len(found['worse'])} that got worse."
        )


@click.command()
@click.argument("path", metavar="RUN|FILE.onnx", type=click.Path())
@_JSON
@setting_options("device", "engine", "model", "plugin")
def bench(path: str, as_json: bool, **flags: Any) -> None:
    """Time a run's model or an exported file on this machine."""
    from adakit.cli.progress import progress

    with progress() as display:
        found = adakit.bench(path, callback=display, **given(flags))
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        titles = ["one frame, ms", "99th percentile, ms", "images a second", "MB", "frames timed"]
        print_table(titles, [list(found.values())])
