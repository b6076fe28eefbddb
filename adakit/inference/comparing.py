"""Scores a run's baseline and its delivered model on the same labelled images."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from adakit.data.holding_out import is_a_sequence
from adakit.data.image_set import ImageSet
from adakit.data.overview import contact_sheet
from adakit.errors import InputError
from adakit.inference.delivered import OF_THE_MODEL, load
from adakit.runtime.callbacks import Callback
from adakit.runtime.guest import as_guest
from adakit.tasks.gains import Gain
from adakit.tasks.scorer import Scorer

_SHOWN = 8  # images that got better, and that got worse: one row of the contact sheet each
_NO_CHANGE = 1e-9


@as_guest()
def compare(
    run: str | os.PathLike[str], *paths: Any, sheet: Any = None, callback: Callback | None = None, **settings: Any
) -> dict[str, Any]:
    """The `baseline` and `delivered` scores, their `difference`, and its paired 95% `interval`, in percent.

    `by_class` holds both scores for each class. `better` and `worse` list the images that changed most, which `sheet`,
    a PNG file's path, also shows. `settings` are those of `load` and of `Model.evaluate`.
    """
    callback = callback or Callback()
    opening = {name: settings.pop(name) for name in OF_THE_MODEL if name in settings}
    baseline, delivered = load(run, baseline=True, **opening), load(run, **opening)
    images = delivered.read(paths, True, callback, **settings)
    if not images or not images.labelled:
        raise InputError(f"{', '.join(map(str, paths))} has no labels to score with.")
    images = images.in_order_of_names()
    baseline.expect(len(images))
    before, after = baseline.score(images, callback), delivered.score(images, callback)
    gain, shares = after.gain_over(before), _shares_of_the_gain(before, after)
    if is_a_sequence([item.facts.sketch for item in images.items]):
        gain = _allowing_for_neighbours(gain, shares)
    order = np.argsort(shares)
    better = images.subset([index for index in order[::-1][:_SHOWN] if shares[index] > _NO_CHANGE])
    worse = images.subset([index for index in order[:_SHOWN] if shares[index] < -_NO_CHANGE])
    changed = [own for own in (better, worse) if own]
    old, new = before.by_class(), after.by_class()
    return {
        "metric": after.metric,
        "baseline": before.scores()[before.metric],
        "delivered": after.scores()[after.metric],
        "difference": gain.points,
        "interval": list(gain.interval()),
        "images": len(images),
        "independent_images": gain.images,
        "by_class": {name: {"baseline": old[name], "delivered": new[name]} for name in new},
        "better": _paths(better),
        "worse": _paths(worse),
        "sheet": contact_sheet(changed, delivered.card.classes, os.fspath(sheet)) if sheet and changed else None,
    }


def _paths(images: ImageSet) -> list[str]:
    return [item.sample.image for item in images.items]


def _shares_of_the_gain(before: Scorer, after: Scorer) -> np.ndarray:
    """What the set's score would lose if that one image were predicted as before."""
    old, new = np.array(before.by_image), np.array(after.by_image)
    totals = new.sum(0, keepdims=True)
    return after.metric_of(totals) - after.metric_of(totals - new + old)


def _allowing_for_neighbours(gain: Gain, shares: Sequence[float] | np.ndarray) -> Gain:
    """Frames that follow each other tend to change together. So many count as one as their correlation says.

    The correlations are summed up to the first that is not positive, beyond which they are noise.
    """
    centred = np.asarray(shares) - np.mean(shares)
    together = 1.0
    for lag in range(1, len(centred) // 2):
        correlation = centred[lag:] @ centred[:-lag] / max(centred @ centred, _NO_CHANGE**2)
        if correlation <= 0:
            break
        together += 2 * correlation
    return dataclasses.replace(gain, error=gain.error * math.sqrt(together), images=math.ceil(gain.images / together))
