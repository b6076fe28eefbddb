"""The rule that picks the model to deliver. docs/methods.md gives it in five sentences."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from adakit.tasks.gains import Gain

SOURCE_ONLY, ORACLE = "source_only", "oracle"
_TOLERATED_ON_THE_SOURCE = 5.0  # points; adapting often costs a little there


class Standing(enum.StrEnum):
    """Why a candidate may be delivered, or may not."""

    BACKED_BY_LABELS = "backed by the target's labels"
    BACKED_BY_VALIDATORS = "backed without labels"
    UNPROVEN = "not shown to be better"
    WORSE_BY_ESTIMATE = "probably worse on the target"
    WORSE_BY_LABELS = "worse on the target's labels"
    HARMS_THE_SOURCE = "much worse on the source"


@dataclass(frozen=True)
class Comparison:
    """A candidate against source only. `lead` is in the validators' points. A gain is None if nothing measures it.

    An estimate that `abstains` rules nothing out.
    """

    lead: float
    estimated: Gain
    on_source: Gain | None
    on_labels: Gain | None
    abstains: bool = False

    @property
    def standing(self) -> Standing:
        if self.on_labels and self.on_labels.least > 0:
            return Standing.BACKED_BY_LABELS
        if self.on_labels and self.on_labels.most < 0:
            return Standing.WORSE_BY_LABELS
        if self.on_source and self.on_source.most < -_TOLERATED_ON_THE_SOURCE:
            return Standing.HARMS_THE_SOURCE
        if self.estimated.most < 0 and not self.abstains:
            return Standing.WORSE_BY_ESTIMATE
        return Standing.BACKED_BY_VALIDATORS if self.lead > 0 else Standing.UNPROVEN

    @property
    def is_earned(self) -> bool:
        return self.standing in (Standing.BACKED_BY_LABELS, Standing.BACKED_BY_VALIDATORS)


def best_candidate(comparisons: Mapping[str, Comparison]) -> str:
    """Of those other than source only. A tie goes to the one that was trained first."""

    def merit(name: str) -> tuple[bool, float, float]:
        own = comparisons[name]
        return own.is_earned, max(0.0, own.on_labels.least) if own.on_labels else 0.0, own.lead

    return max(comparisons, key=merit)


def delivered_candidate(comparisons: Mapping[str, Comparison]) -> str:
    best = best_candidate(comparisons)
    return best if comparisons[best].is_earned else SOURCE_ONLY
