"""Builds what a run trains, and fills in the settings that were left to the backbone or the data."""

import dataclasses
import functools
import gc
import logging
from collections.abc import Mapping, Sequence

import torch
from torch import nn

from adakit.data.run_data import RunData
from adakit.data.scaling import Scaling, band_of, joined
from adakit.data.sides import sided_classes
from adakit.errors import InputError, UnsuitableFeatures
from adakit.features.feeds import Feed
from adakit.model.backbone import Backbone, Recipe, backbone_tasks, build_backbone, split_points
from adakit.model.cuts import CutPoints
from adakit.model.network import Network
from adakit.plugin.registry import registry
from adakit.runtime import ranks
from adakit.runtime.devices import can_compile, uses_bf16, uses_fast_convolutions
from adakit.runtime.randomness import reseed
from adakit.settings import Settings, TaskName
from adakit.store.earlier_run import EarlierRun
from adakit.training.method import Method, MethodContext
from adakit.training.schedule import Schedule
from adakit.training.target_estimate import Estimate
from adakit.workflows.candidates import candidates

log = logging.getLogger("adakit")
_BUILT_IN_SOURCE, _BUILT_IN_TARGET = ("scenes:overcast",), ("scenes:evening",)
_STEPS_THAT_REPAY_COMPILING, _WEIGHTS_WORTH_COLLECTING = 20_000, 30_000_000


def with_data(settings: Settings) -> Settings:
    """The built-in scenes, for the backbone's task, if no data was named."""
    if (settings.source or settings.from_) and settings.target:
        return settings
    if settings.from_:
        raise InputError("--from needs --target, the condition to adapt to.")
    if settings.source or settings.target or settings.target_test or settings.source_test or settings.via:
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
    settings: Settings, data: RunData, device: torch.device, earlier: EarlierRun | None, revision: int | None
) -> tuple[Backbone, Network, Settings]:
    """The backbone, cut at the first of its default splits that the methods can use."""
    task = data.classes.task
    build = functools.partial(build_backbone, settings.backbone, settings.set, task=task)
    reseed(settings.seed, "model")
    if earlier:
        backbone = earlier.backbone(settings.set).to(device)
    else:
        backbone = build(
            classes=len(data.classes.names), pretrained=settings.pretrained, weights=settings.weights,
            image_size=settings.size, data_size=data.source.median_size(), revision=revision,
        ).to(device)  # fmt: skip
    backbone, settings = _with_scaling(backbone, data, settings.bit_depth), _with_safe_flips(settings, data)
    size = backbone.preprocessing.size

    def rebuild(outputs: int) -> nn.Module:
        if sum(weight.numel() for weight in backbone.model.parameters()) > _WEIGHTS_WORTH_COLLECTING:
            gc.collect()  # traced graphs hold cycles, and with them the last copy's weights
        return build(classes=outputs, image_size=size, revision=backbone.revision).to(device).model

    points = CutPoints(backbone.model, split_points(settings.backbone, backbone), backbone.example(2))
    splits = [settings.split] if settings.split else list(backbone.splits)
    while True:
        split = splits.pop(0)
        freeze = settings.freeze or points.default_freeze(split)
        try:
            network = Network(
                backbone.model, points.path(split), points.frozen_path(freeze), backbone.example(3), rebuild
            )
            for names in candidates(settings, task).values():
                build_methods(settings, names, task, network)
        except UnsuitableFeatures:
            if not splits:
                raise
        else:
            image_size = "x".join(map(str, size))
            return backbone, network, dataclasses.replace(settings, split=split, freeze=freeze, image_size=image_size)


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


def _with_safe_flips(settings: Settings, data: RunData) -> Settings:
    """An augmentation whose `flip` option is left open does not mirror classes that differ by left and right."""
    labelled, key = data.source or data.target_labelled, f"{settings.augment}.flip"
    option = registry().find("augmentation", settings.augment).options().get("flip")
    is_open = option is not None and option.default is None and key not in settings.set
    if not (is_open and labelled and labelled.has_masks):
        return settings
    if not (sided := sided_classes(labelled, data.classes.names)):
        return settings
    names = ", ".join(data.classes.names[index] for index in sorted(sided))
    log.info("Images are not mirrored, since these classes differ by left and right: %s.", names)
    return dataclasses.replace(settings, set={**settings.set, key: False})


def build_methods(
    settings: Settings, names: Sequence[str], task: TaskName, network: Network,
    estimates: Mapping[Feed, Estimate] | None = None,
) -> Sequence[Method]:  # fmt: skip
    reseed(settings.seed, "methods")
    context = MethodContext(settings, task, network, estimates or {})
    return [settings.create("method", name, context).to(network.example.device) for name in names]


def with_schedule(settings: Settings, recipe: Recipe, images: int) -> Settings:
    parts = settings.accumulate * ranks.world()
    batch_size = settings.batch_size or -(-recipe.batch_size // parts) * parts
    if batch_size % parts:
        raise InputError(f"--batch-size ({batch_size}) must be a multiple of the devices times --accumulate ({parts}).")
    steps = settings.steps or min(20 * recipe.steps, max(recipe.steps, recipe.epochs * images // batch_size))
    warmup_steps = steps * 3 // 10 if settings.warmup_steps is None else settings.warmup_steps
    if warmup_steps >= steps:
        raise InputError(f"--warmup-steps ({warmup_steps}) must be less than --steps ({steps}), which includes them.")
    if steps - warmup_steps < len(settings.via) + settings.stages:
        raise InputError("--steps leaves fewer steps after the warm-up than there are domains to pass through.")
    lr = recipe.lr if settings.lr is None else settings.lr
    return dataclasses.replace(settings, steps=steps, warmup_steps=warmup_steps, batch_size=batch_size, lr=lr)


def schedule_of(settings: Settings) -> Schedule:
    return Schedule(**{field.name: getattr(settings, field.name) for field in dataclasses.fields(Schedule)})


def speed_up(network: Network, settings: Settings, candidates: int) -> None:
    device, steps = network.example.device, (settings.steps or 0) * (candidates + 1)
    repays = (
        device.type == "cuda" and not network.freeze and ranks.world() == 1 and steps >= _STEPS_THAT_REPAY_COMPILING
    )
    wanted = repays if settings.compile is None else settings.compile
    in_bf16 = uses_bf16(settings.precision, device, network.trained_operations)
    network.speed_up(in_bf16, wanted and can_compile(device, bool(settings.compile)))
    if uses_fast_convolutions(settings.precision, device) and not settings.compile:
        network.use_fast_convolutions()
