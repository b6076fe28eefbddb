"""The folder of things that can be computed again: file checks and frozen features."""

import contextlib
import os
import shutil
from pathlib import Path

import platformdirs

from adakit.registry import convert


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("ADAKIT_CACHE") or platformdirs.user_cache_dir("adakit")) / name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def cache_limit() -> int:
    return int(1e9 * convert(os.environ.get("ADAKIT_CACHE_GB", 10), float, "ADAKIT_CACHE_GB"))


def memory_budget() -> int:
    """For cached features that a run keeps at hand instead of reading them from disk."""
    return int(1e9 * convert(os.environ.get("ADAKIT_MEMORY_GB", 0.5), float, "ADAKIT_MEMORY_GB"))


def make_room(folder: Path, size: int) -> None:
    """Drop the least recently used files until `size` more bytes fit in the limit."""
    with contextlib.suppress(OSError):  # another run may be doing the same
        files = sorted(((file.stat(), file) for file in folder.iterdir()), key=lambda entry: entry[0].st_mtime)
        excess = sum(stat.st_size for stat, _ in files) + size - cache_limit()
        for stat, file in files:
            if excess > 0:
                file.unlink()
                excess -= stat.st_size


def cache_usage() -> dict[Path, int]:
    folders = map(cache_folder, ("checks", "features"))
    return {folder: sum(file.stat().st_size for file in folder.iterdir()) for folder in folders}


def clear_cache() -> None:
    for folder in cache_usage():
        shutil.rmtree(folder)
