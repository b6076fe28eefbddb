"""Labels that are one class an image: the classes that the source has, and each set's labels matched to them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from natsort import natsorted

from adakit import (
    IGNORED,
    ClassMap,
    ImageSet,
    InputError,
    Item,
    Label,
    Labelling,
    LabelMap,
    Naming,
    Rule,
    distinct_names,
    label_key,
    name_key,
    require_no_twins,
    whole_number,
)

NO_LABELS = "has no labels: expected class folders, masks or a list of labels"


@dataclass(frozen=True)
class ClassLabel(Label):
    @property
    def index(self) -> int:
        return self.value

    def load(self, item: Item, size: tuple[int, int] | None) -> np.ndarray:
        return np.array(self.value, dtype=np.int16)


class ClassLabelling(Labelling):
    wanted = "a class"

    def find_classes(self, source: Mapping[str, Sequence[Item]], naming: Naming) -> ClassMap:
        used = sorted({item.sample.label for items in source.values() for item in items if item.sample.label})
        if naming.label_map:
            rules = {label: naming.label_map.find([label_key(label)]) for label in used}
            used = [name for label, rule in rules.items() if (name := rule.to if rule else label)]
        if naming.table is None:
            require_no_twins(distinct_names(used))
            return ClassMap(naming.task, tuple(natsorted(distinct_names(used), key=name_key)))
        numbers = [number for number in map(whole_number, used) if number is not None]
        by_number = len(numbers) == len(used) and not any(map(str.isdecimal, naming.table.names))
        table = naming.table.fitted_to_ids(numbers) if by_number else naming.table.fitted_to_names(used)
        ids = tuple(entry.id for entry in table.entries if entry.name is not None)
        return ClassMap(naming.task, table.names, () if ids == tuple(range(len(ids))) else ids, listed=True)

    def attach(self, location: str, items: Sequence[Item], classes: ClassMap, naming: Naming) -> list[str]:
        """Images that the map leaves out get the index IGNORED."""
        by_label, label_map = defaultdict(list), naming.label_map
        for item in items:
            by_label[item.sample.label or ""].append(item)
        problems = [f"{item.sample.image} has no class." for item in by_label.pop("", [])]
        rules = {label: label_map.find([label_key(label)]) for label in by_label} if label_map else {}
        if label_map:
            require_use(label_map, location, classes, rules.values())
        spellings: dict[str, str] = {}
        for label, own in by_label.items():
            rule = rules.get(label)
            other = spellings.setdefault(name_key(label), label)
            if not rule and other != label and other.casefold() == label.casefold():
                problems.append(f"{location}: the classes {other!r} and {label!r} differ only in case.")
            if label_map and not rule and isinstance(label_key(label), int):
                problems.append(f"{own[0].sample.image}: its label, {label}, has no row in {label_map.path}.")
                continue
            try:
                index = IGNORED if rule and not rule.to else classes.index(rule.to if rule and rule.to else label)
            except InputError as error:
                problems.append(f"{own[0].sample.image} is in a class that the source lacks. {error} See --label-map.")
            else:
                for item in own:
                    item.label = ClassLabel(index)
        return problems

    def why_unlearnable(self, source: ImageSet, classes: ClassMap) -> str | None:
        return too_few_classes((item.index for item in source.items), classes)

    def summary(self, images: ImageSet, classes: ClassMap) -> tuple[list[str], list[list[Any]]]:
        counts = Counter(item.index for item in images.items)
        return ["class", "images"], [[name, counts[index]] for index, name in enumerate(classes.names)]


def too_few_classes(indices: Iterable[int | None], classes: ClassMap) -> str | None:
    present = [index for index in set(indices) if index is not None and index != IGNORED]
    if len(present) == 1:
        return f"has only one class, {classes.names[present[0]]!r}; training needs at least two"
    return None if present else NO_LABELS


def require_use(label_map: LabelMap, location: str, classes: ClassMap, found: Collection[Rule | None]) -> None:
    rules = set(filter(None, found))
    if not rules:
        raise InputError(f"{label_map.path}: no row's 'from' is a label of {location}.")
    label_map.require_known(classes, rules)
