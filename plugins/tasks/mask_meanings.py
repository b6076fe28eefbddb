"""What each value in one set's masks means in the source's classes."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from adakit import (
    COLOUR,
    IGNORED,
    WHITE,
    WHITE_OF_16_BITS,
    ClassMap,
    Dataset,
    Item,
    LabelMap,
    Legend,
    describe_value,
    name_key,
)
from adakit_plugins.tasks.class_labels import require_use
from adakit_plugins.tasks.mask_values import as_ids

_MOST_VALUES_NAMED = 100  # masks with blurred colours have thousands


def match_masks(
    location: str, items: Sequence[Item], classes: ClassMap, legend: Legend | None, label_map: LabelMap | None
) -> tuple[dict[int, int], list[str]]:
    """Each value's class index, and the problems. Without a `legend`, the masks are in the source's ids or colours."""
    values = {value for item in items for value, _ in item.facts.mask_values}
    meanings = _meanings(location, values, items[0].dataset, classes, legend, label_map)
    indices = {value: index if isinstance(index, int) else IGNORED for value, index in meanings.items()}
    problems = [f"{item.sample.image} has no mask." for item in items if item.sample.mask is None]
    masks_with = defaultdict(list)
    for item in items:
        for value, _ in item.facts.mask_values:
            if isinstance(meanings[value], str):
                masks_with[value].append(item.sample.mask)
    for value, masks in sorted(masks_with.items())[:_MOST_VALUES_NAMED]:
        others = f", as in {len(masks) - 1:,} more masks" if len(masks) > 1 else ""
        problems.append(f"{masks[0]}: {meanings[value]}{others}.")
    if len(masks_with) > _MOST_VALUES_NAMED:
        problems.append(f"{location}: {len(masks_with) - _MOST_VALUES_NAMED:,} more values are like these.")
    if not label_map:
        problems += _palette_conflicts(items, classes.legend if legend is None else legend)
    if masks_with:
        return indices, problems
    ids = as_ids(values)
    is_left_out = {ids[value]: indices[value] == IGNORED for value in values}
    if not label_map and legend is None and is_left_out == {0: False, WHITE: True}:
        problems.append(
            f"{location}: the masks hold only 0 and 255, so 255 may be a class, though the source leaves it out. "
            "Give --label-map to say what each id is."
        )
    if all(index == IGNORED for index in indices.values()):
        problems.append(f"{location}: every pixel of every mask is ignored; see --ignore-index.")
    return indices, problems


def _meanings(
    location: str,
    values: Collection[int],
    dataset: Dataset,
    classes: ClassMap,
    legend: Legend | None,
    label_map: LabelMap | None,
) -> dict[int, int | str]:
    """For each value its class index, or else what is wrong with it."""
    names = classes.legend if legend is None else legend
    counts_from_zero = set(as_ids(values).values()) <= {*range(len(classes.names)), WHITE}
    if legend is None and classes.has_training_ids and counts_from_zero:
        names = {WHITE: None, **dict(enumerate(classes.names))}
    has_colours = any(value >= COLOUR for value in names)
    plain = all(value in names for value in values)
    ids = {value: value for value in values} if plain else as_ids(values, single_channel=not has_colours)
    rules = {}
    if label_map:
        grey_ids = as_ids(values)
        for value in values:
            written = (value, grey_ids[value]) if dataset.tool_ids is None else (dataset.tool_ids.get(value),)
            name = names.get(ids[value])
            rules[value] = label_map.find([*written, name and name_key(name)])
        require_use(label_map, location, classes, rules.values())
    # A map of ids says that these are not the source's, so an id that it leaves open has no meaning.
    by_ids_alone = label_map is not None and legend is None and not all(isinstance(k, str) for k in label_map.rules)

    def meaning(value: int) -> int | str:
        meant = ids[value]
        if rule := rules.get(value):
            return classes.by_name[name_key(rule.to)] if rule.to else IGNORED
        name = names.get(meant)
        if name is None and (meant in names or meant < 0 or meant == WHITE_OF_16_BITS):
            return IGNORED
        if label_map and (by_ids_alone or name is None):
            return f"{describe_value(meant)} has no row in {label_map.path}"
        if name is None:
            return _stray(meant, classes) if legend is None else f"{describe_value(meant)} is not among its classes"
        left_out = meant in classes.ignored and not classes.has_training_ids  # by --ignore-index
        lacking = IGNORED if left_out else f"the source has no class {name!r} (see --label-map)"
        return classes.by_name.get(name_key(name), lacking)

    return {value: meaning(value) for value in values}


def _stray(value: int, classes: ClassMap) -> str:
    if value < COLOUR:
        advice = "see --classes, --label-map and --ignore-index"
        return f"id {value} is none of the source's {len(classes.ids)} classes ({advice})"
    advice = "is not in the colour table" if classes.colours else "needs a name,r,g,b table given as --classes"
    return f"{describe_value(value)} {advice}"


def _palette_conflicts(items: Sequence[Item], names: Legend) -> list[str]:
    problems = []
    for item in items:
        by_id = [names.get(value) for value, _ in item.facts.mask_values]
        by_colour = [names.get(colour) for colour in item.facts.palette]
        if len(by_colour) > 1 and None not in (*by_id, *by_colour) and by_id != by_colour:
            problems.append(
                f"{item.sample.mask}: its palette's ids and its colours mean different classes. "
                "Save it as RGB to use the colours, or list names alone in --classes to use the ids."
            )
    return problems
