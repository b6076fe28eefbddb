"""Checks each kind of plugin by itself: shapes, where gradients go, and finite values."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from adakit.data.dataset import DataRequest
from adakit.engines.runner import PLAIN, Runner, require_close
from adakit.errors import UnsuitableFeatures
from adakit.features.feeds import Feed, as_targets
from adakit.labels.classes import ClassMap
from adakit.model.backbone import Backbone, build_backbone
from adakit.model.backbone import split_points as named_points
from adakit.model.feature_specs import FeatureSpec, main_tensor
from adakit.model.network import Network
from adakit.model.splitting import modules_called, split
from adakit.model.weights import weights_key
from adakit.plugin.fit import backbone_tasks, base_tasks, provides
from adakit.runtime.randomness import reseed
from adakit.selection.evidence import Evidence
from adakit.settings import load_settings
from adakit.tasks.contract import create_task
from adakit.testing.runs import BACKBONE, SIZE, SPLIT, Subject
from adakit.training.adversary import Extra, Judgement
from adakit.training.method import MethodContext, Step
from adakit.training.target_estimate import Estimate

_CLASSES, _BATCH = 3, 4


def backbone(subject: Subject) -> None:
    for task in subject.tasks:
        built = build_backbone(subject.name, subject.options, classes=_CLASSES, task=task, image_size=(64, 64))
        with torch.no_grad():
            output = main_tensor(built.model.eval()(built.example(2)))
        wanted = "N x classes" if provides(task, "vectors") else "N x classes x h x w"
        subject.require(
            output.shape[:2] == (2, _CLASSES) and output.ndim == wanted.count(" x ") + 1,
            f"gives {tuple(output.shape)} for {task}. Return {wanted} logits, or register it with only its own tasks.",
        )
        subject.require(output.isfinite().all(), "gives logits that are not finite. Check its initial weights.")
        path = named_points(subject.name, built).get(built.splits[0], built.splits[0])
        _require_cut(subject, built, path)
        split(built.model, path, built.example(2))


def split_points(subject: Subject) -> None:
    built = build_backbone(subject.name, subject.options, classes=_CLASSES, task=backbone_tasks(subject.name)[0])
    points = named_points(subject.name, built)
    subject.require(points, "has no names. Register them under the backbone's name.")
    _require_cut(subject, built, *points.values())


def _require_cut(subject: Subject, built: Backbone, *paths: str) -> None:
    called = modules_called(built.model, built.example(1))
    for path in paths:
        subject.require(path in called, f"names {path!r}. Name a module that the network calls exactly once.")


def loss(subject: Subject) -> None:
    built = subject.create()
    for scale in (0.3, 1e4):
        judge, source, target = nn.Linear(5, 1), *(torch.randn(_BATCH, 5, requires_grad=True) for _ in range(2))
        judgement = Judgement(scale * judge(source), scale * judge(target), judge, source, target)
        for side, sign in (("discriminator", -1), ("encoder", 1)):
            value = getattr(built, side)(judgement)
            subject.require(_is_scalar(value), f"must return one number as a tensor from `{side}`. Take the mean.")
            subject.require(value.requires_grad, f"passes no gradient from `{side}`. Do not detach the logits.")
            slopes = _gradients(value, judgement.source, judgement.target)
            finite = value.isfinite() and all(each.isfinite().all() for each in slopes)
            subject.require(finite, f"is not finite in `{side}` on large logits. Use softplus, not log of sigmoid.")
            subject.require(any(map(Tensor.any, slopes)) or scale > 1, f"ignores the logits in `{side}`. Use them.")
            if side == "discriminator" and scale < 1:
                right = sign * (slopes[0].sum() - slopes[1].sum()) > 0
                subject.require(right, "teaches the wrong sign. The discriminator's logits are high for the source.")


def discriminator(subject: Subject) -> None:
    _judges(subject, subject.create)


def extra(subject: Subject) -> None:
    def wrapped(features: FeatureSpec) -> nn.Module:
        built = subject.create(load_settings().create("discriminator", "mlp", features), features)
        subject.require(isinstance(built, Extra), "must be a subclass of adakit.Extra.")
        return built

    _judges(subject, wrapped)


def _judges(subject: Subject, build: Callable[[FeatureSpec], nn.Module]) -> None:
    suited = False
    for point in (SPLIT, "neck"):
        with contextlib.suppress(UnsuitableFeatures):
            spec = _network(base_tasks()[0], point).features
            judge, features = build(spec), torch.randn(_BATCH, *spec.shape, requires_grad=True)
            logits, suited = judge(features), True
            subject.require(len(logits) == _BATCH, f"gives {tuple(logits.shape)}. Return one row for each image.")
            subject.require(logits.isfinite().all(), "gives logits that are not finite. Check its initial weights.")
            weights = [weight for weight in judge.parameters() if weight.requires_grad]
            subject.require(weights, "has no weights. Keep its layers as attributes, and lists in nn.ModuleList.")
            reached = logits.requires_grad and _gradients(logits.sum(), features)[0].any()
            subject.require(reached, "passes no gradient to the features. Return raw logits, and detach nothing.")
    subject.require(suited, "takes neither a map nor a vector. Use FeatureSpec.as_map or FeatureSpec.pooled.")


class _Noise(Feed):
    def __len__(self) -> int:
        return 2 * _BATCH

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Tensor, None]:
        return torch.randn(len(indices), 3, *SIZE), None


def method(subject: Subject) -> None:
    if subject.traits.get("candidates"):
        return
    settings = load_settings(method=subject.name, set=subject.options)
    for task in subject.tasks:
        network, target = _network(task, SPLIT), _Noise()
        estimate = Estimate(torch.randn(len(target), _CLASSES).softmax(1), evenness=0.5)
        indices = tuple(range(_CLASSES))
        task_plugin = create_task(ClassMap(task, tuple(map(str, indices)), indices), {})
        built = subject.create(MethodContext(settings, task_plugin, network, {target: estimate}))
        built.before_stage(network, target)
        network.train(lambda _: False)
        outputs = torch.randn(_BATCH, _CLASSES, *(SIZE if task_plugin.is_dense else ()))
        labels = as_targets(np.stack(list(map(task_plugin.as_target, task_plugin.decode(outputs, [SIZE] * _BATCH)))))
        sources = [(target.batch(range(_BATCH))[0], labels)] + [(None, None)] * bool(subject.traits.get("source_free"))
        for source, truth in sources:
            losses = built(Step(network, source, truth, target, range(_BATCH), progress=0.5))
            named = isinstance(losses, dict) and all(map(_is_scalar, losses.values()))
            subject.require(named, "must return a dict from names to losses, each one number as a tensor.")
            for name, value in losses.items():
                subject.require(value.isfinite(), f"gives a loss {name!r} that is not finite. Work on logits.")
            trains = not losses or any(value.requires_grad for value in losses.values())
            subject.require(trains, "returns only losses without a gradient. Compute them from the step's tensors.")


def dataset(subject: Subject) -> None:
    with tempfile.TemporaryDirectory() as folder:
        empty = subject.create(DataRequest(folder))
        subject.require(empty is None or not empty.samples, "claims an empty folder. Return None for other layouts.")
        for name in ("cat", "dog"):
            Path(folder, name).mkdir()
            Image.new("RGB", (8, 8)).save(Path(folder, name, "1.png"))
        read = subject.create(DataRequest(folder))
        fair = read is None or {sample.label for sample in read.samples} == {"cat", "dog"}
        subject.require(fair, "misreads plain class folders. Return None for layouts that are not its own.")


def augmentation(subject: Subject) -> None:
    transform = subject.create() or (lambda images, masks: (images, masks))
    images, others = torch.rand(2, _BATCH, 3, *SIZE)
    for masks in (None, torch.randint(-1, _CLASSES, (_BATCH, *SIZE)) * 2):
        for style in [(), (others,)][: 1 + bool(subject.traits.get("uses_target"))]:
            results = []
            for _ in range(2):
                reseed("same")
                results.append(transform(images.clone(), masks, *style))
            (changed, moved), (again, _) = results
            subject.require(changed.shape == images.shape, "changes the batch's shape. Keep N x 3 x H x W.")
            subject.require(changed.min() >= 0 and changed.max() <= 1 + 1e-5, "leaves 0 to 1. Clamp the images.")
            subject.require(torch.equal(changed, again), "is not repeatable. Draw from torch's global generator.")
            if masks is not None:
                kept = moved is not None and moved.shape == masks.shape and moved.dtype == masks.dtype
                subject.require(kept, "must return masks of the shape and type that it was given.")
                known = torch.isin(moved, masks) | (moved == -1)
                subject.require(known.all(), "invents classes. Move masks by nearest neighbour, and pad with -1.")


def validator(subject: Subject) -> None:
    features, labels, varied = torch.randn(30, 6), torch.arange(30) % _CLASSES, torch.randn(30, _CLASSES).softmax(1)
    collapsed = torch.eye(_CLASSES)[[0] * 30]
    for chances, known, score in ((varied, 30, 80.0), (collapsed, 30, 80.0), (varied, 0, None)):
        classes = chances.argmax(1)
        source = features[:known], labels[:known]
        evidence = Evidence(chances, varied, features, features, *source, score, score, lambda c=classes: (c, c))  # type: ignore[misc]
        subject.require(
            math.isfinite(subject.create(evidence)),
            "must give a finite number, also for a model that predicts one class and for a run without a source.",
        )


@torch.no_grad()
def engine(subject: Subject) -> None:
    built = build_backbone(BACKBONE, {}, classes=_CLASSES, task=base_tasks()[0], image_size=SIZE)
    work = Runner(built.model, lambda logits: [logits], built.example(2), PLAIN).work
    instance, before = subject.create(), weights_key(built.model)
    forecast, forward = instance.forecast(work), instance.prepare(work)
    subject.require(forecast.setup_seconds >= 0 and forecast.speedup > 0, "must forecast a time and a speedup above 0.")
    for length in (1, 2, 5):
        try:
            require_close(forward(built.example(length))[0], built.model(built.example(length)), forecast.reduced)
        except ValueError as error:
            subject.require(False, f"is wrong on a batch of {length}: {error}.")
    subject.require(weights_key(built.model) == before, "changes the network. Work on a copy.")


def _network(task: str, point: str) -> Network:
    def build(classes: int) -> Backbone:
        return build_backbone(BACKBONE, {}, classes=classes, task=task, image_size=SIZE)

    built = build(_CLASSES)
    path = named_points(BACKBONE, built)[point]
    return Network(built.model, path, None, built.example(3), lambda outputs: build(outputs).model)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0


def _gradients(value: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    return torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)
