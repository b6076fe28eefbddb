"""Parts of the real data, as list files, for the rows on few labels."""

import csv
from collections.abc import Iterable
from pathlib import Path


def by_class(folder: Path) -> list[list[Path]]:
    return [sorted(each.iterdir()) for each in sorted(folder.iterdir())]


def write(data: Path, out: Path) -> None:
    night = by_class(data / "gardens_point/night")
    parts = {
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
