"""The engines that stay in torch, and run a rewritten copy of the network. They need no conversion."""

import contextlib
import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from adakit import Engine, Forecast, Forward, InputError, Workload, has_bf16
from adakit_plugins.engines.folding import folded
from adakit_plugins.engines.linears import PackedLinear, has_avx512
from adakit_plugins.engines.transformers import LeanBlock, is_standard_block, reads_first_token_only

_REWRITING_SECONDS = 0.2  # copying the layers and packing their weights
_EMULATED_BF16 = 0.2  # its speed on a processor that has no instructions for it


class Torch(Engine):
    def forecast(self, work: Workload) -> Forecast:
        speedup = work.speedup(of_matrices=1.9 if has_avx512(work.device) else 1.05, of_convolutions=1.15)
        return Forecast(_REWRITING_SECONDS, speedup)

    def prepare(self, work: Workload) -> Forward:
        network = _rewritten(work, torch.float32)

        def forward(batch: Tensor) -> Sequence[Tensor]:
            with work.fast_convolutions():
                return network(batch)

        return forward


class TorchBf16(Engine):
    def forecast(self, work: Workload) -> Forecast:
        if work.device.type not in ("cpu", "cuda"):
            raise InputError("The engine torch-bf16 runs on the CPU or with CUDA.")
        speedup = work.speedup(of_matrices=4.0, of_convolutions=2.0) if has_bf16(work.device) else _EMULATED_BF16
        return Forecast(_REWRITING_SECONDS, speedup, reduced=True)

    def prepare(self, work: Workload) -> Forward:
        network = _rewritten(work, torch.bfloat16)
        for module in network.modules():
            if type(module) is nn.Conv2d:  # else autocast would convert them for every batch
                module.to(torch.bfloat16)

        def forward(batch: Tensor) -> Sequence[Tensor]:
            with torch.autocast(work.device.type, torch.bfloat16, cache_enabled=False):
                return network(batch)

        return forward


def _rewritten(work: Workload, dtype: torch.dtype) -> nn.Module:
    network = folded(work.network, work.example[:1])
    if network is work.network:
        network = _sharing_weights(network)
    pooling = _called_for_class_token(network, work.example[:1])
    _replace_layers(network, dtype)
    for transformer in pooling:
        last = transformer.get_submodule("blocks")[-1]  # type: ignore[index]
        if isinstance(last, LeanBlock):
            last.first_token_only = True
    return network


def _sharing_weights(network: nn.Module) -> nn.Module:
    """A copy whose layers and parameters can be replaced, but which takes no memory until then."""
    shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in network.parameters()}
    return copy.deepcopy(network, shared)


def _called_for_class_token(network: nn.Module, example: Tensor) -> list[nn.Module]:
    """Found by running: a segmenter holds such a transformer too, but takes its blocks' outputs another way."""
    called: list[nn.Module] = []
    transformers = list(filter(reads_first_token_only, network.modules()))
    if transformers:
        with contextlib.ExitStack() as hooks:
            for each in transformers:
                hooks.enter_context(each.register_forward_hook(lambda module, *_: called.append(module)))
            network(example)
    return called


def _replace_layers(parent: nn.Module, dtype: torch.dtype) -> None:
    for name, child in parent.named_children():
        if is_standard_block(child):
            setattr(parent, name, LeanBlock(child, dtype))
        elif type(child) is nn.Linear:
            setattr(parent, name, PackedLinear(child.weight, child.bias, dtype))
        else:
            _replace_layers(child, dtype)
