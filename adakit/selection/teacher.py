"""Whether a teacher knows the target better than its student does. If so, its labels are the estimate."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.nn import functional as F

from adakit.features.run_feeds import ScoredSet
from adakit.selection.assessor import Assessor, score_network
from adakit.selection.choice import SOURCE_ONLY
from adakit.training.target_estimate import Estimate

_COMPARED_IMAGES = 500
# Where two models agree less on the target than on the source, both have lost something. General features, adapted
# first, lose far less than a network that knows only the source. This is the student's part less the teacher's.
_LOST_BY_THE_STUDENT = 2 / 3
_SURENESS = 0.8  # of a teacher's label, which is no truth


@dataclass(frozen=True)
class Teacher:
    """Its run, and its scores there. The one on the `target` is only ever shown."""

    run: str
    source: float | None
    target: float | None

    @classmethod
    def of(cls, run: Path, results: Mapping[str, Any] | None) -> "Teacher":
        scores = results["delivered"] if results else {}
        return cls(str(run), scores.get("source"), scores.get("target"))


def teachers_estimate(teacher: Teacher, assessor: Assessor) -> Estimate | None:
    """None if the teacher is probably no better than the network as it is now, which must be source only.

    The validation images carry the teacher's labels.
    """
    task, validation, pictures = assessor.task, assessor.feeds.validation, assessor.feeds.pictures
    assert pictures is not None
    student = assessor.scores[SOURCE_ONLY].get("source", {}).get(task.metric)
    if student is not None and teacher.source is not None:
        compared = ScoredSet.of(pictures.images, validation).subset(range(min(len(validation), _COMPARED_IMAGES)))
        agreement = score_network(task, assessor.network, compared, assessor.callback).scores()[task.metric]
        agreement_lost = min(student, teacher.source) - agreement
        if teacher.source - student + _LOST_BY_THE_STUDENT * agreement_lost <= 0:
            return None
    labels = assessor.observe(validation).labels
    if not task.has_classes:
        return Estimate(labels, evenness=0.0)
    return Estimate(F.one_hot(labels.long(), task.outputs) * _SURENESS + (1 - _SURENESS) / task.outputs, evenness=0.0)
