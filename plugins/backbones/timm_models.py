"""Any timm model as the trunk of a classifier or a segmenter."""

import contextlib
import inspect
import math
import sys
from collections.abc import Iterator
from typing import Any

import timm
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import adakit
from adakit import Backbone, BackboneRequest, FeatureSpec, InputError, Preprocessing, Recipe
from adakit_plugins.backbones.timm_heads import Classifier, Segmenter


def build(request: BackboneRequest, width: PositiveInt | None = None) -> Backbone:
    """`width` is that of the neck and the head: 256 to classify, 128 to segment."""
    config = _config(request.variant)
    size = _image_size(request, config)
    # timm ignores arguments that are None, and only models that are tied to one size take `img_size`.
    img_size = size if config.fixed_input_size else None
    try:
        trunk, outputs = _trunk(request, img_size, torch.zeros(1, 3, *size))
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"timm:{request.variant} cannot take {size[0]}x{size[1]} images ({error}); see --image-size."
        ) from error
    if request.task == "classification":
        model: nn.Module = Classifier(trunk, outputs[0].shape[1], request.classes, width or 256)
        recipe = Recipe()
    else:
        levels = [FeatureSpec(tuple(output.shape[1:]), size) for output in outputs]
        model, recipe = (
            Segmenter(trunk, levels, request.classes, width or 128),
            Recipe(steps=600, batch_size=8, lr=2e-3),
        )
    backbone = Backbone(model, Preprocessing(size, tuple(config.mean), tuple(config.std)), ("neck",))
    stages = [name for name in split_points(backbone) if name.startswith("stage")]
    splits = ("neck", *stages[-2:-1], *stages[-1:])
    return Backbone(model, backbone.preprocessing, splits, ("trunk",) if request.pretrained else (), recipe, True)


def split_points(backbone: Backbone) -> dict[str, str]:
    """The stages that timm lists or, where those name no module that is called, the trunk's own children."""
    trunk = backbone.model.get_submodule("trunk")
    called = adakit.modules_called(backbone.model, backbone.example(1))
    spatial = [path for path, shape in called.items() if len(shape) > 1 and path.startswith("trunk.")]
    inner = "trunk.model." if hasattr(trunk, "model") else "trunk."
    info = getattr(trunk, "feature_info", [])
    names = [entry["module"] for entry in getattr(info, "info", info)]
    listed = {inner + name for name in names} | {inner + name.replace(".", "_") for name in names}
    stages = [path for path in spatial if path in listed]
    if len(stages) < 2:
        children = set(_children(backbone.model.get_submodule(inner[:-1]), inner))
        stages = [path for path in spatial if path in children]
    return {f"stage{number}": path for number, path in enumerate(stages, 1)} | {"trunk": "trunk", "neck": "neck"}


def _children(module: nn.Module, prefix: str) -> Iterator[str]:
    for name, child in module.named_children():
        if isinstance(child, nn.Sequential | nn.ModuleList):
            yield from (f"{prefix}{name}.{index}" for index, _ in child.named_children())
        elif any(weight.ndim > 1 for weight in child.parameters()):
            yield prefix + name


def _config(name: str) -> Any:
    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None and not (timm.is_model(name) and "." not in name):
        raise adakit.unknown("timm model", name, timm.list_pretrained() if "." in name else timm.list_models())
    return config or timm.models.PretrainedCfg()


def _image_size(request: BackboneRequest, config: Any) -> tuple[int, int]:
    native = tuple(config.input_size[1:])
    patch = next((size for size in (8, 14, 16, 32) if f"patch{size}_" in request.variant + "_"), None)
    if config.fixed_input_size and not (patch and request.variant.startswith(("vit_", "deit", "eva"))):
        return request.image_size or native
    pixels = min(math.prod(native), 224 * 224) if request.task == "classification" else 300 * 400
    height, width = request.fit_size(pixels, multiple=patch or 32, enlarge=2 if request.task == "classification" else 1)
    return request.image_size or (max(height, 4 * (patch or 16)), max(width, 4 * (patch or 16)))


@torch.no_grad()
def _trunk(
    request: BackboneRequest, img_size: tuple[int, int] | None, example: Tensor
) -> tuple[nn.Module, list[Tensor]]:
    """The model without its classifier, and what it makes of the example."""
    options: dict[str, Any] = {"num_classes": 0, "img_size": img_size}
    if request.task == "classification":
        trunk = _create(request, **options)
    else:
        trunk = _create(request, **options | _segmentation_options(request.variant, options, example))
    outputs = trunk.eval()(example)
    return trunk.train(), [outputs] if isinstance(outputs, Tensor) else list(outputs)


def _segmentation_options(name: str, options: dict[str, Any], example: Tensor) -> dict[str, Any]:
    """Several depths of features where timm offers them; else the last map or tokens, unpooled."""
    with contextlib.suppress(RuntimeError, AssertionError, TypeError, AttributeError), torch.device("meta"):
        reductions = [
            entry["reduction"] for entry in timm.create_model(name, features_only=True, **options).feature_info.info
        ]
        last = len(reductions) - 1
        levels = (
            [last // 2, last] if len(set(reductions)) == 1 else [i for i, r in enumerate(reductions) if r >= 8][-3:]
        )
        return {"features_only": True, "out_indices": tuple(dict.fromkeys(levels or [last]))}
    return {"global_pool": ""}


def _create(request: BackboneRequest, **options: Any) -> nn.Module:
    if request.weights:
        # timm would load a file that does not fit without complaint, so it is tried strictly on the whole model.
        whole = timm.create_model(request.variant, num_classes=0, img_size=options["img_size"])
        state = adakit.read_weights(request.weights)
        convert = getattr(
            sys.modules[timm.models.model_entrypoint(request.variant).__module__], "checkpoint_filter_fn", None
        )
        if convert and len(inspect.signature(convert).parameters) > 1:
            with contextlib.suppress(KeyError):
                state = convert(state, whole)
        adakit.load_weights(whole, state, request.weights)
        overlay = {"state_dict": whole.state_dict(), "custom_load": False}
        return (
            timm.create_model(request.variant, pretrained=True, pretrained_cfg_overlay=overlay, **options)
            if options.keys() - {"num_classes", "img_size"}
            else whole
        )
    if request.pretrained:
        with adakit.downloading(f"timm:{request.variant}"):
            return timm.create_model(request.variant, pretrained=True, **options)
    return timm.create_model(request.variant, **options)
