"""The commands that make a file to pass on."""

import click

import adakit
from adakit.cli.options import BASELINE, setting_options


@click.command()
@click.argument("run", type=click.Path())
@click.option("--out", metavar="FILE.onnx", type=click.Path(), required=True, help="Or FILE.pt2, for torch.export.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export there.")
@BASELINE
@setting_options("plugin", "model")
def export(run: str, out: str, overwrite: bool, baseline: bool, plugin: tuple[str, ...], model: str | None) -> None:
    """Write a run's model as one file that runs without adakit."""
    path = adakit.export(run, out, overwrite=overwrite, plugin=plugin, model=model, baseline=baseline)
    print(f"{path} is written, and agrees with the live model.")


@click.command()
@click.argument("run", type=click.Path())
def report(run: str) -> None:
    """Write a run's report.html again."""
    print(f"The report is {adakit.report(run)}")
