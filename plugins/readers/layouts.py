"""What the readers of published layouts share."""

import os
from collections.abc import Callable, Mapping, Sequence

from adakit import DataRequest, Dataset, Sample


def paired(
    request: DataRequest,
    layout: str,
    names: Sequence[str],
    mask_of: Callable[[str], str],
    legend: Mapping[int, str | None],
) -> Dataset:
    """The named images, each with the mask that `mask_of` derives from its full path."""
    dataset = Dataset(layout, [], legend)
    for image in map(request.full, names):
        mask = mask_of(image) if request.labelled else None
        if mask is None or os.path.exists(mask):
            dataset.samples.append(Sample(image, mask=mask))
        else:
            dataset.problems.append(f"{image} has no mask: {mask} is missing.")
    return dataset


def with_folder(path: str, folders: Mapping[str, str]) -> str:
    """`path` with the innermost of its folders that is a key of `folders` replaced."""
    parts = path.replace("\\", "/").split("/")
    for index in reversed(range(len(parts) - 1)):
        if parts[index] in folders:
            parts[index] = folders[parts[index]]
            break
    return "/".join(parts)
