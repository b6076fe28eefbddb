"""Which images each phase of a run trains on, and which are kept to judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from adakit.data.image_set import ImageSet
from adakit.data.run_data import RunData
from adakit.features.feeds import Feed, ImageFeed, Subset
from adakit.features.planner import FeedPlanner
from adakit.tasks.contract import Task

# A part of the target must give the validators enough rows, else they see the images that train. A map is many rows.
_LEAST_TO_HOLD_OUT, _LEAST_MAPS_TO_HOLD_OUT = 4000, 200
_ONE_HELD_OUT_IN, _ONE_MAP_HELD_OUT_IN = 4, 10
_MOST_HELD_OUT = 2000  # more would hardly narrow the interval


@dataclass(frozen=True)
class ScoredSet:
    """`truth` gives an image's label at the image's own size, which need not be the feed's."""

    feed: Feed
    truth: Callable[[int], np.ndarray]

    @classmethod
    def of(cls, images: ImageSet, feed: Feed) -> "ScoredSet":
        return cls(feed, lambda index: images.items[index].truth())

    def subset(self, indices: Sequence[int]) -> "ScoredSet":
        return ScoredSet(Subset(self.feed, indices), lambda index: self.truth(indices[index]))


@dataclass(frozen=True)
class Fold:
    """Indices of the labelled target images: those that a rehearsal trains on, and those that score it."""

    number: int
    training: list[int]
    scored: list[int]

    def phase_name(self, candidate: str) -> str:
        return f"{candidate} rehearsal {self.number}"


@dataclass(frozen=True)
class Feeds:
    """`source` knows nothing of the target. `styled`, which candidates train on, may have its style.

    Any first few images of `source_by_class` are a fair sample of the source. `few` are the labelled target images.
    `pictures` holds the `validation` images before the frozen trunk, where they come from files.
    """

    source: Feed | None
    styled: Feed | None
    source_by_class: Feed | None
    target: Feed
    validation: Feed
    tests: dict[str, ScoredSet]
    pictures: ImageFeed | None = None
    via: list[Feed] = field(default_factory=list)
    few: ScoredSet | None = None
    folds: list[Fold] = field(default_factory=list)
    oracle: Feed | None = None


def prepare_feeds(data: RunData, planner: FeedPlanner, draws: int, plain_target: bool) -> Feeds:
    """`draws` is how many images training takes from a set."""
    source: Feed | None = None
    styled: Feed | None = None
    by_class: Feed | None = None
    tests: dict[str, ScoredSet] = {}
    if data.source:
        whole = planner.for_training(data.source, draws)
        styled = source = Subset(whole, data.training)
        by_class = Subset(source, data.source.subset(data.training).classes_in_turn())
        if planner.borrows_style:
            styled = Subset(planner.for_training(data.source, draws, style=data.target), data.training)
        if data.held_out:
            tests["source"] = ScoredSet.of(data.source, whole).subset(data.held_out)
    few = None
    if data.target_labelled:
        few = ScoredSet.of(data.target_labelled, planner.for_training(data.target_labelled, draws))
    whole_target = planner.for_training(data.target, draws, plain=plain_target)
    training, held_out = divide_target(len(data.target), planner.task)
    validated = _unlabelled_among(held_out, data)
    via = [planner.for_training(images, draws, plain=plain_target) for images in data.via]
    oracle = planner.for_training(data.oracle, draws) if data.oracle else None
    tests |= {domain: ScoredSet.of(images, planner.for_scoring(images)) for domain, images in data.tests.items()}
    planner.fill()
    target, validation = part_of(whole_target, training), part_of(whole_target, validated)
    pictures, folds = planner.fresh(data.target.subset(validated)), _folds(data.target_labelled)
    return Feeds(source, styled, by_class, target, validation, tests, pictures, via, few, folds, oracle)


def divide_target(count: int, task: Task) -> tuple[range, range]:
    """The images that train and those that validate, of a target in random order. A small one does both."""
    least, one_in = (
        (_LEAST_MAPS_TO_HOLD_OUT, _ONE_MAP_HELD_OUT_IN) if task.is_dense else (_LEAST_TO_HOLD_OUT, _ONE_HELD_OUT_IN)
    )
    if count < least:
        return range(count), range(count)
    held_out = min(_MOST_HELD_OUT, count // one_in)
    return range(held_out, count), range(held_out)


def part_of(feed: Feed, indices: Sequence[int]) -> Feed:
    """The feed itself if these are all of it, so that what is known of it is not worked out twice."""
    return feed if len(indices) == len(feed) else Subset(feed, indices)


def _unlabelled_among(indices: Sequence[int], data: RunData) -> Sequence[int]:
    """No candidate is judged on a picture whose label it trained on, unless there is no other."""
    trained = {item.facts.digest for item in data.target_labelled.items}
    return [index for index in indices if data.target.items[index].facts.digest not in trained] or indices


def _folds(labelled: ImageSet) -> list[Fold]:
    """Each class is shared between the halves. Copies of a picture stay in one, and a single picture makes no folds."""
    by_class = sorted(labelled.items, key=lambda item: item.index or 0)
    pictures = list(dict.fromkeys(item.facts.digest for item in by_class))
    if len(pictures) < 2:
        return []
    first_half = set(pictures[::2])
    first = [index for index, item in enumerate(labelled.items) if item.facts.digest in first_half]
    second = [index for index, item in enumerate(labelled.items) if item.facts.digest not in first_half]
    return [Fold(1, first, second), Fold(2, second, first)]
