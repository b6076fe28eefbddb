"""Splits one small model of each timm family mid-network, and trains it two steps with `global` and `patch`.

Usage: python benchmarks/timm_sweep.py [--task segmentation] [FAMILY...]
"""

import argparse
import functools
import time

import timm
import torch

from adakit import InputError
from adakit.features.feeds import Feed
from adakit.labels.classes import ClassMap
from adakit.model.backbone import build_backbone, split_points
from adakit.model.cuts import CutPoints
from adakit.model.network import Network
from adakit.runtime.callbacks import Callback
from adakit.settings import load_settings
from adakit.tasks.contract import create_task
from adakit.training.loop import Trainer
from adakit.training.schedule import Phase, Schedule
from adakit.workflows.candidates import build_methods


class Noise(Feed):
    def __init__(self, network: Network, task: str) -> None:
        self.network, self.label_shape = network, (2, 8, 8) if task == "segmentation" else (2,)

    def __len__(self) -> int:
        return 2

    def batch(self, indices):
        with torch.no_grad():
            return self.network.trunk(torch.randn_like(self.network.example[:2])), torch.randint(3, self.label_shape)


def smallest(family: str) -> str:
    """Among the first few by name, and those that call themselves small."""
    names = timm.list_models(module=family)
    hints = ("atto", "pico", "nano", "tiny", "xxs", "micro", "mini", "small", "_s", "_t", "b0", "18", "050")
    likely = next((found for hint in hints if (found := [name for name in names if hint in name])), [])

    def weights(name: str) -> float:
        try:
            with torch.device("meta"):
                return sum(weight.numel() for weight in timm.create_model(name, num_classes=0).parameters())
        except Exception:
            return float("inf")

    return min(dict.fromkeys(likely[:2] + names[:2]), key=weights)


def split_and_train(model: str, task: str = "classification") -> str:
    """`Network` verifies the split in both modes. Returns where the model was frozen and split."""
    name = f"timm:{model}"
    build = functools.partial(build_backbone, name, {}, task=task, data_size=(64, 64))
    cpu = torch.device("cpu")
    backbone = build(classes=3).to(cpu)
    points = CutPoints(backbone.model, split_points(name, backbone), backbone.example(2))
    stages = [point for point in points.named if point.startswith("stage")]
    split = stages[len(stages) // 2] if task == "classification" else "neck"
    freeze = stages[0] if task == "classification" and split != stages[0] else "none"
    network = Network(
        backbone.model,
        points.path(split),
        points.frozen_path(freeze),
        backbone.example(3),
        lambda outputs: build(classes=outputs).to(cpu).model,
    )
    feed, schedule = Noise(network, task), Schedule(2, 0, 2, lr=1e-4, clip=5, batchnorm="keep", seed=0)
    plugin = create_task(ClassMap(task, ("a", "b", "c"), (0, 1, 2)), {})
    for disc in ("global", "patch"):
        methods = build_methods(load_settings(disc=disc, set=["adversarial.ramp=0"]), ["adversarial"], plugin, network)
        trainer = Trainer(network, plugin, schedule, Phase("adapted", range(2), feed, [feed], methods))
        before = {part: [weight.sum().item() for weight in own] for part, own in trainer.updater.parts.items()}
        trainer.run(Callback())
        for part in ("encoder", "head", "method"):
            assert before[part] != [weight.sum().item() for weight in trainer.updater.parts[part]], (
                f"the {part} did not train"
            )
    return f"frozen {freeze}, split {points.path(split)}, {network.features.layout} {network.features.shape}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=timm.list_modules())
    parser.add_argument("--task", default="classification")
    arguments = parser.parse_args()
    passed = 0
    for family in arguments.families:
        began, model = time.monotonic(), smallest(family)
        try:
            outcome = f"ok: {split_and_train(model, arguments.task)}"
            passed += 1
        except InputError as error:
            outcome = f"REFUSED: {error}"
        except Exception as error:
            outcome = f"CRASHED: {error!r}"
        print(f"{family:22} {model:34} {time.monotonic() - began:4.0f} s  {outcome[:400]}", flush=True)
    print(f"{passed} of {len(arguments.families)} families")


if __name__ == "__main__":
    main()
