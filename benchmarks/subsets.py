"""Parts of the real data, as list files, for the rows on label shift and on few labels."""

import csv
import random
from collections.abc import Iterable
from pathlib import Path


def by_class(folder: Path) -> list[list[Path]]:
    return [sorted(each.iterdir()) for each in sorted(folder.iterdir())]


def write(data: Path, out: Path) -> None:
    webcam, night = by_class(data / "office31/webcam"), by_class(data / "gardens_point/night")
    ranks = random.Random(0).sample(range(len(webcam)), len(webcam))
    parts = {
        "ten-classes": webcam[:10],
        # The rarest class keeps a twentieth of its images.
        "long-tail": [
            own[: max(1, round(len(own) * 0.05 ** (rank / 30)))] for own, rank in zip(webcam, ranks, strict=True)
        ],
        "night-1": [own[4:5] for own in night],
        "night-5": [own[::2] for own in night],
        "night-rest": [own[1::2] for own in night],
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, classes in parts.items():
        if not (out / f"{name}.csv").exists():
            _write_list(out / f"{name}.csv", (path for own in classes for path in own))


def _write_list(file: Path, images: Iterable[Path]) -> None:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "label"), *((path.absolute(), path.parent.name) for path in images)])
