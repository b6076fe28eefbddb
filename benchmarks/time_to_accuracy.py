"""Amazon to webcam from ResNet-50: adakit's time to pass TLlib's DANN figure, and a peer given ten times as long.

Usage: python benchmarks/time_to_accuracy.py DATA --python PYTHON [--peer NAME]

PYTHON is as for peers.py. Only the peer's training counts against it, while adakit's whole command is timed.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from measure import contender, measured

MODEL, GOAL = "resnet50.tv_in1k", 91.4
RECIPE = "--method entropy --views 1 --no-report".split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--python", required=True)
    parser.add_argument("--peer", default="pytorch_adapt")
    arguments = parser.parse_args()
    source, target = (arguments.data / "office31" / name for name in ("amazon", "webcam"))
    flags = ["--source", source, "--target", target, "--target-test", target, "--backbone", f"timm:{MODEL}", *RECIPE]
    with tempfile.TemporaryDirectory() as name:
        costs, scores = [], []
        for seed in range(3):
            out = Path(name, str(seed))
            costs.append(measured("run", *flags, "--seed", seed, "--out", out, cache=Path(name, "cache")).seconds)
            scores.append(json.loads((out / "results.json").read_text())["delivered"]["target"])
            print(f"adakit, seed {seed}: {scores[-1]:.1f} in {costs[-1]:.0f} s", flush=True)
    if statistics.mean(scores) < GOAL:
        raise SystemExit(f"adakit did not pass {GOAL} on average.")
    budget = {"seconds": 10 * costs[0], "score_every": 2.5 * costs[0]}
    lines, _ = contender(arguments.python, arguments.peer, MODEL, source, target, "--pretrained", batch=32, **budget)
    for line in lines:
        if "accuracy" in line:
            print(f"{arguments.peer}: {line['accuracy']:.1f} after {line['seconds']:.0f} s and {line['step']} steps")


if __name__ == "__main__":
    main()
