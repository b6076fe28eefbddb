"""The accuracy table of docs/results.md. Each row starts with an empty cache, which its later seeds share.

Usage: python benchmarks/accuracy.py DATA --out FOLDER [ROW...]
"""

import argparse
import json
import statistics
from pathlib import Path

from measure import measured


def pair(source: str, target: str) -> str:
    return f"--source DATA/{source} --target DATA/{target} --target-test DATA/{target}"


DIGITS, GARDENS = pair("digits/mnist.npz", "digits/usps.npz"), pair("gardens_point/day", "gardens_point/night")
CAMVID = (
    "--source DATA/camvid/day/train --source-test DATA/camvid/day/test --target DATA/camvid/dusk/train/images "
    "--target-test DATA/camvid/dusk/test --classes DATA/camvid/classes.txt --free-space road"
)
FCN = "--backbone fcn_vgg16 --loss confusion"
ROWS = {
    "scenes": f"{FCN} --disc patch",
    "digits": f"{DIGITS} --backbone lenet --loss confusion --augment none",
    "gardens-vgg": f"{GARDENS} --backbone timm:vgg16.tv_in1k --loss confusion --augment plain --image-size 96x128",
    "camvid-global": f"{CAMVID} {FCN} --image-size 96x128 --disc global",
    "camvid-patch": f"{CAMVID} {FCN} --image-size 96x128 --disc patch",
    "gardens": GARDENS,
    "amazon-webcam": pair("office31/amazon", "office31/webcam"),
    "webcam-amazon": pair("office31/webcam", "office31/amazon"),
    "camvid": CAMVID,
}


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    for row in arguments.rows:
        flags, folder = [flag.replace("DATA", arguments.data) for flag in ROWS[row].split()], arguments.out / row
        seeds = range(arguments.seeds)
        costs = [measured("run", *flags, "--seed", n, "--out", folder / f"{n}", cache=folder / "cache") for n in seeds]
        runs = [json.loads((folder / f"{n}" / "results.json").read_text()) for n in seeds]
        scores = [spread([run[name]["target"] for run in runs]) for name in ("source_only", "adapted", "delivered")]
        picks = ", ".join(run["delivered"]["candidate"] for run in runs)
        times = ", ".join(f"{cost.seconds:.0f}" for cost in costs)
        memory = max(cost.gigabytes for cost in costs)
        print(f"| {row} | {' | '.join(scores)} | {picks} | {times} s | {memory:.1f} GB |", flush=True)


if __name__ == "__main__":
    main()
