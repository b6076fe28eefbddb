"""Class folders, unlabelled folders, and single images."""

import posixpath
from collections import defaultdict
from pathlib import PurePosixPath

from adakit import DataRequest, Dataset, Sample, is_image
from adakit_plugins.readers.lists import read_beside
from adakit_plugins.readers.names import IMAGE_FOLDER


def read(request: DataRequest) -> Dataset | None:
    if is_image(request.location) and not request.path.is_dir():
        request.refuse_part()
        return Dataset("one image", [Sample(request.location)])
    names = request.images
    if not names:
        return None
    shared = PurePosixPath(posixpath.commonpath([posixpath.dirname(name) for name in names])).parts
    where = f" under {'/'.join(shared)}" if shared else ""
    below = [name.split("/")[len(shared) :] for name in names]
    flat = all(len(parts) == 1 for parts in below)
    if flat and request.labelled and (listed := read_beside(request, "/".join(shared))):
        return listed
    if not request.labelled or (flat and (not shared or IMAGE_FOLDER.fullmatch(shared[-1]))):
        return Dataset(f"unlabelled images{where}", [Sample(request.full(name)) for name in names])
    labels = [shared[-1] if flat else parts[0] if len(parts) > 1 else None for parts in below]
    samples = [Sample(request.full(name), label) for name, label in zip(names, labels, strict=True)]
    return Dataset(f"class folders{where}", samples, problems=_domains_taken_for_classes(request, below))


def _domains_taken_for_classes(request: DataRequest, below: list[list[str]]) -> list[str]:
    inner = defaultdict(set)
    for parts in below:
        if len(parts) > 1:
            inner[parts[0]].add(parts[1] if len(parts) > 2 else None)
    common = set.intersection(*inner.values()) - {None} if len(inner) > 1 else set()
    if len(common) < 2:
        return []
    return [
        f"{request.location}: its folders ({', '.join(list(inner)[:3])}) each hold the same folders, so either level "
        "could be the classes. Give the folders that directly hold the classes; the flag can be repeated."
    ]
