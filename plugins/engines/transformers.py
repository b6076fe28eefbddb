"""A leaner form of timm's standard transformer block, for inference."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adakit_plugins.engines.linears import PackedLinear

_MOST_TOKENS_UNFUSED = 2048  # beyond this, the table of attention outgrows the processor's cache


def is_standard_block(module: Any) -> bool:
    family = sys.modules.get("timm.models.vision_transformer")  # loaded already if the network has such blocks
    if family is None or type(module) is not family.Block:
        return False
    attention, mlp = module.attn, module.mlp
    if type(attention) is not family.Attention or type(mlp) is not family.Mlp:
        return False
    unused = [getattr(attention, name, None) for name in ("q_norm", "k_norm", "norm", "gate")] + [mlp.norm]
    has_plain_gelu = type(mlp.act).__name__ == "GELU" and getattr(mlp.act, "approximate", "none") == "none"
    return has_plain_gelu and all(layer is None or isinstance(layer, nn.Identity) for layer in unused)


def reads_first_token_only(module: Any) -> bool:
    """Whether calling this module pools its last block's output by taking the class token."""
    family = sys.modules.get("timm.models.vision_transformer")
    is_transformer = family is not None and type(module) is family.VisionTransformer
    return is_transformer and module.global_pool == "token" and module.attn_pool is None


class LeanBlock(nn.Module):
    """The layer scales are folded into the weights. The sum that runs through the blocks stays in fp32."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        attention, mlp = block.attn, block.mlp
        self.dtype, self.heads, self.scale = dtype, attention.num_heads, attention.scale
        self.first_token_only = False
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.qkv = PackedLinear(attention.qkv.weight, attention.qkv.bias, dtype)
        self.projection = _scaled(attention.proj, block.ls1, dtype)
        self.widen = PackedLinear(mlp.fc1.weight, mlp.fc1.bias, dtype, gelu=True)
        self.narrow = _scaled(mlp.fc2, block.ls2, dtype)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.float()
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.first_token_only:
            tokens, query = tokens[:, :1], query[:, :, :1]
        tokens = tokens + self.projection(self._attend(query, key, value).transpose(1, 2).flatten(2))
        return tokens.add_(self.narrow(self.widen(self.norm2(tokens))))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        # Without AMX, torch's fused kernel takes several times as long in bf16 as these three steps do.
        is_slow_fused = query.is_cpu and self.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
        if not is_slow_fused or key.shape[2] > _MOST_TOKENS_UNFUSED:
            return F.scaled_dot_product_attention(query, key, value, scale=self.scale)
        return ((query * self.scale) @ key.contiguous().mT).softmax(-1) @ value


def _scaled(layer: nn.Linear, layer_scale: nn.Module, dtype: torch.dtype) -> PackedLinear:
    gains = layer_scale(layer.weight.new_ones(layer.out_features))
    return PackedLinear(layer.weight * gains[:, None], None if layer.bias is None else layer.bias * gains, dtype)
