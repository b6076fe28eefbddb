"""A run's frozen layers, on the engine that suits them."""

from importlib import metadata

import torch
from torch import Tensor

from adakit.engines.runner import Runner
from adakit.model.backbone import Backbone
from adakit.model.feature_specs import Features, laid_out_like
from adakit.model.network import Network
from adakit.model.weights import weights_key
from adakit.settings import Settings


class Trunk:
    """From standardised images to the encoder's inputs. `runner` is None if an engine has nothing to do."""

    def __init__(self, network: Network, backbone: Backbone, settings: Settings) -> None:
        self.layers, self.rows, self.backbone = network.trunk, network.input_rows, backbone
        self.weights_key, self.full_precision = weights_key(self.layers), settings.precision == "fp32"
        self.runner: Runner | None = None
        if network.freeze and self.rows:
            self.runner = Runner(
                self.layers, self.rows.tensors, network.example, settings.engine, self.full_precision, settings.set
            )

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        self.layers.eval()
        if not (self.runner and self.rows):
            return self.layers(images)
        tensors = map(laid_out_like, self.runner(images), self.rows.tensors(self.rows.example))
        return self.rows.rebuild(list(tensors), self.rows.example)

    def key(self) -> object:
        """Everything but the images that decides the output, beyond rounding."""
        versions = [metadata.version(name) for name in ("adakit", "torch", "timm", "pillow")]
        graphs = [(each, each.code) for each in self.layers.children()]
        preprocessing = self.backbone.preprocessing
        inputs = preprocessing.size, preprocessing.mean, preprocessing.std
        precision = self.full_precision, self.runner and self.runner.reduced
        return self.weights_key, graphs, inputs, precision, self.backbone.device.type, versions
