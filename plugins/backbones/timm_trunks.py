"""Builds a timm model without its classifier, at the right size and with the right weights."""

import contextlib
import inspect
import math
import re
import sys
from typing import Any

import huggingface_hub
import timm
from torch import nn

from adakit import BackboneRequest, downloading, load_weights, read_weights, unknown

_PIXELS_TO_CLASSIFY, _PIXELS_TO_SEGMENT = 224 * 224, 280 * 380  # more would cost minutes on a CPU
_USUAL_STRIDES = (32, 14)  # of convolutional networks, and of transformers that do not name their patch
_LEAST_SIDE = 64  # leaves a stride of 32 more than one location
_LEAST_REDUCTION, _LEVELS = 8, 3  # finer maps would fill the cache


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
    return [*(_fit(request, config, stride) for stride in _USUAL_STRIDES), config.input_size[1:]]


def _fit(request: BackboneRequest, config: Any, multiple: int) -> tuple[int, int]:
    if request.task == "classification":
        height, width = request.fit_size(
            min(math.prod(config.input_size[1:]), _PIXELS_TO_CLASSIFY), multiple, enlarge=2
        )
    else:
        height, width = request.fit_size(_PIXELS_TO_SEGMENT, multiple)
    least = multiple * math.ceil(_LEAST_SIDE / multiple)
    return max(height, least), max(width, least)


def create_trunk(request: BackboneRequest, img_size: tuple[int, int] | None) -> nn.Module:
    """Gives a vector for classification, and maps or tokens for segmentation. timm drops an `img_size` of None."""
    whole: dict[str, Any] = {"num_classes": 0, "img_size": img_size}
    if request.task == "segmentation":
        options = whole | _unpooled(request, whole)
    else:
        options = whole | ({"global_pool": ""} if request.keeps_layout else {})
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
            return timm.create_model(request.variant, pretrained=True, **options, **_from_the_cache(request.variant))
    return timm.create_model(request.variant, **options)


def _from_the_cache(name: str) -> dict[str, Any]:
    """Weights that were downloaded once are used as they are. timm would ask the hub again, and fail with it."""
    config = configuration(name)
    is_usual = config.hf_hub_id and not config.hf_hub_filename
    file = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, "model.safetensors") if is_usual else None
    return {"pretrained_cfg_overlay": {"file": file, "custom_load": False}} if isinstance(file, str) else {}


def _unpooled(request: BackboneRequest, options: dict[str, Any]) -> dict[str, Any]:
    """The deepest three levels of a pyramid, three late blocks of a flat model, or else the last output."""
    try:
        levels: Any = timm.create_model(request.variant, features_only=True, **options).feature_info
    except (RuntimeError, AssertionError, TypeError, AttributeError):
        return {"global_pool": ""}
    reductions = [level["reduction"] for level in levels.info]
    last = len(reductions) - 1
    flat = [last // 2] if request.revision == 1 else [last // 2, last * 3 // 4]
    pyramid = [level for level, reduction in enumerate(reductions) if reduction >= _LEAST_REDUCTION][-_LEVELS:]
    chosen = flat if len(set(reductions)) == 1 else pyramid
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
