"""From paths to checked image sets, collecting every problem before any is raised."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from adakit.data.classes import IGNORED, MAX_CLASSES, ClassMap, Legend
from adakit.data.classes_file import read_classes
from adakit.data.dataset import DataRequest, Dataset, Role
from adakit.data.image_set import ImageSet, Item
from adakit.data.inspection import Unreadable, inspect_files
from adakit.data.label_map import LabelMap, read_label_map
from adakit.data.labels import index_classes, index_masks, own_legend
from adakit.data.mask_values import WHITE
from adakit.data.source_classes import classes_of_labels, classes_of_masks
from adakit.errors import DataError, InputError
from adakit.files.ownership import LEDGER, own_files
from adakit.plugin.registry import registry
from adakit.runtime.callbacks import Callback
from adakit.settings import Settings, TaskName

log = logging.getLogger("adakit")


def read_dataset(request: DataRequest, options: Mapping[str, Any]) -> Dataset:
    """What the first reader that knows the layout makes of it."""
    readers = sorted(registry().of_kind("dataset"), key=lambda reader: -reader.traits.get("priority", 100))
    if not os.path.exists(request.location):
        path, _, part = request.location.rpartition(":")
        named = [reader for reader in readers if request.location.startswith(f"{reader.name}:")]
        if not named and not os.path.exists(path):
            raise InputError(f"{request.location} does not exist.")
        readers, request = (
            (named, request) if named else (readers, dataclasses.replace(request, location=path, part=part))
        )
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
        self.task: TaskName | None = classes.task if classes else settings.task
        self.memo = dict(classes.memo) if classes else {}
        self.workers = min(16, os.cpu_count() or 1) if settings.workers is None else settings.workers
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
        with_labels = {place: items for place, items in groups.items() if _label_kinds(items)}
        if with_labels:
            self.problems += [
                f"{place} has no labels, unlike the rest." for place in groups if place not in with_labels
            ]
            try:
                self._index_labels(with_labels, flag)
            except InputError as error:
                self.problems.append(str(error))
        items = [item for own in groups.values() for item in own]
        kept = [item for item in items if item.index != IGNORED]
        if items and not kept:
            self.problems.append(f"{', '.join(groups)}: the label map leaves out every image.")
        elif len(kept) < len(items):
            log.info("%s: the label map leaves out %s images.", ", ".join(groups), f"{len(items) - len(kept):,}")
        return ImageSet(kept, self.settings.bit_depth, self.workers)

    def require_two_classes(self, source: ImageSet, locations: Sequence[str]) -> None:
        if self.problems:  # they may be the cause
            return
        place, present = ", ".join(locations), source.class_counts().keys() - {IGNORED}
        if self.classes is None or not present:
            self.problems.append(f"{place} has no labels: expected class folders, masks or a list of labels.")
        elif len(present) < 2:
            name = self.classes.names[present.pop()]
            self.problems.append(f"{place} has only one class, {name!r}; training needs at least two.")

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
        for sample in dataset.samples:
            sample.label = sample.label if labelled and (self.task != "segmentation" or not sample.mask) else None
            sample.mask = sample.mask if labelled and (self.task != "classification" or not sample.label) else None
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

    def _index_labels(self, groups: dict[str, list[Item]], flag: str) -> None:
        label_map, is_source = self.label_maps.get(flag), self.classes is None
        legends = {place: self._legend(place, items[0].dataset, flag) for place, items in groups.items()}
        if self.classes is None:
            self.classes = dataclasses.replace(self._find_classes(groups, legends, label_map), memo=self.memo)
            self.task = self.classes.task
        if label_map and self.table and label_map.mentions(self.table.names) and (is_source or flag == "source-test"):
            listed = {WHITE: None, **self.table.legend}
            legends = {place: listed if legend is None else legend for place, legend in legends.items()}
        for location, items in groups.items():
            if _label_kinds(items) != {self.classes.task}:
                wanted = "a mask" if self.classes.task == "segmentation" else "a class"
                self.problems.append(f"{location}: the task is {self.classes.task}, so each image needs {wanted}.")
            elif self.classes.task == "segmentation":
                self.problems += index_masks(location, items, self.classes, legends[location], label_map)
            else:
                self.problems += index_classes(location, items, self.classes, label_map)

    def _legend(self, location: str, dataset: Dataset, flag: str) -> Legend | None:
        """A set after the source may keep a class file of its own, with other ids than the source's."""
        if self.task == "classification":
            return None
        known = self.classes or self.table
        names = None if known is None or flag in self.label_maps else known.names
        if self.classes is None or (self.table and os.path.dirname(self.table.path) == location):
            return own_legend(dataset, names)
        return own_legend(dataset, names, location)

    def _find_classes(
        self, groups: dict[str, list[Item]], legends: dict[str, Legend | None], label_map: LabelMap | None
    ) -> ClassMap:
        items = [item for own in groups.values() for item in own]
        labels = [item.sample.label for item in items if item.sample.label]
        plain = [item for place, own in groups.items() if legends[place] is None for item in own if item.sample.mask]
        masks = [dict(item.facts.mask_values) for item in plain]
        named = [
            _by_tool_ids(legend, groups[place][0].dataset) if label_map else legend
            for place, legend in legends.items()
            if legend is not None
        ]
        try:
            if (self.task or min(_label_kinds(items))) == "classification":
                return classes_of_labels(labels, self.table, label_map)
            return classes_of_masks(masks, named, self.table, label_map, self.settings.ignore_index)
        except InputError as error:
            raise InputError(f"{', '.join(groups)}: {error}") from error


def _by_tool_ids(legend: Legend, dataset: Dataset) -> Legend:
    """The legend under the ids that a label map uses. Values without such an id become negative, which none does."""
    if dataset.tool_ids is None:
        return legend
    return {dataset.tool_ids.get(value, IGNORED - 1 - value): name for value, name in legend.items()}


def _label_kinds(items: list[Item]) -> set[TaskName]:
    """The task that the items' labels serve. An image with both a class and a mask counts as classification."""
    samples = (item.sample for item in items)
    return {"classification" if each.label else "segmentation" for each in samples if each.label or each.mask}
