"""What was delivered, why, and how sure that is, in plain words."""

from dataclasses import dataclass

from adakit.selection.choice import Comparison, Standing
from adakit.tasks.gains import Gain

_STRONG_EVIDENCE = 3.0  # standard errors


@dataclass(frozen=True)
class Taught:
    """The scores are on the target's test images."""

    is_trusted: bool
    teacher: float | None
    student: float | None


@dataclass(frozen=True)
class Case:
    """`candidate` is the best one, delivered or not. `tested` is its gain on the target's test images.

    `doubt` is a sentence on why those images' labels may be wrong. A run that is not `guarded` delivers the candidate
    whatever its standing.
    """

    candidate: str
    comparison: Comparison
    tested: Gain | None
    continues: bool
    named_validators: bool
    synthetic: bool
    doubt: str | None = None
    guarded: bool = True
    has_estimate: bool = True
    taught: Taught | None = None


def verdict(case: Case) -> str:
    sentences = [_delivery(case), _outcome(case)]
    if case.taught and case.taught.teacher is not None and case.taught.student is not None:
        sentences.append(f"The teacher scores {case.taught.teacher:.1f}, and its student {case.taught.student:.1f}.")
    if case.doubt:
        sentences.append(case.doubt)
    if case.synthetic:
        sentences.append("The scenes are synthetic: these scores say nothing about real images.")
    return " ".join(sentences)


def _delivery(case: Case) -> str:
    if case.comparison.is_earned:
        return f"Delivered {case.candidate}: {_reason_for(case)}."
    if not case.guarded:
        return f"Delivered {case.candidate}, since the guard is off, although {_reason_against(case)}."
    kept = "the model that it started from" if case.continues else "source only"
    return f"Delivered {kept}: {_reason_against(case)}."


def _reason_for(case: Case) -> str:
    baseline = "the model that it started from" if case.continues else "the unadapted model"
    own = case.comparison
    if own.on_labels and own.standing == Standing.BACKED_BY_LABELS:
        return (
            f"it beat {baseline} on the {own.on_labels.images:,} labelled target images, each scored without training "
            f"on it. That evidence is {_strength(own.on_labels)}"
        )
    if case.named_validators:
        return f"the chosen validators rate it above {baseline}, and nothing speaks clearly against it"
    if case.taught and case.taught.is_trusted:
        return (
            f"the teacher probably knows the target better than {baseline} does, and it has moved towards the teacher. "
            "That evidence is indirect"
        )
    return (
        f"where it differs from {baseline}, the estimate of the target's classes sides with it. That evidence is "
        f"{_strength(own.estimated)}, but indirect"
    )


def _reason_against(case: Case) -> str:
    name, standing = case.candidate, case.comparison.standing
    if standing == Standing.WORSE_BY_LABELS:
        return f"{name} did worse on the labelled target images"
    if standing == Standing.HARMS_THE_SOURCE:
        return f"{name} clearly lost accuracy on the source's test images"
    if case.taught and not case.taught.is_trusted and name == "teacher":
        return "the teacher is probably no better on the target"
    if standing == Standing.WORSE_BY_ESTIMATE:
        return f"the estimate of the target's classes sides against {name}"
    if case.named_validators:
        return f"the chosen validators rate {name} no higher"
    if not case.has_estimate:
        return f"in this task, only enough labelled target images (--target-labelled) can show that {name} is better"
    if case.comparison.abstains:
        return f"the target is too far from the source to judge {name} without labels"
    return f"the evidence that {name} is better is too thin to tell from chance"


def _strength(gain: Gain) -> str:
    return "strong" if gain.points >= _STRONG_EVIDENCE * gain.error else "weak"


def _outcome(case: Case) -> str:
    if case.tested is None:
        return "The effect on the target is unmeasured: that takes some labelled target images, as --target-test."
    low, high = case.tested.interval()
    figures = f"{case.tested.points:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
    opening = f"On the target's {case.tested.images:,} test images,"
    if case.comparison.is_earned or not case.guarded:
        effect = "adapting helped" if low > 0 else "adapting did harm" if high < 0 else "there is no measurable change"
        return f"{opening} {effect}: {figures}."
    effect = "a gain" if low > 0 else "a loss" if high < 0 else "no measurable change"
    return f"{opening} which take no part in the choice, {case.candidate} would have made {effect}: {figures}."
