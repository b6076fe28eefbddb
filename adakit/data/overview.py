"""What `adakit check` shows of a set."""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from adakit.data.dataset import DataRequest
from adakit.data.image_set import ImageSet
from adakit.data.labelling import labelling_of
from adakit.data.reading import DataReader, read_dataset
from adakit.errors import InputError, RunError
from adakit.files.ownership import writing
from adakit.labels.classes import ClassMap, name_key

# The contact sheet fits a laptop's screen. Sizes are in pixels.
_COLUMNS, _ROWS_PER_SET, _TILE, _GAP = 8, 3, (160, 120), 4
_CAPTION, _CAPTION_LETTERS = 18, 28
_SIZES_LISTED = 4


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
            reader.require_learnable(images, [location])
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
    return bool(samples) and not any(
        each.mask or each.annotation or name_key(each.label or "") in known for each in samples
    )


def describe(images: ImageSet) -> str:
    sizes = Counter((item.facts.height, item.facts.width) for item in images.items)
    common = ", ".join(f"{height}x{width} ({count:,})" for (height, width), count in sizes.most_common(_SIZES_LISTED))
    others = f" and {len(sizes) - _SIZES_LISTED:,} more" if len(sizes) > _SIZES_LISTED else ""
    copies = len(images) - len({item.facts.digest for item in images.items})
    text = f"{images.items[0].dataset.layout}: {len(images):,} images. Sizes (HxW): {common}{others}."
    return text + (f" {copies:,} are copies of others." if copies else "")


def contact_sheet(sets: Sequence[ImageSet], classes: ClassMap | None, path: str | None) -> str:
    """Evenly spaced images of each set, as they are read, with their class or mask. Returns the file's path."""
    (width, height), per_set = _TILE, _COLUMNS * _ROWS_PER_SET
    rows = []
    for images in sets:
        shown = images.items[:: -(-len(images) // per_set)]
        rows += [(shown[start : start + _COLUMNS], images.bit_depth) for start in range(0, len(shown), _COLUMNS)]
    sheet = Image.new("RGB", (_COLUMNS * (width + _GAP), len(rows) * (height + _CAPTION)), "white")
    for row, (items, bit_depth) in enumerate(rows):
        for column, item in enumerate(items):
            tile = ImageOps.contain(item.picture(bit_depth), _TILE)
            if classes and item.label:
                tile = labelling_of(classes.task).draw(tile, item, classes)
            left, top = column * (width + _GAP), row * (height + _CAPTION)
            sheet.paste(tile, (left, top))
            caption = item.sample.label or os.path.basename(item.sample.image)
            printable = caption[:_CAPTION_LETTERS].encode(errors="replace").decode()
            ImageDraw.Draw(sheet).text((left, top + tile.height + _GAP // 2), printable, "black")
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
