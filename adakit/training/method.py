"""What an adaptation method is, and what it sees of each training step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from adakit.features.feeds import Feed
from adakit.model.feature_specs import Features, FeatureSpec, main_tensor, with_main
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.settings import Settings
from adakit.tasks.contract import Task
from adakit.training.target_estimate import Estimate


@dataclass(frozen=True)
class MethodContext:
    """What a method is built from. `settings.create(kind, name, ...)` builds other plugins.

    `estimates[step.target]` is the estimate of that target's classes, for a method with the trait `uses_estimate`.
    """

    settings: Settings
    task_plugin: Task
    network: Network
    estimates: Mapping[Feed, Estimate] = field(default_factory=dict)

    @property
    def task(self) -> str:
        """Its name. `task_plugin` is the `Task` itself."""
        return self.task_plugin.name

    @property
    def classes(self) -> int:
        return self.network.output_shape[0]

    @property
    def features(self) -> FeatureSpec:
        return self.network.features

    @property
    def task_loss(self) -> Callable[[Tensor, Tensor], Tensor]:
        """The supervised loss, from outputs and targets. Class indices of -1 are ignored."""
        return self.task_plugin.loss


class Method(nn.Module):
    """Adds losses to the supervised one after the warm-up. Its parameters train, and its `state_dict` resumes."""

    def before_stage(self, network: Network, target: Feed) -> None:
        """Work before the first step on a target. A gradual run has several targets."""

    def forward(self, step: "Step") -> dict[str, Tensor]:
        """Named, weighted losses, which are summed."""
        raise NotImplementedError

    def after_step(self, step: "Step") -> None:
        """Work that follows the optimiser's update."""

    def before_evaluation(self, network: Network, target: Feed) -> None:
        """Last changes to the network, once its training has ended."""


class Step:
    """One batch from each domain. Features and logits are computed on first use, so no work goes unused.

    `source_inputs` and `target_inputs` are what the encoder takes: images, or the frozen trunk's features. In a run
    without source data, the former and `labels` are None. `target` is the whole target, of which `target_indices` are
    this batch. `progress` runs from 0 to 1 after the warm-up.
    """

    def __init__(
        self,
        network: Network,
        source: Features,
        labels: Any,
        target: Any,
        target_indices: Sequence[int],
        progress: float,
    ) -> None:
        self.network, self.source_inputs, self.labels, self.progress = network, source, labels, progress
        self.target: Feed = target
        self.target_indices = list(target_indices)
        self.records: dict[str, Tensor] = {}
        self._pushes: list[_Push] = []

    @functools.cached_property
    def _target_batch(self) -> tuple[Features, Any]:
        return self.target.batch(self.target_indices)

    @property
    def target_inputs(self) -> Features:
        return self._target_batch[0]

    @property
    def teachers_labels(self) -> Any:
        """Targets for `target_inputs`, in a run with a teacher. They are never the target's true labels."""
        return self._target_batch[1]

    @functools.cached_property
    def plain_target_inputs(self) -> Features:
        """The same target images without augmentation."""
        return self.target.batch(self.target_indices, augmented=False)[0]

    @functools.cached_property
    def _encoded(self) -> tuple[Features, Features]:
        if self.source_inputs is None:
            return None, self.network.encoder(self.target_inputs)
        source, target = self.network.encode(self.source_inputs, self.target_inputs)
        joined = _Junction.apply(main_tensor(source), main_tensor(target), self._pushes, self.records)
        return with_main(source, joined[0]), with_main(target, joined[1])

    @property
    def source_features(self) -> Tensor:
        return main_tensor(self._encoded[0])

    @property
    def target_features(self) -> Tensor:
        return main_tensor(self._encoded[1])

    @functools.cached_property
    def source_logits(self) -> Tensor:
        return self.network.head(self._encoded[0])

    @functools.cached_property
    def target_logits(self) -> Tensor:
        return self.network.head(self._encoded[1])

    def supervised_logits(self) -> Tensor:
        """The source's logits. Target images skip the encoder too, if no method has asked for features."""
        if "_encoded" in vars(self):
            return self.source_logits
        return self.network.head(self.network.encoder(self.source_inputs))

    @functools.cached_property
    def detached_features(self) -> tuple[Tensor, Tensor]:
        """Source and target features whose losses stop short of the encoder, unless given to `encoder_only`."""
        return self.source_features.detach().requires_grad_(), self.target_features.detach().requires_grad_()

    @functools.cached_property
    def detached_target_logits(self) -> Tensor:
        """The head's output on the target's `detached_features`, for a loss that goes to `encoder_only`."""
        return self.network.head(with_main(self._encoded[1], self.detached_features[1]))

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
        for push in ctx.pushes:
            ratio = _norm(push.source, push.target) / _norm(*gradients).clamp_min(1e-20)
            scale = torch.where(ratio > push.bound, push.bound / ratio, 1.0)
            source, target = source + scale * push.source, target + scale * push.target
            ctx.records["gradient_ratio"] = ratio * scale
        return source, target, None, None


def _norm(source: Tensor, target: Tensor) -> Tensor:
    return ranks.averaged(source.norm().square() + target.norm().square()).sqrt()
