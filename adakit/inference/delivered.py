"""Using a delivered model, with nothing but its folder."""

import contextlib
import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.engines.runner import AUTO, Runner
from adakit.errors import InputError
from adakit.features.feeds import as_batch, as_targets, batch_length, chunks
from adakit.model.backbone import Backbone
from adakit.model.feature_specs import main_tensor, upsampled
from adakit.pictures import decoding
from adakit.pictures.given import as_picture, is_one_image
from adakit.pictures.tiles import tiles
from adakit.plugin.fit import provides
from adakit.runtime.callbacks import Callback, tracked
from adakit.runtime.devices import choose_device
from adakit.runtime.guest import as_guest, default_modes
from adakit.selection.scoring import score
from adakit.settings import load_settings, parse_size
from adakit.store.saved_model import ModelCard, read_card, restore_backbone, restore_baseline
from adakit.tasks.contract import Prediction, Tile, create_task
from adakit.tasks.prediction_files import PredictionFolder
from adakit.tasks.scorer import Scorer

OF_THE_MODEL = ("device", "tile", "engine", "plugin", "model")  # the keywords of `load` that both models share


@as_guest()
def load(
    run: str | os.PathLike[str],
    device: str = "auto",
    *,
    tile: Any = None,
    engine: str = AUTO,
    plugin: Any = (),
    model: str | None = None,
    baseline: bool = False,
) -> "Model":
    """The model that a run delivered. It needs neither the training data nor a network connection.

    With `tile`, such as "720x960", a segmenter takes each image in overlapping pieces of that size. `engine` is as
    the flag: "torch" keeps to fp32, and "auto" takes the fastest for the amount of work. A run of `model` needs it
    again. `baseline` gives the unadapted model in place of the delivered one.
    """
    settings = load_settings(plugin=plugin, engine=engine, model=model)
    card = read_card(run)
    if tile and not provides(card.classes.task, "maps"):
        raise InputError(f"--tile is for models whose outputs are maps, and this one's task is {card.classes.task}.")
    backbone = restore_backbone(Path(run), card, settings.model)
    if baseline:
        restore_baseline(Path(run), backbone)
    return Model(backbone.to(choose_device(device)), card, tile and parse_size(tile, "tile"), engine)


class Model:
    """A run's model, ready to predict. `network` is the plain `nn.Module`, and `classes` names its outputs."""

    def __init__(
        self, backbone: Backbone, card: ModelCard, tile: tuple[int, int] | None = None, engine: str = AUTO
    ) -> None:
        self.backbone, self.card, self.size, self.tile = backbone, card, card.preprocessing.size, tile
        self.classes, self.task = list(card.classes.names), card.classes.task
        backbone.model.eval()
        self._runner: Runner | None = Runner(backbone.model, _logits_alone, backbone.example(1), engine)
        self._served = self._announced = 0
        self.task_plugin = create_task(card.classes, {}, card.free_space)

    @property
    def network(self) -> nn.Module:
        """The caller may change it at any time from now on, so predictions no longer use a faster copy."""
        self._runner = None
        return self.backbone.delivered

    @network.setter
    def network(self, network: nn.Module) -> None:
        self._runner = None
        self.backbone = dataclasses.replace(self.backbone, model=network, saved="")

    def predict(self, images: Any, probabilities: bool = False) -> list[Prediction]:
        """One prediction for each image: a file's path, a PIL image, an H x W (x C) array or a C x H x W tensor.

        Arrays and tensors hold integers from 0 to 255, floats from 0 to 1, or values like the model's deep images'.
        """
        return list(self.stream([images] if is_one_image(images) else images, probabilities))

    def stream(self, images: Iterable[Any], probabilities: bool = False) -> Iterator[Prediction]:
        """As `predict`, one at a time. Each frame of a live source is answered before the next is taken.

        Files, and the images of a list or array, go through the network in batches.
        """
        self._require_possible(probabilities)
        known = operator.length_hint(images)
        self.expect(known)
        small = None if self.task_plugin.is_dense else self.size  # a map is as large as its picture
        pixels, sizes = [], []
        for image in images:
            picture = as_picture(image, self.card.bit_depth, self.card.preprocessing.scaling, small)
            if self.tile:
                yield self._tiled(picture)
                continue
            pixels.append(decoding.resized(picture, self.size))
            sizes.append(picture.size[::-1])
            is_live = not (known or isinstance(image, str | os.PathLike))
            if is_live or len(pixels) == batch_length(self.size):
                yield from self._decided(pixels, sizes, probabilities)
                pixels, sizes = [], []
        if pixels:
            yield from self._decided(pixels, sizes, probabilities)

    def _require_possible(self, probabilities: bool) -> None:
        if probabilities and not self.task_plugin.has_classes:
            raise InputError(f"--probabilities needs a task with classes, and this one is {self.task}.")
        if probabilities and self.tile:
            raise InputError("--probabilities does not go with --tile.")

    def _decided(
        self, pixels: Sequence[np.ndarray], sizes: Sequence[tuple[int, int]], probabilities: bool
    ) -> Iterator[Prediction]:
        task, logits = self.task_plugin, self.logits(pixels)
        for prediction, own, size in zip(task.decode(logits, sizes), logits.split(1), sizes, strict=True):
            if probabilities:
                rows = task.rows(upsampled(own, size) if task.is_dense else own)
                prediction = dataclasses.replace(prediction, probabilities=rows[0].cpu().numpy())
            yield prediction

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
        if logits.shape[1] != self.task_plugin.outputs:
            raise InputError(f"The network now has {logits.shape[1]} outputs, for {len(self.classes)} classes.")
        return logits

    def _tiled(self, picture: Image.Image) -> Prediction:
        return self.task_plugin.join_tiles(self._tiles(picture), picture.size[::-1])

    def _tiles(self, picture: Image.Image) -> Iterator[Tile]:
        assert self.tile
        for piece, inner, window in tiles(picture, self.tile):
            (outputs,) = self.logits([decoding.resized(piece, self.size)])
            yield Tile(outputs, piece.size[::-1], inner, window)

    def predict_set(self, images: ImageSet, probabilities: bool = False) -> Iterator[Prediction]:
        """As `stream`, for what `read` gives."""
        if self.tile:
            yield from (self._tiled(item.picture(images.bit_depth)) for item in images.items)
            return
        for indices in chunks(len(images), self.size):
            sizes = [(images.items[index].facts.height, images.items[index].facts.width) for index in indices]
            yield from self._decided(list(images.pixels(indices, self.size)), sizes, probabilities)

    def write_predictions(
        self, images: ImageSet, out: str, overwrite: bool, callback: Callback, probabilities: bool = False
    ) -> Path:
        """Returns the file or folder to look in."""
        self._require_possible(probabilities)
        folder = PredictionFolder(Path(out), images, overwrite, probabilities)
        predictions = tracked(self.predict_set(images, probabilities), "predicting", len(images), callback)
        written = self.task_plugin.write(predictions, folder)
        if folder.has_times and written == folder.path:  # files of pixels have no place for a time
            folder.write_table([], [[]] * len(images))
        return written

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
        scorer = self.score(images, callback, free_space)
        doubt = scorer.doubt()
        return scorer.scores() | {"images": len(images)} | ({"doubt": doubt} if doubt else {})

    def score(self, images: ImageSet, callback: Callback, free_space: Sequence[str] = ()) -> Scorer:
        """Of what `read` gives."""
        task = self.task_plugin.with_free_space(free_space)
        if self.tile:
            scorer = task.scorer()
            for item in tracked(images.items, "scoring", len(images), callback):
                scorer.add_tiles(self._tiles(item.picture(images.bit_depth)), as_targets(item.truth()))
            return scorer

        def logits_of(indices: Sequence[int]) -> Tensor:
            return self.logits(list(images.pixels(indices, self.size)))

        batches = list(chunks(len(images), self.size))
        return score(task, batches, logits_of, lambda index: images.items[index].truth(), callback)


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
