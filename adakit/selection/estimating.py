"""Shows a run's images to the unadapted network, and estimates the classes of each target from what it sees."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from adakit.data.feeds import Feed, Subset
from adakit.randomness import reseed
from adakit.selection.estimate import Estimate, estimate_classes
from adakit.selection.kernel import Labelled, SourceFit, field_without_source
from adakit.tasks import require_finite
from adakit.training.evidence import Observation, observe
from adakit.training.network import Network

# The work grows with the cube of these, and the estimate hardly gains beyond them.
_SOURCE_ROWS, _WAYPOINT_ROWS, _POOL = 2000, 1000, 3000
_MOST_VIEWS = 8
_ROWS_FOR_A_CLASS = 20  # with fewer, a sample of the source knows less than the model that trained on all of it


def classes_in_turn(labels: Sequence[int | None]) -> list[int]:
    """An order of the images in which any first few hold as many classes as they can."""
    by_class = defaultdict(list)
    for index, label in enumerate(labels):
        by_class[label].append(index)
    return [index for turn in itertools.zip_longest(*by_class.values()) for index in turn if index is not None]


class Estimator:
    """The network must keep the weights that it has now. Only the first images of a large `source` are used."""

    def __init__(self, network: Network, source: Feed | None) -> None:
        self.network, self.classes = network, network.output_shape[0]
        self.is_dense = len(network.output_shape) > 1
        self.source = source
        rows_for_a_class = _SOURCE_ROWS / self.classes
        is_sampled = source is not None and len(source) > _SOURCE_ROWS
        self.model_share = max(0.0, 1 - rows_for_a_class / _ROWS_FOR_A_CLASS) if is_sampled else 0.0

    def along(self, waypoints: Sequence[Feed], ends: Sequence[Feed], few: Feed | None = None) -> list[Estimate]:
        """An estimate for each feed. A waypoint's joins the source for the next one, and all `ends` follow the last.

        `few` are labelled target images.
        """
        if self.is_dense:  # a few thousand of the source's pixels say far less than a segmenter has learnt
            return [self._without_source(self._observe(feed)) for feed in (*waypoints, *ends)]
        known = [self._views(self.source)] if self.source else []
        if known and few:
            known.append(self._views(few))
        estimates: list[Estimate] = []
        passed: list[Labelled] = []
        for feed in waypoints:
            estimates.append(self._estimate(feed, known, passed))
            rows = self._observe(feed, _WAYPOINT_ROWS).reference
            passed = [Labelled(rows, estimates[-1].probabilities[: len(rows)].argmax(1))]
        return estimates + [self._estimate(feed, known, passed) for feed in ends]

    def _estimate(self, target: Feed, known: Sequence[Labelled], passed: Sequence[Labelled]) -> Estimate:
        columns = [torch.cat(column) for column in zip(*known, *passed, strict=True)]
        fit = SourceFit(Labelled(*columns), self.classes) if columns else None
        pools = torch.arange(len(target)).tensor_split(math.ceil(len(target) / _POOL))
        return Estimate.joined([self._of_pool(Subset(target, pool.tolist()), fit, bool(passed)) for pool in pools])

    def _of_pool(self, pool: Feed, fit: SourceFit | None, is_far: bool) -> Estimate:
        """A pool that `is_far` along a gradual path is past what the unadapted model knows."""
        seen = self._observe(pool, len(pool))
        if fit and is_far:
            field = fit.field(seen.reference)
            return estimate_classes(field, _as_probabilities(field.scores))
        # A continued model may know classes that the source which came with it lacks.
        if fit is None or not torch.isin(seen.probabilities.argmax(1), fit.classes).all():
            return self._without_source(seen)
        field = fit.field(seen.reference)
        scores = field.scores.lerp(seen.probabilities - 1 / self.classes, self.model_share)
        return estimate_classes(field._replace(scores=scores), seen.probabilities)

    def _observe(self, feed: Feed, images: int | None = None, augmented: bool = False) -> Observation:
        seen = observe(self.network, feed, images, augmented)
        require_finite(seen.probabilities)
        return seen

    def _without_source(self, seen: Observation) -> Estimate:
        return estimate_classes(field_without_source(seen.reference, seen.probabilities), seen.probabilities)

    def _views(self, feed: Feed) -> Labelled:
        """The images as they are, then augmented for as long as there is room. Repeats of a cached view are dropped."""
        reseed("views of the source")
        count = min(len(feed), _SOURCE_ROWS)
        table = torch.empty(0)
        for view in range(_MOST_VIEWS):
            is_augmented = view > 0 or count == _SOURCE_ROWS
            seen = self._observe(feed, min(count, _SOURCE_ROWS - len(table)), is_augmented)
            table = torch.cat([table, torch.cat([seen.reference, seen.labels[:, None]], 1)]).unique(dim=0)
            if len(table) == _SOURCE_ROWS:
                break
        return Labelled(table[:, :-1], table[:, -1].long())


def _as_probabilities(scores: Tensor) -> Tensor:
    positive = (scores + 1 / scores.shape[1]).clamp_min(1e-3)
    return positive / positive.sum(1, keepdim=True)
