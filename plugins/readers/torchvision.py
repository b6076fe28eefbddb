"""torchvision's classification data sets, as `torchvision:NAME` or `torchvision:NAME:PART`."""

import contextlib
import inspect
import sys
from typing import Any

import platformdirs

from adakit import DataRequest, Dataset, InputError, Sample, unknown


def read(request: DataRequest, root: str | None = None, download: bool = True) -> Dataset | None:
    """`root` is the folder that holds, or receives, the data set's files."""
    reader, name, part = [*request.location.split(":", 2), "", ""][:3]
    if reader != "torchvision":
        return None
    from torchvision import datasets  # slow, and every reader is asked about every path

    known = {each.casefold(): each for each in datasets.__all__ if inspect.isclass(getattr(datasets, each))}
    if name.casefold() not in known:
        raise unknown("torchvision data set", name, known.values())
    factory = getattr(datasets, known[name.casefold()])
    part = part or request.choose_part(("train", "test"))
    offered = {"root": root or platformdirs.user_data_dir("adakit"), "download": download}
    offered |= {"train": part == "train", "split": part}
    accepted = inspect.signature(factory).parameters
    if part not in ("train", "test") and "split" not in accepted:
        raise unknown(f"part of {name}", part, ("train", "test"))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            data = factory(**{key: value for key, value in offered.items() if key in accepted})
    except (RuntimeError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot get {request.location}: {error} If you have a copy, give --set torchvision.root=FOLDER."
        ) from error
    samples = [Sample(f"torchvision:{name}:{part}/{index}") for index in range(len(data))]
    for index, sample in enumerate(samples if request.labelled else ()):
        sample.label = _class_name(data, data[index][1], request.location)
    return Dataset(f"torchvision's {name}, {part}", samples, open_image=lambda at: data[int(at.rpartition("/")[2])][0])


def _class_name(data: Any, target: Any, location: str) -> str:
    if not hasattr(target, "__index__"):
        raise InputError(f"{location} has no class labels. Give its folder instead, if adakit reads that layout.")
    name = str(data.classes[target] if hasattr(data, "classes") else int(target))
    number, dash, _ = name.partition(" - ")  # MNIST says "0 - zero" where other digit sets say 0
    return number if dash and number.isdecimal() else name
