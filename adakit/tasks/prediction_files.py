"""The folder that predictions go to. Nothing in it is replaced unless adakit wrote it and the user has said so."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from adakit.data.dataset import is_image
from adakit.data.image_set import ImageSet
from adakit.errors import InputError
from adakit.files.ownership import Ledger, Outputs
from adakit.files.tables import as_text

_TABLE = "predictions.csv"
_DIGITS = 7  # all that single precision holds


class PredictionFolder:
    """For one prediction of each of `images`, in their order."""

    def __init__(self, path: Path, images: ImageSet, overwrite: bool, has_probabilities: bool = False) -> None:
        self.has_probabilities = has_probabilities
        self.has_times = any(item.sample.time is not None for item in images.items)
        self.path, self.images, self.overwrite = path, images, overwrite
        self._inputs = [item.sample.image for item in images.items]

    def write_table(self, titles: Sequence[str], rows: Iterable[Sequence[str | float]]) -> Path:
        """predictions.csv, in which each row starts with its image's path, and ends with a frame's time.

        Text stays text in a spreadsheet.
        """
        table = self.path / _TABLE
        with self.make_way([table]).writing(table) as stream:
            text = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape", newline="")
            writer = csv.writer(text)
            writer.writerow(["path", *map(as_text, titles), *["time"] * self.has_times])
            for item, row in zip(self.images.items, rows, strict=True):
                time = [_seconds(item.sample.time)] if self.has_times else []
                writer.writerow([*map(_cell, [item.sample.image, *row]), *time])
            text.detach()
        return table

    def stems(self) -> list[str]:
        """A name for each image's files: its stem, under as much of its folder as tells it from the others."""
        absolute = [os.path.abspath(path) for path in self._inputs]
        top = os.path.commonpath([os.path.dirname(path) for path in absolute])
        relative = [os.path.relpath(path, top) for path in absolute]
        stems = [os.path.splitext(path)[0] if is_image(path) else path for path in relative]
        owners = Counter(stem.casefold() for stem, _ in set(zip(stems, relative, strict=True)))
        return [stem if owners[stem.casefold()] == 1 else path for stem, path in zip(stems, relative, strict=True)]

    def make_way(self, paths: Sequence[Path]) -> Outputs:
        """Call it before any work, with all the files to come. Write each through the result's `writing`."""
        existing = [path for path in paths if os.path.lexists(path)]
        originals = set(map(os.path.realpath, self._inputs)) if existing else set()
        for path in existing:
            if os.path.realpath(path) in originals:
                raise InputError(f"{path} is one of the images to read. Choose another --out.")
        outputs = Outputs(paths, self.overwrite)
        outputs.make_folders()
        Ledger(self.path).begin()  # marks the folder as an output even if all files lie in subfolders
        return outputs


def _cell(value: str | float) -> str:
    return as_text(value) if isinstance(value, str) else f"{value:.{_DIGITS}g}"


def _seconds(nanoseconds: int | None) -> str:
    """Exactly, which a float cannot."""
    return "" if nanoseconds is None else "{}.{:09}".format(*divmod(nanoseconds, 10**9))
