"""Checked images with their class indices, ready to load."""

import dataclasses
import hashlib
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from adakit.data import holding_out, images
from adakit.data.dataset import Dataset, Sample
from adakit.data.inspection import read_mask
from adakit.data.scaling import Band, Scaling
from adakit.data.survey import Facts
from adakit.errors import InputError


@dataclass(slots=True)
class Item:
    """A labelled item has a class `index`, or `mask_indices` from its mask's values to class indices."""

    dataset: Dataset
    sample: Sample
    facts: Facts
    index: int | None = None
    mask_indices: Mapping[int, int] | None = None
    scaling: Scaling | None = None

    def picture(self, bit_depth: int | None, for_size: tuple[int, int] | None = None) -> Image.Image:
        try:
            with (self.dataset.open_image or images.open_file)(self.sample.image) as stored:
                return images.as_viewed(stored, bit_depth, for_size, self.scaling)
        except OSError as error:
            raise InputError(f"{self.sample.image} can no longer be read: {error}") from error

    def pixels(self, size: tuple[int, int], bit_depth: int | None) -> np.ndarray:
        return images.resized(self.picture(bit_depth, size), size)

    def truth(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """The class index, or the mask of class indices at `size` or at its own."""
        if self.mask_indices is None or self.sample.mask is None:
            return np.array(self.index, dtype=np.int16)
        values = images.turned(read_mask(self.dataset, self.sample.mask)[0], self.facts.mask_orientation)
        if size:
            values = np.asarray(Image.fromarray(values).resize(size[::-1], Image.Resampling.NEAREST))
        present = [value for value, _ in self.facts.mask_values]
        indices = np.array([self.mask_indices[value] for value in present], dtype=np.int16)
        return indices[np.searchsorted(present, values)]

    def pixels_key(self) -> tuple[object, ...]:
        """The digest of a deep image is of the picture stretched by itself."""
        return (
            (self.facts.digest, self.facts.value_range, self.scaling)
            if self.facts.value_range
            else (self.facts.digest,)
        )

    def label_key(self) -> tuple[object, ...]:
        if self.mask_indices is None:
            return (self.index,)
        return self.facts.mask_digest, *(self.mask_indices[value] for value, _ in self.facts.mask_values)


@dataclass(frozen=True)
class ImageSet:
    items: list[Item]
    bit_depth: int | None
    workers: int

    def __len__(self) -> int:
        return len(self.items)

    @property
    def labelled(self) -> bool:
        return self.items[0].index is not None or self.items[0].mask_indices is not None

    @property
    def has_masks(self) -> bool:
        return self.items[0].mask_indices is not None

    def subset(self, indices: Sequence[int]) -> "ImageSet":
        return dataclasses.replace(self, items=[self.items[index] for index in indices])

    def by_content(self) -> "ImageSet":
        """Ordered by pixels, so that neither names nor folders, which may be labels, affect training."""
        ordered = sorted(self.items, key=lambda item: (item.facts.digest, item.label_key()))
        return dataclasses.replace(self, items=ordered)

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

    def class_counts(self) -> Counter[int]:
        """Images per class index, or pixels for masks."""
        counts: Counter[int] = Counter()
        for item in self.items:
            if item.mask_indices is not None:
                for value, pixels in item.facts.mask_values:
                    counts[item.mask_indices[value]] += pixels
            elif item.index is not None:
                counts[item.index] += 1
        return counts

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
