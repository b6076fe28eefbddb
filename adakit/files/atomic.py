"""Writing files so that a crash or a full disk never damages what was there."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from adakit.errors import RunError

_PARTIAL = re.compile(r"\.adakit-[0-9a-f]{32}\.partial")


def is_partial(name: str) -> bool:
    """Whether `replacing` gave a file this name."""
    return bool(_PARTIAL.fullmatch(name))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".adakit-{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}. What was saved before is intact.") from error
    finally:
        partial.unlink(missing_ok=True)
