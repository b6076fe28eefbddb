"""What went wrong in a run, in plain words and with the setting to change. No target label is used."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from adakit.selection.assessor import Assessor
from adakit.selection.choice import SOURCE_ONLY
from adakit.selection.evidence import Observation
from adakit.training.target_estimate import classes_in_use

# Each is far enough from a healthy run that chance does not reach it.
_WINNING_ACCURACY = 97.0  # of the discriminator, over the last fifth of the steps
_COLLAPSED_SHARE = 0.5  # of the classes that the target probably has
_LOST_CONFIDENCE = 0.4  # on the target, as a share of that on the source, both above chance


@dataclass(frozen=True)
class Symptoms:
    """The adapted candidate's logged steps, the target's probabilities, and what source only makes of the source."""

    steps: Sequence[Mapping[str, Any]]
    before: Tensor
    after: Tensor
    estimate: Tensor
    on_source: Observation | None
    has_classes: bool = True


def symptoms_of(assessor: Assessor, adapted: str, metrics: Sequence[Mapping[str, Any]]) -> Symptoms:
    steps = [line for line in metrics if line["phase"] == adapted]
    before, after = assessor.predictions[SOURCE_ONLY], assessor.predictions[adapted]
    return Symptoms(
        steps, before, after, assessor.estimate.probabilities, assessor.on_source, assessor.task.has_classes
    )


def diagnose(symptoms: Symptoms) -> list[dict[str, str]]:
    checks = [_discriminator, _collapse, _shift] if symptoms.has_classes else [_discriminator]
    found = [check(symptoms) for check in checks]
    return [dict(zip(("name", "finding", "advice"), each, strict=True)) for each in found if each]


def _discriminator(symptoms: Symptoms) -> tuple[str, str, str] | None:
    last = symptoms.steps[len(symptoms.steps) * 4 // 5 :]
    accuracies = [line["discriminator_accuracy"] for line in last if line.get("discriminator_accuracy") is not None]
    if not accuracies or (accuracy := statistics.mean(accuracies)) < _WINNING_ACCURACY:
        return None
    return (
        "The discriminator wins",
        f"At the end it still told the domains apart {accuracy:.0f}% of the time, so the features are not aligned.",
        "Raise --lambda and --set adversarial.bound, weaken it with --extra noise, or move --split later.",
    )


def _collapse(symptoms: Symptoms) -> tuple[str, str, str] | None:
    expected, used = classes_in_use(symptoms.estimate), classes_in_use(symptoms.after)
    if used >= _COLLAPSED_SHARE * expected:
        return None
    return (
        "Predictions collapse",
        f"In effect the adapted model uses {used:.1f} classes on the target, which probably has {expected:.1f}.",
        "Lower --lambda or the method's weight, or raise --warmup-steps.",
    )


def _shift(symptoms: Symptoms) -> tuple[str, str, str] | None:
    if symptoms.on_source is None:
        return None
    source, target = (float(each.amax(1).mean()) for each in (symptoms.on_source.probabilities, symptoms.before))
    chance = 1 / symptoms.before.shape[1]
    if target - chance >= _LOST_CONFIDENCE * (source - chance):
        return None
    return (
        "The shift is too large",
        f"Source only is {source:.0%} sure on the source and {target:.0%} on the target: adapting has little to go on.",
        "Add conditions in between with --via, a few labels with --target-labelled, or a stronger --backbone.",
    )
