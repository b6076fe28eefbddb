from pathlib import PurePath

import adakit


def component(request: adakit.DataRequest, separator: str = "__") -> adakit.Dataset | None:
    """Reads a folder of images named CLASS__ANYTHING.png, and leaves other layouts to other readers."""
    names = [PurePath(image).name for image in request.images]
    if not names or not all(separator in name for name in names):
        return None
    labels = [name.partition(separator)[0] if request.labelled else None for name in names]
    samples = [adakit.Sample(request.full(image), label) for image, label in zip(request.images, labels, strict=True)]
    return adakit.Dataset("$name: classes in the file names", samples)
