"""Six different runs in another version and in this one: do they train to the same weights, and how fast?

Usage: python benchmarks/same_as.py DATA --old PYTHON --out FOLDER

For changes that should alter no result. Start this outside a clone of adakit.
"""

import argparse
import json
import sys
from pathlib import Path

from accuracy import CAMVID, GARDENS, SLIM_FCN, in_places
from measure import cost_of

SMALL_VIT = "--image-size 56x98 --views 2 --steps 300"
RUNS = {
    "auto": f"{GARDENS} {SMALL_VIT}",
    "paper": f"{GARDENS} --backbone lenet --loss confusion --disc patch --split pool1 --steps 150",
    "segmentation": f"{CAMVID} --image-size 56x70 --views 2 --steps 60",
    "paper-fcn": f"{CAMVID} {SLIM_FCN} --image-size 32x48 --views 1 --loss confusion --disc patch --steps 20",
    "from": "--from OUT/auto --target DATA/gardens_point/night --views 2 --steps 100",
    "via": f"{GARDENS} {SMALL_VIT} --via DATA/gardens_point/day --stages 2",
}


def trained(run: Path) -> tuple[bytes, bytes, str]:
    """The log covers the candidates that were not delivered."""
    verdict = json.loads((run / "results.json").read_text())["verdict"]
    return (run / "model.safetensors").read_bytes(), (run / "metrics.jsonl").read_bytes(), verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--old", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    versions = {arguments.out / "old": arguments.old, arguments.out / "new": sys.executable}
    totals = dict.fromkeys(versions, 0.0)
    for name, flags in RUNS.items():
        for out, python in versions.items():
            own = in_places(flags, {"DATA": arguments.data, "OUT": out})
            command = python, "-m", "adakit", "run", *own, "--out", out / name
            totals[out] += cost_of(*command, ADAKIT_CACHE=str(out / "cache")).seconds
        old, new = (trained(out / name) for out in versions)
        parts = zip(("weights", "log", "verdict"), old, new, strict=True)
        print(name, *(f"{part} {'same' if a == b else 'DIFFERENT'}," for part, a, b in parts), new[2][:24], flush=True)
    old_seconds, new_seconds = totals.values()
    print(f"{old_seconds:.0f} s before and {new_seconds:.0f} s now: {new_seconds / old_seconds:.2f} times as long")


if __name__ == "__main__":
    main()
