"""Checks a task by itself: that its labels load, and that its loss, scores and predictions agree with each other."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.features.feeds import as_targets
from adakit.runtime.callbacks import Callback
from adakit.settings import load_settings
from adakit.tasks.contract import Task
from adakit.tasks.prediction_files import PredictionFolder
from adakit.testing.runs import SIZE, Subject, write_example

_FITTING_STEPS, _FITTING_RATE = 60, 0.1  # enough for free outputs to reach any target in standard units


def keeps_the_contract(subject: Subject) -> None:
    for trait in ("labelling", "metrics", "provides"):
        subject.require(subject.traits.get(trait), f"lacks the trait {trait!r}. Give it to `register`.")
    with tempfile.TemporaryDirectory() as folder:
        reader = DataReader(load_settings(task=subject.name), Callback())
        images = reader.read([str(write_example(Path(folder, "source"), subject.name))], "train", labelled=True)
        subject.require(not reader.problems, f"refuses its labelling's own `examples`: {reader.problems[:1]}")
        subject.require(all(item.label for item in images.items), "leaves images without a `label` in `attach`.")
        labels = [item.truth(SIZE) for item in images.items]
        subject.require(len({each.shape for each in labels}) == 1, "loads labels of several shapes. Pad them.")

        task: Task = subject.create(reader.classes)
        before = torch.randn(len(images), task.outputs, *(SIZE if task.is_dense else ()))
        after = _fitted(subject, task, before, as_targets(np.stack(labels)))
        _require_scores(subject, task, images, before, after)
        _require_predictions(subject, task, after, PredictionFolder(Path(folder, "out"), images, overwrite=False))


def _fitted(subject: Subject, task: Task, start: Tensor, targets: Tensor) -> Tensor:
    """Outputs that have followed the loss downhill."""
    outputs = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([outputs], _FITTING_RATE)
    for _ in range(_FITTING_STEPS):
        loss = task.loss(outputs, targets)
        subject.require(loss.ndim == 0 and loss.isfinite(), "must give one finite number as its loss. Take the mean.")
        subject.require(loss.requires_grad, "passes no gradient from its loss. Do not detach the outputs.")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return outputs.detach()


def _require_scores(subject: Subject, task: Task, images: ImageSet, before: Tensor, after: Tensor) -> None:
    worse, better = task.scorer(), task.scorer()
    for scorer, outputs in ((worse, before), (better, after)):
        scorer.add(outputs, [as_targets(item.truth()) for item in images.items])
    scores = json.loads(json.dumps(better.scores()))
    subject.require(math.isfinite(scores.get(task.metric, math.nan)), f"gives no finite {task.metric!r} in its scores.")
    subject.require(better.gain_over(worse).points > 0, "scores lower as its loss falls. Higher must be better.")


def _require_predictions(subject: Subject, task: Task, outputs: Tensor, folder: PredictionFolder) -> None:
    subject.require(task.rows(outputs).shape == outputs.shape, "changes the outputs' shape in `rows`.")
    predictions = list(task.decode(outputs, [SIZE] * len(outputs)))
    subject.require(len(predictions) == len(outputs), "must decode one prediction for each image.")
    exported = task.export_head()(outputs, SIZE).numpy()
    is_same = np.allclose(exported, np.array(list(map(task.as_exported, predictions))))
    subject.require(is_same, "exports other values than it predicts. See `export_head` and `as_exported`.")
    subject.require(task.write(predictions, folder).exists(), "must return the path that `write` wrote to.")
