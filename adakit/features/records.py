"""Records of one size, each under its own key, kept in the cache in packs."""

import contextlib
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from adakit.errors import RunError
from adakit.files.cache import cache_folder, entries_like, open_entry, store_entry

_KEY_BYTES = 16  # too long for two images to share one
# A pack is checked, and dropped from the cache, as a whole. A file for each record would be slow on any disk.
_PACK_BYTES, _PACK_RECORDS = 128 * 2**20, 4096


def key_of(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:_KEY_BYTES]


class Records:
    """Those of a `family` that one run needs. It has its own copy, which nothing done to the cache can reach.

    A pack holds its records' keys and then the records.
    """

    def __init__(self, family: object, size: int) -> None:
        self.family, self.size = key_of(family, size).hex(), size
        self.places: dict[bytes, int] = {}
        self._unstored: list[bytes] = []
        self._copy = tempfile.TemporaryFile(dir=cache_folder("features"))  # noqa: SIM115
        weakref.finalize(self, self._copy.close)

    def fetch(self, keys: Iterable[bytes]) -> None:
        """Takes from the cache those that it has."""
        wanted = set(keys) - self.places.keys()
        for path in entries_like("features", f"{self.family}-*"):
            with contextlib.suppress(OSError), path.open("rb") as unchecked:
                if wanted.intersection(self._keys_in(unchecked)) and (pack := open_entry("features", path.name)):
                    with pack:
                        wanted -= self._take(pack, wanted)

    def add(self, key: bytes, record: bytes) -> None:
        if key not in self.places:
            self._keep(key, record)
            self._unstored.append(key)
        if len(self._unstored) >= min(_PACK_RECORDS, _PACK_BYTES / self.size):
            self.store()

    def store(self) -> None:
        """Puts the new records into the cache. Of several processes on one machine, the first does."""
        keys, self._unstored = self._unstored, []
        if keys and os.environ.get("LOCAL_RANK", "0") == "0":
            name, size = f"{self.family}-{key_of(keys).hex()}", len(keys) * (_KEY_BYTES + self.size)
            store_entry("features", name, self._pack(keys), size)

    def read(self, place: int, into: Any) -> None:
        self._copy.seek(place * self.size)
        self._copy.readinto(into)

    def _pack(self, keys: list[bytes]) -> Iterator[bytes | bytearray]:
        yield b"".join(keys)
        record = bytearray(self.size)
        for key in keys:
            self.read(self.places[key], record)
            yield record

    def _keys_in(self, pack: BinaryIO) -> list[bytes]:
        count = min(_PACK_RECORDS, pack.seek(0, os.SEEK_END) // (_KEY_BYTES + self.size))
        pack.seek(0)
        return [pack.read(_KEY_BYTES) for _ in range(count)]

    def _take(self, pack: BinaryIO, wanted: set[bytes]) -> set[bytes]:
        keys = self._keys_in(pack)
        for number, key in enumerate(keys):
            if key in wanted:
                pack.seek(len(keys) * _KEY_BYTES + number * self.size)
                self._keep(key, pack.read(self.size))
        return set(keys)

    def _keep(self, key: bytes, record: bytes) -> None:
        try:
            self._copy.seek(len(self.places) * self.size)
            self._copy.write(record)
            self._copy.flush()
        except OSError as error:
            advice = "Set ADAKIT_CACHE, or give --views 0."
            raise RunError(f"Cannot write to the cache: {error.strerror}. {advice}") from error
        self.places[key] = len(self.places)
