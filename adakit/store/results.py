"""What results.json holds."""

from typing import Any

from adakit.data.doubts import doubt_about_ids
from adakit.selection.assessor import Assessor
from adakit.selection.choice import SOURCE_ONLY, best_candidate, delivered_candidate
from adakit.selection.verdict import Case, verdict
from adakit.settings import Settings
from adakit.store.folder import FORMAT
from adakit.tasks import Task

ORACLE = "oracle"


def summarise(task: Task, assessor: Assessor) -> dict[str, Any]:
    """The choice is made from the comparisons alone, which hold no score on the target's test images."""
    settings, data = assessor.settings, assessor.data
    comparisons = {name: assessor.comparison(name) for name in assessor.validation if name != SOURCE_ONLY}
    adapted, delivered = best_candidate(comparisons), delivered_candidate(comparisons)
    tested = assessor.measured_gain(adapted, "target")
    test = assessor.scorers[delivered].get("target")
    case = Case(
        adapted, comparisons[adapted], tested, continues=bool(settings.from_),
        named_validators=settings.validator != Settings.validator, synthetic=data.synthetic,
        doubt=doubt_about_ids(test.pairs, data.classes.names) if test else None,
    )  # fmt: skip
    rows = {
        name: {domain: own[domain][task.metric] if domain in own else None for domain in ("source", "target")}
        for name, own in assessor.scores.items()
    }
    candidates = {name: rows[name] | {"validators": points} for name, points in assessor.validation.items()}
    for name, comparison in comparisons.items():
        candidates[name]["standing"] = comparison.standing.value
    return {
        "format": FORMAT,
        "task": task.name,
        "metric": task.metric,
        "source_only": rows[SOURCE_ONLY],
        "adapted": rows[adapted] | {"candidate": adapted},
        "delivered": rows[delivered] | {"candidate": delivered},
        "oracle": rows.get(ORACLE),
        "gain": {"points": tested.points, "interval": list(tested.interval())} if tested else None,
        "proportions": dict(zip(data.classes.names, assessor.estimate.proportions.tolist(), strict=True)),
        "candidates": candidates,
        "details": assessor.scores,
        "stages": assessor.stages(),
        "continues": settings.from_,
        "synthetic": data.synthetic,
        "skipped": data.skipped,
        "verdict": verdict(case),
    }
