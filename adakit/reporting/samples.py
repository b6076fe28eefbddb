"""report.json: what the report shows of the data, kept so that the page can be made again without it."""

import base64
import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from adakit.selection.assessor import Assessor
from adakit.selection.choice import SOURCE_ONLY
from adakit.store.folder import RunFolder, write_versioned

# Enough to see a pattern, and few enough that the page stays under a megabyte.
_POINTS, _MAPS_FOR_POINTS = 200, 20
_CAPTIONED_PICTURES, _DRAWN_PICTURES, _PICTURE_SIZE, _JPEG_QUALITY = 12, 4, (320, 320), 80
_LEAST_POINTS, _PERPLEXITY, _ITERATIONS = 5, 30, 350  # of t-SNE, which has settled by then on so few points


def save(folder: RunFolder, assessor: Assessor, adapted: str, restore: Callable[[str], None]) -> None:
    """`restore` puts a phase's weights into the network."""
    assert assessor.feeds.pictures is not None
    task, images = assessor.task, assessor.feeds.pictures.images
    chosen = images.items[: _DRAWN_PICTURES if task.is_dense else _CAPTIONED_PICTURES]
    pictures = [ImageOps.contain(item.picture(images.bit_depth, _PICTURE_SIZE), _PICTURE_SIZE) for item in chosen]
    samples: dict[str, Any] = {"classes": list(task.classes.names), "pictures": list(map(_jpeg, pictures))}
    for moment, name in (("before", SOURCE_ONLY), ("after", adapted)):
        restore(name)
        scorer = assessor.scorers[name].get("target")
        samples[moment] = {
            "points": _points(assessor),
            "predictions": _predictions(assessor, pictures),
            "confusion": scorer.confusion() if scorer else [],
        }
    write_versioned(folder.samples, samples, indent=None)


def _points(assessor: Assessor) -> list[list[float]]:
    """x, y, 1 for the target, and the predicted class."""
    from sklearn import manifold

    rows, tags = [], []
    for domain, feed in enumerate((assessor.feeds.source, assessor.feeds.validation)):
        if feed:
            seen = assessor.observe(feed, _MAPS_FOR_POINTS if assessor.task.is_dense else _POINTS)
            kept = slice(None, None, math.ceil(len(seen.features) / _POINTS))
            rows.append(seen.features[kept])
            tags += [[domain, index] for index in seen.probabilities[kept].argmax(1).tolist()]
    features = torch.cat(rows)
    if len(features.unique(dim=0)) < _LEAST_POINTS or features.shape[1] < 2:
        return []
    plane = manifold.TSNE(perplexity=min(_PERPLEXITY, len(features) // 4), max_iter=_ITERATIONS, random_state=0)
    places = plane.fit_transform(torch.nn.functional.normalize(features).numpy()).astype(float).round(2).tolist()
    return [place + tag for place, tag in zip(places, tags, strict=True)]


@torch.no_grad()
def _predictions(assessor: Assessor, pictures: list[Image.Image]) -> list[Any]:
    """For each picture, a caption or a copy with the prediction drawn in."""
    assessor.network.eval()
    inputs, _ = assessor.feeds.validation.batch(range(len(pictures)), augmented=False)
    outputs = assessor.network.trained_layers()(inputs)
    predictions = assessor.task.decode(outputs, [picture.size[::-1] for picture in pictures])
    shown = map(assessor.task.show, pictures, predictions)
    return [{"caption": each} if isinstance(each, str) else _jpeg(each) for each in shown]


def _jpeg(picture: Image.Image) -> str:
    stream = io.BytesIO()
    without_metadata = Image.fromarray(np.asarray(picture))  # which may say where a photo was taken
    without_metadata.save(stream, "JPEG", quality=_JPEG_QUALITY)
    return base64.b64encode(stream.getvalue()).decode()
