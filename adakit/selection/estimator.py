"""Shows a run's images to the unadapted network, and estimates the classes of each target from what it sees."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from adakit.features.feeds import Feed, Subset
from adakit.labels.classes import IGNORED
from adakit.model.network import Network
from adakit.runtime.randomness import reseed
from adakit.selection.estimate import estimate_classes
from adakit.selection.evidence import Observation, observe
from adakit.selection.kernel import Labelled, SourceFit, field_without_source
from adakit.tasks.contract import require_finite
from adakit.training.target_estimate import Estimate

# The work grows with the cube of these, and the estimate hardly gains beyond them.
_SOURCE_ROWS, _WAYPOINT_ROWS, _POOL = 2000, 1000, 3000
_MOST_VIEWS = 8  # as many as the cache holds of an image
_ROWS_FOR_A_CLASS = 20  # with fewer, a sample of the source knows less than the model that trained on all of it


class Estimator:
    """The network must keep the weights that it has now. Only the first images of a large `source` are used.

    A segmenter's rows are a sample of locations, the same that `observe` gives validators.
    """

    def __init__(self, network: Network, source: Feed | None) -> None:
        self.network, self.source, self.classes = network, source, network.output_shape[0]
        self.is_dense = len(network.output_shape) > 1
        self.is_sampled = self.is_dense or (source is not None and len(source) > _SOURCE_ROWS)

    def along(self, waypoints: Sequence[Feed], ends: Sequence[Feed], few: Feed | None = None) -> list[Estimate]:
        """An estimate for each feed. A waypoint's joins the source for the next one, and all `ends` follow the last.

        `few` are labelled target images.
        """
        known = [self._labelled(feed) for feed in (self.source, few) if self.source and feed]
        estimates: list[Estimate] = []
        passed: list[Labelled] = []
        for feed in waypoints:
            estimates.append(self._estimate(feed, known, passed))
            rows = self._observe(feed).reference
            classes = estimates[-1].probabilities[: len(rows)].argmax(1)
            stride = math.ceil(len(rows) / _WAYPOINT_ROWS)
            passed = [Labelled(rows[::stride], classes[::stride])]
        last = [self._estimate(feed, known, passed) for feed in ends]
        if any(estimate.abstains for estimate in estimates):  # the chain is as weak as its weakest link
            last = [dataclasses.replace(estimate, abstains=True) for estimate in last]
        return estimates + last

    def _estimate(self, target: Feed, known: Sequence[Labelled], passed: Sequence[Labelled]) -> Estimate:
        columns = [torch.cat(column) for column in zip(*known, *passed, strict=True)]
        fit = SourceFit(Labelled(*columns), self.classes) if columns and len(columns[0]) else None
        return Estimate.joined([self._of_pool(seen, fit, is_far=bool(passed)) for seen in self._pools(target)])

    def _pools(self, target: Feed) -> Iterator[Observation]:
        if self.is_dense:
            yield self._observe(target)
            return
        for pool in torch.arange(len(target)).tensor_split(math.ceil(len(target) / _POOL)):
            yield self._observe(Subset(target, pool.tolist()), len(pool))

    def _of_pool(self, seen: Observation, fit: SourceFit | None, is_far: bool) -> Estimate:
        """A pool that `is_far` along a gradual path is past what the unadapted model knows."""
        is_frozen = self.network.starts_from_vectors
        read = functools.partial(estimate_classes, is_independent=is_frozen and fit is not None, firmly=is_frozen)
        if fit is None:
            return read(field_without_source(seen.reference, seen.probabilities), seen.probabilities)
        field = fit.field(seen.reference)
        if is_far:
            return read(field, _as_probabilities(field.scores))
        # The model speaks for a class of which it has seen more than the fit has.
        model_share = (1 - fit.counts / (_ROWS_FOR_A_CLASS if self.is_sampled else 1)).clamp_min(0)
        scores = field.scores.lerp(seen.probabilities - 1 / self.classes, model_share)
        return read(field._replace(scores=scores), seen.probabilities)

    def _observe(self, feed: Feed, images: int | None = None) -> Observation:
        seen = observe(self.network, feed, images)
        require_finite(seen.probabilities)
        return seen

    def _labelled(self, feed: Feed) -> Labelled:
        if not self.is_dense:
            return self._views(feed)
        seen = self._observe(feed)
        is_labelled = seen.labels != IGNORED
        return Labelled(seen.reference[is_labelled], seen.labels[is_labelled].long())

    def _views(self, feed: Feed) -> Labelled:
        """The images as they are, then augmented for as long as there is room. Repeats of a cached view are dropped."""
        reseed("views of the source")
        count = min(len(feed), _SOURCE_ROWS)
        table = torch.empty(0)
        for view in range(_MOST_VIEWS):
            is_augmented = view > 0 or count == _SOURCE_ROWS
            seen = observe(self.network, feed, min(count, _SOURCE_ROWS - len(table)), is_augmented)
            rows = torch.cat([seen.reference, seen.labels[:, None]], 1)
            is_sound = rows.isfinite().all(1)  # as in training, one bad augmentation is skipped
            table = torch.cat([table, rows[is_sound]]).unique(dim=0)
            if len(table) == _SOURCE_ROWS:
                break
        return Labelled(table[:, :-1], table[:, -1].long())


def _as_probabilities(scores: Tensor) -> Tensor:
    positive = (scores + 1 / scores.shape[1]).clamp_min(1e-3)
    return positive / positive.sum(1, keepdim=True)
