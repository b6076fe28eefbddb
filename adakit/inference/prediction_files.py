"""Writes predictions.csv, or masks with overlays."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from adakit.data.dataset import is_image
from adakit.data.image_set import ImageSet
from adakit.data.overlays import class_colours, overlay
from adakit.data.tables import as_text
from adakit.errors import InputError
from adakit.features.feeds import chunks
from adakit.files.ownership import Ledger, Outputs
from adakit.inference.delivered import Model, Prediction
from adakit.runtime.callbacks import Callback, tracked
from adakit.selection.scoring import free_space_indices


def write_predictions(model: Model, images: ImageSet, out: str, overwrite: bool, callback: Callback) -> Path:
    """Returns the file or folder to look in."""
    folder, paths = Path(out), [item.sample.image for item in images.items]
    predictions = tracked(_predictions(model, images), "predicting", len(images), callback)
    if model.task == "classification":
        table = folder / "predictions.csv"
        with _make_way([table], paths, overwrite).writing(table) as stream:
            text = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape", newline="")
            writer = csv.writer(text)
            writer.writerow(["path", "label", "confidence"])
            for path, each in zip(paths, predictions, strict=True):
                writer.writerow([as_text(path), as_text(str(each.label)), f"{each.confidence:.4f}"])
            text.detach()
        return table
    names, classes = _mask_names(paths), model.card.classes
    outputs = _make_way([folder / below / name for below in ("", "overlays") for name in names], paths, overwrite)
    Ledger(folder).begin()  # marks the folder as an output even if all masks lie in subfolders
    colours = class_colours(len(classes.names), free_space_indices(classes, model.card.free_space))
    for item, name, each in zip(images.items, names, predictions, strict=True):
        assert each.mask is not None
        drawn = overlay(item.picture(images.bit_depth), np.searchsorted(classes.ids, each.mask), colours)
        for file, picture in ((folder / name, Image.fromarray(each.mask)), (folder / "overlays" / name, drawn)):
            with outputs.writing(file) as stream:
                picture.save(stream, "PNG", compress_level=1)
    return folder


def _predictions(model: Model, images: ImageSet) -> Iterator[Prediction]:
    if model.tile:
        yield from (model.tiled(item.picture(images.bit_depth)) for item in images.items)
        return
    for indices in chunks(len(images), model.size):
        sizes = [(images.items[index].facts.height, images.items[index].facts.width) for index in indices]
        yield from model.decide(model.logits(list(images.pixels(indices, model.size))), sizes)


def _mask_names(paths: Sequence[str]) -> list[str]:
    """STEM.png, under as much of each image's folder as tells it from the others."""
    absolute = [os.path.abspath(path) for path in paths]
    top = os.path.commonpath([os.path.dirname(path) for path in absolute])
    relative = [os.path.relpath(path, top) for path in absolute]
    stems = [os.path.splitext(path)[0] if is_image(path) else path for path in relative]
    owners = Counter(stem.casefold() for stem, _ in set(zip(stems, relative, strict=True)))
    names = [
        f"{stem if owners[stem.casefold()] == 1 else path}.png" for stem, path in zip(stems, relative, strict=True)
    ]
    clashes_with_overlays = any(Path(name).parts[0] == "overlays" for name in names)
    return [os.path.join("masks", name) for name in names] if clashes_with_overlays else names


def _make_way(paths: Sequence[Path], inputs: Sequence[str], overwrite: bool) -> Outputs:
    existing = [path for path in paths if os.path.lexists(path)]
    originals = set(map(os.path.realpath, inputs)) if existing else set()
    for path in existing:
        if os.path.realpath(path) in originals:
            raise InputError(f"{path} is one of the images to read. Choose another --out.")
    outputs = Outputs(paths, overwrite)
    outputs.make_folders()
    return outputs
