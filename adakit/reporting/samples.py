"""report.json: what the report shows of the data, kept so that the page can be made again without it."""

import base64
import io
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from adakit.data.overlays import class_colours, overlay
from adakit.selection.assessor import Assessor
from adakit.selection.choice import SOURCE_ONLY
from adakit.selection.evidence import observe
from adakit.selection.scoring import free_space_indices
from adakit.store.folder import RunFolder, write_versioned
from adakit.tasks import most_likely

_POINTS, _SEGMENTED_IMAGES = 200, 20
_PICTURES, _PICTURE_SIZE = {"classification": 12, "segmentation": 4}, (320, 320)


def save(folder: RunFolder, assessor: Assessor, adapted: str, restore: Callable[[str], None]) -> None:
    """`restore` puts a phase's weights into the network."""
    classes, (images, _) = assessor.data.classes, assessor.feeds.validation
    chosen = images.items[: _PICTURES[classes.task]]
    pictures = [ImageOps.contain(item.picture(images.bit_depth, _PICTURE_SIZE), _PICTURE_SIZE) for item in chosen]
    samples: dict[str, Any] = {"classes": list(classes.names), "pictures": list(map(_jpeg, pictures))}
    for moment, name in (("before", SOURCE_ONLY), ("after", adapted)):
        restore(name)
        scorer = assessor.scorers[name].get("target")
        pairs = scorer.pairs if scorer else Counter()
        samples[moment] = {
            "points": _points(assessor),
            "predictions": _predictions(assessor, pictures),
            "confusion": [[*divmod(pair, len(classes.names)), count] for pair, count in pairs.items()],
        }
    write_versioned(folder.samples, samples, indent=None)


def _points(assessor: Assessor) -> list[list[float]]:
    """x, y, 1 for the target, and the predicted class."""
    from sklearn import manifold

    count = _POINTS if assessor.data.classes.task == "classification" else _SEGMENTED_IMAGES
    rows, tags = [], []
    for domain, feed in enumerate((assessor.feeds.source, assessor.target)):
        if feed:
            seen = observe(assessor.network, feed, count)
            kept = slice(None, None, -(-len(seen.features) // _POINTS))
            rows.append(seen.features[kept])
            tags += [[domain, index] for index in seen.probabilities[kept].argmax(1).tolist()]
    features = torch.cat(rows)
    if len(features.unique(dim=0)) < 5 or features.shape[1] < 2:
        return []
    plane = manifold.TSNE(perplexity=min(30, len(features) // 4), max_iter=350, random_state=0)
    places = plane.fit_transform(torch.nn.functional.normalize(features).numpy()).astype(float).round(2).tolist()
    return [place + tag for place, tag in zip(places, tags, strict=True)]


@torch.no_grad()
def _predictions(assessor: Assessor, pictures: list[Image.Image]) -> list[Any]:
    """A class and its probability for each picture, or the picture with its mask drawn over it."""
    assessor.network.eval()
    inputs, _ = assessor.target.batch(range(len(pictures)), augmented=False)
    logits: Tensor = assessor.network.trained_layers()(inputs)
    classes = assessor.data.classes
    if classes.task == "classification":
        return [[int(own.argmax()), round(float(own.max()), 3)] for own in logits.softmax(1)]
    colours = class_colours(len(classes.names), free_space_indices(classes, assessor.settings.free_space))
    masks = (most_likely(own, picture.size[::-1]).cpu() for own, picture in zip(logits, pictures, strict=True))
    return [_jpeg(overlay(picture, np.asarray(mask), colours)) for picture, mask in zip(pictures, masks, strict=True)]


def _jpeg(picture: Image.Image) -> str:
    stream = io.BytesIO()
    Image.fromarray(np.asarray(picture)).save(
        stream, "JPEG", quality=80
    )  # a new image has no metadata, such as a place
    return base64.b64encode(stream.getvalue()).decode()
