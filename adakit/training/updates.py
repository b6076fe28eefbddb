"""From gradients to new weights: one optimiser, with each part clipped on its own."""

import torch
from torch import Tensor, nn

from adakit.model.backbone import is_pretrained

PRETRAINED_LR_SCALE = 0.1  # at the full rate, a network forgets what made it worth loading
METHOD_LR_SCALE = 3.0  # a discriminator that lags behind the encoder sends it the wrong way
_BETAS = (0.0, 0.99)  # with momentum, encoder and discriminator overshoot each other and circle instead of settling
_WEIGHT_DECAY = 0.01  # AdamW's usual


class Updater:
    def __init__(self, modules: dict[str, nn.Module], clip: float) -> None:
        # A weight that two modules share goes to the first.
        owners = {weight: name for name, module in reversed(modules.items()) for weight in module.parameters()}
        parts = {name: [w for w, owner in owners.items() if owner == name and w.requires_grad] for name in modules}
        self.parts, self.limit = {name: weights for name, weights in parts.items() if weights}, clip
        by_scale: dict[float, list[nn.Parameter]] = {}
        for name, part in self.parts.items():
            for weight in part:
                scale = PRETRAINED_LR_SCALE if is_pretrained(weight) else METHOD_LR_SCALE if name == "method" else 1.0
                by_scale.setdefault(scale, []).append(weight)
        groups = [{"params": weights, "scale": scale} for scale, weights in by_scale.items()]
        self.optimiser = torch.optim.AdamW(groups, betas=_BETAS, weight_decay=_WEIGHT_DECAY, fused=True)

    def clip(self) -> dict[str, Tensor]:
        """Clips each part's gradient, and returns their norms before."""
        norms = {}
        for name, weights in self.parts.items():
            norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
            if self.limit and (not norm.is_cpu or norm > self.limit):  # on a CPU, looking is free and scaling is not
                nn.utils.clip_grads_with_norm_(weights, self.limit, norm)
            norms[f"{name}_gradient"] = norm.to(weights[0].device)
        return norms

    def update(self, learning_rate: float, sound: Tensor) -> None:
        """Does nothing unless `sound`. The fused kernel reads that flag itself, so nothing waits for the device."""
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate * group["scale"]
        vars(self.optimiser).update(found_inf=(~sound).float(), grad_scale=None)
        self.optimiser.step()
        self.optimiser.zero_grad()
