"""Images with masks, in parallel folders or side by side."""

import functools
import posixpath
import re
from collections import defaultdict
from pathlib import Path

from adakit import DataRequest, Dataset, Sample, is_image, visible_files

_MASK_WORDS = r"masks?|labels?|annotations?|annot|anns?|gt|ground_?truth|seg|segmentations?|segmaps?"
_MASK_FOLDER = re.compile(rf"(?:(train|val|test)\w*?)??[_-]?(?:{_MASK_WORDS})(?:_dir)?", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(?:(train|val|test)\w*?[_-])?(?:images?|imgs?|rgb|frames)(?:_dir)?", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[_.-](?:{_MASK_WORDS}|L|P)$", re.IGNORECASE)


def read(request: DataRequest) -> Dataset | None:
    names = request.images
    if not names:
        return None
    found = _in_mask_folders(request, names) or _side_by_side(request, names) or _in_sibling_folder(request, names)
    if found is None:
        return None
    images, masks = found
    if not request.labelled:
        return Dataset("images, their masks unread", [Sample(request.full(name)) for name in images])
    dataset = Dataset("images with masks", [])
    for name in images:
        own = masks.get(_key(name), [])
        if len(own) == 1:
            dataset.samples.append(Sample(request.full(name), mask=own[0]))
        else:
            dataset.problems.append(
                f"{request.full(name)} has {'several masks: ' + ', '.join(own) if own else 'no mask'}."
            )
    spare = [masks[key][0] for key in sorted(masks.keys() - map(_key, images))]
    if spare:
        dataset.notes.append(f"{len(spare)} masks have no image and are passed over, such as {spare[0]}.")
    return dataset


Found = tuple[list[str], dict[str, list[str]]]


@functools.lru_cache(maxsize=1024)
def _plain_folder(folder: str) -> str:
    """A folder's path without the words that say whether it holds images or masks."""
    matches = ((name, _MASK_FOLDER.fullmatch(name) or _IMAGE_FOLDER.fullmatch(name)) for name in folder.split("/"))
    return "/".join(filter(None, (match[1] if match else name for name, match in matches)))


def _key(name: str) -> str:
    folder, file = posixpath.split(name)
    return posixpath.join(_plain_folder(folder), posixpath.splitext(file)[0])


def _by_image(root: Path, masks: list[str], images: list[str]) -> dict[str, list[str]]:
    keys, grouped = set(map(_key, images)), defaultdict(list)
    for name in masks:
        key = _key(name)
        grouped[key if key in keys else _MASK_ENDING.sub("", key)].append(str(root / name))
    return grouped


def _under(pattern: re.Pattern[str], names: list[str]) -> list[str]:
    folders = {posixpath.dirname(name) for name in names}
    matching = {folder for folder in folders if any(map(pattern.fullmatch, folder.split("/")))}
    return [name for name in names if posixpath.dirname(name) in matching]


def _in_mask_folders(request: DataRequest, names: list[str]) -> Found | None:
    masks = _under(_MASK_FOLDER, names)
    if not masks:
        return None
    others = sorted(set(names) - set(masks))
    in_image_folders = _under(_IMAGE_FOLDER, others)
    images = in_image_folders or others
    grouped = _by_image(request.path, masks, images)
    # Folders named "mask" or "frames" may also be classes among others.
    plausible = 3 * (len(images) + len(masks)) >= len(names)
    return (images, grouped) if plausible and (in_image_folders or grouped.keys() & map(_key, images)) else None


def _side_by_side(request: DataRequest, names: list[str]) -> Found | None:
    stems = [posixpath.splitext(name)[0] for name in names]
    photos = {stem for stem, name in zip(stems, names, strict=True) if not name.lower().endswith(".png")}
    every = set(stems)
    masks = [
        name
        for stem, name in zip(stems, names, strict=True)
        if (stem in photos and name.lower().endswith(".png")) or stem != _MASK_ENDING.sub("", stem) in every
    ]
    if 4 * len(masks) < len(names):  # a few such names among photos are chance
        return None
    images = sorted(set(names) - set(masks))
    return images, _by_image(request.path, masks, images)


def _in_sibling_folder(request: DataRequest, names: list[str]) -> Found | None:
    """For a path to the images alone: `x/images` has `x/masks`, and `x/images/train` has `x/masks/train`."""
    if not request.labelled or request.task == "classification":
        return None
    for folder in (request.path, request.path.parent):
        plain = _plain_folder(folder.name)
        if plain not in ("", "train", "val", "test") or not folder.name:
            continue
        for sibling in sorted(folder.parent.iterdir()):
            root = sibling / request.path.relative_to(folder)
            if _MASK_FOLDER.fullmatch(sibling.name) and _plain_folder(sibling.name) == plain and root.is_dir():
                grouped = _by_image(root, list(filter(is_image, visible_files(root))), names)
                if sibling != folder and grouped.keys() & map(_key, names):
                    return names, grouped
    return None
