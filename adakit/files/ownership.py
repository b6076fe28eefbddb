"""adakit deletes and replaces only what it wrote, which each folder that it writes to keeps a ledger of.

A file is adakit's while the ledger lists its name with its content. One that a user has edited since is theirs.
"""

import contextlib
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from adakit.errors import InputError
from adakit.files.atomic import is_partial, replacing

LEDGER = ".adakit-files"
_ANY_CONTENT = ""


class Ledger:
    """One folder's. It is only appended to, so processes need no lock, and a crash costs at most the last line."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LEDGER
        self._digests: dict[str, set[str]] = defaultdict(set)
        with contextlib.suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # a damaged line claims nothing
                    name, digest = json.loads(line)
                    self._digests[name].add(digest)

    def owns(self, name: str) -> bool:
        if not (digests := self._digests.get(name)):
            return False
        path = self.folder / name
        if path.is_symlink() or not path.is_file():
            return False
        if _ANY_CONTENT in digests:
            return True
        try:
            with path.open("rb") as stream:
                return self.vouches_for(name, stream)
        except OSError:
            return False

    def vouches_for(self, name: str, stream: BinaryIO) -> bool:
        """Whether the stream holds exactly what was written under that name."""
        return _digest(stream) in self._digests.get(name, ())

    def owned(self) -> list[Path]:
        """adakit's files in the folder, with any that it was writing when it was killed."""
        try:
            return [path for path in self.folder.iterdir() if is_partial(path.name) or self.owns(path.name)]
        except OSError:
            return []

    def claim(self, name: str) -> Path:
        """For a working file, which stays adakit's whatever becomes of its content."""
        self._note(name, _ANY_CONTENT)
        return self.folder / name

    def begin(self, adopting: Iterable[str] = ()) -> None:
        """Starts the ledger if there is none: a run folder may be from 0.3.0, or copied without hidden files."""
        if not self.path.exists():
            for name in adopting:
                with contextlib.suppress(OSError), open(self.folder / name, "rb") as stream:
                    self._note(name, _digest(stream))
            self.path.touch()

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        with replacing(self.folder / name) as stream:
            yield stream
            self._note(name, _digest(stream))  # before the file appears, so that it is never there unlisted

    def clear(self) -> None:
        for path in (*self.owned(), self.path):
            path.unlink(missing_ok=True)
        self._digests.clear()

    def remove_folder(self) -> None:
        """Unless it holds anything of somebody else's, which stays."""
        with contextlib.suppress(OSError):
            self.clear()
            self.folder.rmdir()

    def _note(self, name: str, digest: str) -> None:
        if digest not in self._digests[name]:
            with self.path.open("ab") as stream:
                stream.write(b"\n" + json.dumps([name, digest]).encode())
            self._digests[name].add(digest)


def _digest(stream: BinaryIO) -> str:
    stream.seek(0)
    return hashlib.file_digest(stream, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


class Outputs:
    """The files that a command is about to write. Before any work, it refuses if one would take another's place."""

    def __init__(self, paths: Iterable[Path], overwrite: bool) -> None:
        paths = list(paths)
        self._ledgers = {folder: Ledger(folder) for folder in {path.parent for path in paths}}
        existing = [path for path in paths if os.path.lexists(path)]
        for path in existing:
            self._require_own(path)
        if existing and not overwrite:
            raise InputError(f"{existing[0]} exists. Choose another --out, or give --overwrite.")

    def make_folders(self) -> None:
        try:
            for folder in self._ledgers:
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {error.filename}: {error.strerror}. Choose another place.") from error

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        with self._ledgers[path.parent].writing(path.name) as stream:
            yield stream
            if os.path.lexists(path):  # it may have been saved there while the command ran
                self._require_own(path)

    def _require_own(self, path: Path) -> None:
        if not self._ledgers[path.parent].owns(path.name):
            raise InputError(
                f"{path} exists, and adakit replaces only files that it wrote and nobody has changed. "
                "Move that file away, or choose another place."
            )


def writing(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    """A stream for a file that is new, or takes the place of adakit's own."""
    return Outputs([path], overwrite=True).writing(path)


def write_text(path: Path, text: str) -> None:
    with writing(path) as stream:
        stream.write(text.encode())


def own_files(names: Iterable[str], root: Path = Path()) -> set[str]:
    """Those of `names`, which may be relative to `root`, that adakit wrote."""
    ledgers: dict[str, Ledger] = {}
    own = set()
    for name in names:
        folder, last = os.path.split(name)
        if folder not in ledgers:
            ledgers[folder] = Ledger(root / folder)
        if ledgers[folder].owns(last):
            own.add(name)
    return own
