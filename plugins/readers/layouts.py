"""What the readers of published layouts share."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from adakit import DataRequest, Dataset, Sample, part_of
from adakit_plugins.readers.names import ROLE_WORD, plain_folder, says_labels, words


def paired(
    request: DataRequest,
    layout: str,
    names: Sequence[str],
    mask_of: Callable[[str], str],
    legend: Mapping[int, str | None] | None,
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


def nearest_above(folder: str | Path, names: Sequence[str], levels: int = 3) -> Path | None:
    """The first file with one of these names in the folder or the `levels` above it."""
    start = Path(folder)
    files = (above / name for above in (start, *start.parents)[: levels + 1] for name in names)
    return next((file for file in files if file.is_file()), None)


def exported_class_file(mask_folder: str | Path) -> str | None:
    """The table that CVAT, LabelMe or Roboflow writes beside its masks."""
    file = nearest_above(mask_folder, ("labelmap.txt", "class_names.txt", "_classes.csv"), levels=1)
    return str(file) if file else None


def label_folders_beside(images: Path) -> tuple[Path, str, list[str]]:
    """For a path to the images alone: `x/images` has `x/masks`, and `x/images/train` has `x/labels/train`.

    Gives `x`, and below it the images' folder and those beside it. Only names can say that those belong to it.
    """
    for folder in (images, images.parent):
        plain, inner = plain_folder(folder.name), images.relative_to(folder)
        if folder.name and (part_of(folder.name) or any(map(ROLE_WORD.fullmatch, words(folder.name)))):
            siblings = [each.name for each in sorted(folder.parent.iterdir()) if (each / inner).is_dir()]
            beside = [
                name for name in siblings if name != folder.name and plain_folder(name) == plain and says_labels(name)
            ]
            if beside:
                return folder.parent, (folder.name / inner).as_posix(), [(name / inner).as_posix() for name in beside]
    return images, "", []
