"""Gradual against direct adaptation at equal steps: day to night scenes, and digits turned to 60 degrees.

Usage: python benchmarks/gradual.py DATA [--seeds N] [--only scenes|digits]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import spread
from PIL import Image

import adakit

COMMON = {"backbone": "lenet", "method": "self_training", "augment": "plain", "batch_size": 32, "report": False}
ANGLES = (0, 15, 30, 45, 60)


def turned_digits(mnist: Path, folder: Path) -> list[Path]:
    """Each angle has training images of its own."""
    arrays, files = np.load(mnist), [folder / f"{angle}.npz" for angle in ANGLES]
    for number, (angle, file) in enumerate(zip(ANGLES, files, strict=True)):
        own = {name: arrays[name][number :: len(ANGLES)] if "train" in name else arrays[name][:1000] for name in arrays}
        for name in ("x_train", "x_test"):
            own[name] = np.stack([Image.fromarray(each).rotate(angle, Image.Resampling.BILINEAR) for each in own[name]])
        np.savez(file, **own)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=("scenes", "digits"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        paths = {
            "scenes": (["scenes:overcast", "scenes:dusk", "scenes:night"], {"image_size": "24x36", "steps": 400}),
            "digits": (turned_digits(arguments.data / "digits/mnist.npz", Path(name)), {"steps": 700}),
        }
        for title in [arguments.only] if arguments.only else paths:
            (source, *between, target), own = paths[title]
            data = {"source": source, "target": target, "target_test": target}
            for way, via in (("direct", []), ("gradual", between)):
                runs = [
                    adakit.run(**COMMON, **own, **data, via=via, seed=seed, out=Path(name, f"{title}-{way}-{seed}"))
                    for seed in range(arguments.seeds)
                ]
                scores = (
                    spread([run[key]["target"] for run in runs]) for key in ("source_only", "adapted", "delivered")
                )
                print(f"| {title} | {way} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
