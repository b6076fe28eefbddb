"""The half of a task that reads its labels. It needs no torch, so that checking data stays quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from adakit.data.dataset import Sample
from adakit.data.image_set import ImageSet, Item
from adakit.labels.class_table import ClassTable
from adakit.labels.classes import ClassMap
from adakit.labels.label_map import LabelMap
from adakit.plugin.fit import task_traits
from adakit.plugin.registry import resolved

Table = tuple[list[str], list[list[Any]]]  # titles and rows


@dataclass(frozen=True)
class Naming:
    """What the user has said about the labels of the set under `flag`. The set that `is_first` gives the classes.

    A network that `is_given` was trained elsewhere, and so has its own units.
    """

    task: str
    flag: str
    is_first: bool
    table: ClassTable | None
    label_map: LabelMap | None
    ignore_index: int | None
    is_given: bool = False


class Labelling:
    """`field` is where a reader puts this task's labels in a `Sample`. `wanted` names one in a message.

    `examples` are labels as a CSV file might give them, for the contract tests.
    """

    field = "label"
    wanted = "a label"
    examples: Sequence[str] = ("0", "1", "2")

    def is_on(self, sample: Sample) -> bool:
        return getattr(sample, self.field) not in (None, "")

    def find_classes(self, source: Mapping[str, Sequence[Item]], naming: Naming) -> ClassMap:
        """The names of the network's outputs, from the source's items by location. It is saved with the model."""
        raise NotImplementedError

    def attach(self, location: str, items: Sequence[Item], classes: ClassMap, naming: Naming) -> list[str]:
        """Gives each item its `label`. Returns what is wrong, with each problem naming its file."""
        raise NotImplementedError

    def why_unlearnable(self, source: ImageSet, classes: ClassMap) -> str | None:
        """The end of a sentence that starts with the source's path, such as "has only one class"."""
        return None

    def summary(self, images: ImageSet, classes: ClassMap) -> Table:
        """What `adakit check` prints of a set."""
        return ["output"], [[name] for name in classes.names]

    def draw(self, picture: Image.Image, item: Item, classes: ClassMap) -> Image.Image:
        """A small picture of the item with its label drawn in, for the contact sheet."""
        return picture


def labelling_of(task: str) -> Labelling:
    return resolved(task_traits(task)["labelling"], f"The labelling of the task {task!r}")()
