"""Builds what a run trains, and fills in the settings that were left to the backbone or the data."""

import dataclasses
import gc
from typing import Any

import torch
from torch import nn

from adakit.data.run_data import RunData
from adakit.errors import InputError, UnsuitableFeatures
from adakit.model.backbone import Backbone, BackboneRequest, build_backbone, split_points
from adakit.model.cuts import CutPoints
from adakit.model.last_layers import with_outputs
from adakit.model.network import Network
from adakit.model.own_model import own_backbone
from adakit.pictures.scaling import Scaling, band_of, joined
from adakit.plugin.fit import backbone_tasks
from adakit.plugin.registry import registry
from adakit.runtime.randomness import reseed
from adakit.settings import Settings
from adakit.store.earlier_run import EarlierRun
from adakit.tasks.contract import Task
from adakit.workflows.candidates import try_methods

_BUILT_IN_SOURCE, _BUILT_IN_TARGET = ("scenes:overcast",), ("scenes:evening",)
_WEIGHTS_WORTH_COLLECTING = 30_000_000  # a smaller copy can wait for the garbage collector


def with_data(settings: Settings) -> Settings:
    """The built-in scenes, for the backbone's task, if no data was named."""
    if (settings.source or settings.from_) and settings.target:
        return settings
    if settings.from_:
        raise InputError("--from needs --target, the condition to adapt to.")
    if (
        settings.model
        or settings.source
        or settings.target
        or settings.target_test
        or settings.source_test
        or settings.via
    ):
        raise InputError("Give both --source and --target, or no data flags for the built-in scenes.")
    return dataclasses.replace(
        settings,
        source=_BUILT_IN_SOURCE,
        source_test=_BUILT_IN_SOURCE,
        target=_BUILT_IN_TARGET,
        target_test=_BUILT_IN_TARGET,
        task=settings.task or backbone_tasks(settings.backbone)[0],
    )


def build_network(
    settings: Settings,
    data: RunData,
    task: Task,
    device: torch.device,
    earlier: EarlierRun | None,
    revision: int | None = None,
    trains: bool = True,
) -> tuple[Backbone, Network, Settings]:
    """The backbone, cut at the first of its default splits that the methods can use."""
    reseed(settings.seed, "model")
    backbone = _backbone(settings, data, task, earlier, revision).to(device)
    if trains:
        backbone = _with_scaling(backbone, data, settings.bit_depth)
        settings = _with_safe_augmentation(settings, data, task)
    size = backbone.preprocessing.size

    def rebuild(outputs: int) -> nn.Module:
        if sum(weight.numel() for weight in backbone.model.parameters()) > _WEIGHTS_WORTH_COLLECTING:
            gc.collect()  # traced graphs hold cycles, and with them the last copy's weights
        if settings.model:
            return with_outputs(backbone.model, backbone.example(2), outputs)
        shape = {"classes": outputs, "image_size": size, "keeps_layout": task.keeps_layout}
        twin = build_backbone(settings.backbone, settings.set, task.name, revision=backbone.revision, **shape)
        return twin.to(device).model

    points = CutPoints(backbone.model, split_points(settings.backbone, backbone), backbone.example(2))
    splits: list[str | None] = [settings.split] if settings.split or not backbone.splits else list(backbone.splits)
    while True:
        split = splits.pop(0)
        freeze = settings.freeze or (points.default_freeze(split) if split and not settings.model else "none")
        try:
            path = points.path(split) if split else None
            network = Network(backbone.model, path, points.frozen_path(freeze), backbone.example(3), rebuild)
            if trains:
                try_methods(settings, task, network)
        except UnsuitableFeatures:
            if not splits:
                raise
        else:
            image_size = "x".join(map(str, size))
            return backbone, network, dataclasses.replace(settings, split=split, freeze=freeze, image_size=image_size)


def _backbone(
    settings: Settings, data: RunData, task: Task, earlier: EarlierRun | None, revision: int | None
) -> Backbone:
    if earlier:
        return earlier.backbone(settings.set, settings.model)
    request: dict[str, Any] = {
        "classes": task.outputs,
        "pretrained": settings.pretrained,
        "weights": settings.weights,
        "image_size": settings.size,
        "data_size": data.source.median_size(),
        "images": len(data.source),
        "revision": revision,
        "keeps_layout": task.keeps_layout,
    }
    if settings.model:
        return own_backbone(
            settings.model, BackboneRequest(task=task.name, **request), task, settings.mean, settings.std
        )
    return build_backbone(settings.backbone, settings.set, task.name, **request)


def _with_scaling(backbone: Backbone, data: RunData, bit_depth: int | None) -> Backbone:
    """Measures the bands of the sets that train, and has every set of the run read by them."""
    training = [data.source, *data.via, data.target, data.target_labelled]
    measured = [band_of(ranges) for images in training if (ranges := images.value_ranges())]
    types = {item.facts.pixel_type for item in data.target.items}
    pixel_type = next(each for each in ("float32", "uint16", "uint8") if each in types)
    if bit_depth and measured and pixel_type != "float32":
        scaling = Scaling(((0, 2**bit_depth),), pixel_type)
    else:
        scaling = Scaling(joined(measured, fixed=backbone.preprocessing.scaling.bands), pixel_type)
    for images in (*training, data.oracle, *data.tests.values()):
        images.use_scaling(scaling)
    return dataclasses.replace(backbone, preprocessing=dataclasses.replace(backbone.preprocessing, scaling=scaling))


def _with_safe_augmentation(settings: Settings, data: RunData, task: Task) -> Settings:
    """Sets the augmentation's options so that the task's labels stay true, except those that the user has set."""
    labelled = data.source or data.target_labelled
    options = registry().find("augmentation", settings.augment).options()
    if not (labelled and options):
        return settings
    needed = task.augmentation_options(labelled)
    safe = {f"{settings.augment}.{name}": value for name, value in needed.items() if name in options}
    return dataclasses.replace(settings, set={**safe, **settings.set})
