"""Puts a run's files together as one self-contained page."""

import base64
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from adakit.errors import InputError
from adakit.files.ownership import writing
from adakit.pictures.overlays import class_colours
from adakit.plugin.fit import metric_titles
from adakit.reporting import plots
from adakit.store.folder import RunFolder, read_versioned

_CURVES = {
    "task": "Task loss on the labelled images",
    "discriminator_accuracy": "Discriminator accuracy: 50% is fully confused, 100% not at all",
    "gradient_ratio": "Adversarial gradient at the split, as a multiple of the task's",
}
_MOMENTS = ("before", "after")


def report(run: str | os.PathLike[str]) -> Path:
    """Write a finished run's report.html again, from its folder alone, and return the path."""
    folder = RunFolder(Path(run))
    folder.require_finished(folder.results)
    folder.begin_ledgers()
    try:
        return write_report(folder, read_versioned(folder.results))
    except (KeyError, IndexError, TypeError, jinja2.UndefinedError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"A file in {run} is damaged ({error!r}).") from error


def write_report(folder: RunFolder, results: Mapping[str, Any]) -> Path:
    samples = read_versioned(folder.samples) if folder.samples.exists() else None
    metrics, settings = folder.read_metrics(), tomllib.loads(folder.config.read_text(encoding="utf-8"))
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pages.filters["score"] = lambda value: f"{value:.1f}" if isinstance(value, int | float) else "-"
    page = pages.get_template("report.html.jinja").render(
        results=results,
        titles=metric_titles(),
        settings=settings,
        samples=samples,
        curves={title: drawn for key, title in _CURVES.items() if (drawn := plots.curve(metrics, key))},
        **(_drawings(samples, has_classes=results.get("proportions", {}) is not None) if samples else {}),
    )
    with writing(folder.report) as stream:
        stream.write(page.encode(errors="backslashreplace"))
    return folder.report


def _drawings(samples: Mapping[str, Any], has_classes: bool) -> dict[str, Any]:
    names, moments = samples["classes"], [samples[moment] for moment in _MOMENTS]
    has_captions = not isinstance(moments[0]["predictions"][0], str)  # else they are pictures
    return {
        "by_domain": [plots.scatter(each["points"], len(names), by_class=False) for each in moments],
        "by_class": [plots.scatter(each["points"], len(names), by_class=True) for each in moments if has_classes],
        "confusion": [plots.confusion(each["confusion"], names) for each in moments if has_captions],
        "captions": [[_caption(own, names) for own in each["predictions"]] for each in moments if has_captions],
        "colours": ["#" + colour.tobytes().hex() for colour in class_colours(len(names))],
    }


def _caption(prediction: Any, names: Sequence[str]) -> str:
    if isinstance(prediction, Mapping):
        return prediction["caption"]
    index, confidence = prediction  # as 0.3.0 saved it
    return f"{names[index]}, {confidence:.0%}"
