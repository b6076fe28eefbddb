"""Pictures to try an exported file on, and how far it agrees with the live model on them."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from adakit.data.image_set import ImageSet
from adakit.errors import InputError, RunError
from adakit.inference.delivered import Model
from adakit.pictures.decoding import resized
from adakit.pictures.scaling import LEVELS, Scaling
from adakit.runtime.callbacks import Callback, tracked
from adakit.settings import read_toml
from adakit.store.folder import RunFolder

RunFile = Callable[[np.ndarray], list[np.ndarray]]
_TOLERANCE, _LEAST_MATCH = 0.02, 0.999  # resizing alone differs from Pillow's by a level here and there
_ROUNDING = 1e-5  # far less than any two class ids differ by
_BLOTCHES = 12  # a side: made-up pictures have areas and edges, as real ones do
_REAL_IMAGES, _REAL_MAPS = 64, 8  # enough to notice a damaged model, in seconds


def made_up(count: int, size: tuple[int, int], scaling: Scaling) -> np.ndarray:
    blotches = np.random.default_rng(count).integers(0, LEVELS, (count, _BLOTCHES, _BLOTCHES, 3), dtype=np.uint8)
    return _as_input([resized(Image.fromarray(each), size) for each in blotches], scaling)


def real_images(model: Model, run: Path, paths: Sequence[object], callback: Callback) -> ImageSet | None:
    """A sample of those at `paths`, or else of the run's target if that is still in its place."""
    images, config = None, RunFolder(run).config
    if paths:
        images = model.read(paths, False, callback)
    else:
        with contextlib.suppress(InputError):
            target = [path for path in read_toml(config).get("target", ()) if Path(path).exists()]
            images = model.read(target, False, callback) if target else None
    count = _REAL_MAPS if model.task_plugin.is_dense else _REAL_IMAGES
    return images and images.by_content().subset(range(min(count, len(images))))


def require_same_graph(model: Model, run_file: RunFile, frame: tuple[int, int] | None) -> None:
    """For a file in fp32, on made-up pictures: of two sizes and batches, unless those are fixed."""
    (height, width), task = model.size, model.task_plugin
    for count, size in [(1, frame)] if frame else [(1, model.size), (3, (height * 3 // 2, width * 4 // 3))]:
        pictures = made_up(count, size, model.card.preprocessing.scaling)
        logits, labels = run_file(pictures)
        live = _live_outputs(model, pictures)
        error = float((live - torch.from_numpy(logits)).abs().max() / live.abs().max().clamp_min(1e-6))
        # Decided from the file's own logits, so that a near tie on these pictures is no failure.
        expected = np.array(list(map(task.as_exported, task.decode(torch.from_numpy(logits), [size] * count))))
        matches = np.isclose(labels, expected, rtol=_ROUNDING, atol=_ROUNDING).mean()
        if not error <= _TOLERANCE or matches < _LEAST_MATCH:
            raise RunError(f"The exported model differs from the live one (by {error:.1%}), so it was not written.")


def frames_of(model: Model, images: ImageSet, frame: tuple[int, int] | None) -> list[np.ndarray]:
    """Each as a batch of one, in the form of the file's input."""
    pixels = images.pixels(range(len(images)), frame or model.size)
    return np.split(_as_input(list(pixels), model.card.preprocessing.scaling), len(images))


def agreement(model: Model, run_file: RunFile, frames: Sequence[np.ndarray], callback: Callback) -> float:
    """The percentage of labels that are the live model's or, without classes, R² against its outputs."""
    checked = tracked(frames, "checking the file", len(frames), callback)
    pairs = [(torch.from_numpy(run_file(frame)[0]), _live_outputs(model, frame)) for frame in checked]
    found, live = (torch.cat(column) for column in zip(*pairs, strict=True))
    if not found.isfinite().all():
        return 0.0
    if model.task_plugin.has_classes:
        return 100 * float((found.argmax(1) == live.argmax(1)).float().mean())
    spread = live.var(0, correction=0) + (_TOLERANCE * live.abs().mean(0)).square()  # one image has none of its own
    return 100 * float(1 - ((found - live).square().mean(0) / spread.clamp_min(1e-12)).mean())


def _live_outputs(model: Model, pictures: np.ndarray) -> torch.Tensor:
    scaling = model.card.preprocessing.scaling
    in_bytes = pictures if scaling.pixel_type == "uint8" else map(scaling.to_bytes, pictures)
    return model.logits([resized(Image.fromarray(each), model.size) for each in in_bytes])


def _as_input(pictures: list[np.ndarray], scaling: Scaling) -> np.ndarray:
    """Of the input's type, and in each of its bands in turn."""
    if scaling.pixel_type != "uint8":
        bands = itertools.cycle(scaling.bands)
        pictures = [low + each / LEVELS * (high - low) for each, (low, high) in zip(pictures, bands, strict=False)]
    return np.stack(pictures).astype(scaling.pixel_type)
