"""Labels that are masks."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from adakit import (
    BACKGROUND,
    IGNORED,
    WHITE,
    ClassMap,
    Dataset,
    ImageSet,
    InputError,
    Item,
    Label,
    Labelling,
    Legend,
    Naming,
    class_colours,
    describe_value,
    name_key,
    overlay,
    read_classes,
)
from adakit_plugins.tasks.class_labels import too_few_classes
from adakit_plugins.tasks.mask_classes import classes_of_masks
from adakit_plugins.tasks.mask_meanings import match_masks

_USUAL_CLASS_FILES = ("classes.txt", "classes.csv", "class_names.txt", "class_dict.csv", "labels.txt")


@dataclass(frozen=True)
class MaskLabel(Label):
    """`value` gives the class index of each value in a set's masks."""

    def load(self, item: Item, size: tuple[int, int] | None) -> np.ndarray:
        present = [value for value, _ in item.facts.mask_values]
        indices = np.array([self.value[value] for value in present], dtype=np.int16)
        return indices[np.searchsorted(present, item.mask(size))]

    def key(self, item: Item) -> tuple[object, ...]:
        return item.facts.mask_digest, *(self.value[value] for value, _ in item.facts.mask_values)


class MaskLabelling(Labelling):
    field = "mask"
    wanted = "a mask"

    def find_classes(self, source: Mapping[str, Sequence[Item]], naming: Naming) -> ClassMap:
        masks: list[dict[int, int]] = []
        legends = []
        for location, items in source.items():
            dataset = items[0].dataset
            legend = _own_legend(location, dataset, naming, None)
            if legend is None:
                masks += [dict(item.facts.mask_values) for item in items if item.sample.mask]
            else:
                legends.append(_by_tool_ids(legend, dataset) if naming.label_map else legend)
        return classes_of_masks(masks, legends, naming.table, naming.label_map, naming.ignore_index)

    def attach(self, location: str, items: Sequence[Item], classes: ClassMap, naming: Naming) -> list[str]:
        table, label_map = naming.table, naming.label_map
        legend = _own_legend(location, items[0].dataset, naming, None if naming.is_first else classes)
        is_in_source_ids = naming.is_first or naming.flag == "source-test"
        if legend is None and is_in_source_ids and table and label_map and label_map.mentions(table.names):
            legend = {WHITE: None, **table.legend}
        indices, problems = match_masks(location, items, classes, legend, label_map)
        label = MaskLabel(indices)
        for item in items:
            item.label = label
        return problems

    def why_unlearnable(self, source: ImageSet, classes: ClassMap) -> str | None:
        return too_few_classes(pixels_by_class(source), classes)

    def summary(self, images: ImageSet, classes: ClassMap) -> tuple[list[str], list[list[Any]]]:
        first, counts, values = images.items[0], pixels_by_class(images), defaultdict(list)
        assert first.label is not None
        for value, index in sorted(first.label.value.items()):
            values[index].append(value)
        rows = [
            [name, _listing(values[index], first.dataset.tool_ids), counts[index]]
            for index, name in (*enumerate(classes.names), (IGNORED, "(ignored or unknown)"))
        ]
        return ["class", "mask values", "pixels"], rows

    def draw(self, picture: Image.Image, item: Item, classes: ClassMap) -> Image.Image:
        if not (classes.names and item.sample.mask):
            return picture
        return overlay(picture, item.truth(picture.size[::-1]), class_colours(len(classes.names)))


def pixels_by_class(images: ImageSet) -> Counter[int]:
    counts: Counter[int] = Counter()
    for item in images.items:
        if item.label:
            for value, pixels in item.facts.mask_values:
                counts[item.label.value[value]] += pixels
    return counts


def _own_legend(location: str, dataset: Dataset, naming: Naming, classes: ClassMap | None) -> Legend | None:
    """The names that a set brings for its masks' values: from its layout, from its tool, or from a class file in it.

    Only a set after the source is searched for such a file. One that shares no class with the source is from before
    the user renamed them, and is not used.
    """
    if dataset.legend is not None:
        return dataset.legend
    table = read_classes(dataset.class_file) if dataset.class_file else None
    holds_the_given_file = naming.table is not None and os.path.dirname(naming.table.path) == location
    for name in _USUAL_CLASS_FILES if classes and not holds_the_given_file else ():
        with contextlib.suppress(InputError):  # nobody has said that this is a class file
            table = table or read_classes(os.path.join(location, name))
    if table is None:
        return None
    known = classes or naming.table
    if known and not naming.label_map:
        shared = set(map(name_key, known.names)) & set(map(name_key, table.names))
        if not shared - {BACKGROUND}:
            return None
    return {WHITE: None, **table.legend}


def _by_tool_ids(legend: Legend, dataset: Dataset) -> Legend:
    """The legend under the ids that a label map uses. Values without such an id become negative, which none does."""
    if dataset.tool_ids is None:
        return legend
    return {dataset.tool_ids.get(value, IGNORED - 1 - value): name for value, name in legend.items()}


def _listing(values: list[int], tool_ids: Mapping[int, int] | None) -> str:
    """Masks that were drawn from outlines have values of adakit's own, which would tell the user nothing."""
    shown = values if tool_ids is None else [tool_ids[value] for value in values if value in tool_ids]
    return ", ".join(map(describe_value, shown))
