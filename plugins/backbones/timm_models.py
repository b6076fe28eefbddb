"""Any timm model as the trunk of a classifier or a segmenter."""

from collections.abc import Iterator
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from adakit import Backbone, BackboneRequest, FeatureSpec, InputError, Preprocessing, Recipe, modules_called
from adakit_plugins.backbones.timm_heads import Classifier, GridPooled, Regressor, Segmenter
from adakit_plugins.backbones.timm_trunks import configuration, create_trunk, image_sizes

REVISION, WIDTH = 2, 256
RECIPES = {
    "classification": Recipe(steps=800, batch_size=64),
    "segmentation": Recipe(steps=600, batch_size=8, lr=2e-3),
}


def build(request: BackboneRequest, width: PositiveInt = WIDTH) -> Backbone:
    """`width` is that of a classifier's neck and head; a segmenter's are half as wide, and a regressor's a quarter."""
    revision = request.revision or REVISION
    config = configuration(request.variant)
    size, trunk, output = _first_that_fits(request, config)
    levels = [FeatureSpec(tuple(each.shape[1:]), size) for each in ([output] if isinstance(output, Tensor) else output)]
    model: nn.Module
    if request.task == "classification" and request.keeps_layout:
        trunk = GridPooled(trunk, levels[0])
        model = Regressor(trunk, trunk.channels, request.classes, (width + 3) // 4, revision, request.images)
    elif request.task == "classification":
        model = Classifier(trunk, levels[0].channels, request.classes, width, revision)
    else:
        stride = size[0] / levels[0].as_map(output if isinstance(output, Tensor) else output[0]).shape[2]
        upscale = 1 if revision == 1 else min(4, max(1, round(stride / 4)))
        model = Segmenter(trunk, levels, request.classes, (width + 1) // 2, upscale, revision)
    return Backbone(
        model.train(),
        Preprocessing(size, tuple(config.mean), tuple(config.std)),
        splits=("neck", "late_stage"),
        pretrained=("trunk",) if request.pretrained else (),
        recipe=RECIPES[request.task],
        channels_last=True,
        revision=revision,
    )


def _first_that_fits(request: BackboneRequest, config: Any) -> tuple[tuple[int, int], nn.Module, Any]:
    """An image size that the model takes, the trunk for it, and that trunk's output."""
    for size in image_sizes(request, config):
        try:
            trunk = create_trunk(request, size if config.fixed_input_size else None)
            with torch.no_grad():
                return size, trunk, trunk.eval()(torch.zeros(1, 3, *size))
        except (RuntimeError, AssertionError, TypeError) as error:
            problem = f"timm:{request.variant} cannot take {size[0]}x{size[1]} images ({error}); see --image-size."
    raise InputError(problem)


def split_points(backbone: Backbone) -> dict[str, str]:
    """The stages that timm lists or, where those name no module that is called, the trunk's own children."""
    trunk = backbone.model.get_submodule("trunk")
    called = modules_called(backbone.model, backbone.example(1))
    spatial = [path for path, shape in called.items() if len(shape) > 1 and path.startswith("trunk.")]
    inner = "trunk.model." if hasattr(trunk, "model") else "trunk."
    info = getattr(trunk.model if isinstance(trunk, GridPooled) else trunk, "feature_info", [])
    names = [entry["module"] for entry in getattr(info, "info", info)]
    listed = {inner + name for name in names} | {inner + name.replace(".", "_") for name in names}
    stages = [path for path in spatial if path in listed]
    if len(stages) < 2:
        children = set(_children(backbone.model.get_submodule(inner[:-1]), inner))
        stages = [path for path in spatial if path in children]
    named = {f"stage{number}": path for number, path in enumerate(stages, 1)}
    return ({"late_stage": stages[-2:][0]} if stages else {}) | named | {"trunk": "trunk", "neck": "neck"}


def _children(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        if isinstance(child, nn.Sequential | nn.ModuleList):
            yield from (f"{prefix}{name}.{index}" for index, _ in child.named_children())
        elif any(weight.ndim > 1 for weight in child.parameters()):
            yield prefix + name
