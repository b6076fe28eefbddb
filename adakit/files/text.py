"""Reading a user's text files, within limits."""

import os
from pathlib import Path
from typing import Any

from adakit.errors import InputError

MAX_TEXT_BYTES, MAX_YAML_BYTES = 2_000_000_000, 1_000_000  # LVIS, a large COCO file, has 1.1 GB


def read_text(path: str | Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        if not os.path.isfile(path) and os.path.exists(path):  # a device or pipe has no size to check
            raise InputError(f"{path} is not a file.")
        if os.path.getsize(path) > most_bytes:
            raise InputError(f"{path} is larger than the limit of {most_bytes / 1e6:,.0f} MB.")
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_yaml(path: str | Path) -> Any:
    """Every scalar stays text, so that a class called "no" is not false."""
    import yaml  # slow to import, and most data has none

    try:
        return yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML: {error}") from error
