"""Stand-ins for a source that is not at hand: inputs that the model itself takes for each of its classes."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from adakit import Feed, Network

_WANTED, _FOR_A_CLASS, _MOST_VALUES = 512, 4, 2**25  # they are part of every checkpoint
_STEPS, _STEP_LENGTH = 20, 0.05  # of the inputs' own size, so that all the steps can replace an input whole
_SURE = 0.85  # just under what smoothed labels let a model reach
_AT_ONCE = 2**20  # values, as their gradients must fit in memory


def recall(network: Network, target: Feed) -> list[Tensor]:
    """The tensors of some inputs, of which the n-th is of class n modulo the classes. Each starts as a target image."""
    rows, classes = network.input_rows, network.output_shape[0]
    assert rows is not None
    values = sum(tensor[0].numel() for tensor in rows.tensors(rows.example))
    count = max(1, min(max(_WANTED, _FOR_A_CLASS * classes), _MOST_VALUES // values))
    network.eval()
    batches = []
    for numbers in torch.arange(count).split(math.ceil(_AT_ONCE / values)):
        inputs, _ = target.batch((numbers % len(target)).tolist(), augmented=False)
        batches.append(_moved(network, inputs, (numbers % classes).to(network.example.device)))
    return [torch.cat(column).cpu() for column in zip(*batches, strict=True)]


def _moved(network: Network, inputs: object, classes: Tensor) -> list[Tensor]:
    """Each input climbs the probability of its class, until the model is sure."""
    rows = network.input_rows
    assert rows is not None
    first, *others = rows.tensors(inputs)
    length = _STEP_LENGTH * _size(first)
    for _ in range(_STEPS):
        first = first.detach().requires_grad_()
        losses = F.cross_entropy(
            network.trained_layers()(rows.rebuild([first, *others], inputs)), classes, reduction="none"
        )
        (slope,) = torch.autograd.grad(losses @ (losses > -math.log(_SURE)).float(), first, materialize_grads=True)
        first = first - length * slope / _size(slope).clamp_min(1e-20)
    return [first.detach(), *others]


def _size(batch: Tensor) -> Tensor:
    """Each row's root mean square."""
    return batch.square().mean(tuple(range(1, batch.ndim)), keepdim=True).sqrt()
