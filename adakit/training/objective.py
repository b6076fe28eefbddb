"""A step's losses and their gradients, on one device or on several."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.tasks.contract import Task
from adakit.training.method import Method, Step


class _Losses(nn.Module):
    """Holds every weight that trains, so that one DDP wrapper covers them all."""

    def __init__(self, network: Network, task: Task, methods: nn.ModuleList) -> None:
        super().__init__()
        self.encoder, self.head, self.methods, self.task = network.encoder, network.head, methods, task

    def forward(self, step: Step) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for method in self.methods:
            for name, loss in method(step).items():
                losses[name] = losses[name] + loss if name in losses else loss
        if step.labels is None:
            return losses
        return {"task": self.task.loss(step.supervised_logits(), step.labels)} | losses


class Objective:
    def __init__(self, network: Network, task: Task, methods: Sequence[Method]) -> None:
        self.methods = nn.ModuleList(methods).train()
        self.losses: nn.Module = _Losses(network, task, self.methods)
        self.device = network.example.device
        if ranks.world() > 1:
            self.losses = DistributedDataParallel(self.losses, find_unused_parameters=True)

    def backward(self, step: Step, parts: int, last: bool) -> dict[str, Tensor]:
        """Adds the gradient of one of a batch's `parts`, and returns its losses."""
        with contextlib.ExitStack() as modes:
            if isinstance(self.losses, DistributedDataParallel):
                modes.enter_context(ranks.JointBatchNorm())
                modes.enter_context(contextlib.nullcontext() if last else self.losses.no_sync())
            losses = self.losses(step)
        total = sum(losses.values(), torch.zeros((), device=self.device))
        if total.requires_grad:
            total.backward()
        if last and parts > 1:  # dividing the loss instead would miss what methods send straight to the encoder
            for weight in self.losses.parameters():
                if weight.grad is not None:
                    weight.grad /= parts
        return {name: loss.detach() for name, loss in losses.items()}
