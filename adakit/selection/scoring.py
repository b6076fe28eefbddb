"""Scores a network on a labelled set, with masks at their own size."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from adakit.data.classes import ClassMap
from adakit.data.image_set import ImageSet
from adakit.errors import InputError
from adakit.features.feeds import chunks
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.tasks import Scorer, Task, require_finite


def free_space_indices(classes: ClassMap, names: Sequence[str]) -> list[int]:
    if names and classes.task != "segmentation":
        raise InputError("--free-space needs masks, and the source has classes.")
    try:
        return [classes.index(name) for name in names]
    except InputError as error:
        raise InputError(f"--free-space: {error}") from error


@torch.no_grad()
def score(
    logits_of: Callable[[Sequence[int]], Tensor],
    images: ImageSet,
    size: tuple[int, int],
    classes: ClassMap,
    free_space: Sequence[str],
    callback: Callback,
) -> Scorer:
    """`logits_of` gives the network's output for some of the images, by index."""
    scorer = Scorer(Task(classes.task), classes.names, free_space_indices(classes, free_space))
    callback.on_phase("scoring", 0, len(images))
    for indices in ranks.own_share(list(chunks(len(images), size))):
        logits = logits_of(indices)
        require_finite(logits)
        scorer.add(logits, [torch.from_numpy(images.items[index].truth()).long() for index in indices])
        callback.on_progress(indices.stop)
    return functools.reduce(Scorer.merge, ranks.gathered(scorer))
