"""Finds the classes in the source's masks, with its class file and label map if it has them."""

import dataclasses
from collections.abc import Sequence

from adakit import (
    COLOUR,
    WHITE,
    WHITE_OF_16_BITS,
    ClassMap,
    ClassTable,
    Entry,
    LabelMap,
    Legend,
    Rule,
    distinct_names,
    name_key,
    require_no_twins,
)
from adakit_plugins.tasks.mask_values import (
    Pixels,
    counted_by_id,
    require_classes,
    require_not_binary,
    white_id,
    white_is_a_class,
)


def classes_of_masks(
    masks: Sequence[Pixels],
    legends: Sequence[Legend],
    table: ClassTable | None,
    label_map: LabelMap | None,
    ignore_index: int | None,
) -> ClassMap:
    """`masks` are those of the source that bring no legend, and `legends` are those of the rest."""
    if label_map:
        return _mapped(masks, legends, table, label_map, ignore_index)
    named = [name for legend in legends for name in legend.values() if name]
    if table and masks:
        return _listed(masks, table, ignore_index)
    if table:
        return _of_table(table.fitted_to_names(named), ignore_index)
    if named:
        return _of_legend(distinct_names(named), legends[0], ignore_index)
    require_classes(masks)
    ids = counted_by_id(masks).keys()
    if ignore_index is None and not white_is_a_class(masks):
        ignore_index = white_id(ids)
    ignored = () if ignore_index is None else (ignore_index,)
    kept = tuple(sorted(ids - set(ignored)))
    return ClassMap("segmentation", tuple(map(str, kept)), kept, ignored=ignored)


def _listed(masks: Sequence[Pixels], table: ClassTable, ignore_index: int | None) -> ClassMap:
    ids = counted_by_id(masks).keys()
    white = white_id(ids)
    if ignore_index is None and white not in table.legend:
        if ids == {0, white} and [entry.id for entry in table.entries] == [0, 1]:
            background, foreground = table.entries
            return _of_table(ClassTable(table.path, (background, foreground._replace(id=white))), None)
        require_not_binary(masks)
    in_use = {number for number in ids if number < len(table.names) or number not in (white, ignore_index)}
    if ignore_index == len(table.names) - 1:  # a last class such as "void" need not occur
        in_use.add(ignore_index)
    return _of_table(table.fitted_to_ids(in_use), ignore_index)


def _mapped(
    masks: Sequence[Pixels],
    legends: Sequence[Legend],
    table: ClassTable | None,
    label_map: LabelMap,
    ignore_index: int | None,
) -> ClassMap:
    """The class file lists what the map leads to, unless the map needs it to know which id a name is."""
    if table and masks and label_map.mentions(table.names):
        legends, table = [*legends, table.fitted_to_ids(counted_by_id(masks).keys() - {WHITE}).legend], None
    names = label_map.names_by_value()
    for legend in legends:
        mapped_by_value = {name for value, name in legend.items() if label_map.find([value])}
        for name in filter(None, legend.values()):
            rule = label_map.find([name_key(name)]) or Rule(0, name)
            if rule.to and name not in mapped_by_value:
                names.append(rule.to)
    if table:
        return _of_table(table.fitted_to_names(names), ignore_index)
    require_no_twins(distinct_names(names))
    return _of_table(ClassTable.of_names(label_map.path, distinct_names(names)), None)


def _of_legend(names: Sequence[str], legend: Legend, ignore_index: int | None) -> ClassMap:
    """Keeps the source's own ids and colours where every class has one. Predictions and later masks use them."""
    ids = {name: value for value, name in legend.items() if 0 <= value <= WHITE_OF_16_BITS}
    colours = {name: value for value, name in legend.items() if value >= COLOUR}
    if not colours.keys() >= set(names):
        colours = {}
    if not ids.keys() >= set(names) or [ids[name] for name in names] != sorted(ids[name] for name in names):
        ids, legend = {name: number for number, name in enumerate(names)}, {}
    entries = [Entry(name, ids[name], colours.get(name)) for name in names]
    entries += [Entry(None, value) for value, name in legend.items() if name is None]
    classes = _of_table(ClassTable("", tuple(entries)), ignore_index)
    return dataclasses.replace(classes, has_training_ids=0 in classes.ignored and ignore_index != 0)


def _of_table(table: ClassTable, ignore_index: int | None) -> ClassMap:
    if ignore_index is None:
        ignore_index = next(each for each in (WHITE, WHITE_OF_16_BITS, -1) if table.legend.get(each) is None)
    table = table.ignoring(ignore_index)
    kept = [entry for entry in table.entries if entry.name is not None]
    left_out = [value for value, name in table.legend.items() if name is None and value != ignore_index]
    return ClassMap(
        "segmentation",
        table.names,
        tuple(entry.id for entry in kept),
        tuple(entry.colour for entry in kept if entry.colour is not None),
        (ignore_index, *left_out),
    )
