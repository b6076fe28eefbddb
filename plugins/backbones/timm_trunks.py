"""Builds a timm model without its classifier, at the right size and with the right weights."""

import contextlib
import inspect
import math
import re
import sys
from typing import Any

import timm
from torch import nn

from adakit import BackboneRequest, downloading, load_weights, read_weights, unknown


def configuration(name: str) -> Any:
    """The preprocessing and input size that go with a model's weights."""
    with contextlib.suppress(RuntimeError):  # an unknown tag
        if timm.is_model(name):
            return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    raise unknown("timm model", name, timm.list_pretrained() if "." in name else timm.list_models())


def image_sizes(request: BackboneRequest, config: Any) -> list[tuple[int, int]]:
    """Sizes to try: the data's proportions, unless the model's windows tie it to the size it was trained at."""
    plain_transformer = re.match(r"(?:vit|deit3?|eva02)_.*patch(\d+)", request.variant)
    if plain_transformer:  # whole patches: part of one would be cut off, and shift the masks
        patch = int(plain_transformer[1])
        height, width = (
            max(1, round(side / patch)) * patch for side in request.image_size or _fit(request, config, patch)
        )
        return [(height, width)]
    if request.image_size or config.fixed_input_size:
        return [request.image_size or config.input_size[1:]]
    return [_fit(request, config, 32), _fit(request, config, 14), config.input_size[1:]]


def _fit(request: BackboneRequest, config: Any, multiple: int) -> tuple[int, int]:
    if request.task == "classification":
        height, width = request.fit_size(min(math.prod(config.input_size[1:]), 224 * 224), multiple, enlarge=2)
    else:
        height, width = request.fit_size(280 * 380, multiple)
    least = multiple * math.ceil(64 / multiple)
    return max(height, least), max(width, least)


def create_trunk(request: BackboneRequest, img_size: tuple[int, int] | None) -> nn.Module:
    """Gives a vector for classification, and maps or tokens for segmentation. timm drops an `img_size` of None."""
    whole: dict[str, Any] = {"num_classes": 0, "img_size": img_size}
    options = whole | (_unpooled(request, whole) if request.task == "segmentation" else {})
    if request.weights:
        state = _checked_weights(request.variant, request.weights, whole)
        overlay = {"state_dict": state, "custom_load": False}
        if options != whole:
            return timm.create_model(request.variant, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        trunk = timm.create_model(request.variant, **whole)
        trunk.load_state_dict(state)
        return trunk
    if request.pretrained:
        with downloading(f"timm:{request.variant}"):
            return timm.create_model(request.variant, pretrained=True, **options)
    return timm.create_model(request.variant, **options)


def _unpooled(request: BackboneRequest, options: dict[str, Any]) -> dict[str, Any]:
    """The deepest three levels of a pyramid, three late blocks of a flat model, or else the last output."""
    try:
        levels: Any = timm.create_model(request.variant, features_only=True, **options).feature_info
    except (RuntimeError, AssertionError, TypeError, AttributeError):
        return {"global_pool": ""}
    reductions = [level["reduction"] for level in levels.info]
    last = len(reductions) - 1
    flat = [last // 2] if request.revision == 1 else [last // 2, last * 3 // 4]
    chosen = flat if len(set(reductions)) == 1 else [i for i, by in enumerate(reductions) if by >= 8][-3:]
    return {"features_only": True, "out_indices": tuple(sorted({*chosen, last}))}


def _checked_weights(name: str, path: str, options: dict[str, Any]) -> dict[str, Any]:
    """timm would load a file that does not fit without complaint, so it is tried strictly on the whole model."""
    model, state = timm.create_model(name, **options), read_weights(path)
    family = sys.modules[timm.models.model_entrypoint(name).__module__]
    convert = getattr(family, "checkpoint_filter_fn", None)  # renames old keys and resizes position embeddings
    if convert and len(inspect.signature(convert).parameters) > 1:
        with contextlib.suppress(KeyError):
            state = convert(state, model)
    load_weights(model, state, path)
    return model.state_dict()
