"""Checks a plugin in tiny runs on random images."""

import csv
import signal
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from adakit.data.labelling import labelling_of
from adakit.inference.delivered import load
from adakit.plugin.fit import base_tasks, fits, provides
from adakit.plugin.registry import registry
from adakit.runtime.callbacks import Callback
from adakit.workflows.resume import resume
from adakit.workflows.run import run

BACKBONE, SIZE, SPLIT = "timm:test_resnet", (48, 64), "stage3"
_STEPS, _IMAGES = 5, 15
_KEYS = {"discriminator": "disc", "augmentation": "augment"}


class ContractError(AssertionError):
    pass


@dataclass(frozen=True)
class Subject:
    kind: str
    name: str
    options: Mapping[str, Any]

    @property
    def traits(self) -> Mapping[str, Any]:
        return registry().find(self.kind, self.name).traits

    @property
    def tasks(self) -> list[str]:
        """Those that it is tried on."""
        if self.kind == "task":
            return [self.name]
        plugin = registry().find(self.kind, self.name)
        return list(self.traits.get("tasks", [task for task in base_tasks() if fits(plugin, task)]))

    def create(self, *arguments: Any) -> Any:
        return registry().find(self.kind, self.name).bind(self.options)(*arguments)

    def require(self, condition: object, advice: str) -> None:
        if not condition:
            raise ContractError(f"The {self.kind} {self.name!r} {advice}")


class _Interrupt(Callback):
    """In the middle of the first candidate."""

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        if step == _STEPS - 3 and phase != "source_only":
            signal.raise_signal(signal.SIGINT)


def trains_and_resumes(subject: Subject) -> None:
    network = {"backbone": subject.name} if subject.kind == "backbone" else {"backbone": BACKBONE, "split": SPLIT}
    settings: dict[str, Any] = {
        **network, "pretrained": False, "image_size": "64x64" if subject.kind == "backbone" else SIZE,
        "steps": _STEPS, "warmup_steps": 1, "batch_size": 4, "method": "adversarial", "disc": "mlp", "device": "cpu",
        "validator": "source", "report": False, "set": subject.options,
        _KEYS.get(subject.kind, subject.kind): subject.name,
    }  # fmt: skip
    with tempfile.TemporaryDirectory() as folder:
        whole, stopped = Path(folder, "whole"), Path(folder, "stopped")
        task = settings["task"] = subject.tasks[0]
        settings |= {name: write_example(Path(folder, name), task) for name in ("source", "target")}
        if subject.traits.get("uses_teacher"):
            plain: dict[str, Any] = {"method": "adversarial", "set": {}, "out": Path(folder, "teacher")}
            settings["teacher"] = run(**settings | plain)["run"]
        weights = _trained(run(**settings, out=whole))
        try:
            run(**settings, out=stopped, callbacks=[_Interrupt()])
        except KeyboardInterrupt:
            if not (stopped / "state" / "checkpoint.pt").exists():  # then it was the user who stopped it
                raise
        subject.require(
            _trained(resume(stopped)) == weights,
            "trains differently after a stop. Keep all state in parameters, buffers or get_extra_state, and draw from "
            "the global random generators.",
        )
        subject.require(b"skipped" not in weights[0], "gave a loss or a gradient that is not finite. Work on logits.")
        load(whole, "cpu")


def write_example(folder: Path, task: str) -> Path:
    """A CSV file of random pictures, with masks or else with the labels that the task's labelling gives as examples."""
    pictures = np.random.default_rng(list(folder.name.encode())).integers(0, 256, (_IMAGES, *SIZE, 3), np.uint8)
    examples, rows = labelling_of(task).examples, [("path", "label")]
    folder.mkdir()
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{number}.png")
        label = examples[number % len(examples)]
        if provides(task, "maps"):
            label = f"mask{number}.png"
            Image.fromarray(pixels.argmax(2).astype(np.uint8)).save(folder / label)
        rows.append((f"{number}.png", label))
    with open(folder / "labels.csv", "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return folder / "labels.csv"


def _trained(results: Mapping[str, Any]) -> list[bytes]:
    """The log tells of every candidate, where the model is only the delivered one."""
    return [Path(results["run"], name).read_bytes() for name in ("metrics.jsonl", "model.safetensors")]
