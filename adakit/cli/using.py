"""The commands that use a delivered model."""

import json
from typing import Any

import click

import adakit
from adakit.cli.options import READING, given, setting_options
from adakit.cli.output import METRIC_TITLES, print_class_ious, print_table

_TILE = click.option("--tile", metavar="HxW", help="Segment each image in overlapping pieces of this size.")


@click.command()
@click.argument("run", type=click.Path())
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--label-map", metavar="FILE", help="A CSV of from,to rows that gives the labels the model's classes.")
@_TILE
@setting_options("free_space", "device", *READING)
def evaluate(
    run: str, paths: tuple[str, ...], as_json: bool, device: str | None, tile: str | None, **flags: Any
) -> None:
    """Score a run's model on labelled data."""
    from adakit.cli.progress import progress

    with progress() as display:
        scores = adakit.load(run, device or "auto", tile=tile, plugin=flags["plugin"]).evaluate(
            *paths, callback=display, **given(flags)
        )
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        shown = [name for name in METRIC_TITLES if name in scores]
        print_table(["images", *(METRIC_TITLES[name] for name in shown)], [[scores["images"], *map(scores.get, shown)]])
        print_class_ious({"IoU": scores})
        if "doubt" in scores:
            print(scores["doubt"])


@click.command()
@click.argument("run", type=click.Path())
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@click.option("--out", metavar="DIR", required=True, help="Where predictions.csv, or masks and overlays, go.")
@click.option("--overwrite", is_flag=True, help="Replace earlier predictions there.")
@_TILE
@setting_options("device", *READING)
def predict(
    run: str, paths: tuple[str, ...], out: str, overwrite: bool, device: str | None, tile: str | None, **flags: Any
) -> None:
    """Label images with a run's model."""
    from adakit.cli.progress import progress
    from adakit.runs.predictions import write_predictions

    with progress() as display:
        model = adakit.load(run, device or "auto", tile=tile, plugin=flags["plugin"])
        images = model.read(paths, labelled=False, callback=display, **given(flags))
        written = write_predictions(model, images, out, overwrite, display)
    print(f"Predictions for {len(images):,} images are in {written}")
