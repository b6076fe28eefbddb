"""Scores a network on a labelled set."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from adakit.features.feeds import as_targets
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.tasks.contract import Task, require_finite
from adakit.tasks.scorer import Scorer

_NEAR_CHANCE = 0.15  # of the way from a constant answer to a perfect score; any trained model gets farther


@torch.no_grad()
def score(
    task: Task,
    batches: Sequence[range],
    outputs_of: Callable[[Sequence[int]], Tensor],
    truth_of: Callable[[int], np.ndarray],
    callback: Callback,
) -> Scorer:
    """The `batches` of indices are shared out among the devices."""
    scorer = task.scorer()
    callback.on_phase("scoring", 0, batches[-1].stop)
    for indices in ranks.own_share(batches):
        outputs = outputs_of(indices)
        require_finite(outputs)
        scorer.add(outputs, [as_targets(truth_of(index)) for index in indices])
        callback.on_progress(indices.stop)
    return functools.reduce(lambda joined, more: joined.merge(more), ranks.gathered(scorer))


def is_near_chance(scorer: Scorer) -> bool:
    chance = scorer.chance()
    return scorer.scores()[scorer.metric] < chance + _NEAR_CHANCE * (100 - chance)
