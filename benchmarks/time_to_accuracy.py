"""Amazon to webcam: adakit's time to pass TLlib's DANN figure, and pytorch-adapt's curve over thirty times as long.

Usage: python benchmarks/time_to_accuracy.py DATA --python PYTHON

PYTHON is as for peers.py. Only the peer's training counts against it, while adakit's whole command is timed, from an
empty cache for each seed.
"""

import argparse
import json
import tempfile
from pathlib import Path

from measure import contender, measured

MODEL, GOAL, LEAD, POINTS_ON_THE_CURVE = "resnet50.tv_in1k", 91.4, 30, 5
RECIPES = {
    "default backbone": "--source-images 620 --image-size 140 --views 1 --steps 300",
    "ResNet-50": f"--backbone timm:{MODEL} --views 1",
}


def slowest_seed(title: str, flags: list[object]) -> float:
    times = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as name:
            out = Path(name, "run")
            times.append(measured("run", *flags, "--seed", seed, "--out", out, cache=Path(name, "cache")).seconds)
            score = json.loads((out / "results.json").read_text())["delivered"]["target"]
        verdict = "passes" if score >= GOAL else "misses"
        print(f"adakit, {title}, seed {seed}: {score:.1f} in {times[-1]:.1f} s, which {verdict} {GOAL}", flush=True)
    return max(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--python", required=True)
    arguments = parser.parse_args()
    source, target = (arguments.data / "office31" / name for name in ("amazon", "webcam"))
    data = ["--source", source, "--target", target, "--target-test", target, "--no-report"]
    seconds = LEAD * min(slowest_seed(title, [*data, *flags.split()]) for title, flags in RECIPES.items())
    budget = {"seconds": seconds, "score_every": seconds / POINTS_ON_THE_CURVE}
    lines, _ = contender(arguments.python, "tllib_recipe", MODEL, source, target, "--pretrained", batch=32, **budget)
    for line in lines:
        if "accuracy" in line:
            print(f"pytorch-adapt: {line['accuracy']:.1f} after {line['seconds']:.0f} s and {line['step']} steps")


if __name__ == "__main__":
    main()
