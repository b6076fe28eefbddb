"""Linear layers through oneDNN, which on AMD's AVX-512 processors is twice as fast as torch's own choice."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PackedLinear(nn.Module):
    """Its weights are brought into oneDNN's layout once. With `gelu`, that activation follows in the same pass.

    A layer that gets one vector an image stays in fp32: it costs little, and is where the logits are made.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias, self.dtype, self.gelu = weight, bias, dtype, gelu
        self._ready: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = self.dtype if inputs.ndim > 2 else torch.float32
        weight, bias = self._ready.get(dtype) or self._ready.setdefault(dtype, self._packed(dtype))
        if weight.is_mkldnn:
            activation, approximation = ("gelu", "none") if self.gelu else ("none", "")
            inputs = inputs.to(dtype).contiguous()
            return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], approximation)
        with torch.autocast(inputs.device.type, enabled=False):
            outputs = F.linear(inputs.to(dtype), weight, bias)
        return F.gelu(outputs) if self.gelu else outputs

    def _packed(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        weight, bias = self.weight.detach().to(dtype), None if self.bias is None else self.bias.detach().to(dtype)
        if has_avx512(weight.device) and _suits_onednn(dtype):
            weight = torch.ops.mkldnn._reorder_linear_weight(weight)
        return weight, bias


def has_avx512(device: torch.device) -> bool:
    """Without it, torch's matrix products are as fast as any engine's."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()
