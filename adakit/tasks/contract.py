"""What a task plugin defines: its targets, loss and scores, and what becomes of the network's outputs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from adakit.data.image_set import ImageSet
from adakit.errors import InputError, RunError
from adakit.labels.classes import ClassMap
from adakit.pictures.tiles import Window
from adakit.plugin.fit import metric_titles, provides
from adakit.plugin.registry import registry
from adakit.tasks.gains import Gain, gain_in_closeness
from adakit.tasks.prediction_files import PredictionFolder
from adakit.tasks.scorer import Scorer

Augmentation = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]
Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Prediction:
    """A `label` with its `confidence`, a `mask` of class ids at the image's own size, or `values` by name.

    `probabilities` are given on request: K, or K x height x width.
    """

    label: str | None = None
    confidence: float | None = None
    mask: np.ndarray | None = None
    values: Mapping[str, Any] | None = None
    probabilities: np.ndarray | None = None


class Tile(NamedTuple):
    """The network's `outputs` for a piece of this `size`. Its `inner` part decides the picture's `window`."""

    outputs: Tensor
    size: Size
    inner: Window
    window: Window


class Task:
    """Built from the `classes` that its `Labelling` found. Further parameters with defaults are its options.

    *Outputs* are the network's, N x K or N x K x h x w. *Targets* are a batch of loaded labels, of one shape: a task
    with a varying number of things in an image pads them. *Rows* are outputs as two models are compared by.

    Only `loss` and `scorer` must be written. The other methods suit outputs that are plain numbers.
    """

    keeps_layout = False  # a vector an image must still know where things are
    moves_targets = False  # an augmentation that moves the pixels changes the targets too
    exported_names = ("outputs", "values")

    def __init__(self, classes: ClassMap) -> None:
        self.classes, self.name = classes, classes.task
        self.metric = next(iter(metric_titles(self.name)))
        self.is_dense, self.has_classes = provides(self.name, "maps"), provides(self.name, "classes")

    @property
    def outputs(self) -> int:
        """K, the network's number of outputs."""
        return len(self.classes.names)

    def with_free_space(self, names: Sequence[str]) -> "Task":
        """The task with these classes as --free-space."""
        if names:
            raise InputError(f"--free-space needs masks, and the task is {self.name}.")
        return self

    # Targets

    def augmentation_options(self, labelled: ImageSet) -> dict[str, Any]:
        """Values that keep these labels true, for an augmentation that has such options and was not given them."""
        return {}

    def augment(
        self, augmentation: Augmentation, images: Tensor, targets: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The augmented images, with targets that are true of them. `targets` is None for unlabelled images."""
        return augmentation(images, None)[0], targets

    def given_target(self, label: Tensor, ignore_index: int | None) -> Tensor:
        """One label from a caller's own torch dataset. A `ValueError` completes "Item 3 of the source has"."""
        if label.numel() != self.outputs:
            raise ValueError(f"a label of shape {tuple(label.shape)}, not {self.outputs} numbers")
        if not label.isfinite().all():
            raise ValueError("a label that is not finite")
        return label.float().flatten()

    # Learning and judging

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The supervised loss of a batch, as one number."""
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """A new, empty one."""
        raise NotImplementedError

    def rows(self, outputs: Tensor) -> Tensor:
        """Of the outputs' shape. A task that provides "classes" gives probabilities."""
        return outputs

    def as_target(self, prediction: Prediction) -> np.ndarray:
        """The loaded label that teaches a network to make this prediction."""
        return self.as_exported(prediction).astype(np.float32)

    def estimated_gain(self, estimate: Tensor, before: Tensor, after: Tensor) -> Gain:
        """How much better the rows `after` are than those `before`, if the rows `estimate` are the truth."""
        return gain_in_closeness(estimate, before, after)

    # Using a model

    def decode(self, outputs: Tensor, sizes: Sequence[Size]) -> Iterable[Prediction]:
        """A prediction for each image of a batch. `sizes` are the images' own."""
        values = self.export_head()(outputs.cpu(), sizes[0])
        return (Prediction(values=dict(zip(self.classes.names, row, strict=True))) for row in values.tolist())

    def join_tiles(self, tiles: Iterable[Tile], size: Size) -> Prediction:
        """One picture's prediction from its pieces. Only a task that provides "maps" is asked."""
        raise NotImplementedError

    def write(self, predictions: Iterable[Prediction], folder: PredictionFolder) -> Path:
        """Writes one prediction for each of the folder's images. Returns the file or folder to look in."""
        rows = ([(each.values or {})[name] for name in self.classes.names] for each in predictions)
        return folder.write_table(self.classes.names, rows)

    def show(self, picture: Image.Image, prediction: Prediction) -> Image.Image | str:
        """For the report: the picture with the prediction drawn in, or a caption for it."""
        return ", ".join(f"{name} {value:.3g}" for name, value in (prediction.values or {}).items())

    def export_head(self) -> nn.Module:
        """From `(outputs, size)` to an exported model's second output. `size` is the input images' own."""
        return _Rows(self.rows)

    def as_exported(self, prediction: Prediction) -> np.ndarray:
        """What that second output holds for this prediction."""
        return np.array(list((prediction.values or {}).values()))


class _Rows(nn.Module):
    def __init__(self, rows: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.rows = rows

    def forward(self, outputs: Tensor, _size: Size) -> Tensor:
        return self.rows(outputs)


def create_task(classes: ClassMap, options: Mapping[str, Any], free_space: Sequence[str] = ()) -> Task:
    task: Task = registry().find("task", classes.task).bind(options)(classes)
    return task.with_free_space(free_space)


def require_finite(output: Tensor) -> None:
    if not torch.isfinite(output).all():
        raise RunError("Training diverged: the network's output is not finite. Try a lower --lr.")
