"""From values of more than 8 bits, as thermal and scientific cameras give them, to the bytes that a network takes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from adakit.errors import InputError

Band = tuple[float, float]  # the values that become black and white
PixelType = Literal["uint8", "uint16", "float32"]

LEVELS = 256
ENOUGH_INSIDE = 0.95  # of an image's pixels, for a band to fit it
_STRAY_PIXELS, _STRAY_IMAGES = 0.001, 0.02  # the shares at each end that may be dead pixels or faulty frames
_MOST_VALUES_MEASURED = 2**18
_FILLS_ITS_BITS = 0.75  # a band that covers this much of 0..2^n is taken to be that range
_WIDEST_JOIN = 1.25  # bands share one scale while it costs neither of them more than a fifth of its contrast
_FULL_16_BITS, _FULL_12_BITS = 2**16, 2**12


@dataclass(frozen=True)
class Scaling:
    """`bands` were measured on a run's sets, narrowest first, and an image takes the first that fits it.

    `pixel_type` is that of the target's images, and so of an exported model's input. Without bands an image is
    taken over its type's whole range, unless it is `stretched` because little contrast would be left.
    """

    bands: tuple[Band, ...] = ()
    pixel_type: PixelType = "uint8"
    stretched: bool = True

    def __post_init__(self) -> None:
        if not all(0 < high - low < math.inf for low, high in self.bands):
            raise InputError("each band must run from a lower to a higher number")
        if self.pixel_type != "uint8" and not self.bands:
            raise InputError(f"{self.pixel_type} pixels need a band")

    def to_bytes(self, values: np.ndarray, bit_depth: int | None = None) -> np.ndarray:
        """`bit_depth`, where the user gave one, fixes the band of integers."""
        if bit_depth and values.dtype.kind != "f":
            if values.min() < 0 or values.max() >= 2**bit_depth:
                raise InputError(
                    f"its values run from {values.min()} to {values.max()}, beyond --bit-depth {bit_depth}"
                )
            return _spread(values, (0, 2**bit_depth))
        if self.bands:
            shares = [min(ENOUGH_INSIDE, ((values >= low) & (values <= high)).mean()) for low, high in self.bands]
            return _spread(values, self.bands[np.argmax(shares)])
        if values.dtype.kind == "f" and values.min() >= 0 and values.max() <= 1:
            return np.rint(values * 255.0).astype(np.uint8)
        return _spread(values, self._own_band(values))

    def require_fit(self, ranges: Sequence[Band], name: str) -> None:
        """Refuses images of which most would come out plain black or white."""
        outside = [
            (least, most)
            for least, most in ranges
            if self.bands and least < most and not any(least <= high and most >= low for low, high in self.bands)
        ]
        if 2 * len(outside) > len(ranges):
            known = " and ".join(f"{low:g} to {high:g}" for low, high in self.bands)
            raise InputError(
                f"{name} has values from {outside[0][0]:g} to {outside[0][1]:g}, but the model's images run from "
                f"{known}. Give images in the same units, or adapt the model to these with --from."
            )

    def _own_band(self, values: np.ndarray) -> Band:
        if values.dtype.kind != "f" and values.min() >= 0 and values.max() < _FULL_16_BITS:
            if values.max() < LEVELS:
                return 0, LEVELS
            if values.max() >= _FULL_12_BITS and not self.stretched:
                return 0, _FULL_16_BITS
            low, high = range_in_use(values)
            if low == high or high - low > _FULL_16_BITS / 4:
                return 0, _FULL_16_BITS
        return band_of([range_in_use(values)])


def _spread(values: np.ndarray, band: Band) -> np.ndarray:
    """In single precision, as an exported model does it. Rounding down undoes both ways of widening a byte."""
    low, high = band
    levels = (values.astype(np.float32) - np.float32(low)) * np.float32(LEVELS / (high - low))
    return np.nan_to_num(levels).clip(0, LEVELS - 1).astype(np.uint8)


def range_in_use(values: np.ndarray) -> Band:
    """An image's least and greatest value, without dead pixels and without a far value that stands for no data."""
    stride = math.ceil(math.sqrt(values.size / _MOST_VALUES_MEASURED))
    sample = values[::stride, ::stride].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise InputError("it holds no finite value")
    if _are_widened_bytes(sample):
        return 0, _FULL_16_BITS - 1
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    low, high = np.quantile(inner, [_STRAY_PIXELS, 1 - _STRAY_PIXELS]) if inner.size else (0, 0)
    return _range_near(sample, low, high)


def _are_widened_bytes(values: np.ndarray) -> bool:
    """As when an 8-bit picture is saved with 16. However dark or pale it is, it then stays as it was."""
    if not 0 <= values.min() < values.max() < _FULL_16_BITS:
        return False
    return any(not (values % factor).any() for factor in (LEVELS, LEVELS + 1))


def band_of(ranges: Sequence[Band]) -> Band:
    """The band of a set whose images use these ranges."""
    ends = np.array(ranges)
    low = np.quantile(ends[:, 0], _STRAY_IMAGES, method="higher")
    high = np.quantile(ends[:, 1], 1 - _STRAY_IMAGES, method="lower")
    low, high = _range_near(ends, low, high)
    if low == high:
        return low, low + max(1.0, abs(low))
    white = 2.0 ** math.ceil(math.log2(max(high, 1)))
    return (0.0, white) if low >= 0 and high - low >= _FILLS_ITS_BITS * white else (low, high)


def _range_near(values: np.ndarray, low: float, high: float) -> Band:
    """The extremes of those values that are no farther from `low` to `high` than that range is wide."""
    width = high - low
    near = values[(values >= low - width) & (values <= high + width)] if width > 0 else values
    return float(near.min()), float(near.max())


def joined(bands: Iterable[Band], fixed: Sequence[Band] = ()) -> tuple[Band, ...]:
    """Similar bands as one, narrowest first. The `fixed` ones stay as they are, and stand for those like them."""
    kept: list[Band] = []
    for band in bands:
        if any(_are_alike(band, other) for other in fixed):
            continue
        if twin := next((other for other in kept if _are_alike(band, other)), None):
            kept.remove(twin)
            band = _union(band, twin)
        kept.append(band)
    return tuple(sorted([*fixed, *kept], key=_width))


def _are_alike(first: Band, second: Band) -> bool:
    return _width(_union(first, second)) <= _WIDEST_JOIN * min(_width(first), _width(second))


def _union(first: Band, second: Band) -> Band:
    return min(first[0], second[0]), max(first[1], second[1])


def _width(band: Band) -> float:
    return band[1] - band[0]
