"""Which images each phase of a run trains on, and which are kept to judge it."""

from dataclasses import dataclass

from adakit.data.image_set import ImageSet
from adakit.data.run_data import RunData
from adakit.features.feeds import Feed, Subset
from adakit.features.planner import FeedPlanner

# A part of the target must give the validators enough rows, else they see the images that train.
_LEAST_TO_HOLD_OUT = {"classification": 4000, "segmentation": 200}
_ONE_HELD_OUT_IN = {"classification": 4, "segmentation": 10}  # a segmented image gives many rows
_MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Feeds:
    """`source` knows nothing of the target. `styled`, which candidates train on, may have its style.

    `few` are the labelled target images.
    """

    source: Feed | None
    styled: Feed | None
    few: Feed | None
    via: list[Feed]
    target: Feed
    oracle: Feed | None
    validation: tuple[ImageSet, Feed]
    tests: dict[str, tuple[ImageSet, Feed]]


def prepare_feeds(data: RunData, planner: FeedPlanner, draws: int, plain_target: bool) -> Feeds:
    """`draws` is how many images training takes from a set."""
    source: Feed | None = None
    styled: Feed | None = None
    tests: dict[str, tuple[ImageSet, Feed]] = {}
    if data.source:
        whole = planner.for_training(data.source, draws)
        styled = source = Subset(whole, data.training)
        if planner.borrows_style:
            styled = Subset(planner.for_training(data.source, draws, style=data.target), data.training)
        if data.held_out:
            tests["source"] = data.source.subset(data.held_out), Subset(whole, data.held_out)
    few = planner.for_training(data.target_labelled, draws) if data.target_labelled else None
    target, count = planner.for_training(data.target, draws, plain=plain_target), len(data.target)
    validation = data.target, target
    if count >= _LEAST_TO_HOLD_OUT[data.classes.task]:  # the order is by a hash of the pixels, so as good as random
        held = range(min(_MOST_HELD_OUT, count // _ONE_HELD_OUT_IN[data.classes.task]))
        validation, target = (data.target.subset(held), Subset(target, held)), Subset(target, range(len(held), count))
    validation = _without(*validation, data.target_labelled)
    via = [planner.for_training(images, draws, plain=plain_target) for images in data.via]
    oracle = planner.for_training(data.oracle, draws) if data.oracle else None
    tests |= {domain: (images, planner.for_scoring(images)) for domain, images in data.tests.items()}
    planner.fill()
    return Feeds(source, styled, few, via, target, oracle, validation, tests)


def _without(images: ImageSet, feed: Feed, labelled: ImageSet) -> tuple[ImageSet, Feed]:
    """No candidate is judged on a picture whose label it trained on, unless there is no other."""
    trained = {item.facts.digest for item in labelled.items}
    rest = [index for index, item in enumerate(images.items) if item.facts.digest not in trained]
    return (images.subset(rest), Subset(feed, rest)) if 0 < len(rest) < len(images) else (images, feed)
