"""What an adaptation method is, and what it sees of each training step."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from adakit.features import Features, FeatureSpec, main_tensor, with_main
from adakit.settings import Settings, TaskName
from adakit.training.network import Network


@dataclass(frozen=True)
class MethodContext:
    """What a method is built from. `settings.create(kind, name, ...)` builds other plugins."""

    settings: Settings
    task: TaskName
    classes: int
    features: FeatureSpec


class Method(nn.Module):
    """Adds losses to the supervised one after the warm-up. Its parameters train, and its `state_dict` resumes."""

    def forward(self, step: "Step") -> dict[str, Tensor]:
        """Named, weighted losses, which are summed."""
        raise NotImplementedError

    def after_step(self, step: "Step") -> None:
        """Work that follows the optimiser's update."""

    def before_evaluation(self, network: Network) -> None:
        """Last changes to the network, once its training has ended."""


class Step:
    """One batch from each domain, already through the encoder. `progress` runs from 0 to 1 after the warm-up."""

    def __init__(self, network: Network, source: Features, labels: Tensor, target: Features, progress: float) -> None:
        self.network, self.labels, self.progress = network, labels, progress
        self.records: dict[str, Tensor] = {}
        self._source, self._target = network.encode(source, target)
        self._pushes: list[_Push] = []
        self.source_features, self.target_features = _Junction.apply(
            main_tensor(self._source), main_tensor(self._target), self._pushes, self.records
        )
        self.source_logits: Tensor = network.head(with_main(self._source, self.source_features))

    @functools.cached_property
    def target_logits(self) -> Tensor:
        """Computed on first use, so that target images otherwise skip the head."""
        return self.network.head(with_main(self._target, self.target_features))

    @functools.cached_property
    def detached_features(self) -> tuple[Tensor, Tensor]:
        """Source and target features whose losses stop short of the encoder, unless given to `encoder_only`."""
        return self.source_features.detach().requires_grad_(), self.target_features.detach().requires_grad_()

    def encoder_only(self, loss: Tensor, bound: float) -> Tensor:
        """Send a loss on `detached_features` to the encoder, and to nothing between. Returns its plain value.

        Its gradient at the split is scaled down to at most `bound` times the norm of the other losses' gradient.
        """
        source, target = torch.autograd.grad(loss, self.detached_features, retain_graph=True, materialize_grads=True)
        self._pushes.append(_Push(source, target, bound))
        return loss.detach()

    def record(self, name: str, value: Tensor) -> None:
        """Log a number that is not a loss."""
        self.records[name] = value.detach()


@dataclass(frozen=True)
class _Push:
    source: Tensor
    target: Tensor
    bound: float


class _Junction(torch.autograd.Function):
    """The split. On the way back the task's gradient is known here, so one backward pass can bound the pushes."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, target: Tensor, pushes: list[_Push], records: dict[str, Tensor]) -> Any:
        ctx.pushes, ctx.records = pushes, records
        return source.view_as(source), target.view_as(target)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        source, target = gradients
        task_norm = torch.hypot(source.norm(), target.norm())
        for push in ctx.pushes:
            ratio = torch.hypot(push.source.norm(), push.target.norm()) / task_norm.clamp_min(1e-20)
            scale = torch.where(ratio > push.bound, push.bound / ratio, 1.0)
            source, target = source + scale * push.source, target + scale * push.target
            ctx.records["gradient_ratio"] = ratio * scale
        return source, target, None, None
