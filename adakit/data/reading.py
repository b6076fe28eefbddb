"""From paths to checked image sets, collecting every problem before any is raised."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from adakit.data.dataset import DataRequest, Dataset, Role
from adakit.data.image_set import ImageSet, Item
from adakit.data.inspection import Unreadable, inspect_files
from adakit.data.labelling import Labelling, Naming, labelling_of
from adakit.errors import DataError, InputError
from adakit.files.ownership import LEDGER, own_files
from adakit.labels.classes import IGNORED, MAX_CLASSES, ClassMap
from adakit.labels.classes_file import read_classes
from adakit.labels.label_map import read_label_map
from adakit.plugin.fit import base_tasks
from adakit.plugin.registry import registry
from adakit.runtime.callbacks import Callback
from adakit.settings import Settings

log = logging.getLogger("adakit")
_DEFAULT_PRIORITY = 100  # above every built-in reader's
_MOST_WORKERS = 16  # decoding gains little from more threads
_LABEL_FIELDS = ("label", "mask", "annotation")


def read_dataset(request: DataRequest, options: Mapping[str, Any]) -> Dataset:
    """What the first reader that knows the layout makes of it."""
    readers = sorted(
        registry().of_kind("dataset"), key=lambda reader: -reader.traits.get("priority", _DEFAULT_PRIORITY)
    )
    if not os.path.exists(request.location):
        path, _, part = request.location.rpartition(":")
        named = [reader for reader in readers if request.location.startswith(f"{reader.name}:")]
        if not named and not os.path.exists(path):
            raise InputError(f"{request.location} does not exist.")
        if named:
            readers = named
        else:
            request = dataclasses.replace(request, location=path, part=part)
    for reader in readers:
        try:
            read = reader.bind(options)
        except InputError as error:  # one broken plugin must not stop the others
            log.warning("%s", error)
            continue
        try:
            dataset = read(request)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or request.location}: {error.strerror or error}.") from error
        except Exception as error:
            if isinstance(error, InputError) or reader.provider == "adakit":
                raise
            log.warning("The reader %r from %s failed on %s: %r", reader.name, reader.provider, request.location, error)
            continue
        if dataset is not None and (dataset.samples or dataset.problems):
            return dataset
    raise InputError(f"{request.location} holds no images in a layout that adakit reads.")


class DataReader:
    """Reads the sets of one run or command. The first labelled set gives the classes, unless they are passed in."""

    def __init__(self, settings: Settings, callback: Callback, classes: ClassMap | None = None) -> None:
        self.settings, self.callback, self.classes = settings, callback, classes
        self.task = classes.task if classes else settings.task
        self.memo = dict(classes.memo) if classes else {}
        self.workers = min(_MOST_WORKERS, os.cpu_count() or 1) if settings.workers is None else settings.workers
        self.problems: list[str] = []
        self.skipped: list[str] = []
        self.datasets: dict[str, Dataset] = {}
        self.label_maps = {flag: read_label_map(file) for flag, file in settings.label_maps.items()}
        self.table = read_classes(settings.classes) if settings.classes else None

    def read(self, locations: Sequence[str], role: Role, labelled: bool, flag: str = "source") -> ImageSet:
        """Several locations as one set, with the label map of `flag`. Call `raise_problems` before using it."""
        named = flag in self.label_maps or self.table is not None
        inspect = functools.partial(self._inspect, role=role, labelled=labelled, classes_named=named)
        groups = {location: items for location in locations if (items := inspect(location))}
        with_labels = {place: items for place, items in groups.items() if any(map(_has_label, items))}
        if with_labels:
            self.problems += [
                f"{place} has no labels, unlike the rest." for place in groups if place not in with_labels
            ]
            try:
                self._attach_labels(with_labels, flag)
            except InputError as error:
                self.problems.append(str(error))
        items = [item for own in groups.values() for item in own]
        kept = [item for item in items if item.index != IGNORED]
        if items and not kept:
            self.problems.append(f"{', '.join(groups)}: the label map leaves out every image.")
        elif len(kept) < len(items):
            log.info("%s: the label map leaves out %s images.", ", ".join(groups), f"{len(items) - len(kept):,}")
        return ImageSet(kept, self.settings.bit_depth, self.workers)

    @property
    def labelling(self) -> Labelling:
        assert self.task is not None
        return labelling_of(self.task)

    def require_learnable(self, source: ImageSet, locations: Sequence[str]) -> None:
        if self.problems:  # they may be the cause
            return
        if self.classes is None:
            cause: str | None = "has no labels: expected class folders, masks or a list of labels"
        else:
            cause = self.labelling.why_unlearnable(source, self.classes)
        if cause:
            self.problems.append(f"{', '.join(locations)} {cause}.")

    def raise_problems(self) -> None:
        if self.problems:
            raise DataError(list(dict.fromkeys(self.problems)))

    def _inspect(self, location: str, role: Role, labelled: bool, classes_named: bool) -> list[Item]:
        request = DataRequest(location, role, labelled, task=self.task, memo=self.memo, classes_named=classes_named)
        try:
            dataset = self.datasets[location] = read_dataset(request, self.settings.set)
        except InputError as error:
            self.problems.append(str(error))
            return []
        self._drop_other_labels(dataset, labelled)
        if not classes_named and len({sample.label for sample in dataset.samples}) > MAX_CLASSES:
            self.problems.append(f"{location} has more classes than the limit of {MAX_CLASSES:,}.")
            return []
        self.problems += dataset.problems
        if request.path.is_dir() and (own := own_files(each.mask for each in dataset.samples if each.mask)):
            self.problems.append(f"{min(own)} is adakit's own prediction. To use it as a label, delete {LEDGER} there.")
        self.memo = dataset.memo | self.memo
        for note in dataset.notes:
            log.warning("%s", note)
        items, damaged = [], []
        found = inspect_files(dataset, self.settings.bit_depth, self.workers, self.callback)
        for sample, facts in zip(dataset.samples, found, strict=True):
            if isinstance(facts, Unreadable):
                damaged.append(facts.problem)
            else:
                items.append(Item(dataset, sample, facts))
        if self.settings.skip_unreadable and items:
            self.skipped += damaged
            for problem in damaged:
                log.warning("Skipped %s", problem)
        elif damaged:
            self.problems += [*damaged[:-1], f"{damaged[-1]} (--skip-unreadable leaves such files out)"]
        return items

    def _drop_other_labels(self, dataset: Dataset, labelled: bool) -> None:
        """Of a sample that has the task's own, or all of them."""
        own = self.labelling if labelled and self.task else None
        others = [field for field in _LABEL_FIELDS if own is None or field != own.field]
        for sample in dataset.samples:
            if not labelled or (own and own.is_on(sample)):
                for field in others:
                    setattr(sample, field, None)

    def _attach_labels(self, groups: dict[str, list[Item]], flag: str) -> None:
        self.task = self.task or _task_of([item for items in groups.values() for item in items])
        labelling, label_map = self.labelling, self.label_maps.get(flag)
        is_first, is_given = self.classes is None, bool(self.settings.model)
        naming = Naming(self.task, flag, is_first, self.table, label_map, self.settings.ignore_index, is_given)
        if self.classes is None:
            try:
                found = labelling.find_classes(groups, naming)
            except InputError as error:
                raise InputError(f"{', '.join(groups)}: {error}") from error
            self.classes = dataclasses.replace(found, memo=self.memo | found.memo)
        for location, items in groups.items():
            if all(labelling.is_on(item.sample) for item in items if _has_label(item)):
                self.problems += labelling.attach(location, items, self.classes, naming)
            else:
                self.problems.append(f"{location}: the task is {self.task}, so each image needs {labelling.wanted}.")


def _has_label(item: Item) -> bool:
    return any(getattr(item.sample, field) not in (None, "") for field in _LABEL_FIELDS)


def _task_of(items: list[Item]) -> str:
    """The one that the reader names, or else the first whose labels are there."""
    if items[0].dataset.task:
        return items[0].dataset.task
    for task in base_tasks():
        labelling = labelling_of(task)
        if any(labelling.is_on(item.sample) for item in items):
            return task
    raise InputError(f"{items[0].sample.image} has a label, but its reader names no task. Give --task.")
