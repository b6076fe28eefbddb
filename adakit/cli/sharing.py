"""The commands that make a file to pass on."""

from typing import Any

import click

import adakit
from adakit.cli.options import BASELINE, given, setting_options


@click.command()
@click.argument("run", type=click.Path())
@click.option("--out", metavar="FILE.onnx", type=click.Path(), required=True, help="Or FILE.pt2, for torch.export.")
@click.option("--size", metavar="HxW", help="Take one camera frame of this size. Default: any batch and size.")
@click.option("--precision", metavar="NAME", help="fp32 or fp16. Default: fp32.")
@click.option("--calibrate", metavar="PATH", help="Images to check the file on. Default: the run's target.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export there.")
@BASELINE
@setting_options("plugin", "model")
def export(run: str, out: str, **flags: Any) -> None:
    """Write a run's model as one file that runs without adakit."""
    from adakit.cli.progress import progress

    with progress() as display:
        path = adakit.export(run, out, callback=display, **given(flags))
    print(f"{path} is written, and agrees with the live model.")


@click.command()
@click.argument("run", type=click.Path())
def report(run: str) -> None:
    """Write a run's report.html again."""
    print(f"The report is {adakit.report(run)}")
