"""The outcome of a run, as results.json holds it."""

import dataclasses
from typing import Any

from adakit.selection.assessor import Assessor
from adakit.selection.choice import ORACLE, SOURCE_ONLY, best_candidate, delivered_candidate
from adakit.selection.teacher import Teacher
from adakit.selection.verdict import Case, Taught, verdict


def summarise(
    assessor: Assessor, continues: bool, synthetic: bool = False, teacher: Teacher | None = None
) -> dict[str, Any]:
    """The choice is made from the comparisons alone, which hold no score on the target's test images.

    A run `continues` if its baseline is a model that it was given.
    """
    settings, task = assessor.settings, assessor.task
    comparisons = {name: assessor.comparison(name) for name in assessor.validation if name != SOURCE_ONLY}
    adapted = best_candidate(comparisons)
    delivered = delivered_candidate(comparisons) if settings.guard else adapted
    tested, test = assessor.measured_gain(adapted, "target"), assessor.scorers[delivered].get("target")
    rows = {
        name: {domain: own[domain][task.metric] if domain in own else None for domain in ("source", "target")}
        for name, own in assessor.scores.items()
    }
    case = Case(
        adapted,
        comparisons[adapted],
        tested,
        continues,
        named_validators=settings.validator != type(settings).validator,
        synthetic=synthetic,
        doubt=test.doubt() if test else None,
        guarded=settings.guard,
        has_estimate=task.has_classes or assessor.trusts_teacher,
        taught=Taught(assessor.trusts_teacher, teacher.target, rows[adapted]["target"]) if teacher else None,
    )
    candidates = {name: rows[name] | {"validators": points} for name, points in assessor.validation.items()}
    for name, comparison in comparisons.items():
        candidates[name]["standing"] = comparison.standing.value
    return {
        "task": task.name,
        "metric": task.metric,
        "source_only": rows[SOURCE_ONLY],
        "adapted": rows[adapted] | {"candidate": adapted},
        "delivered": rows[delivered] | {"candidate": delivered},
        "oracle": rows.get(ORACLE),
        "teacher": teacher and dataclasses.asdict(teacher) | {"trusted": assessor.trusts_teacher},
        "gain": {"points": tested.points, "interval": list(tested.interval())} if tested else None,
        "proportions": _proportions(assessor),
        "candidates": candidates,
        "details": assessor.scores,
        "stages": assessor.stages(),
        "synthetic": synthetic,
        "verdict": verdict(case),
    }


def _proportions(assessor: Assessor) -> dict[str, float] | None:
    if not assessor.task.has_classes:
        return None
    return dict(zip(assessor.task.classes.names, assessor.estimate.proportions.tolist(), strict=True))
