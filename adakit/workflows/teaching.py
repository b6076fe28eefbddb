"""A stronger model, adapted first in a run of its own, labels the target for the network that is delivered."""

import dataclasses
import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from adakit.data.image_set import ImageSet, Item, Label
from adakit.data.run_data import RunData
from adakit.errors import InputError
from adakit.features.feeds import chunks
from adakit.features.planner import FeedPlanner
from adakit.plugin.registry import plugins_of, registry
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback, tracked
from adakit.runtime.devices import choose_device
from adakit.selection.teacher import Teacher
from adakit.settings import OWN_BACKBONE, Settings, settings_from
from adakit.store.earlier_run import EarlierRun
from adakit.store.folder import RunFolder
from adakit.tasks.contract import Prediction, Task, create_task
from adakit.workflows.setup import build_network

log = logging.getLogger("adakit")
_OF_THE_DATA = (
    "source source_images source_test target target_test target_labelled via stages classes label_map free_space "
    "ignore_index bit_depth skip_unreadable task"
).split()
_OF_THE_MACHINE = "seed device devices precision engine workers checkpoint_seconds".split()


@dataclass(frozen=True)
class _TaughtLabel(Label):
    """`value` is the target's bytes, compressed, since a large target's masks would not fit in memory."""

    dtype: np.dtype
    shape: tuple[int, ...]

    def load(self, item: Item, size: tuple[int, int] | None) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.value), self.dtype).reshape(self.shape)


def is_a_run(teacher: str | None) -> bool:
    return teacher is not None and Path(teacher).is_absolute()


def require_teacher(settings: Settings, task: Task) -> None:
    """Refuses what would otherwise fail only once the run has begun."""
    if not is_a_run(settings.teacher):
        registry().find("backbone", settings.teacher or Settings.backbone)
        if not settings.source:
            raise InputError("Without --source no teacher can be trained. Give a finished run as --teacher.")
        return
    card = EarlierRun(str(settings.teacher)).card
    if card.backbone == OWN_BACKBONE:
        raise InputError(
            f"--teacher {settings.teacher} is a run of your own model, which cannot be opened as a teacher."
        )
    if (card.classes.task, card.classes.names, card.classes.ids) != (task.name, task.classes.names, task.classes.ids):
        raise InputError(f"--teacher {settings.teacher} has another task or other classes than this run.")


def adapted_teacher(settings: Settings, task: Task, folder: RunFolder, callback: Callback) -> Teacher:
    """The run that was named, or else one inside this run's folder, which resumes with it."""
    from adakit.workflows.run import go_on, start  # they build the job that calls this

    if is_a_run(settings.teacher):
        run = RunFolder(str(settings.teacher))
        return Teacher.of(run.path, run.read_results() if run.results.exists() else None)
    run = RunFolder(folder.teacher)
    backbone = settings.teacher or Settings.backbone
    owners = {*plugins_of("dataset"), task.name} | ({backbone.partition(":")[0]} if settings.teacher else set())
    own = Settings(
        **{name: getattr(settings, name) for name in (*_OF_THE_DATA, *_OF_THE_MACHINE)},
        set={key: value for key, value in settings.set.items() if key.partition(".")[0] in owners},
        backbone=backbone,
        report=False,
        out=str(run.path),
    )
    log.info("The teacher is adapted first, in %s.", run.path)
    progress = [_ProgressOnly(callback)]
    has_begun = ranks.from_main(run.config.exists)
    results = go_on(run, own, progress) if has_begun else start(own, progress)
    require_teacher(dataclasses.replace(settings, teacher=str(run.path)), task)
    return Teacher.of(run.path, results)


class _ProgressOnly(Callback):
    """The teacher's steps are not this run's, and must not start or end its observers."""

    def __init__(self, callback: Callback) -> None:
        self.callback = callback

    def on_phase(self, name: str, done: int, total: int) -> None:
        self.callback.on_phase(f"teacher: {name}", done, total)

    def on_progress(self, done: int) -> None:
        self.callback.on_progress(done)


def taught_target(
    teacher: Teacher, settings: Settings, data: RunData, task: Task, size: tuple[int, int], callback: Callback
) -> ImageSet:
    """The target, with the teacher's predictions as labels for a student whose images have this `size`."""
    predictions = _predictions(teacher, settings, data, size, callback)
    items = []
    for item, prediction in zip(data.target.items, predictions, strict=True):
        target = task.as_target(prediction)
        label = _TaughtLabel(zlib.compress(target.tobytes()), target.dtype, target.shape)
        items.append(dataclasses.replace(item, label=label))
    return dataclasses.replace(data.target, items=items)


@torch.no_grad()
def _predictions(
    teacher: Teacher, settings: Settings, data: RunData, size: tuple[int, int], callback: Callback
) -> Iterator[Prediction]:
    """Through the cache, where the teacher's own run has left the target's features."""
    earlier = EarlierRun(teacher.run)
    machine = {name: getattr(settings, name) for name in _OF_THE_MACHINE}
    own = settings_from(earlier.under(machine | {"from_": teacher.run}))
    task = create_task(earlier.card.classes, {})
    copied = dataclasses.replace(data, target=data.target.unlabelled())
    backbone, network, own = build_network(own, copied, task, choose_device(own.device), earlier, trains=False)
    copied.target.use_scaling(earlier.card.preprocessing.scaling)
    planner = FeedPlanner(own, task, backbone, network, callback)
    feed = planner.for_scoring(copied.target)
    planner.fill()
    network.eval()
    batches = list(chunks(len(feed), backbone.preprocessing.size))
    for indices in tracked(batches, "teacher: labelling the target", len(batches), callback):
        outputs = network.trained_layers()(feed.batch(indices, augmented=False)[0])
        yield from task.decode(outputs, [size] * len(indices))
