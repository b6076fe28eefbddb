"""Alike target images should get the same class, as in Yang et al. 2021 (NRC)."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from adakit import Feed, Method, MethodContext, Network, Step, observe

_POOL = 8192  # neighbours are sought among this many images, so that the cost grows in step with the target


class Neighbourhood(Method):
    """Raises the chance that an image and its `count` nearest get one class. Alone, it lets classes merge."""

    def __init__(self, context: MethodContext, weight: NonNegativeFloat = 1.0, count: PositiveInt = 3) -> None:
        super().__init__()
        self.weight, self.count, self.nearest = weight, count, torch.empty(0, count, dtype=torch.long)

    def before_stage(self, network: Network, target: Feed) -> None:
        points = observe(network, target, len(target)).pooled
        found, first = [], 0
        for pool in F.normalize(points - points.mean(0)).tensor_split(-(-len(points) // _POOL)):
            likeness = (pool @ pool.T).fill_diagonal_(-2)
            found.append(first + likeness.topk(min(self.count, len(pool))).indices)
            first += len(pool)
        self.nearest = torch.cat(found)

    def forward(self, step: Step) -> dict[str, Tensor]:
        nearest = self.nearest[step.target_indices]
        with torch.no_grad():
            inputs, _ = step.target.batch(nearest.flatten().tolist(), augmented=False)
            theirs = step.network.trained_layers()(inputs).softmax(1).unflatten(0, nearest.shape).mean(1)
        return {"neighbourhood": self.weight * (1 - (step.target_logits.softmax(1) * theirs).sum(1)).mean()}

    def get_extra_state(self) -> Tensor:
        return self.nearest

    def set_extra_state(self, state: Any) -> None:
        self.nearest = state
