"""The commands that train."""

from collections.abc import Mapping
from typing import Any

import click

import adakit
from adakit.cli.options import given, setting_options
from adakit.cli.output import METRIC_TITLES, print_class_ious, print_table
from adakit.settings import load_settings


@click.command()
@click.option("--config", metavar="FILE.toml", help="Settings from a file; flags override it.")
@setting_options()
def run(config: str | None, **flags: Any) -> None:
    """Train an adapted model and compare it with source only."""
    from adakit.cli.progress import progress

    load_settings(config, **given(flags))  # a slip in the flags should not wait for torch to load
    with progress() as display:
        results = adakit.run(config, callbacks=[display], **given(flags))
    _print_results(results)


@click.command()
@click.argument("run")
def resume(run: str) -> None:
    """Continue a run that was stopped."""
    from adakit.cli.progress import progress

    with progress() as display:
        results = adakit.resume(run, callbacks=[display])
    _print_results(results)


def _print_results(results: Mapping[str, Any]) -> None:
    adapted = results["adapted"]["candidate"]
    titles = {"source_only": "source only", adapted: f"adapted ({adapted})", "oracle": "upper bound"}
    details = {titles.get(name, f"also tried: {name}"): own for name, own in results["details"].items()}
    details = dict(sorted(details.items(), key=lambda row: row[0].startswith("also")))
    with_free_space = any("mean_average_precision" in scores for scores in details["source only"].values())
    metrics = [results["metric"], *(["mean_average_precision"] if with_free_space else [])]
    columns = [(domain, metric) for metric in metrics for domain in ("source", "target")]
    print_table(
        ["", *(f"{domain} {METRIC_TITLES[metric]}" for domain, metric in columns)],
        ([title, *(own.get(domain, {}).get(metric) for domain, metric in columns)] for title, own in details.items()),
    )
    print_class_ious({f"target IoU: {title}": own["target"] for title, own in details.items() if "target" in own})
    print(f"\n{results['verdict']}\nThe run is in {results['run']}")
