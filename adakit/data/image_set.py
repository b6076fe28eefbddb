"""Checked images with their class indices, ready to load."""

import dataclasses
import hashlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from natsort import natsorted
from PIL import Image

from adakit.data import holding_out
from adakit.data.dataset import Dataset, Sample
from adakit.data.inspection import read_mask
from adakit.errors import InputError
from adakit.pictures import decoding
from adakit.pictures.scaling import Band, Scaling
from adakit.pictures.survey import Facts


@dataclass(frozen=True)
class Label:
    """An image's label in the terms of the source's classes. As it is, `value` is a tuple of numbers."""

    value: Any

    @property
    def index(self) -> int | None:
        """The image's class, if it has one. Images are held out by class, and those of the class -1 are left out."""
        return None

    def load(self, item: "Item", size: tuple[int, int] | None) -> np.ndarray:
        """For the image at `size`, or at its own. At one size, every label of a task has the same shape and type."""
        return np.array(self.value, np.float32)

    def key(self, item: "Item") -> tuple[object, ...]:
        """Changes whenever what is loaded does."""
        return (self.value,)


@dataclass(slots=True)
class Item:
    """One checked image."""

    dataset: Dataset
    sample: Sample
    facts: Facts
    label: Label | None = None
    scaling: Scaling | None = None

    @property
    def index(self) -> int | None:
        return self.label.index if self.label else None

    def picture(self, bit_depth: int | None, for_size: tuple[int, int] | None = None) -> Image.Image:
        try:
            with (self.dataset.open_image or decoding.open_file)(self.sample.image) as stored:
                return decoding.as_viewed(stored, bit_depth, for_size, self.scaling)
        except OSError as error:
            raise InputError(f"{self.sample.image} can no longer be read: {error}") from error

    def pixels(self, size: tuple[int, int], bit_depth: int | None) -> np.ndarray:
        return decoding.resized(self.picture(bit_depth, size), size)

    def mask(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """The values in its mask, upright, at `size` or at its own."""
        assert self.sample.mask is not None
        values = decoding.turned(read_mask(self.dataset, self.sample.mask)[0], self.facts.mask_orientation)
        return np.asarray(Image.fromarray(values).resize(size[::-1], Image.Resampling.NEAREST)) if size else values

    def truth(self, size: tuple[int, int] | None = None) -> np.ndarray:
        assert self.label is not None
        return self.label.load(self, size)

    def pixels_key(self) -> tuple[object, ...]:
        if self.facts.value_range:  # the digest of a deep image is of the picture stretched by itself
            return self.facts.digest, self.facts.value_range, self.scaling
        return (self.facts.digest,)

    def label_key(self) -> tuple[object, ...]:
        return self.label.key(self) if self.label else (None,)


@dataclass(frozen=True)
class ImageSet:
    items: list[Item]
    bit_depth: int | None
    workers: int

    def __len__(self) -> int:
        return len(self.items)

    @property
    def labelled(self) -> bool:
        return self.items[0].label is not None

    def unlabelled(self) -> "ImageSet":
        return dataclasses.replace(self, items=[dataclasses.replace(item, label=None) for item in self.items])

    def subset(self, indices: Sequence[int]) -> "ImageSet":
        return dataclasses.replace(self, items=[self.items[index] for index in indices])

    def by_content(self) -> "ImageSet":
        """Ordered by pixels, so that neither names nor folders, which may be labels, affect training."""
        ordered = sorted(self.items, key=lambda item: (item.facts.digest, item.label_key()))
        return dataclasses.replace(self, items=ordered)

    def in_order_of_names(self) -> "ImageSet":
        return dataclasses.replace(self, items=natsorted(self.items, key=lambda item: item.sample.image))

    def fingerprint(self, with_labels: bool) -> str:
        hasher = hashlib.sha256()
        for item in self.items:
            hasher.update(repr((item.facts.digest, item.label_key() if with_labels else None)).encode())
            if item.facts.value_range:  # the digest is of the picture stretched by itself
                hasher.update(repr((item.facts.value_range, item.scaling)).encode())
        return hasher.hexdigest()

    def median_size(self) -> tuple[int, int]:
        heights, widths = [item.facts.height for item in self.items], [item.facts.width for item in self.items]
        return statistics.median_low(heights), statistics.median_low(widths)

    def classes_in_turn(self) -> list[int]:
        """An order of the images in which any first few hold as many classes as they can."""
        by_class = defaultdict(list)
        for place, item in enumerate(self.items):
            by_class[item.index].append(place)
        return [place for turn in itertools.zip_longest(*by_class.values()) for place in turn if place is not None]

    def hold_out(self) -> tuple[list[int], list[int]]:
        """Indices to train on, and about a tenth of each class to score on, with no near copy on the other side."""
        classes, facts = [item.index for item in self.items], [item.facts for item in self.items]
        return holding_out.hold_out(classes, [each.digest for each in facts], [each.sketch for each in facts])

    def value_ranges(self) -> list[Band]:
        """Of those images that have more than 8 bits."""
        return [(each[0], each[1]) for item in self.items if (each := item.facts.value_range)]

    def use_scaling(self, scaling: Scaling) -> None:
        """Also in the subsets of this set, which share its items."""
        if self.bit_depth is None and (ranges := self.value_ranges()):
            scaling.require_fit(ranges, f"The set of {self.items[0].sample.image}")
        for item in self.items:
            item.scaling = scaling

    def pixels(self, indices: Sequence[int], size: tuple[int, int]) -> Iterator[np.ndarray]:
        """The images at `size`, decoded side by side."""

        def load(index: int) -> np.ndarray:
            return self.items[index].pixels(size, self.bit_depth)

        if self.workers < 2 or len(indices) < 2:
            return map(load, indices)
        with ThreadPoolExecutor(self.workers) as pool:
            return pool.map(load, indices)
