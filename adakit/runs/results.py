"""results.json, and what it means in plain words."""

from collections.abc import Mapping
from typing import Any

from adakit.registry import registry
from adakit.runs.candidates import SOURCE_ONLY, ranking
from adakit.runs.folder import FORMAT
from adakit.tasks import Task

ORACLE = "oracle"
_NOISE = 1.0


def summarise(
    task: Task,
    scores: Mapping[str, Mapping[str, Any]],
    validation: Mapping[str, Mapping[str, float]],
    **facts: Any,
) -> dict[str, Any]:
    """`scores` are by phase and domain, and choose nothing: the ranking comes from `validation` alone."""
    rows = {
        name: {domain: own[domain][task.metric] if domain in own else None for domain in ("source", "target")}
        for name, own in scores.items()
    }
    ranked = ranking(validation)
    adapted = next(name for name in ranked if name != SOURCE_ONLY)
    results = {
        "format": FORMAT,
        "task": task.name,
        "metric": task.metric,
        "source_only": rows[SOURCE_ONLY],
        "adapted": rows[adapted] | {"candidate": adapted},
        "delivered": rows[ranked[0]] | {"candidate": ranked[0]},
        "oracle": rows.get(ORACLE),
        "candidates": {name: rows[name] | {"validators": validation[name]} for name in validation},
        "details": scores,
        **facts,
    }
    return results | {"verdict": f"{_choice(results)} {_outcome(results)}"}


def _choice(results: Mapping[str, Any]) -> str:
    adapted = results["adapted"]["candidate"]
    own, baseline = (results["candidates"][name]["validators"] for name in (adapted, SOURCE_ONLY))
    margins = {name: own[name] - baseline[name] for name in own if own[name] != baseline[name]}
    kept, reason = results["delivered"]["candidate"] == SOURCE_ONLY, "."
    if margins:
        decisive = registry().find("validator", (min if kept else max)(margins, key=margins.__getitem__))
        points = ", ".join(f"{name} {margin:+.1f}" for name, margin in margins.items())
        words = decisive.summary[:1].lower() + decisive.summary[1:] or decisive.name
        reason = f" ({points}). What counted most: {words}."
    baseline_name = "the model that it started from" if results["continues"] else "source only"
    if kept:
        return f"Delivered {baseline_name}: without target labels, the validators rate {adapted} no higher{reason}"
    return f"Delivered {adapted}: without target labels, the validators rate it above {baseline_name}{reason}"


def _outcome(results: Mapping[str, Any]) -> str:
    before, after = results["source_only"]["target"], results["adapted"]["target"]
    if before is None:
        text = "Whether adapting helped is unmeasured: that takes some labelled target images, as --target-test."
    else:
        effect = (
            "made no clear difference" if abs(after - before) < _NOISE else "helped" if after > before else "did harm"
        )
        text = f"On the target's test images, adapting {effect}: {after - before:+.1f} points in this one run."
    if results["synthetic"]:
        text += " The scenes are synthetic: these scores say nothing about real images."
    return text
