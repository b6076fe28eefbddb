"""The one training loop: warm-up, source only, every method and the upper bound all run on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from adakit.backbone import is_pretrained
from adakit.callbacks import Callback
from adakit.data.feeds import Feed
from adakit.errors import RunError
from adakit.features import Features
from adakit.randomness import batch_indices, reseed
from adakit.tasks import Task
from adakit.training.method import Method, Step
from adakit.training.network import Network

PRETRAINED_LR_SCALE = 0.1
METHOD_LR_SCALE = 3.0  # a discriminator that lags behind the encoder sends it the wrong way
MAX_BAD_STEPS = 10
WARM_UP = "warm-up"


@dataclass(frozen=True)
class Schedule:
    steps: int
    warmup_steps: int
    batch_size: int
    lr: float
    clip: float
    batchnorm: str
    seed: int


@dataclass(frozen=True)
class Phase:
    """A stretch of the schedule. Without methods there is no target, so it cannot see a target image."""

    name: str
    steps: range
    labelled: Feed
    target: Feed | None = None
    methods: Sequence[Method] = ()


class Diverged(RunError):
    pass


class Trainer:
    def __init__(self, network: Network, task: Task, schedule: Schedule, phase: Phase) -> None:
        self.network, self.task, self.schedule, self.phase = network, task, schedule, phase
        self.methods = nn.ModuleList(phase.methods).train()
        self.step, self.bad_steps = phase.steps.start, 0
        network.train(self._keeps_statistics)
        self.parts = _trainable({"encoder": network.encoder, "head": network.head, "method": self.methods})
        by_scale: dict[float, list[nn.Parameter]] = {}
        for name, part in self.parts.items():
            for weight in part:
                scale = PRETRAINED_LR_SCALE if is_pretrained(weight) else METHOD_LR_SCALE if name == "method" else 1.0
                by_scale.setdefault(scale, []).append(weight)
        groups = [{"params": weights, "scale": scale} for scale, weights in by_scale.items()]
        # With momentum, encoder and discriminator overshoot each other and circle instead of settling.
        self.optimiser = torch.optim.AdamW(groups, betas=(0.0, 0.99), weight_decay=0.01, fused=True)
        self.buffers = [*network.encoder.buffers(), *network.head.buffers(), *self.methods.buffers()]

    def run(self, callback: Callback, between_steps: Callable[[], None] = lambda: None) -> None:
        name, steps = self.phase.name, self.phase.steps
        callback.on_phase(name, self.step - steps.start, len(steps))
        while self.step < steps.stop:
            values = self._take_step()
            callback.on_step(name, self.step, values)
            self.step += 1
            callback.on_progress(self.step - steps.start)
            between_steps()
        self.optimiser.zero_grad()
        for method in self.phase.methods:
            method.before_evaluation(self.network)

    def _take_step(self) -> dict[str, float]:
        reseed(self.schedule.seed, self.step)
        buffers_before = [buffer.clone() for buffer in self.buffers]
        self.optimiser.zero_grad()
        losses, step = self._losses()
        torch.stack(list(losses.values())).sum().backward()
        norms = {f"{name}_gradient": _clip(part, self.schedule.clip) for name, part in self.parts.items()}
        named = losses | norms | (step.records if step else {})
        values = dict(zip(named, torch.stack([v.detach().float() for v in named.values()]).tolist(), strict=True))
        broken = [name for name in (*losses, *norms) if not math.isfinite(values[name])]
        if broken:
            for buffer, before in zip(self.buffers, buffers_before, strict=True):
                buffer.copy_(before)
            self._skip_step(broken[0])
            return values | {"skipped": 1.0}
        self.bad_steps = 0
        for group in self.optimiser.param_groups:
            group["lr"] = self._learning_rate() * group["scale"]
        self.optimiser.step()
        if step:
            for method in self.phase.methods:
                method.after_step(step)
        return values

    def _losses(self) -> tuple[dict[str, Tensor], Step | None]:
        network, phase = self.network, self.phase
        source, labels = self._draw(phase.labelled, "labelled")
        if phase.target is None:
            return {"task": self.task.loss(network.head(network.encoder(source)), labels)}, None
        target, _ = self._draw(phase.target, "target")
        step = Step(network, source, labels, target, progress=(self.step - phase.steps.start) / len(phase.steps))
        losses = {"task": self.task.loss(step.source_logits, labels)}
        for method in phase.methods:
            for name, loss in method(step).items():
                losses[name] = losses[name] + loss if name in losses else loss
        return losses, step

    def _draw(self, feed: Feed, stream: str) -> tuple[Features, Any]:
        return feed.batch(batch_indices(len(feed), self.schedule.batch_size, self.step, self.schedule.seed, stream))

    def _learning_rate(self) -> float:
        """A cosine over the whole schedule, eased in at the start of each phase, whose optimiser is new."""
        ease_in = min(1.0, (self.step - self.phase.steps.start + 1) / max(1.0, 0.05 * self.schedule.steps))
        return self.schedule.lr * ease_in * (1 + math.cos(math.pi * self.step / self.schedule.steps)) / 2

    def _keeps_statistics(self, batchnorm: nn.Module) -> bool:
        keeps = self.schedule.batchnorm == "keep" and any(map(is_pretrained, batchnorm.parameters()))
        return keeps or self.schedule.batch_size == 1

    def _skip_step(self, term: str) -> None:
        self.bad_steps += 1
        if self.bad_steps >= min(MAX_BAD_STEPS, len(self.phase.steps)):
            advice = "a lower --lr" if self.phase.target is None else "a lower --lr or --lambda, or more --warmup-steps"
            raise Diverged(
                f"Training diverged in {self.phase.name} at step {self.step}: the term {term!r} was not finite "
                f"{self.bad_steps} times in a row. None of those steps changed the weights. Try {advice}."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "bad_steps": self.bad_steps,
            "network": self.network.trained_state(),
            "methods": self.methods.state_dict(),
            "optimiser": self.optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.bad_steps = state["step"], state["bad_steps"]
        self.network.load_trained_state(state["network"])
        self.methods.load_state_dict(state["methods"])
        self.optimiser.load_state_dict(state["optimiser"])


def _trainable(modules: dict[str, nn.Module]) -> dict[str, list[nn.Parameter]]:
    """Each module's trainable weights. One that two modules share goes to the first."""
    owners = {weight: name for name, module in reversed(modules.items()) for weight in module.parameters()}
    parts = {name: [w for w, owner in owners.items() if owner == name and w.requires_grad] for name in modules}
    return {name: weights for name, weights in parts.items() if weights}


def _clip(weights: list[nn.Parameter], limit: float) -> Tensor:
    """Clips the part's gradient and returns its norm before."""
    norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
    if limit and (norm.device.type != "cpu" or norm > limit):  # on a CPU, looking is free and scaling is not
        nn.utils.clip_grads_with_norm_(weights, limit, norm)
    return norm.to(weights[0].device)
