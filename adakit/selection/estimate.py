"""Estimates the class of each target image, and with that the class proportions, assuming nothing about them.

The constants were tuned on the pairs of benchmarks/arena.py, and on amazon to webcam with ResNet-50.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from adakit.selection.kernel import Field
from adakit.training.target_estimate import Estimate


class _Weights(NamedTuple):
    """Logits are `sharpness` times the scores, plus `baseline` times the unadapted model's log-probabilities."""

    sharpness: float
    baseline: float


_ROUNDS, _DAMPING = 15, 0.6  # undamped, two alike images can swap their classes for ever
_SUPPLE = _Weights(9.0, 0.5)  # more sharpness lets a wrong majority take over; less leaves errors in place
# With nothing to resist it, a class swallows an alike one, as a place does the next along a route. So the reading that
# is used for an uneven target holds on to the unadapted model, and has some pressure against large classes.
_FIRM = _Weights(19.0, 2.0)
# That pressure grows with the even reading's relative support, which is below this range for a target of one class.
_FIRM_PRESSURE, _VARIED_SUPPORT = (0.15, 0.55), (0.4, 0.5)
_SLOW_START = 6.0  # the first round's sharpness when neighbours vote, so that clusters are named before they harden

# The domain may favour some classes by this much, so the estimate is repeated with scores that lean either way.
_LEAN, _LEANING_PAIRS = 0.15, 4
_CLEAR_LEAD = 0.3  # over those repeats, a class needs this lead to replace the unadapted model's
# Far from the source, many classes look like one. The source must score the estimated classes this high, of 1.
_LEAST_BACKING, _LEAST_BACKING_OF_AN_ECHO = 0.3, 0.5

_EVEN_PRESSURE = 0.8  # 1 would force equal shares, which no real set has
# The even reading's support as a share of the free one's. Skewed sets stay below this range, and even ones pass it.
_EVEN_SUPPORT = (0.82, 0.9)

# Where classes form clusters, neighbours vote, and less pressure keeps a large cluster from being cut to fill a small
# class. These are the voters and the pressure to try in turn: too many voters swallow a small class whole.
_SETTLINGS, _VOTE, _SWALLOWED = ((8, 0.45), (5, 0.6)), 4.0, 1 / 3
_NEIGHBOURS = 5
# Agreement with the neighbours, beyond chance. Places along a route stay below this range, and distinct things pass it.
_CLUSTERED = (0.75, 0.9)


class _Reading(NamedTuple):
    """Probabilities by row, repeat and class. `support` is how well the other rows back each row's class."""

    probabilities: Tensor
    support: float

    @property
    def shares(self) -> Tensor:
        return self.probabilities[:, 0].mean(0)


def estimate_classes(field: Field, baseline: Tensor, is_independent: bool, firmly: bool) -> Estimate:
    """`baseline` is the unadapted model's probabilities for the field's rows.

    The field `is_independent` of that model if it comes from the source's labels and a frozen trunk's features.
    Reading `firmly` is for such a trunk's vectors, on which it was tuned.
    """
    reader = _Reader(field, baseline)
    free, even = reader.read(leaning=True), reader.read(pressure=_EVEN_PRESSURE)
    relative_support = even.support / free.support if free.support > 0 else 0.0
    evenness = _ramp(relative_support, _EVEN_SUPPORT)
    if evenness and (clustered := _ramp(reader.agreement(even), _CLUSTERED)):
        even = reader.settle(even, clustered)
    uneven = free.probabilities.mean(1)
    backing = field.scores.gather(1, uneven.argmax(1, keepdim=True)).mean() / (1 - 1 / baseline.shape[1])
    is_backed = bool(backing >= (_LEAST_BACKING if is_independent else _LEAST_BACKING_OF_AN_ECHO))
    if firmly and evenness < 1:
        least, most = _FIRM_PRESSURE
        variety = _ramp(relative_support, _VARIED_SUPPORT) if is_independent else 0.0  # an echo supports anything
        pressure = least + (most - least) * variety
        uneven = reader.read(_FIRM, leaning=True, pressure=pressure).probabilities.mean(1)
    probabilities = (uneven if is_backed else baseline).lerp(even.probabilities[:, 0], evenness)
    lead = probabilities.amax(1, keepdim=True) - probabilities.gather(1, baseline.argmax(1, keepdim=True))
    unclear = (lead > 0) & (lead < (1 - evenness) * _CLEAR_LEAD)
    return Estimate(torch.where(unclear, baseline, probabilities), evenness, not (is_backed or evenness))


class _Reader:
    """Lets each row's class settle, given the source and the classes of the other rows."""

    def __init__(self, field: Field, baseline: Tensor) -> None:
        self.field, self.classes = field, baseline.shape[1]
        self.prior = baseline.clamp_min(1e-9).log()[:, None]
        likeness = (field.directions @ field.directions.T).fill_diagonal_(-2)
        self.neighbours = likeness.topk(min(max(voters for voters, _ in _SETTLINGS), len(likeness))).indices

    def read(
        self,
        weights: _Weights = _SUPPLE,
        leaning: bool = False,
        pressure: float = 0.0,
        vote: float = 0.0,
        voters: int = 0,
    ) -> _Reading:
        """`pressure` is towards even classes, and `vote` is the say of the nearest `voters`, in logits."""
        start = self.field.scores[:, None] + (self._leans() if leaning else 0)
        first_sharpness = _SLOW_START if vote else weights.sharpness
        scores, bias, probabilities = start, torch.zeros(self.classes), None
        for sharpness in torch.linspace(first_sharpness, weights.sharpness, _ROUNDS).tolist():
            logits = weights.baseline * self.prior + sharpness * scores
            if vote and probabilities is not None:
                logits = logits + vote * probabilities[self.neighbours[:, :voters]].mean(1)
            for _ in range(2 if pressure else 0):  # the bias must keep up with the rounds
                excess = self.classes * (logits + bias).softmax(2).mean(0)
                bias = pressure * (bias - excess.clamp_min(1e-9).log())
            latest = (logits + bias).softmax(2)
            probabilities = latest if probabilities is None else probabilities.lerp(latest, _DAMPING)
            surprises = probabilities - 1 / self.classes - start
            scores = start + (self.field.coupling @ surprises.flatten(1)).view_as(start)
        assert probabilities is not None
        chosen = probabilities[:, 0].argmax(1, keepdim=True)
        return _Reading(probabilities, float(scores[:, 0].gather(1, chosen).mean()))

    def settle(self, even: _Reading, clustered: float) -> _Reading:
        """The `even` reading again, with whole clusters in one class as far as the rows are `clustered`."""
        for voters, loose in _SETTLINGS:
            pressure = _EVEN_PRESSURE + clustered * (loose - _EVEN_PRESSURE)
            settled = self.read(pressure=pressure, vote=clustered * _VOTE, voters=voters)
            if (settled.shares > _SWALLOWED * even.shares).all():
                break
        return settled

    def agreement(self, reading: _Reading) -> float:
        """Cohen's kappa between the class of a row and those of its nearest."""
        classes = reading.probabilities[:, 0].argmax(1)
        alike = float((classes[self.neighbours[:, :_NEIGHBOURS]] == classes[:, None]).float().mean())
        by_chance = float((classes.bincount() / len(classes)).square().sum())
        return (alike - by_chance) / max(1 - by_chance, 1e-9)

    def _leans(self) -> Tensor:
        """No lean first, and then pairs of opposite ones."""
        signs = torch.randn(_LEANING_PAIRS, self.classes, generator=torch.Generator().manual_seed(0)).sign()
        return _LEAN * torch.cat([torch.zeros(1, self.classes), signs, -signs])


def _ramp(value: float, ends: tuple[float, float]) -> float:
    low, high = ends
    return min(1.0, max(0.0, (value - low) / (high - low)))
