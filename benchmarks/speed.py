"""The default command beside an earlier version's, from empty caches. Also a second run, and memory.

Usage: python benchmarks/speed.py DATA --old PYTHON --out FOLDER [PAIR...]

PYTHON is the interpreter of an environment that holds the earlier version. Start this outside a clone of adakit.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from accuracy import PAIRS, in_places
from measure import Cost, cost_of
from peers import sample

TIMED = ["gardens", "amazon-webcam", "camvid", "kitti"]
AMAZON_IMAGES, WEBCAM_IMAGES = 2817, 795


def run(python: str, flags: list[object], folder: Path, cache: Path | None = None) -> tuple[Cost, float]:
    """Its cost and its delivered score on the target."""
    shutil.rmtree(folder, ignore_errors=True)
    command = python, "-m", "adakit", "run", *flags, "--out", folder / "run"
    cost = cost_of(*command, ADAKIT_CACHE=str(cache or folder / "cache"))
    return cost, json.loads((folder / "run" / "results.json").read_text())["delivered"]["target"]


def office_sample(data: Path, out: Path, source: int | None, target: int) -> list[object]:
    """The flags of amazon to webcam with so many images. A larger sample holds every smaller one."""
    amazon = sample(data / "office31/amazon", source, out / f"amazon-{source}") if source else data / "office31/amazon"
    webcam = sample(data / "office31/webcam", target, out / f"webcam-{target}")
    return ["--source", amazon, "--target", webcam, "--target-test", webcam]


def second_run(data: Path, out: Path, cold: Cost) -> None:
    """`cold` is of the whole pair, whose features are left out of this one's cache by filling it anew."""
    cache = out / "before growth" / "cache"
    run(sys.executable, office_sample(data, out, None, round(WEBCAM_IMAGES / 1.1)), out / "before growth")
    warm, _ = run(sys.executable, office_sample(data, out, None, WEBCAM_IMAGES), out / "grown", cache)
    print(f"With 10% more target images: {warm.seconds:.1f} s, {warm.seconds / cold.seconds:.2f} of the cold time")


def memory(data: Path, out: Path, whole: Cost) -> None:
    tenth, _ = run(sys.executable, office_sample(data, out, AMAZON_IMAGES // 10, WEBCAM_IMAGES // 10), out / "tenth")
    ratio = whole.gigabytes / tenth.gigabytes
    print(f"A tenth of the images: {tenth.gigabytes:.2f} GB. All: {whole.gigabytes:.2f} GB, {ratio:.2f} times that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("pairs", nargs="*", default=TIMED)
    parser.add_argument("--old", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    print("| pair | old | new | speed-up |")
    for pair in arguments.pairs:
        flags: list[object] = [*in_places(PAIRS[pair], {"DATA": arguments.data})]
        old = run(arguments.old, flags, arguments.out / f"{pair} old")
        new = run(sys.executable, flags, arguments.out / f"{pair} new")
        cells = (f"{cost.seconds:.0f} s, {cost.gigabytes:.1f} GB, score {score:.1f}" for cost, score in (old, new))
        print(f"| {pair} | {' | '.join(cells)} | {old[0].seconds / new[0].seconds:.1f} |", flush=True)
        if pair == "amazon-webcam":
            second_run(arguments.data, arguments.out, new[0])
            memory(arguments.data, arguments.out, new[0])


if __name__ == "__main__":
    main()
