"""The delivered model's files: its weights, and a card that says how to build and feed it."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from adakit.backbone import Backbone, Preprocessing, build_backbone
from adakit.data.classes import ClassMap
from adakit.files import replacing
from adakit.randomness import private_generators
from adakit.registry import convert, registry
from adakit.runs.folder import RunFolder, read_versioned, write_versioned
from adakit.settings import Settings
from adakit.weights import load_weights, read_weights

_WEIGHTS, _CARD = "model.safetensors", "model.json"


@dataclass(frozen=True)
class ModelCard:
    """model.json: all that is needed to build the network again and to feed it."""

    backbone: str
    options: dict[str, Any]
    preprocessing: Preprocessing
    classes: ClassMap
    bit_depth: int | None
    free_space: tuple[str, ...]
    revision: int = 1
    pretrained: tuple[str, ...] = ("",)  # where a card does not say, the whole model counts as pretrained

    @classmethod
    def of(cls, settings: Settings, backbone: Backbone, classes: ClassMap) -> "ModelCard":
        plugin = registry().find("backbone", settings.backbone)
        # Defaults are written out, so that the model still loads once they have changed.
        defaults = {f"{plugin.name}.{name}": option.default for name, option in plugin.options().items()}
        options = {key: value for key, value in defaults.items() if isinstance(value, int | float | str)}
        options |= {key: value for key, value in settings.set.items() if key in defaults}
        return cls(
            settings.backbone, options, backbone.preprocessing, classes, settings.bit_depth, settings.free_space,
            backbone.revision, backbone.pretrained,
        )  # fmt: skip


def save_model(folder: Path, backbone: Backbone, card: ModelCard) -> None:
    state = backbone.model.state_dict()
    tensors = {name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in state.items()}
    with replacing(folder / _WEIGHTS) as stream:
        stream.write(safetensors.torch.save(tensors))
    write_versioned(folder / _CARD, dataclasses.asdict(card))


def read_card(run: str | os.PathLike[str]) -> ModelCard:
    folder = RunFolder(Path(run))
    folder.require_finished(folder.path / _CARD)
    return convert(read_versioned(folder.path / _CARD), ModelCard, str(folder.path / _CARD))


def restore_backbone(folder: Path, card: ModelCard) -> Backbone:
    request = {"task": card.classes.task, "image_size": card.preprocessing.size, "revision": card.revision}
    with private_generators():
        backbone = build_backbone(card.backbone, card.options, classes=len(card.classes.names), **request)
    load_weights(backbone.model, read_weights(str(folder / _WEIGHTS)), folder / _WEIGHTS)
    return dataclasses.replace(backbone, preprocessing=card.preprocessing, pretrained=card.pretrained)
