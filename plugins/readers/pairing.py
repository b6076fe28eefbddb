"""Pairs images with the files that label them, by name, in folders that lie parallel."""

import functools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adakit import is_image, part_of
from adakit_plugins.readers.names import (
    IMAGE_FOLDER,
    MASK_ENDING,
    ROLE_WORD,
    plain_folder,
    says_unlabelled,
    under,
    without_words,
    words,
)

_LEAST_FILES_WITH_A_TAG, _LEAST_SHARE_WITH_A_TAG = 3, 0.2  # a rarer word is part of a name, and no tag
_MOST_SERIES_OF_ONE_SET = 8  # among so few, the labels may lie anywhere
_MOST_FOLDERS_TO_GUESS_AMONG = 200  # more are classes, and comparing each with each would be slow


@dataclass(frozen=True, eq=False)
class Series:
    """The files of one folder that have the same ending and `tags`, such as the `mask` of `007_mask.png`."""

    folder: str
    suffix: str
    tags: frozenset[str]
    files: list[str]

    @functools.cached_property
    def words(self) -> set[str]:
        return {word for name in self.files for word in words(stem(name))}

    def by_key(self, dropped: frozenset[str]) -> dict[str, str]:
        return {without_words(stem(name), dropped): name for name in self.files}


class Distance(NamedTuple):
    """How far apart two series lie. The nearest images are the ones that a series labels."""

    guessed: bool  # the paths differ in more than words like "images" and "masks"
    dropped_words: int
    differing_words: int
    not_an_image_folder: bool


@dataclass(frozen=True, eq=False)
class Match:
    images: Series
    labels: Series
    distance: Distance
    pairs: dict[str, str]


def stem(name: str) -> str:
    """Also for `x.jpg.png` and `x.jpg.json`."""
    rest = posixpath.basename(name).rpartition(".")[0]
    return rest.rpartition(".")[0] if is_image(rest) else rest


def series_of(names: Iterable[str]) -> list[Series]:
    by_folder: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for name in names:
        by_folder[posixpath.dirname(name)][name] = {word for word in words(stem(name)) if not word.isdecimal()}
    frequent_everywhere = _frequent([own for files in by_folder.values() for own in files.values()])
    grouped = defaultdict(list)
    for folder, files in by_folder.items():
        frequent = frequent_everywhere | _frequent(list(files.values()))
        tags = frequent | {word for word in set().union(*files.values()) if ROLE_WORD.fullmatch(word)}
        for name, own in files.items():
            ending = MASK_ENDING.search(stem(name))
            own_tags = frozenset(own & tags).union(words(ending[0]) if ending else ())
            grouped[folder, name.rpartition(".")[2].lower(), own_tags].append(name)
    return [Series(*key, files) for key, files in grouped.items()]


def _frequent(words_of_files: list[set[str]]) -> set[str]:
    least = max(_LEAST_FILES_WITH_A_TAG, _LEAST_SHARE_WITH_A_TAG * len(words_of_files))
    counts = Counter(word for own in words_of_files for word in own)
    return {word for word, count in counts.items() if count >= least}


def matches(images: Sequence[Series], labels: Sequence[Series], guessing: bool = True) -> list[Match]:
    """For each series of labels, the nearest series of images that share names with it."""
    by_place = defaultdict(list)
    for series in images:
        by_place[plain_folder(series.folder)].append(series)
        for place in _parallel_places(series.folder) if guessing else ():
            by_place[place].append(series)
    found = []
    for own in labels:
        near = _matches_among(by_place[plain_folder(own.folder)], own, guessed=False)
        if not near and guessing:
            parallel = dict.fromkeys(series for place in _parallel_places(own.folder) for series in by_place[place])
            parallel = parallel if len(parallel) <= _MOST_FOLDERS_TO_GUESS_AMONG else {}
            near = _matches_among(filter(functools.partial(_may_guess, own), parallel), own, guessed=True)
        if not near and guessing and len(images) <= _MOST_SERIES_OF_ONE_SET:
            near = _matches_among(filter(functools.partial(_may_guess, own), images), own, guessed=True)
        nearest = min((match.distance for match in near), default=None)
        found += [match for match in near if match.distance == nearest]
    return found


def sidecars(images: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Each image's file among `labels`, where it has one."""
    found = sorted(matches(series_of(images), series_of(labels)), key=lambda match: match.distance, reverse=True)
    return {image: label for match in found for image, label in match.pairs.items()}


def _parallel_places(folder: str) -> Iterator[tuple[str, ...]]:
    """Two folders share a place if they differ at one level, or if only one of them is cut into parts."""
    levels = folder.split("/") if folder else []
    yield "/", *levels
    for index in range(len(levels)):
        yield "/", *levels[:index], *levels[index + 1 :]
    yield "parts", "/", *(word for word in plain_folder(folder) if not part_of(word))


def _may_guess(labels: Series, images: Series) -> bool:
    parts = {part_of(labels.folder), part_of(images.folder)} - {None}
    return len(parts) < 2 and says_unlabelled(images.folder) == says_unlabelled(labels.folder)


def _matches_among(candidates: Iterable[Series], labels: Series, guessed: bool) -> list[Match]:
    found = []
    for images in candidates:
        dropped = (images.tags - labels.words) | (labels.tags - images.words)
        by_key = labels.by_key(dropped)
        pairs = {name: by_key[key] for key, name in images.by_key(dropped).items() if key in by_key}
        differing = set(plain_folder(images.folder)) ^ set(plain_folder(labels.folder))
        if pairs:
            renamed = not all(map(ROLE_WORD.fullmatch, dropped & images.tags))  # as x_left.png for x_right.png
            distance = Distance(
                guessed or renamed, len(dropped), len(differing), not under(IMAGE_FOLDER, images.folder)
            )
            found.append(Match(images, labels, distance, pairs))
    return found
