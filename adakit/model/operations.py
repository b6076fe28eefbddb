"""Counts the arithmetic in a forward pass. Torch's own counter takes over a second to import."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_PRODUCTS = {F.linear, torch.matmul, torch.bmm, Tensor.matmul, Tensor.__matmul__}
_CONVOLUTIONS = {F.conv1d, F.conv2d, F.conv3d}


class Operations(NamedTuple):
    """Multiplications and additions."""

    matrices: int
    convolutions: int

    @property
    def total(self) -> int:
        return max(1, self.matrices + self.convolutions)


class _Counter(TorchFunctionMode):
    matrices = convolutions = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        if len(args) < 2:
            return output
        if func in _PRODUCTS:
            self.matrices += 2 * output.numel() * args[0].shape[-1]
        elif func is F.scaled_dot_product_attention:
            self.matrices += 4 * output.numel() * args[1].shape[-2]
        elif func in _CONVOLUTIONS:
            self.convolutions += 2 * output.numel() * math.prod(args[1].shape[1:])
        return output


@torch.no_grad()
def count_operations(network: Any, inputs: Any) -> Operations:
    with _Counter() as counter:
        network(inputs)
    return Operations(counter.matrices, counter.convolutions)
