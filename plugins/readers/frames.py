"""The frames of a video or recording. They wait on disk, since seeking in either is slow or inexact."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from adakit import DataRequest

_FRAMES_TO_TRAIN_ON = 2000  # neighbouring frames add little


def most_frames(request: DataRequest, given: int | None) -> int:
    return given or (sys.maxsize if request.role == "all" else _FRAMES_TO_TRAIN_ON)


class Frames:
    """Keeps at most `most` of those offered, evenly spaced, however many come. `expected` is how many may."""

    def __init__(self, most: int, expected: int = 0) -> None:
        self.most, self.stride = most, max(1, -(-expected // most))
        self.kept: list[int] = []
        self.offered = 0
        self._folder = tempfile.TemporaryDirectory(prefix="adakit-frames-")

    def offer(self, content: Callable[[], bytes]) -> None:
        if self.offered % self.stride == 0:
            self.file(self.offered).write_bytes(content())
            self.kept.append(self.offered)
        if len(self.kept) > self.most:
            for number in self.kept[1::2]:
                self.file(number).unlink()
            self.kept, self.stride = self.kept[::2], 2 * self.stride
        self.offered += 1

    def file(self, number: int) -> Path:
        return Path(self._folder.name, str(number))
