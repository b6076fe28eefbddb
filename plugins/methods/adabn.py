"""Li et al. 2016 (AdaBN): train as source only, then measure BatchNorm's statistics on the target."""

import itertools

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from adakit import Feed, InputError, Method, MethodContext, Network, Step

_BatchNorm = nn.modules.batchnorm._BatchNorm
_LEAST_BATCH = 8  # a smaller one understates the variance


class AdaptiveBatchNorm(Method):
    """Uses up to `images` target images. Layers in the frozen trunk keep their statistics."""

    def __init__(self, context: MethodContext, images: PositiveInt = 2000) -> None:
        super().__init__()
        if not _norms(context.network):
            raise InputError("adabn needs BatchNorm layers after --freeze, and this network has none there.")
        self.images, self.batch_size = images, max(_LEAST_BATCH, context.settings.batch_size or 0)

    def forward(self, step: Step) -> dict[str, Tensor]:
        return {}

    @torch.no_grad()
    def before_evaluation(self, network: Network, target: Feed) -> None:
        network.eval()  # swa_utils.update_bn would switch dropout on, which widens what the layers measure
        momenta = {norm: norm.momentum for norm in _norms(network)}
        for norm in momenta:
            norm.train().reset_running_stats()
            norm.momentum = None
        indices = itertools.cycle(range(len(target)))
        for _ in range(-(-min(self.images, len(target)) // self.batch_size)):
            network.trained_layers()(target.batch(list(itertools.islice(indices, self.batch_size)), augmented=False)[0])
        for norm, momentum in momenta.items():
            norm.momentum = momentum


def _norms(network: Network) -> list[_BatchNorm]:
    return [each for each in network.trained_layers().modules() if isinstance(each, _BatchNorm)]
