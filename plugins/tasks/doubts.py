"""Notices labels that use the source's ids for other classes, which no check of the files can see."""

from collections.abc import Mapping, Sequence

import numpy as np

# Domain shift confuses a class with a few others, which keep their own labels. Swapped ids leave a better one-to-one
# matching of labels to predictions. It must explain this many more of the labels, and this many times as many.
_LEAST_GAIN, _LEAST_FACTOR = 0.15, 1.3
_MOST_CLASSES = 2000  # the matching takes cubic time
_LEAST_LABELS_PER_CLASS = 5  # with fewer, some matching fits by chance


def doubt_about_ids(pairs: Mapping[int, int], names: Sequence[str]) -> str | None:
    """`pairs` counts the labels by `truth * len(names) + prediction`."""
    from scipy.optimize import linear_sum_assignment

    if len(names) > _MOST_CLASSES or sum(pairs.values()) < _LEAST_LABELS_PER_CLASS * len(names):
        return None
    shares = np.zeros((len(names), len(names)))
    shares.flat[list(pairs)] = list(pairs.values())
    shares /= shares.sum()
    truths, predictions = linear_sum_assignment(shares, maximize=True)
    matched = shares[truths, predictions]
    as_given, at_best = shares.trace(), matched.sum()
    if at_best < max(as_given + _LEAST_GAIN, as_given * _LEAST_FACTOR):
        return None
    worst = int(np.argmax(matched - shares.diagonal()))
    return (
        f"The labels may be in another set's ids: {as_given:.0%} of them match the predictions, but {at_best:.0%} "
        f"would under other names, such as {names[predictions[worst]]!r} for {names[worst]!r}. "
        "If so, give --label-map. Otherwise the model confuses these classes."
    )
