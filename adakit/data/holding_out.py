"""Sets images aside to score on, such that none of them has a near copy among those that train."""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from adakit.pictures.survey import sketch_pixels

_SHARE, _MOST_HELD_OUT = 0.1, 2000  # enough to notice harm, and too few to be missed in training
_NEAR_COPY = 0.9  # the likeness that a photo keeps when it is compressed, relit, or shifted by a 25th of its width
_ROOM = 1 / 3  # the most that a class gives up to keep a group of copies whole
_TRIES_AN_IMAGE = 3  # bounds the search in a class whose images are nearly all alike
_COMPARED_AT_ONCE = 128
_MORE_ALIKE_IN_A_SEQUENCE = 0.15  # neighbours against distant images; sorting by class alone gives less


def held_out_count(images: int) -> int:
    """Of a set whose classes and copies are unknown."""
    return min(_MOST_HELD_OUT, round(_SHARE * images))


def hold_out(
    classes: Sequence[Hashable], digests: Sequence[str], sketches: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Indices to train on, and about a tenth of each class to score on.

    Near copies stay on one side. Where they form one long chain, as a video's frames do, a stretch of it is held out,
    and the frames next to that stretch are on neither side.
    """
    members: dict[Hashable, dict[str, str]] = defaultdict(dict)
    for label, digest, sketch in zip(classes, digests, sketches, strict=True):
        members[label][digest] = sketch
    share = min(_SHARE, _MOST_HELD_OUT / len(classes))
    wanted = {label: math.ceil(share * len(own) - 0.5) for label, own in members.items()}
    if not any(wanted.values()):
        wanted = {label: int(len(own) > 2) for label, own in members.items()}
    held: set[str] = set()
    untrained: set[str] = set()
    for label, own in members.items():
        own_held, own_training = _divide(_edges(list(own.values())), wanted[label])
        held.update(digest for digest, is_held in zip(own, own_held, strict=True) if is_held)
        untrained.update(digest for digest, trains in zip(own, own_training, strict=True) if not trains)
    training = [index for index, digest in enumerate(digests) if digest not in untrained]
    return training, [index for index, digest in enumerate(digests) if digest in held]


def is_a_sequence(sketches: list[str]) -> bool:
    """Whether these images, in this order, look like a recording's frames."""
    edges = _edges(sketches)[0]
    near, far = ((edges * np.roll(edges, distance, 0)).sum(1) for distance in (1, len(edges) // 2))
    return bool(np.median(near) - np.median(far) > _MORE_ALIKE_IN_A_SEQUENCE)


def _edges(sketches: list[str]) -> np.ndarray:
    """Unit vectors of each sketch's slopes, as it is and mirrored: 2 x N x D. Light and contrast do not alter them."""
    upright = sketch_pixels(sketches).astype(np.float32)
    both = np.stack([upright, upright[..., ::-1]])
    slopes = np.concatenate([np.diff(both, axis=axis).reshape(2, len(upright), -1) for axis in (2, 3)], axis=2)
    return slopes / np.linalg.norm(slopes, axis=2, keepdims=True).clip(min=1)


def _divide(edges: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Which images of one class are held out, and which train."""
    count = edges.shape[1]
    held, training = np.zeros(count, bool), np.ones(count, bool)
    tries = min(count, _TRIES_AN_IMAGE * wanted)

    def take(room: int, may_cut: bool) -> None:
        for first, near in enumerate(_near_copies(edges, range(tries))):
            if (missing := wanted - held.sum()) <= 0:
                return
            if training[first]:
                group, border = _group(_rings(edges, first, near, training), missing, room - (~training).sum())
                if may_cut or not border:
                    held[group] = True
                    training[group + border] = False

    take(wanted, may_cut=False)  # small groups first, which cost training nothing more
    if 2 * held.sum() < wanted:
        take(min(math.ceil(_ROOM * count), 2 * _MOST_HELD_OUT), may_cut=True)
    return held, training


def _group(rings: Iterator[list[int]], wanted: int, room: int) -> tuple[list[int], list[int]]:
    """All the rings if there is room for them. Else the inner ones, and the next as a border."""
    fitting: list[list[int]] = []
    for ring in rings:
        room -= len(ring)
        if room < 0:
            break
        fitting.append(ring)
    else:
        return [index for ring in fitting for index in ring], []
    group: list[int] = []
    while len(fitting) > 1 and len(group) < wanted:
        group += fitting.pop(0)
    return group, fitting[0] if group else []


def _rings(edges: np.ndarray, first: int, near: np.ndarray, among: np.ndarray) -> Iterator[list[int]]:
    """The first image, then its `near` copies, then theirs, and so on."""
    unseen = among.copy()
    unseen[first] = False
    yield [first]
    while ring := np.flatnonzero(near & unseen).tolist():
        yield ring
        unseen[ring] = False
        near = functools.reduce(np.logical_or, _near_copies(edges, ring))


def _near_copies(edges: np.ndarray, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """For each of these images, which of all are like it or like its mirror image."""
    for start in range(0, len(indices), _COMPARED_AT_ONCE):
        likeness = edges[:, indices[start : start + _COMPARED_AT_ONCE]] @ edges[0].T
        yield from (likeness > _NEAR_COPY).any(0)
