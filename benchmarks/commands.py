"""Every command's and Python call's time on 20 and on 20,000 images, and on 20 photos of 12 megapixels.

Usage: python benchmarks/commands.py DATA

The images are crops and enlargements of Office-31's. All use LeNet and 20 steps, so that they show adakit's own cost
and not the network's. Each starts from an empty cache.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import ADAKIT, cost_of
from PIL import Image

INPUTS = {"20 images": (20, (256, 256)), "20,000 images": (20_000, (256, 256)), "20 photos": (20, (4000, 3000))}
CLASSES, MOST_CROPPED = 4, 60
SETTINGS = {"backbone": "lenet", "steps": 20}


def write_images(data: Path, count: int, size: tuple[int, int], out: Path) -> Path:
    folders = sorted((data / "office31/amazon").iterdir())[:CLASSES]
    originals = [
        itertools.cycle([Image.open(path).convert("RGB") for path in sorted(own.iterdir())]) for own in folders
    ]
    random = np.random.default_rng(0)
    for number in range(count):
        original, folder = next(originals[number % CLASSES]), out / folders[number % CLASSES].name
        left, top, right, bottom = random.integers(MOST_CROPPED, size=4).tolist()
        box = left, top, original.width - right, original.height - bottom
        folder.mkdir(parents=True, exist_ok=True)
        original.resize(size, Image.Resampling.BILINEAR, box).save(folder / f"{number}.jpg", quality=90)
    return out


def commands(images: Path, out: Path) -> dict[str, list[object]]:
    def python(call: str) -> list[object]:
        return [sys.executable, "-c", f"import adakit, glob, sys; _, images, run = sys.argv; {call}", images, run]

    run = out / "run"
    data = ["--source", images, "--target", images, *(f"--{name}={value}" for name, value in SETTINGS.items())]
    (out / "grid.toml").write_text("[grid]\nlr = [0.001, 0.002]\n")
    return {
        "check": [*ADAKIT, "check", images, "--sheet", out / "sheet.png"],
        "run": [*ADAKIT, "run", *data, "--out", run],
        "resume": [*ADAKIT, "resume", run],
        "report": [*ADAKIT, "report", run],
        "sweep": [*ADAKIT, "sweep", out / "grid.toml", *data, "--out", out / "sweep"],
        "evaluate": [*ADAKIT, "evaluate", run, images],
        "predict": [*ADAKIT, "predict", run, images, "--out", out / "predictions"],
        "export": [*ADAKIT, "export", run, "--out", out / "model.onnx"],
        "adakit.run": python(f"adakit.run(source=images, target=images, out=run + '2', **{SETTINGS})"),
        "Model.evaluate": python("adakit.load(run).evaluate(images)"),
        "Model.predict": python("adakit.load(run).predict(glob.glob(images + '/*/*'))"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, rows = parser.parse_args().data, {}
    for count, size in INPUTS.values():
        with tempfile.TemporaryDirectory() as name:
            out = Path(name)
            for title, command in commands(write_images(data, count, size, out / "images"), out).items():
                cost = cost_of(*command, ADAKIT_CACHE=str(out / f"cache of {title}"))
                rows.setdefault(title, []).append("{:.1f} s, {:.2f} GB".format(*cost))
    print(f"| | {' | '.join(INPUTS)} |")
    for title, cells in rows.items():
        print(f"| `{title}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
