"""The delivered model: saving it, and using it with nothing but its folder."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from adakit.backbone import Backbone, Preprocessing, build_backbone
from adakit.callbacks import Callback
from adakit.data import images as decoding
from adakit.data.classes import ClassMap
from adakit.data.feeds import as_batch, batch_length
from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.devices import choose_device
from adakit.errors import InputError
from adakit.files import replacing
from adakit.randomness import private_generators
from adakit.registry import convert, registry
from adakit.runs.folder import RunFolder, read_versioned, write_versioned
from adakit.runs.scoring import score
from adakit.settings import Settings, load_settings
from adakit.tasks import most_likely
from adakit.weights import load_weights, read_weights

_WEIGHTS, _CARD = "model.safetensors", "model.json"


@dataclass(frozen=True)
class ModelCard:
    """model.json: all that is needed to build the network again and to feed it."""

    backbone: str
    options: dict[str, Any]
    preprocessing: Preprocessing
    classes: ClassMap
    bit_depth: int | None
    free_space: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, backbone: Backbone, classes: ClassMap) -> "ModelCard":
        plugin = registry().find("backbone", settings.backbone)
        # Defaults are written out, so that the model still loads once they have changed.
        defaults = {f"{plugin.name}.{name}": option.default for name, option in plugin.options().items()}
        options = {key: value for key, value in defaults.items() if isinstance(value, int | float | str)}
        options |= {key: value for key, value in settings.set.items() if key in defaults}
        return cls(settings.backbone, options, backbone.preprocessing, classes, settings.bit_depth, settings.free_space)


@dataclass(frozen=True)
class Prediction:
    """A `label` with its probability, or a `mask` of class ids at the image's own size."""

    label: str | None = None
    confidence: float | None = None
    mask: np.ndarray | None = None


def save_model(folder: Path, backbone: Backbone, card: ModelCard) -> None:
    state = backbone.model.state_dict()
    tensors = {name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in state.items()}
    with replacing(folder / _WEIGHTS) as stream:
        stream.write(safetensors.torch.save(tensors))
    write_versioned(folder / _CARD, dataclasses.asdict(card))


def load(run: str | os.PathLike[str], device: str = "auto") -> "Model":
    """The model that a run delivered. It needs neither the training data nor a network connection."""
    folder = RunFolder(Path(run))
    folder.require_known_format()
    if not (folder.path / _CARD).exists():
        why = f"has not finished. Continue it with: adakit resume {run}" if folder.config.exists() else "is not a run."
        raise InputError(f"{run} {why}")
    card = convert(read_versioned(folder.path / _CARD), ModelCard, str(folder.path / _CARD))
    size, classes = card.preprocessing.size, card.classes
    with private_generators():
        backbone = build_backbone(
            card.backbone, card.options, classes=len(classes.names), task=classes.task, image_size=size
        )
    load_weights(backbone.model, read_weights(str(folder.path / _WEIGHTS)), folder.path / _WEIGHTS)
    return Model(dataclasses.replace(backbone, preprocessing=card.preprocessing).to(choose_device(device)), card)


class Model:
    """`network` is the plain `nn.Module`, and `classes` names its outputs."""

    def __init__(self, backbone: Backbone, card: ModelCard) -> None:
        self.backbone, self.card, self.size = backbone, card, card.preprocessing.size
        self.network, self.classes, self.task = backbone.model.eval(), list(card.classes.names), card.classes.task

    def predict(self, images: Any) -> list[Prediction]:
        """One prediction for each image: a file's path, a PIL image, an H x W (x C) array or a C x H x W tensor.

        Arrays and tensors hold bytes, or floats from 0 to 1.
        """
        single = isinstance(images, str | os.PathLike | Image.Image) or _is_one_array(images)
        return list(self.stream(self._picture(image) for image in ([images] if single else images)))

    def stream(self, pictures: Iterable[Image.Image]) -> Iterator[Prediction]:
        """Predictions for upright RGB pictures, a batch at a time."""
        prepared = ((decoding.resized(picture, self.size), picture.size[::-1]) for picture in pictures)
        while batch := list(itertools.islice(prepared, batch_length(self.size))):
            pixels, sizes = zip(*batch, strict=True)
            yield from self.decide(self.logits(pixels), sizes)

    @torch.no_grad()
    def logits(self, pixels: Sequence[np.ndarray]) -> Tensor:
        return self.network(self.backbone.standardise(as_batch(pixels, self.backbone.device)))

    def decide(self, logits: Tensor, sizes: Sequence[tuple[int, int]]) -> Iterator[Prediction]:
        if self.task == "classification":
            confidences, indices = logits.softmax(1).max(1)
            for index, confidence in zip(indices.tolist(), confidences.tolist(), strict=True):
                yield Prediction(self.classes[index], confidence)
        else:
            ids = np.array(self.card.classes.ids, np.uint8 if max(self.card.classes.ids) < 256 else np.uint16)
            for own, size in zip(logits, sizes, strict=True):
                yield Prediction(mask=ids[most_likely(own, size).cpu().numpy()])

    def read(self, paths: Sequence[Any], labelled: bool, callback: Callback, **settings: Any) -> ImageSet:
        """Checked data, read with the run's classes."""
        given = {name: value for name, value in settings.items() if value is not None}
        chosen = load_settings(None, **{"bit_depth": self.card.bit_depth, "target": list(paths)} | given)
        reader = DataReader(chosen, callback, self.card.classes)
        images = reader.read(chosen.target, "test" if labelled else "all", labelled)
        reader.raise_problems()
        return images

    def evaluate(self, *paths: Any, callback: Callback | None = None, **settings: Any) -> dict[str, Any]:
        """Scores on labelled data, in percent. `settings` may hold `free_space`, `bit_depth` and the like."""
        callback = callback or Callback()
        images = self.read(paths, True, callback, **settings).by_content()
        if not images or not images.labelled:
            raise InputError(f"{', '.join(map(str, paths))} has no labels to score with.")
        free_space = load_settings(free_space=settings.get("free_space") or self.card.free_space).free_space

        def logits_of(indices: Sequence[int]) -> Tensor:
            return self.logits(list(images.pixels(indices, self.size)))

        return score(logits_of, images, self.size, self.card.classes, free_space, callback) | {"images": len(images)}

    def _picture(self, image: Any) -> Image.Image:
        try:
            if isinstance(image, str | os.PathLike):
                with decoding.open_file(os.fspath(image)) as stored:
                    return decoding.as_viewed(stored, self.card.bit_depth)
            if isinstance(image, Tensor):
                image = (image.movedim(0, -1) if image.ndim == 3 else image).numpy(force=True)
            if isinstance(image, np.ndarray):
                return decoding.as_viewed(decoding.from_array(image, self.card.bit_depth))
            return decoding.as_viewed(image, self.card.bit_depth)
        except (OSError, ValueError, TypeError) as error:
            name = image if isinstance(image, str | os.PathLike) else type(image).__name__
            raise InputError(f"Cannot read {name} as an image: {error}") from error


def _is_one_array(images: Any) -> bool:
    if not isinstance(images, np.ndarray | Tensor):
        return False
    channels = images.shape[0 if isinstance(images, Tensor) else -1]
    return images.ndim == 2 or (images.ndim == 3 and channels in (1, 3, 4))
