"""What a backbone plugin is asked for, and what it returns."""

import functools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from adakit.errors import InputError
from adakit.pictures.scaling import Scaling
from adakit.plugin.fit import backbone_tasks, task_traits
from adakit.plugin.registry import registry
from adakit.settings import parse_size

_MOST_SCALE = 1e4  # pixels run from 0 to 1, so a mean or spread beyond this is damage


@dataclass(frozen=True)
class Preprocessing:
    """RGB images are resized to `size` (height, width), scaled to 0..1 and standardised.

    A run fills in `scaling`, for images of more than 8 bits. A saved model without one takes their whole range.
    """

    size: tuple[int, int]
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    scaling: Scaling = Scaling(stretched=False)

    def __post_init__(self) -> None:
        parse_size(self.size, "size")
        if not all(len(each) in (1, 3) for each in (self.mean, self.std)):
            raise InputError("mean and std need a value for each of the three channels")
        if not all(abs(mean) <= _MOST_SCALE for mean in self.mean):
            raise InputError(f"each mean must be from {-_MOST_SCALE:g} to {_MOST_SCALE:g}")
        if not all(1 / _MOST_SCALE <= std <= _MOST_SCALE for std in self.std):
            raise InputError(f"each std must be from {1 / _MOST_SCALE:g} to {_MOST_SCALE:g}")


@dataclass(frozen=True)
class Recipe:
    """A backbone's training defaults. Steps cover `epochs` of the source, within one to twenty times `steps`.

    With a `window` below 1, a network whose outputs are maps trains on random windows of that share of each side.
    """

    steps: int = 1000
    epochs: int = 8
    batch_size: int = 32
    lr: float = 1e-3
    window: float = 1.0


@dataclass(frozen=True)
class BackboneRequest:
    """With `pretrained`, a factory loads `weights` if given, else its published weights. It never falls back.

    `classes` is the number of outputs. `task` is always one of the backbone's own: another is asked for as the one that
    it is built as. With `keeps_layout`, the head should see where things are, and not only what they are.
    `data_size` and `images` are the source's usual size and its number of images. `revision` is that of a saved model,
    and None for a new one.
    """

    classes: int
    task: str
    variant: str = ""
    pretrained: bool = False
    weights: str | None = None
    image_size: tuple[int, int] | None = None
    data_size: tuple[int, int] = (224, 224)
    revision: int | None = None
    keeps_layout: bool = False
    images: int = 1000

    def fit_size(self, pixels: int, multiple: int, enlarge: float = 1) -> tuple[int, int]:
        """The size asked for, else the data's proportions at about `pixels`, enlarged at most `enlarge` times."""
        if self.image_size:
            return self.image_size
        scale = min(enlarge, math.sqrt(pixels / math.prod(self.data_size)))
        height, width = (max(1, round(side * scale / multiple)) * multiple for side in self.data_size)
        return height, width


@dataclass(frozen=True)
class Backbone:
    """A model from images to logits, N x classes or N x classes x h x w at any resolution.

    `splits` are its default split points, of which the first that the method can use is taken. `pretrained` lists
    the paths of the modules whose weights were loaded: those learn more slowly and keep their BatchNorm statistics.
    Raise `revision` when the layers change, and go on building the earlier ones on request, so that saved models load.
    `saved` is the path of the module whose `state_dict` is delivered, where `model` only wraps it.
    """

    model: nn.Module
    preprocessing: Preprocessing
    splits: tuple[str, ...]
    pretrained: tuple[str, ...] = ()
    recipe: Recipe = Recipe()
    channels_last: bool = False
    revision: int = 1
    saved: str = ""

    @property
    def delivered(self) -> nn.Module:
        return self.model.get_submodule(self.saved)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def to(self, device: torch.device) -> "Backbone":
        self.model.to(device)
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=self.memory_format)
        return self

    def standardise(self, images: Tensor) -> Tensor:
        """From images in 0..1 to the model's input."""
        mean, std = _as_channels(tuple(self.preprocessing.mean), tuple(self.preprocessing.std), images.device)
        return (images - mean).div_(std).contiguous(memory_format=self.memory_format)

    def example(self, count: int) -> Tensor:
        noise = torch.rand(count, 3, *self.preprocessing.size, generator=torch.Generator().manual_seed(count))
        return self.standardise(noise.to(self.device))


@functools.cache
def _as_channels(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> Tensor:
    """Made once, since copying them to a GPU would make every batch wait for it."""
    return torch.tensor([mean, std], device=device)[:, :, None, None]


def build_backbone(name: str, options: Mapping[str, Any], task: str, **request: Any) -> Backbone:
    built_as = task if task in backbone_tasks(name) else task_traits(task).get("built_as")
    if built_as not in backbone_tasks(name):
        raise InputError(f"The backbone {name!r} cannot do {task}, which is what the source's labels ask.")
    factory = registry().find("backbone", name).bind(options)
    backbone = factory(BackboneRequest(task=built_as, variant=name.partition(":")[2], **request))
    for path in backbone.pretrained:
        mark_pretrained(*backbone.model.get_submodule(path).parameters())
    return backbone


def split_points(name: str, backbone: Backbone) -> dict[str, str]:
    """Every name that any plugin gives to a place in this backbone, with its module path."""
    if backbone.saved:  # the user knows their own modules by their paths
        return {path: f"{backbone.saved}.{path}" for path, _ in backbone.delivered.named_modules() if path}
    points: dict[str, str] = {}
    providers: dict[str, str] = {}
    for plugin in registry().of_kind("split_points"):
        if plugin.name in (name, name.partition(":")[0]):
            try:
                found = plugin.load()
            except InputError as error:  # one broken plugin must not stop the others
                logging.getLogger("adakit").warning("%s", error)
                continue
            for point, path in (found(backbone) if callable(found) else found).items():
                if point in points:
                    raise InputError(
                        f"The split point {point!r} is registered by both {providers[point]} and {plugin.provider}."
                    )
                points[point], providers[point] = path, plugin.provider
    return points


def mark_pretrained(*parameters: nn.Parameter) -> None:
    # On the parameter itself, because split parts and copied tails do not keep the modules above it.
    for parameter in parameters:
        vars(parameter)["adakit_pretrained"] = True


def is_pretrained(parameter: Tensor | None) -> bool:
    return hasattr(parameter, "adakit_pretrained")
