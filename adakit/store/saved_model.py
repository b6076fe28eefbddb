"""The delivered model's files: its weights, and a card that says how to build and feed it."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from adakit.errors import InputError
from adakit.files.ownership import writing
from adakit.labels.classes import ClassMap
from adakit.model.backbone import Backbone, BackboneRequest, Preprocessing, build_backbone
from adakit.model.own_model import own_backbone
from adakit.model.weights import load_weights, read_weights, require_fit
from adakit.plugin.fit import provides
from adakit.plugin.registry import convert, registry
from adakit.runtime.randomness import private_generators
from adakit.settings import OWN_BACKBONE, Settings, read_toml, settings_from
from adakit.store.folder import BASELINE, CARD, WEIGHTS, RunFolder, read_versioned, write_versioned
from adakit.tasks.contract import create_task

_MOST_ID = 2**16 - 1  # masks are written as PNG
_PIXELS_BUILT_UNCHECKED = 2**16  # up to here even a dense layer over all pixels fits in memory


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

    def __post_init__(self) -> None:
        classes = self.classes
        if provides(classes.task, "maps") and len(set(classes.ids)) != len(classes.names):
            raise InputError("each class needs an id of its own")
        if not classes.names or not all(0 <= each <= _MOST_ID for each in classes.ids):
            raise InputError(f"there must be classes, with ids from 0 to {_MOST_ID}")
        if self.bit_depth is not None and self.bit_depth not in range(8, 17):
            raise InputError("bit_depth must be from 8 to 16")

    @classmethod
    def of(cls, settings: Settings, backbone: Backbone, classes: ClassMap) -> "ModelCard":
        options = {} if settings.model else _backbone_options(settings)
        return cls(
            settings.backbone, options, backbone.preprocessing, classes, settings.bit_depth, settings.free_space,
            backbone.revision, backbone.pretrained,
        )  # fmt: skip


def _backbone_options(settings: Settings) -> dict[str, Any]:
    """Defaults are written out, so that the model still loads once they have changed."""
    plugin = registry().find("backbone", settings.backbone)
    defaults = {f"{plugin.name}.{name}": option.default for name, option in plugin.options().items()}
    options = {key: value for key, value in defaults.items() if isinstance(value, int | float | str)}
    return options | {key: value for key, value in settings.set.items() if key in defaults}


def weights_of(backbone: Backbone) -> dict[str, Tensor]:
    state = backbone.delivered.state_dict()
    return {name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in state.items()}


def save_model(folder: Path, backbone: Backbone, card: ModelCard, baseline: Mapping[str, Tensor]) -> None:
    """Of the `baseline`'s weights, only those that differ are kept: a frozen trunk is most of a model."""
    delivered = weights_of(backbone)
    differing = {name: tensor for name, tensor in baseline.items() if not torch.equal(tensor, delivered[name])}
    for name, tensors in ((WEIGHTS, delivered), (BASELINE, differing)):
        with writing(folder / name) as stream:
            stream.write(safetensors.torch.save(tensors))
    write_versioned(folder / CARD, dataclasses.asdict(card))


def restore_baseline(folder: Path, backbone: Backbone) -> None:
    """Turns the run's delivered model into its baseline."""
    run = RunFolder(folder)
    if (folder / BASELINE).exists():
        baseline = backbone.delivered.state_dict() | read_weights(str(folder / BASELINE))
        load_weights(backbone.delivered, baseline, folder / BASELINE)
    elif not (run.results.exists() and run.read_results()["delivered"]["candidate"] == "source_only"):
        raise InputError(
            f"{folder} has no {BASELINE}, which runs keep from version 0.4.0 on. "
            f"To get one, repeat it with: adakit run --config {run.config}"
        )


def read_card(run: str | os.PathLike[str]) -> ModelCard:
    folder = RunFolder(Path(run))
    folder.require_finished(folder.path / CARD)
    return convert(read_versioned(folder.path / CARD), ModelCard, str(folder.path / CARD))


def restore_backbone(folder: Path, card: ModelCard, model: str | None = None) -> Backbone:
    """`model` is the --model of a run that had one."""
    task, size = create_task(card.classes, {}), card.preprocessing.size
    with private_generators():
        if model or card.backbone == OWN_BACKBONE:
            settings_from({"backbone": card.backbone} | ({"model": model} if model else {}))  # for its messages
            request = BackboneRequest(task.outputs, task.name, weights=str(folder / WEIGHTS), image_size=size)
            return dataclasses.replace(own_backbone(str(model), request, task), preprocessing=card.preprocessing)
        weights = read_weights(str(folder / WEIGHTS))
        shape = {"classes": task.outputs, "image_size": size, "keeps_layout": task.keeps_layout}
        build = functools.partial(
            build_backbone, card.backbone, card.options, task.name, revision=card.revision, **shape
        )
        if _has_doubtful_size(folder, card) and (outline := _outline(build)):
            require_fit(outline.model, weights, f"{folder / WEIGHTS}, at the size in {CARD},")
        backbone = build()
    load_weights(backbone.model, weights, folder / WEIGHTS)
    return dataclasses.replace(backbone, preprocessing=card.preprocessing, pretrained=card.pretrained)


def _has_doubtful_size(folder: Path, card: ModelCard) -> bool:
    """Large, and not known to be the size that the run trained at."""
    size, config = card.preprocessing.size, RunFolder(folder).config
    if math.prod(size) <= _PIXELS_BUILT_UNCHECKED:
        return False
    return not config.exists() or read_toml(config).get("image_size") != "{}x{}".format(*size)


def _outline(build: Callable[[], Backbone]) -> Backbone | None:
    """The backbone's shapes, which take no memory, unless building it needs values."""
    with contextlib.suppress(Exception), torch.device("meta"):
        return build()
    return None
