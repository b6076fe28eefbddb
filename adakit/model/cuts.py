"""Turns the names given as --split and --freeze into module paths."""

from collections.abc import Mapping

from torch import Tensor, nn

from adakit.errors import InputError, unknown
from adakit.model.backbone import is_pretrained
from adakit.model.splitting import modules_called


class CutPoints:
    """A model's named split points, in the order that it reaches them."""

    def __init__(self, model: nn.Module, named: Mapping[str, str], example: Tensor) -> None:
        self.model = model
        self.shapes = modules_called(model, example)
        self.named = {name: path for path in self.shapes for name, at in named.items() if at == path}

    def path(self, name: str) -> str:
        path = self.named.get(name, name)
        if path not in self.shapes:
            error = unknown("split point", name, self.named or self.shapes)
            raise InputError(f"{error} The path of any module that the network calls once works too.")
        return path

    def frozen_path(self, name: str) -> str | None:
        return None if name == "none" else self.path(name)

    def default_freeze(self, split: str) -> str:
        """The last named point with only pretrained weights before it, and some weights left before the split."""
        weights: dict[str, list[nn.Parameter]] = {}
        so_far: list[nn.Parameter] = []
        for path in self.shapes:
            weights[path] = so_far = [*so_far, *self.model.get_submodule(path).parameters(recurse=False)]
        in_encoder = len(weights[self.path(split)])
        for name, path in reversed(self.named.items()):
            if 0 < len(weights[path]) < in_encoder and all(map(is_pretrained, weights[path])):
                return name
        return "none"
