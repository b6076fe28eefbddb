"""Using a delivered model, with nothing but its folder."""

import contextlib
import dataclasses
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from adakit.data import images as decoding
from adakit.data.doubts import doubt_about_ids
from adakit.data.given_images import as_picture, is_one_image
from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.data.tiles import Window, tiles
from adakit.errors import InputError
from adakit.features.feeds import as_batch, batch_length
from adakit.model.backbone import Backbone
from adakit.model.engines.runner import AUTO, Runner
from adakit.model.feature_specs import main_tensor
from adakit.runtime.callbacks import Callback, tracked
from adakit.runtime.devices import choose_device
from adakit.runtime.guest import as_guest, default_modes
from adakit.selection.scoring import free_space_indices, score
from adakit.settings import load_settings, parse_size
from adakit.store.saved_model import ModelCard, read_card, restore_backbone
from adakit.tasks import Scorer, Task, most_likely, upsampled


@dataclass(frozen=True)
class Prediction:
    """A `label` with its probability, or a `mask` of class ids at the image's own size."""

    label: str | None = None
    confidence: float | None = None
    mask: np.ndarray | None = None


@as_guest()
def load(
    run: str | os.PathLike[str], device: str = "auto", *, tile: Any = None, engine: str = AUTO, plugin: Any = ()
) -> "Model":
    """The model that a run delivered. It needs neither the training data nor a network connection.

    With `tile`, such as "720x960", a segmenter takes each image in overlapping pieces of that size. `engine` is as
    the flag: "torch" keeps to fp32, and "auto" takes the fastest for the amount of work.
    """
    load_settings(plugin=plugin, engine=engine)
    card = read_card(run)
    if tile and card.classes.task != "segmentation":
        raise InputError("--tile is for segmentation, and this model classifies.")
    backbone = restore_backbone(Path(run), card).to(choose_device(device))
    return Model(backbone, card, tile and parse_size(tile, "tile"), engine)


class Model:
    """`network` is the plain `nn.Module`, and `classes` names its outputs."""

    def __init__(
        self, backbone: Backbone, card: ModelCard, tile: tuple[int, int] | None = None, engine: str = AUTO
    ) -> None:
        self.backbone, self.card, self.size, self.tile = backbone, card, card.preprocessing.size, tile
        self.classes, self.task = list(card.classes.names), card.classes.task
        backbone.model.eval()
        self._runner: Runner | None = Runner(backbone.model, _logits_alone, backbone.example(1), engine)
        self._served = self._announced = 0
        self._ids = np.array(card.classes.ids, np.uint8 if max(card.classes.ids, default=0) < 256 else np.uint16)

    @property
    def network(self) -> nn.Module:
        """The caller may change it at any time from now on, so predictions no longer use a faster copy."""
        self._runner = None
        return self.backbone.model

    @network.setter
    def network(self, network: nn.Module) -> None:
        self._runner = None
        self.backbone = dataclasses.replace(self.backbone, model=network)

    def predict(self, images: Any) -> list[Prediction]:
        """One prediction for each image: a file's path, a PIL image, an H x W (x C) array or a C x H x W tensor.

        Arrays and tensors hold integers from 0 to 255, floats from 0 to 1, or values like the model's deep images'.
        """
        return list(self.stream([images] if is_one_image(images) else images))

    def stream(self, images: Iterable[Any]) -> Iterator[Prediction]:
        """As `predict`, but holding only a batch at a time."""
        self.expect(operator.length_hint(images))
        small = self.size if self.task == "classification" else None  # a mask is as large as its picture
        pictures = (as_picture(image, self.card.bit_depth, self.card.preprocessing.scaling, small) for image in images)
        if self.tile:
            yield from map(self.tiled, pictures)
        prepared = ((decoding.resized(picture, self.size), picture.size[::-1]) for picture in pictures)
        while batch := list(itertools.islice(prepared, batch_length(self.size))):
            pixels, sizes = zip(*batch, strict=True)
            yield from self.decide(self.logits(pixels), sizes)

    def expect(self, images: int) -> None:
        """So many are about to be given, which may repay a faster engine's setup."""
        self._announced = images

    @default_modes()
    @torch.no_grad()
    def logits(self, pixels: Sequence[np.ndarray]) -> Tensor:
        batch, live = self.backbone.standardise(as_batch(pixels, self.backbone.device)), self.backbone.model
        if self._runner:
            # A stream of unknown length is taken to go on for as long again as it has lasted.
            self._runner.expect(max(len(batch), self._announced, self._served))
            self._served, self._announced = self._served + len(batch), self._announced - len(batch)
            return self._runner(batch)[0]
        with _evaluating(live):
            logits = main_tensor(live(batch.to(next(live.parameters()).dtype))).float()
        if logits.shape[1] != len(self.classes):
            raise InputError(f"The network now has {logits.shape[1]} outputs, for {len(self.classes)} classes.")
        return logits

    def tiled(self, picture: Image.Image) -> Prediction:
        mask = np.empty(picture.size[::-1], self._ids.dtype)
        for window, logits in self._tile_logits(picture):
            mask[window] = self._ids[logits.max(0).indices.cpu().numpy()]
        return Prediction(mask=mask)

    def _tile_logits(self, picture: Image.Image) -> Iterator[tuple[Window, Tensor]]:
        """Each tile's logits for the part of the picture that it decides, at the picture's resolution."""
        assert self.tile
        for piece, inner, window in tiles(picture, self.tile):
            logits = upsampled(self.logits([decoding.resized(piece, self.size)]), piece.size[::-1])
            yield window, logits[0, :, inner[0], inner[1]]

    def decide(self, logits: Tensor, sizes: Sequence[tuple[int, int]]) -> Iterator[Prediction]:
        if self.task == "classification":
            confidences, indices = logits.softmax(1).max(1)
            for index, confidence in zip(indices.tolist(), confidences.tolist(), strict=True):
                yield Prediction(self.classes[index], confidence)
        else:
            for own, size in zip(logits, sizes, strict=True):
                yield Prediction(mask=self._ids[most_likely(own, size).cpu().numpy()])

    def read(self, paths: Sequence[Any], labelled: bool, callback: Callback, **settings: Any) -> ImageSet:
        """Checked data, read with the run's classes."""
        given = {name: value for name, value in settings.items() if value is not None}
        if "label_map" in given:
            given["label_map"] = {"target-test": given["label_map"]}
        chosen = load_settings(None, **{"bit_depth": self.card.bit_depth, "target": list(paths)} | given)
        reader = DataReader(chosen, callback, self.card.classes)
        images = reader.read(chosen.target, "test" if labelled else "all", labelled, "target-test")
        reader.raise_problems()
        images.use_scaling(self.card.preprocessing.scaling)
        self.expect(len(images))
        return images

    @as_guest()
    def evaluate(self, *paths: Any, callback: Callback | None = None, **settings: Any) -> dict[str, Any]:
        """Scores on labelled data, in percent. `settings` may hold `label_map`, `free_space` and the like."""
        callback = callback or Callback()
        images = self.read(paths, True, callback, **settings).by_content()
        if not images or not images.labelled:
            raise InputError(f"{', '.join(map(str, paths))} has no labels to score with.")
        free_space = load_settings(free_space=settings.get("free_space") or self.card.free_space).free_space

        def logits_of(indices: Sequence[int]) -> Tensor:
            return self.logits(list(images.pixels(indices, self.size)))

        if self.tile:
            scorer = Scorer(Task(self.task), self.classes, free_space_indices(self.card.classes, free_space))
            for item in tracked(images.items, "scoring", len(images), callback):
                truth = torch.from_numpy(item.truth())
                for window, logits in self._tile_logits(item.picture(images.bit_depth)):
                    scorer.add(logits[None], [truth[window].long()])
        else:
            scorer = score(logits_of, images, self.size, self.card.classes, free_space, callback)
        doubt = doubt_about_ids(scorer.pairs, self.classes)
        return scorer.scores() | {"images": len(images)} | ({"doubt": doubt} if doubt else {})


def _logits_alone(output: Any) -> list[Tensor]:
    return [main_tensor(output)]


@contextlib.contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
