"""The one training loop: warm-up, source only, every method and the upper bound all run on it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from adakit.features.feeds import Feed
from adakit.model.backbone import is_pretrained
from adakit.model.network import Network
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.runtime.randomness import batch_indices, reseed
from adakit.tasks.contract import Task
from adakit.training.method import Step
from adakit.training.monitor import StepMonitor
from adakit.training.objective import Objective
from adakit.training.schedule import Phase, Schedule
from adakit.training.updates import Updater


class Trainer:
    def __init__(self, network: Network, task: Task, schedule: Schedule, phase: Phase) -> None:
        self.network, self.schedule, self.phase, self.step = network, schedule, phase, phase.steps.start
        network.train(self._keeps_statistics)
        self.objective = Objective(network, task, phase.methods)
        parts = {"encoder": network.encoder, "head": network.head, "method": self.objective.methods}
        self.updater = Updater(parts, schedule.clip)
        self.monitor = StepMonitor(phase, [*network.changing_buffers(), *self.objective.methods.buffers()])

    def run(self, callback: Callback, between_steps: Callable[[], None] = lambda: None) -> None:
        phase = self.phase
        callback.on_phase(phase.name, self.step - phase.steps.start, len(phase.steps))
        while self.step < phase.steps.stop:
            if phase.begins_stage(self.step):
                self._begin_stage(phase.targets[phase.stage(self.step)])
            self.monitor.before_step()
            self.monitor.after_step(self.step, *self._take_step(), callback)
            self.step += 1
            callback.on_progress(self.step - phase.steps.start)
            between_steps()
        self.monitor.catch_up(callback)
        reseed(self.schedule.seed, "finish")
        for method in phase.methods:
            method.before_evaluation(self.network, phase.targets[-1])

    def _begin_stage(self, target: Feed) -> None:
        for method in self.phase.methods:
            method.before_stage(self.network, target)
        self.network.train(self._keeps_statistics)

    def _take_step(self) -> tuple[list[str], Tensor, Tensor]:
        """The names and values of what is logged, and whether the losses and gradients were finite."""
        reseed(self.schedule.seed, self.step, *([ranks.rank()] if ranks.rank() else []))
        parts, logged = self.schedule.accumulate, []
        for part in range(parts):
            step = self._draw(part)
            losses = self.objective.backward(step, parts, last=part == parts - 1)
            logged.append(losses | step.records)
        norms = self.updater.clip()
        names = [*losses, *norms, *step.records]
        rows = [torch.stack([(each | norms)[name].float() for name in names]) for each in logged]
        values = ranks.averaged(torch.stack(rows).mean(0))
        sound = values[: len(losses) + len(norms)].isfinite().all()
        self.updater.update(self.schedule.learning_rate(self.step, self.phase.steps.start), sound)
        for method in self.phase.methods:
            method.after_step(step)
        return names, values, sound

    def _draw(self, part: int) -> Step:
        phase, source, labels = self.phase, None, None
        if phase.labelled:
            source, labels = phase.labelled.batch(self._indices(phase.labelled, "labelled", part))
        target = phase.targets[phase.stage(self.step)] if phase.targets else None
        indices = self._indices(target, "target", part) if target else []
        return Step(self.network, source, labels, target, indices, phase.progress(self.step))

    def _indices(self, feed: Feed, stream: str, part: int) -> list[int]:
        """This device's share of a part of the step's batch. The next step's images start loading meanwhile."""
        size, seed, parts = self.schedule.batch_size, self.schedule.seed, self.schedule.accumulate
        now, following = (ranks.own_share(batch_indices(len(feed), size, self.step + n, seed, stream)) for n in (0, 1))
        feed.prefetch([*now, *following])
        return list(now[part::parts])

    def _keeps_statistics(self, batchnorm: nn.Module) -> bool:
        keeps = self.schedule.batchnorm == "keep" and any(map(is_pretrained, batchnorm.parameters()))
        return keeps or self.schedule.batch_size == self.schedule.accumulate

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "bad_steps": self.monitor.bad_steps,
            "network": self.network.trained_state(),
            "methods": self.objective.methods.state_dict(),
            "optimiser": self.updater.optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.monitor.bad_steps = state["step"], state["bad_steps"]
        self.network.load_trained_state(state["network"])
        self.objective.methods.load_state_dict(state["methods"])
        self.updater.optimiser.load_state_dict(state["optimiser"])
