"""Finds the data of a stopped run again after both have moved."""

import logging
import os
from pathlib import Path
from typing import Any

from adakit.settings import FIELDS, Settings

log = logging.getLogger("adakit")


def paths_of(settings: Settings) -> dict[str, Any]:
    """The settings that name inputs, by their keys."""
    return {key: value for key, value in settings.as_table().items() if value and FIELDS[key].metadata.get("path")}


def moved_paths(settings: Settings, run: Path) -> dict[str, Any]:
    """New values for the paths that are gone, if one move of a folder above `run` explains them all.

    Training data must be among them, since its content is what shows that the guess is right.
    """
    paths = {key: [value] if isinstance(value, str) else value for key, value in paths_of(settings).items()}
    paths["label_map"] = list(settings.label_maps.values())
    gone = [path for own in paths.values() for path in own if os.path.isabs(path) and not _exists(path)]
    if not set(gone) & {*settings.source, *settings.target}:
        return {}
    shared = Path(os.path.commonpath([os.path.dirname(path) for path in gone]))
    for old in reversed([shared, *shared.parents]):  # the longest match of names first
        for new in run.parents:
            moved = {path: str(new / Path(path).relative_to(old)) for path in gone}
            if all(map(_exists, moved.values())):
                log.info("What was in %s is now read from %s.", old, new)
                moved |= {
                    f"{flag}={path}": f"{flag}={moved.get(path, path)}" for flag, path in settings.label_maps.items()
                }
                return {key: _replaced(value, moved) for key, value in paths_of(settings).items()}
    return {}


def _replaced(value: Any, moved: dict[str, str]) -> Any:
    return moved.get(value, value) if isinstance(value, str) else [moved.get(path, path) for path in value]


def _exists(location: str) -> bool:
    """Also as PATH:PART."""
    return os.path.exists(location) or os.path.exists(location.rpartition(":")[0])
