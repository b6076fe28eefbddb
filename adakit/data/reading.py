"""From paths to checked image sets, collecting every problem before any is raised."""

import dataclasses
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from adakit.callbacks import Callback
from adakit.data.classes import IGNORED, ClassMap, classes_of_labels, classes_of_masks, is_blurred_binary, name_key
from adakit.data.classes_file import read_classes
from adakit.data.dataset import DataRequest, Dataset, Role
from adakit.data.image_set import ImageSet, Item
from adakit.data.inspection import Unreadable, inspect_files
from adakit.errors import DataError, InputError
from adakit.ownership import LEDGER, own_files
from adakit.registry import registry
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

    def read(self, locations: Sequence[str], role: Role, labelled: bool) -> ImageSet:
        """Several locations as one set. Call `raise_problems` before using it."""
        groups = {location: items for location in locations if (items := self._inspect(location, role, labelled))}
        with_labels = {place: items for place, items in groups.items() if _label_kinds(items)}
        if with_labels:
            self.problems += [
                f"{place} has no labels, unlike the rest." for place in groups if place not in with_labels
            ]
            try:
                self._index_labels(with_labels)
            except InputError as error:
                self.problems.append(str(error))
        return ImageSet([item for items in groups.values() for item in items], self.settings.bit_depth, self.workers)

    def require_two_classes(self, source: ImageSet, locations: Sequence[str]) -> None:
        if self.problems:  # they may be the cause
            return
        place, present = ", ".join(locations), source.class_counts().keys() - {IGNORED}
        if self.classes is None:
            self.problems.append(f"{place} has no labels: expected class folders, masks or a list of labels.")
        elif len(present) < 2:
            name = self.classes.names[present.pop()]
            self.problems.append(f"{place} has only one class, {name!r}; training needs at least two.")

    def raise_problems(self) -> None:
        if self.problems:
            raise DataError(list(dict.fromkeys(self.problems)))

    def _inspect(self, location: str, role: Role, labelled: bool) -> list[Item]:
        request = DataRequest(location, role, labelled, task=self.task, memo=self.memo)
        try:
            dataset = self.datasets[location] = read_dataset(request, self.settings.set)
        except InputError as error:
            self.problems.append(str(error))
            return []
        for sample in dataset.samples:
            sample.label = sample.label if labelled and (self.task != "segmentation" or not sample.mask) else None
            sample.mask = sample.mask if labelled and (self.task != "classification" or not sample.label) else None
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

    def _index_labels(self, groups: dict[str, list[Item]]) -> None:
        if self.classes is None:
            self.classes = dataclasses.replace(self._find_classes(groups), memo=self.memo)
            self.task = self.classes.task
        for location, items in groups.items():
            if _label_kinds(items) != {self.classes.task}:
                wanted = "a mask" if self.classes.task == "segmentation" else "a class"
                self.problems.append(f"{location}: the task is {self.classes.task}, so each image needs {wanted}.")
            elif self.classes.task == "segmentation":
                self._index_masks(location, items, self.classes)
            else:
                self._index_classes(location, items, self.classes)

    def _find_classes(self, groups: dict[str, list[Item]]) -> ClassMap:
        items = [item for own in groups.values() for item in own]
        listed = read_classes(self.settings.classes) if self.settings.classes else None
        if (self.task or min(_label_kinds(items))) == "classification":
            return classes_of_labels((item.sample.label for item in items if item.sample.label), listed)
        pixels: Counter[int] = Counter()
        for item in items:
            pixels.update(dict(item.facts.mask_values) if item.dataset.legend is None else {})
        if not listed and is_blurred_binary(pixels):
            self.problems.append(
                f"{', '.join(groups)}: the masks look binary with blurred edges, which would give {len(pixels)} "
                "classes. Round them to 0 and 255 or, if the values are classes, name them with --classes."
            )
        names = [name for own in groups.values() for name in (own[0].dataset.legend or {}).values() if name]
        return classes_of_masks(pixels.keys(), names, listed, self.settings.ignore_index)

    def _index_classes(self, location: str, items: list[Item], classes: ClassMap) -> None:
        by_label = defaultdict(list)
        for item in items:
            by_label[item.sample.label].append(item)
        self.problems += [f"{item.sample.image} has no class." for item in by_label.pop(None, [])]
        spellings: dict[str, str] = {}
        for label, own in by_label.items():
            assert label is not None
            if spellings.setdefault(name_key(label), label) != label:
                other = spellings[name_key(label)]
                self.problems.append(f"{location}: the classes {other!r} and {label!r} differ only in case.")
            try:
                index = classes.index(label)
            except InputError as error:
                self.problems.append(f"{own[0].sample.image} is in a class that the source lacks. {error}")
            else:
                for item in own:
                    item.index = index

    def _index_masks(self, location: str, items: list[Item], classes: ClassMap) -> None:
        legend = items[0].dataset.legend
        meanings = classes.mask_indices({value for item in items for value, _ in item.facts.mask_values}, legend)
        indices = {value: index if isinstance(index, int) else IGNORED for value, index in meanings.items()}
        by_colour = {colour: index for index, colour in enumerate(classes.colours)} if legend is None else {}
        for item in items:
            item.mask_indices = indices
            own = [meanings[value] for value, _ in item.facts.mask_values]
            wrong = [meaning for meaning in own if isinstance(meaning, str)]
            shown = [by_colour.get(colour) for colour in item.facts.palette]
            if item.sample.mask is None:
                self.problems.append(f"{item.sample.image} has no mask.")
            elif wrong:
                more = f", and {len(wrong) - 1} more values like it" if len(wrong) > 1 else ""
                self.problems.append(f"{item.sample.mask}: {wrong[0]}{more}")
            elif len(shown) > 1 and None not in shown and IGNORED not in own and shown != own:
                self.problems.append(
                    f"{item.sample.mask}: its palette's ids and its colours mean different classes. "
                    "Save it as RGB to use the colours, or list names alone in --classes to use the ids."
                )
        if all(index == IGNORED for index in meanings.values()):
            self.problems.append(f"{location}: every pixel of every mask is ignored; see --ignore-index.")


def _label_kinds(items: list[Item]) -> set[TaskName]:
    """The task that the items' labels serve. An image with both a class and a mask counts as classification."""
    samples = (item.sample for item in items)
    return {"classification" if each.label else "segmentation" for each in samples if each.label or each.mask}
