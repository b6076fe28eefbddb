"""The commands that use a delivered model."""

import json
from typing import Any

import click

import adakit
from adakit.cli.options import BASELINE, READING, given, setting_options
from adakit.cli.output import print_by_class, print_table, titled_scores

_TILE = click.option("--tile", metavar="HxW", help="Segment each image in overlapping pieces of this size.")
_OF_THE_MODEL = ("device", "tile", "engine", "plugin", "model", "baseline")


def _load(run: str, flags: dict[str, Any]) -> "tuple[adakit.Model, dict[str, Any]]":
    """The model, and the flags that are left for reading images."""
    model = adakit.load(run, **{name: value for name, value in flags.items() if name in _OF_THE_MODEL})
    return model, {name: value for name, value in flags.items() if name not in _OF_THE_MODEL}


@click.command()
@click.argument("run", type=click.Path())
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--label-map", metavar="FILE", help="A CSV of from,to rows that gives the labels the model's classes.")
@_TILE
@BASELINE
@setting_options("free_space", "device", "engine", "model", *READING)
def evaluate(run: str, paths: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Score a run's model on labelled data."""
    from adakit.cli.progress import progress

    with progress() as display:
        model, reading = _load(run, given(flags))
        scores = model.evaluate(*paths, callback=display, **reading)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        shown = titled_scores(scores)
        print_table(["images", *shown.values()], [[scores["images"], *map(scores.get, shown)]])
        print_by_class({"{}": scores})
        if "doubt" in scores:
            print(scores["doubt"])


@click.command()
@click.argument("run", type=click.Path())
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@click.option("--out", metavar="DIR", required=True, help="Where predictions.csv, or masks and overlays, go.")
@click.option("--probabilities", is_flag=True, help="Also write each class's probability.")
@click.option("--overwrite", is_flag=True, help="Replace earlier predictions there.")
@_TILE
@BASELINE
@setting_options("device", "engine", "model", *READING)
def predict(run: str, paths: tuple[str, ...], out: str, overwrite: bool, probabilities: bool, **flags: Any) -> None:
    """Label images with a run's model."""
    from adakit.cli.progress import progress

    with progress() as display:
        model, reading = _load(run, given(flags))
        images = model.read(paths, labelled=False, callback=display, **reading)
        written = model.write_predictions(images, out, overwrite, display, probabilities)
    print(f"Predictions for {len(images):,} images are in {written}")
