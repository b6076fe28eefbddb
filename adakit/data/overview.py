"""What `adakit check` shows of a set."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageOps

from adakit.data.classes import IGNORED, ClassMap, name_key
from adakit.data.dataset import DataRequest
from adakit.data.image_set import ImageSet
from adakit.data.images import describe_value
from adakit.data.overlays import class_colours, overlay
from adakit.data.reading import DataReader, read_dataset
from adakit.errors import InputError, RunError
from adakit.files.ownership import writing

_COLUMNS, _ROWS_PER_SET, _TILE, _CAPTION = 8, 3, (160, 120), 18


def read_each(reader: DataReader, locations: Sequence[str]) -> dict[str, ImageSet]:
    """Each location that has images. The first labelled one is held to what a source must be, the rest are tests."""
    sets = {}
    for location in locations:
        is_first = reader.classes is None
        flag = "source" if is_first else "target-test"
        labelled = is_first or flag in reader.label_maps or not _is_nested_target(reader, location)
        images = reader.read([location], "train", labelled, flag)
        if images:
            sets[location] = images
        if is_first and reader.classes:
            reader.require_two_classes(images, [location])
    return sets


def _is_nested_target(reader: DataReader, location: str) -> bool:
    """Folders of which none is a class, such as one for each drive, are not labels."""
    known = {name_key(name) for name in reader.classes.names} if reader.classes else set()
    if not os.path.isdir(location):
        return False
    try:
        samples = read_dataset(
            DataRequest(location, "train", task=reader.task, memo=reader.memo), reader.settings.set
        ).samples
    except InputError:
        return False
    return bool(samples) and not any(each.mask or name_key(each.label or "") in known for each in samples)


def describe(images: ImageSet) -> str:
    sizes = Counter((item.facts.height, item.facts.width) for item in images.items)
    common = ", ".join(f"{height}x{width} ({count:,})" for (height, width), count in sizes.most_common(4))
    others = f" and {len(sizes) - 4:,} more" if len(sizes) > 4 else ""
    copies = len(images) - len({item.facts.digest for item in images.items})
    text = f"{images.items[0].dataset.layout}: {len(images):,} images. Sizes (HxW): {common}{others}."
    return text + (f" {copies:,} are copies of others." if copies else "")


def label_counts(images: ImageSet, classes: ClassMap) -> tuple[list[str], list[list[Any]]]:
    """The titles and rows of a table."""
    counts = images.class_counts()
    if not images.has_masks:
        return ["class", "images"], [[name, counts[index]] for index, name in enumerate(classes.names)]
    meanings = images.items[0].mask_indices or {}
    values = defaultdict(list)
    for value in sorted(meanings):
        values[meanings[value]].append(value)
    tool_ids = images.items[0].dataset.tool_ids
    rows = [
        [name, _listing(values[index], tool_ids), counts[index]]
        for index, name in (*enumerate(classes.names), (IGNORED, "(ignored or unknown)"))
    ]
    return ["class", "mask values", "pixels"], rows


def _listing(values: list[int], tool_ids: Mapping[int, int] | None) -> str:
    """Masks that were drawn from outlines have values of adakit's own, which would tell the user nothing."""
    shown = values if tool_ids is None else [tool_ids[value] for value in values if value in tool_ids]
    return ", ".join(map(describe_value, shown))


def contact_sheet(sets: Sequence[ImageSet], classes: ClassMap | None, path: str | None) -> str:
    """Evenly spaced images of each set, as they are read, with their class or mask. Returns the file's path."""
    (width, height), per_set = _TILE, _COLUMNS * _ROWS_PER_SET
    rows = []
    for images in sets:
        shown = images.items[:: -(-len(images) // per_set)]
        rows += [(shown[start : start + _COLUMNS], images.bit_depth) for start in range(0, len(shown), _COLUMNS)]
    sheet = Image.new("RGB", (_COLUMNS * (width + 4), len(rows) * (height + _CAPTION)), "white")
    for row, (items, bit_depth) in enumerate(rows):
        for column, item in enumerate(items):
            tile = ImageOps.contain(item.picture(bit_depth), _TILE)
            if classes and classes.names and item.mask_indices and item.sample.mask:
                tile = overlay(tile, item.truth(tile.size[::-1]), class_colours(len(classes.names)))
            left, top = column * (width + 4), row * (height + _CAPTION)
            sheet.paste(tile, (left, top))
            caption = item.sample.label or os.path.basename(item.sample.image)
            ImageDraw.Draw(sheet).text(
                (left, top + tile.height + 2), caption[:28].encode(errors="replace").decode(), "black"
            )
    if path is None:
        with tempfile.NamedTemporaryFile(prefix="adakit-", suffix=".png", delete=False) as file:
            sheet.save(file, "PNG")
        return file.name
    try:
        with writing(Path(path)) as stream:
            sheet.save(stream, "PNG")
    except RunError as error:
        raise InputError(f"--sheet: {error}") from error
    return path
