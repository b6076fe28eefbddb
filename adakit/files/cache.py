"""The folder of things that can be computed again: file checks, frozen features and converted networks."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import platformdirs

from adakit.errors import RunError
from adakit.files.ownership import Ledger
from adakit.plugin.registry import convert

_LIMITED_KINDS = "features", "conversions"
_KINDS = "checks", *_LIMITED_KINDS
_DEFAULT_GIGABYTES = 10  # the features of several segmentation runs


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("ADAKIT_CACHE") or platformdirs.user_cache_dir("adakit")) / name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def cache_limit() -> int:
    return int(1e9 * convert(os.environ.get("ADAKIT_CACHE_GB", _DEFAULT_GIGABYTES), float, "ADAKIT_CACHE_GB"))


def cache_file(kind: str, name: str) -> Path:
    """The place of a file that is updated in place, such as a database."""
    return Ledger(cache_folder(kind)).claim(name)


def entries_like(kind: str, pattern: str) -> list[Path]:
    """In a fixed order. They are unchecked: `open_entry` does that."""
    return sorted(cache_folder(kind).glob(pattern))


def open_entry(kind: str, key: str) -> BinaryIO | None:
    """What was stored under a hash, unless it is gone or damaged."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as unless_intact:
        ledger = Ledger(cache_folder(kind))
        stream = unless_intact.enter_context(open(ledger.folder / key, "rb"))
        if ledger.vouches_for(key, stream):
            with contextlib.suppress(OSError):  # its last use, by which entries are dropped
                os.utime(ledger.folder / key, ns=(time.time_ns(), os.fstat(stream.fileno()).st_mtime_ns))
            unless_intact.pop_all()
            return stream
    return None


def store_entry(kind: str, key: str, content: Iterable[bytes | bytearray], size: int) -> None:
    """The cache only saves time, so it is no error if it is full, or is deleted meanwhile."""
    with contextlib.suppress(OSError, RunError):
        ledger = Ledger(cache_folder(kind))
        _make_room(size)
        ledger.claim(key)  # so that it can be deleted even when damaged
        with ledger.writing(key) as stream:
            stream.writelines(content)


def _make_room(size: int) -> None:
    """Drop the least recently used entries until `size` more bytes fit in the limit."""
    with contextlib.suppress(OSError):  # another run may be doing the same
        paths = [path for kind in _LIMITED_KINDS for path in Ledger(cache_folder(kind)).owned()]
        entries = sorted(((path.stat(), path) for path in paths), key=lambda entry: entry[0].st_atime)
        excess = sum(stat.st_size for stat, _ in entries) + size - cache_limit()
        for stat, path in entries:
            if excess > 0:
                path.unlink()
                excess -= stat.st_size


def cache_usage() -> dict[Path, int]:
    return {folder: sum(path.stat().st_size for path in Ledger(folder).owned()) for folder in map(cache_folder, _KINDS)}


def clear_cache() -> None:
    for kind in _KINDS:
        Ledger(cache_folder(kind)).clear()
