from collections.abc import Mapping, Sequence

import adakit


class Labelling(adakit.Labelling):
    """Tags are joined by +, as in the CSV row `a.jpg,rain+night` or in a folder's name."""

    wanted = "tags joined by +"
    examples = ("rain", "night", "rain+night")

    def find_classes(self, source: Mapping[str, Sequence[adakit.Item]], naming: adakit.Naming) -> adakit.ClassMap:
        names = {tag for items in source.values() for item in items for tag in _tags(item)}
        return adakit.ClassMap(naming.task, tuple(sorted(names)))

    def attach(
        self, location: str, items: Sequence[adakit.Item], classes: adakit.ClassMap, naming: adakit.Naming
    ) -> list[str]:
        problems = []
        for item in items:
            tags = _tags(item)
            item.label = adakit.Label(tuple(name in tags for name in classes.names))
            problems += [f"{item.sample.image}: the source has no tag {tag!r}." for tag in tags - set(classes.names)]
        return problems


def _tags(item: adakit.Item) -> set[str]:
    return {tag.strip() for tag in (item.sample.label or "").split("+")} - {""}
