"""Makes sure that the user's own network knows its source, before anything is built on it."""

import dataclasses
from collections.abc import Sequence

from torch import Tensor

from adakit.data.image_set import ImageSet
from adakit.errors import InputError
from adakit.features.feeds import ImageFeed, chunks
from adakit.model.backbone import Backbone, Preprocessing
from adakit.runtime.callbacks import Callback
from adakit.selection.scoring import is_near_chance, score
from adakit.tasks.contract import Task
from adakit.tasks.scorer import Scorer

_IMAGES, _MAPS = 200, 16  # enough to tell chance from skill, in a few seconds
_CLEARLY_BETTER = 10.0  # points, by which another preprocessing must win on so few images
_USUAL_PREPROCESSING = [
    (Preprocessing.mean, Preprocessing.std),
    ((0.0,), (1.0,)),
    ((0.5,), (0.5,)),
    ((0.0,), (1 / 255,)),
]


def require_skill(backbone: Backbone, task: Task, source: ImageSet, is_preprocessing_given: bool) -> None:
    """A wrong preprocessing or class order would make a false baseline, and every gain over it a false one."""
    sample = source.subset(source.classes_in_turn()[: _MAPS if task.is_dense else _IMAGES])
    feed, own = ImageFeed(sample, backbone, backbone.model.eval(), None), backbone.preprocessing

    def scored(mean: tuple[float, ...], std: tuple[float, ...]) -> Scorer:
        feed.backbone = dataclasses.replace(backbone, preprocessing=dataclasses.replace(own, mean=mean, std=std))

        def outputs_of(indices: Sequence[int]) -> Tensor:
            return feed.batch(indices, augmented=False)[0]

        batches = list(chunks(len(sample), own.size))
        return score(task, batches, outputs_of, lambda index: sample.items[index].truth(), Callback())

    given = scored(own.mean, own.std)
    points = given.scores()[task.metric]
    opening = f"The model scores {points:.1f} on its own source"
    if is_near_chance(given) or not is_preprocessing_given:
        others = {usual: scored(*usual) for usual in _USUAL_PREPROCESSING if usual != (own.mean, own.std)}
        (mean, std), best = max(others.items(), key=lambda pair: pair[1].scores()[task.metric])
        if (better := best.scores()[task.metric]) > points + _CLEARLY_BETTER and not is_near_chance(best):
            flags = f"--mean {_listed(mean)} --std {_listed(std)}"
            raise InputError(
                f"{opening}, and {better:.1f} with {flags}. Give the preprocessing that it was trained with."
            )
    order = ", ".join(task.classes.names[:3])
    if task.has_classes and given.doubt():
        raise InputError(
            f"{opening}, and would score far higher if its classes were in another order than {order} and so on. "
            "List them in the model's order with --classes, or give --label-map."
        )
    if is_near_chance(given):
        raise InputError(
            f"{opening}, which is near chance. Check --weights, the preprocessing (--mean, --std and --image-size, "
            f"now {own.size[0]}x{own.size[1]}; images are RGB), and the order of the outputs ({order} and so on; "
            "see --classes)."
        )


def _listed(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:.4g}" for value in values * (3 // len(values)))
