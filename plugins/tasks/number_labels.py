"""Labels that are numbers by column, which a reader gives as a sample's `annotation`."""

from collections.abc import Mapping, Sequence

import numpy as np

from adakit import ClassMap, ImageSet, InputError, Item, Label, Labelling, Naming, title_key

UNTITLED = "value"  # the name of a column that has none


def units_of(classes: ClassMap) -> tuple[np.ndarray, np.ndarray]:
    """The source's mean and standard deviation by column. A user's own network works in the user's units."""
    count = len(classes.names)
    return np.array(classes.memo.get("centres", [0.0] * count)), np.array(classes.memo.get("spreads", [1.0] * count))


class NumberLabelling(Labelling):
    field = "annotation"
    wanted = "numbers, from a CSV file, a list or an array"
    examples = ("-0.5", "0.25", "2")

    def find_classes(self, source: Mapping[str, Sequence[Item]], naming: Naming) -> ClassMap:
        if naming.table or naming.label_map:
            raise InputError("numbers take neither --classes nor --label-map.")
        rows = [item.sample.annotation for items in source.values() for item in items if self.is_on(item.sample)]
        if not rows:
            raise InputError(f"the task is {naming.task}, so each image needs {self.wanted}.")
        names = tuple(rows[0])
        if naming.is_given:
            return ClassMap(naming.task, names)
        table = np.array([numbers for row in rows if (numbers := _in_order(row, names))])
        spreads = np.where(np.ptp(table, axis=0) > 0, table.std(0), 0)
        if not spreads.all():
            raise InputError(
                f"every image has the same {names[spreads.argmin()]!r}, so there is nothing to learn. "
                "Name the columns to predict with --set lists.columns=NAME,NAME."
            )
        return ClassMap(naming.task, names, memo={"centres": table.mean(0).tolist(), "spreads": spreads.tolist()})

    def attach(self, location: str, items: Sequence[Item], classes: ClassMap, naming: Naming) -> list[str]:
        centres, spreads = units_of(classes)
        for item in items:
            if not self.is_on(item.sample):
                return [f"{item.sample.image} has no numbers."]
            if not (numbers := _in_order(item.sample.annotation, classes.names)):
                found, wanted = ", ".join(item.sample.annotation), ", ".join(classes.names)
                return [f"{location} has the columns {found}, and the source has {wanted}."]
            item.label = Label(tuple(((numbers - centres) / spreads).tolist()))
        return []

    def summary(self, images: ImageSet, classes: ClassMap) -> tuple[list[str], list[list[str]]]:
        centres, spreads = units_of(classes)
        table = np.stack([item.truth() for item in images.items]) * spreads + centres
        figures = np.stack([table.min(0), table.mean(0), table.max(0), table.std(0)], 1)
        rows = [[name, *(f"{each:.4g}" for each in own)] for name, own in zip(classes.names, figures, strict=True)]
        return ["column", "least", "mean", "most", "standard deviation"], rows


def _in_order(numbers: Mapping[str, float], names: Sequence[str]) -> list[float] | None:
    """By title or, where one side has no titles, by position."""
    by_title = {title_key(name): number for name, number in numbers.items()}
    if all(title_key(name) in by_title for name in names):
        return [by_title[title_key(name)] for name in names]
    is_untitled = any(all(name.rstrip("0123456789") == UNTITLED for name in side) for side in (numbers, names))
    return list(numbers.values()) if is_untitled and len(numbers) == len(names) else None
