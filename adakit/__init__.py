"""Unsupervised domain adaptation of image models.

Names load on first use, so that importing adakit, as every plugin does, does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from adakit.errors import InputError, RunError, UnsuitableFeatures, require, unknown
from adakit.hookspecs import Register, hookimpl

if TYPE_CHECKING:
    from adakit.backbone import Backbone, BackboneRequest, Preprocessing, Recipe
    from adakit.callbacks import Callback
    from adakit.data.dataset import DataRequest, Dataset, Sample, is_image, read_text, visible_files
    from adakit.data.images import colour_value, from_array, open_file
    from adakit.data.tables import read_rows
    from adakit.features import FeatureSpec
    from adakit.runs.adapt import adapt
    from adakit.runs.model import Model, Prediction, load
    from adakit.runs.run import resume, run
    from adakit.splitting import modules_called, split
    from adakit.training.adversary import DomainLoss, Extra, GradientReversal, Judgement
    from adakit.training.method import Method, MethodContext, Step
    from adakit.weights import downloading, load_weights, read_weights

_LAZY = {
    "backbone": "Backbone BackboneRequest Preprocessing Recipe",
    "callbacks": "Callback",
    "data.dataset": "DataRequest Dataset Sample is_image read_text visible_files",
    "data.images": "colour_value from_array open_file",
    "data.tables": "read_rows",
    "features": "FeatureSpec",
    "runs.adapt": "adapt",
    "runs.model": "Model Prediction load",
    "runs.run": "resume run",
    "splitting": "modules_called split",
    "training.adversary": "DomainLoss Extra GradientReversal Judgement",
    "training.method": "Method MethodContext Step",
    "weights": "downloading load_weights read_weights",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ = ["InputError", "Register", "RunError", "UnsuitableFeatures", "hookimpl", "require", "unknown", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adakit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"adakit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
