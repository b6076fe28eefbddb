"""The commands that train."""

import os
from collections.abc import Mapping
from typing import Any

import click

import adakit
from adakit.cli.options import given, setting_options
from adakit.cli.output import print_by_class, print_table, titled_scores
from adakit.plugin.fit import metric_titles
from adakit.plugin.registry import plugins_of
from adakit.settings import FIELDS, load_settings


@click.command()
@click.option("--config", metavar="FILE.toml", type=click.Path(), help="Settings from a file; flags override it.")
@setting_options()
def run(config: str | None, **flags: Any) -> None:
    """Train an adapted model and compare it with source only."""
    from adakit.cli.progress import progress

    if not flags["from_"]:  # a slip in the flags should not wait for torch to load
        load_settings(config, **given(flags))
    with progress() as display:
        results = adakit.run(config, callbacks=[display], **given(flags))
    _print_results(results)


@click.command()
@click.argument("run", type=click.Path())
@setting_options("plugin", "model")
def resume(run: str, plugin: tuple[str, ...], model: str | None) -> None:
    """Continue a run that was stopped."""
    from adakit.cli.progress import progress

    with progress() as display:
        results = adakit.resume(run, callbacks=[display], plugin=plugin, model=model)
    _print_results(results)


@click.command()
@click.argument("file", metavar="FILE.toml", type=click.Path())
@click.option("--out", metavar="DIR", type=click.Path(), required=True, help="Give it again to continue a sweep.")
@setting_options(*(key for key in FIELDS if key != "out"))
def sweep(file: str, out: str, **flags: Any) -> None:
    """Run a grid of settings and seeds, and tabulate it. Flags override the file's common settings."""
    from adakit.cli.progress import progress

    with progress() as display:
        summary = adakit.sweep(file, out, callbacks=[display], **given(flags))
    titles, *rows = summary.table()
    print_table(titles, rows)
    print("", *summary.conclusions(), f"The tables and plots are in {out}", sep="\n")
    if summary.failures:
        raise adakit.RunError(f"{len(summary.failures)} of the runs failed. The same command tries them again.")


def _print_results(results: Mapping[str, Any]) -> None:
    if os.environ.get("RANK", "0") != "0":  # under torchrun, one process speaks for all
        return
    adapted = results["adapted"]["candidate"]
    titles = {"source_only": "source only", adapted: f"adapted ({adapted})", "oracle": "upper bound"}
    details = {titles.get(name, f"also tried: {name}"): own for name, own in results["details"].items()}
    if teacher := results.get("teacher"):
        scores = {domain: teacher[domain] for domain in ("source", "target") if teacher[domain] is not None}
        details["the teacher"] = {domain: {results["metric"]: score} for domain, score in scores.items()}
    details = dict(sorted(details.items(), key=lambda row: row[0].startswith("also")))
    metrics = {results["metric"]: metric_titles().get(results["metric"], results["metric"])}
    minor = plugins_of("task").get(results["task"], {}).get("minor_metrics", ())
    for scores in details["source only"].values():
        metrics |= {key: title for key, title in titled_scores(scores).items() if key not in minor}
    columns = [(domain, metric) for metric in metrics for domain in ("source", "target")]
    print_table(
        ["", *(f"{domain} {metrics[metric]}" for domain, metric in columns)],
        ([title, *(own.get(domain, {}).get(metric) for domain, metric in columns)] for title, own in details.items()),
    )
    on_target = {title: own["target"] for title, own in details.items() if "target" in own and title != "the teacher"}
    print_by_class({f"target {{}}: {title}": scores for title, scores in on_target.items()})
    if stages := results.get("stages", {}).get(adapted):
        print()
        print_table(["after stage", *stages[0]], ([number, *own.values()] for number, own in enumerate(stages, 1)))
    findings = (f"{each['name']}. {each['finding']} {each['advice']}" for each in results.get("diagnoses", ()))
    print("", results["verdict"], *findings, f"The run is in {results['run']}", sep="\n")
