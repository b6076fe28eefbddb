"""Every command's time on a small and a large input, and `predict` beside the bare model.

Usage: python benchmarks/commands.py DATA RUN

RUN is a finished classifier of Office-31's classes. The commands that train use LeNet, so that they show adakit's own
cost and not the network's.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
from measure import cost_of, measured
from peers import sample

import adakit

SMALL, LARGE = 100, 2000
TRAINING = "--backbone lenet --loss confusion --steps 20".split()
PYTHON = """
import adakit, pathlib, sys, time
model, began = adakit.load(sys.argv[1]), time.monotonic()
model.predict(sorted(pathlib.Path(sys.argv[2]).glob("*/*")))
print(time.monotonic() - began)
"""


@torch.no_grad()
def bare_rate(run: Path) -> float:
    """Images a second of the saved network on ready tensors, at the best of three batch sizes."""
    model, rates = adakit.load(run), []
    for count in (4, 16, 64):
        images = torch.randn(count, 3, *model.size).contiguous(memory_format=torch.channels_last)
        model.network(images)
        began = time.monotonic()
        for _ in range(128 // count):
            model.network(images)
        rates.append(128 / (time.monotonic() - began))
    return max(rates)


def commands(images: Path, run: Path, out: Path) -> dict[str, list[object]]:
    data = ["--source", images, "--target", images, *TRAINING]
    (out / "grid.toml").write_text("[grid]\nlambda = [0.1, 1]\n")
    return {
        "check": ["check", images, "--sheet", out / "sheet.png"],
        "run": ["run", *data, "--out", out / "run"],
        "resume": ["resume", out / "run"],
        "report": ["report", out / "run"],
        "sweep": ["sweep", out / "grid.toml", *data, "--out", out / "sweep"],
        "evaluate": ["evaluate", out / "run", images],
        "export": ["export", out / "run", "--out", out / "model.onnx"],
        "predict": ["predict", run, images, "--out", out / "predictions"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root, costs = Path(name), {}
        for count in (SMALL, LARGE):
            images = sample(arguments.data / "office31/amazon", count, root / str(count) / "images")
            for title, command in commands(images, arguments.run, images.parent).items():
                costs[title, count] = measured(*command, cache=root / f"cache-{title}-{count}")
        for title in dict.fromkeys(title for title, _ in costs):
            cells = ("{:.1f} s, {:.2f} GB".format(*costs[title, count]) for count in (SMALL, LARGE))
            print(f"| {title} | {' | '.join(cells)} |")
        for command in ("--help", "list-plugins", "cache", "splits --backbone lenet"):
            print(f"| {command} | {measured(*command.split(), cache=root).seconds:.1f} s |")
        with tempfile.TemporaryFile() as output:
            cost_of(sys.executable, "-c", PYTHON, arguments.run, images, stdout=output)
            output.seek(0)
            seconds = {"the whole command": costs["predict", LARGE].seconds, "Python": float(output.read())}
    bare = bare_rate(arguments.run)
    for way, taken in seconds.items():
        print(
            f"predict, {way}: {LARGE / taken:.1f} images/s, {LARGE / taken / bare:.0%} of the bare model's {bare:.1f}"
        )


if __name__ == "__main__":
    main()
