"""Decodes every file once, and remembers what it found until the file changes."""

import contextlib
import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from adakit.data.dataset import Dataset, Sample
from adakit.errors import InputError
from adakit.files.cache import cache_file
from adakit.labels.classes import MAX_CLASSES
from adakit.pictures import decoding
from adakit.pictures.survey import Facts, digest, survey
from adakit.runtime.callbacks import Callback

_CHUNK = 64  # files for each task of a thread, so that handing them out costs little
_ROWS_A_TRANSACTION = 5000  # each commit waits for the disk


class Unreadable(NamedTuple):
    problem: str


def inspect_files(
    dataset: Dataset, bit_depth: int | None, workers: int, callback: Callback
) -> Iterator[Facts | Unreadable]:
    """The facts of each sample, in order."""

    def examine(chunk: list[Sample]) -> list[Facts | Unreadable]:
        return [_examine(dataset, sample, bit_depth) for sample in chunk]

    samples, wave, began = dataset.samples, _CHUNK * max(1, workers), False
    with _Memory() as memory, ThreadPoolExecutor(max(1, workers)) as pool:
        for start in range(0, len(samples), wave):
            some = samples[start : start + wave]
            stamps = [_stamp(dataset, sample, bit_depth) for sample in some]
            known = [memory.get(stamp) for stamp in stamps]
            new = [sample for sample, facts in zip(some, known, strict=True) if facts is None]
            if new and not began:
                callback.on_phase("checking files", start, len(samples))
                began = True
            chunks = pool.map(examine, [new[i : i + _CHUNK] for i in range(0, len(new), _CHUNK)])
            examined = (facts for chunk in chunks for facts in chunk)
            for stamp, remembered in zip(stamps, known, strict=True):
                facts = remembered or next(examined)
                if remembered is None and isinstance(facts, Facts):
                    memory.put(stamp, facts)
                yield facts
            if began:
                callback.on_progress(start + len(some))


def _examine(dataset: Dataset, sample: Sample, bit_depth: int | None) -> Facts | Unreadable:
    current = sample.image
    try:
        with (dataset.open_image or decoding.open_file)(sample.image) as stored:
            orientation = decoding.orientation(stored)
            facts = survey(stored, bit_depth)
        if sample.mask is None:
            return facts
        current = sample.mask
        return _with_mask(facts, dataset, sample.mask, orientation)
    except UnidentifiedImageError:
        return Unreadable(f"{current}: empty, or not an image in a supported format")
    except Exception as error:  # decoders raise all kinds of errors on damaged files
        return Unreadable(f"{current}: {getattr(error, 'strerror', None) or error}")


def read_mask(dataset: Dataset, name: str) -> tuple[np.ndarray, list[int]]:
    """Its values, and its palette if it has one."""
    if dataset.open_mask:
        return dataset.open_mask(name).astype(np.int32), []
    with decoding.open_file(name) as mask:
        return decoding.mask_values(mask), (mask.getpalette() or []) if mask.mode == "P" else []


def _with_mask(facts: Facts, dataset: Dataset, name: str, image_orientation: int) -> Facts:
    values, palette = read_mask(dataset, name)
    size = facts.height, facts.width
    orientation = 1 if values.shape == size else image_orientation
    if decoding.turned(values, orientation).shape != size:
        raise InputError(f"the mask is {values.shape[1]}x{values.shape[0]} but its image {size[1]}x{size[0]}")
    found, counts = (each.tolist() for each in np.unique(values, return_counts=True))
    if len(found) > MAX_CLASSES:
        raise InputError(f"the mask has {len(found):,} values, more than the limit of {MAX_CLASSES:,} classes")
    return facts._replace(
        mask_digest=digest(values.shape, values.tobytes()),
        mask_values=tuple(zip(found, counts, strict=True)),
        mask_orientation=orientation,
        palette=tuple(decoding.colour_value(*rgb) for i in found if palette and len(rgb := palette[3 * i :][:3]) == 3),
    )


def _stamp(dataset: Dataset, sample: Sample, bit_depth: int | None) -> bytes | None:
    """Changes whenever the sample's files do; None if it has no files."""
    openers: list[Callable[..., Any] | None] = [dataset.open_image, dataset.open_mask]
    parts: list[object] = [Facts._fields, Image.__version__, bit_depth]
    for name, opener in zip((sample.image, sample.mask), openers, strict=True):
        if name is not None:
            try:
                stat = os.stat(name.rpartition("#")[0] if opener and not os.path.exists(name) else name)
            except (OSError, ValueError):
                return None
            parts += [name, bool(opener), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


def _checksum(*row: object) -> int:
    """SQLite does not notice damage inside a row."""
    return zlib.crc32(repr(row).encode())


class _Memory:
    """Facts by stamp, on disk. It only saves time, so a locked, damaged or unwritable store counts as empty."""

    def __enter__(self) -> "_Memory":
        self.pending: list[tuple[bytes, str, int]] = []
        try:
            self.store = self._open(str(cache_file("checks", "adakit-facts.sqlite")))
        except (OSError, sqlite3.Error):
            self.store = self._open(":memory:")
        return self

    def __exit__(self, *_error: object) -> None:
        self._flush()
        self.store.close()

    @staticmethod
    def _open(path: str) -> sqlite3.Connection:
        store = sqlite3.connect(path)
        store.execute("CREATE TABLE IF NOT EXISTS facts (stamp BLOB PRIMARY KEY, facts TEXT, checksum INT)")
        return store

    def get(self, stamp: bytes | None) -> Facts | None:
        with contextlib.suppress(sqlite3.Error):
            for text, check in self.store.execute("SELECT facts, checksum FROM facts WHERE stamp = ?", (stamp,)):
                if check == _checksum(stamp, text):
                    return Facts._make(tuple(each) if isinstance(each, list) else each for each in json.loads(text))
        return None

    def put(self, stamp: bytes | None, facts: Facts) -> None:
        if stamp is not None:
            text = json.dumps(facts)
            self.pending.append((stamp, text, _checksum(stamp, text)))
        if len(self.pending) >= _ROWS_A_TRANSACTION:
            self._flush()

    def _flush(self) -> None:
        with contextlib.suppress(sqlite3.Error), self.store:
            self.store.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", self.pending)
        self.pending.clear()
