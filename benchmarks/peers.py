"""adakit beside pytorch-adapt, skada, a plain loop and a bare one, at equal arithmetic.

Usage: python benchmarks/peers.py DATA --python PYTHON [--device cuda] [MODEL...]

PYTHON is the interpreter of an environment that holds benchmarks/peers.txt.
"""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from measure import contender, step_seconds
from torch.utils.flop_counter import FlopCounterMode

PEERS = ("pytorch_adapt", "skada")
SETTINGS = {
    "cpu": {"batch": 16, "steps": 7, "workers": 0},
    "cuda": {"batch": 32, "steps": 80, "workers": min(8, os.cpu_count() or 1)},
}


def matrix_rate(device: str) -> float:
    """The best of a few large fp32 products, in operations a second."""
    side = 2048 if device == "cpu" else 8192
    matrix, seconds = torch.randn(side, side, device=device), []
    for _ in range(8):
        began = time.monotonic()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.monotonic() - began)
    return 2 * side**3 / min(seconds)


def operations_an_image(model: str) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        timm.create_model(model, num_classes=0)(torch.zeros(1, 3, 224, 224)).sum().backward()
    return counter.get_total_flops()


def sample(folder: Path, count: int, out: Path) -> Path:
    """Class folders with `count` images in all, taken from each class in turn."""
    rounds = itertools.zip_longest(*(sorted(each.iterdir()) for each in sorted(folder.iterdir())))
    for path in itertools.islice(filter(None, itertools.chain(*rounds)), count):
        (out / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, out / path.parent.name)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", default=["resnet18", "resnet50"])
    parser.add_argument("--python", required=True)
    parser.add_argument("--device", choices=SETTINGS, default="cpu")
    arguments = parser.parse_intermixed_args()
    settings, rate = SETTINGS[arguments.device] | {"device": arguments.device}, matrix_rate(arguments.device)
    print(f"Matrix products: {rate / 1e9:.0f} GFLOP/s\n| network | | step | adakit's speed-up | memory | share |")
    with tempfile.TemporaryDirectory() as name:
        count = settings["batch"] * settings["steps"]
        folders = [sample(arguments.data / "office31" / each, count, Path(name, each)) for each in ("amazon", "webcam")]
        for model in arguments.models:
            operations, steps = 2 * settings["batch"] * operations_an_image(model), {}
            for each in ("adakit", "bare", "plain", *PEERS):
                python = arguments.python if each in PEERS else sys.executable
                lines, gigabytes = contender(python, each, model, *folders, **settings)
                step = steps[each] = step_seconds([line["seconds"] for line in lines])
                figures = f"{step:.3g} s | {step / steps['adakit']:.2f} | {gigabytes:.2f} GB"
                print(f"| {model} | {each} | {figures} | {operations / step / rate:.0%} |", flush=True)


if __name__ == "__main__":
    main()
