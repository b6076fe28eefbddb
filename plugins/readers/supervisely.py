"""Supervisely's "Export as masks": `img/` beside `masks_machine/`, with the classes' values in a JSON file."""

import json
import os
import posixpath
from pathlib import Path

from adakit import DataRequest, Dataset, InputError, colour_value, is_image, read_text
from adakit_plugins.readers.layouts import nearest_above, paired, with_folder

_MASKS, _TABLE = "masks_machine", "obj_class_to_machine_color.json"


def read(request: DataRequest) -> Dataset | None:
    folders = {posixpath.dirname(name) for name in request.files}
    with_masks = {
        each
        for each in folders
        if (request.path / each).name == "img" and ((request.path / each).parent / _MASKS).is_dir()
    }
    if not with_masks:
        return None
    names = request.in_part(
        [name for name in request.files if is_image(name) and posixpath.dirname(name) in with_masks]
    )
    table = nearest_above(request.path / min(with_masks), [_TABLE], levels=4) if request.labelled else None
    return paired(request, "Supervisely masks", names, _mask_of, _legend(table) if table else None)


def _mask_of(image: str) -> str:
    in_masks = with_folder(image, {"img": _MASKS})
    usual = os.path.splitext(in_masks)[0] + ".png"
    return f"{in_masks}.png" if not os.path.exists(usual) and os.path.exists(f"{in_masks}.png") else usual


def _legend(table: Path) -> dict[int, str | None]:
    """A class's value is a shade of grey, which a mask may hold in three channels or in one."""
    try:
        shades = {
            name: shade[0] if isinstance(shade, list) else shade for name, shade in json.loads(read_text(table)).items()
        }
        by_shade = {0: "background"} | {int(shade): name for name, shade in shades.items()}
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{table} does not give a shade for each class: {error}") from error
    return {
        value: name for shade, name in sorted(by_shade.items()) for value in (shade, colour_value(shade, shade, shade))
    }
