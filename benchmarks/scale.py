"""Start-up time and peak memory on 10,000 and 100,000 generated images, with a cold and a warm cache.

Usage: python benchmarks/scale.py
"""

import tempfile
from pathlib import Path

import numpy as np
from measure import measured
from PIL import Image


def write_images(root: Path, count: int) -> None:
    """Half as ten source classes, and half as a flat target."""
    generator = np.random.default_rng(count)
    folders = [root / "target"] * 10 + [root / "source" / f"{index}" for index in range(10)]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = generator.integers(0, 256, (8, 8, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        Image.fromarray(pixels).save(folders[number % 20] / f"{number}.jpg")


def main() -> None:
    costs = {}
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            write_images(root, count)
            flags = ["--source", root / "source", "--target", root / "target", "--backbone", "lenet", "--steps", 10]
            for state in ("cold", "warm"):
                cost = measured(
                    "run", *flags, "--loss", "confusion", "--no-report", "--out", root / state, cache=root / "cache"
                )
                costs[count, state] = cost
                print(f"{count:7,} images, {state}: {cost.seconds:5.1f} s, {cost.gigabytes:.2f} GB", flush=True)
    for state in ("cold", "warm"):
        time, memory = np.divide(costs[100_000, state], costs[10_000, state])
        print(f"Ten times the images, {state}: {time:.1f} times the time, {memory:.2f} times the memory")


if __name__ == "__main__":
    main()
