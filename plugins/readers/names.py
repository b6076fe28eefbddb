"""What the names of files and folders hint at. Only the data can confirm it."""

import functools
import re

from adakit import part_of

_MASK_WORDS = r"masks?|labels?|annotations?|annot|anns?|gt|ground_?truth|seg|segmentations?|segmaps?"
_IMAGE_WORDS = r"images?|imgs?|rgb|frames|photos?"
_MASK_WORD, _IMAGE_WORD = re.compile(_MASK_WORDS), re.compile(_IMAGE_WORDS)
ROLE_WORD = re.compile(f"{_MASK_WORDS}|{_IMAGE_WORDS}|jpegimages|dir")
MASK_ENDING = re.compile(rf"[_.-](?:{_MASK_WORDS}|L|P)$", re.IGNORECASE)
MASK_FOLDER = re.compile(rf"(?:(?:train|val|test)\w*?)??[_-]?(?:{_MASK_WORDS})(?:_dir)?", re.IGNORECASE)
IMAGE_FOLDER = re.compile(rf"(?:(?:train|val|test)\w*?[_-]|jpeg)?(?:{_IMAGE_WORDS})(?:_dir)?", re.IGNORECASE)
_WORD = re.compile(rf"^(?:{_MASK_WORDS}|{_IMAGE_WORDS})(?=\d+$)|[^\W_]+", re.IGNORECASE)  # "mask001" is two words
_UNLABELLED = re.compile(r"un_?(label|annotat)", re.IGNORECASE)


def words(name: str) -> list[str]:
    return _WORD.findall(name.lower())


def without_words(name: str, dropped: frozenset[str]) -> str:
    if not dropped:
        return name
    return "_".join(word for word in _WORD.findall(name) if word.lower() not in dropped)


def under(pattern: re.Pattern[str], folder: str) -> bool:
    return any(map(pattern.fullmatch, folder.split("/")))


@functools.lru_cache(maxsize=1024)
def plain_folder(folder: str) -> tuple[str, ...]:
    """A folder's path without the words that say whether it holds images or labels."""
    kept = []
    for name in folder.split("/"):
        part = part_of(name)
        plain = [word for word in words(name) if not ROLE_WORD.fullmatch(word)]
        if MASK_FOLDER.fullmatch(name) or IMAGE_FOLDER.fullmatch(name):
            plain = [re.sub(f"({_MASK_WORDS})$", "", word) for word in plain if word not in ("ground", "truth")]
        kept += [part] if part and len(plain) == 1 and plain[0].isalpha() else plain
    return tuple(kept)


def says_unlabelled(folder: str) -> bool:
    return bool(_UNLABELLED.search(folder))


def says_images(folder: str) -> bool:
    return any(map(_IMAGE_WORD.fullmatch, words(folder)))


def says_labels(folder: str) -> bool:
    return under(MASK_FOLDER, folder) or any(map(_MASK_WORD.fullmatch, words(folder)))
