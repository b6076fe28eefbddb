"""Exports a run, and compares ONNX Runtime's labels with `predict`'s on real images of one size.

Usage: python benchmarks/export_agreement.py RUN IMAGES --python PYTHON

PYTHON is an interpreter that has onnxruntime and pillow, but not adakit.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import adakit

ALONE = """
import importlib.util, sys, numpy, onnxruntime
from PIL import Image
assert importlib.util.find_spec("adakit") is None
model, out, *paths = sys.argv[1:]
session, images = onnxruntime.InferenceSession(model), numpy.stack([Image.open(path).convert("RGB") for path in paths])
parts = numpy.array_split(images, max(1, len(images) // 3))
numpy.save(out, numpy.concatenate([session.run(["labels"], {"images": part})[0] for part in parts]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("images", type=Path)
    parser.add_argument("--python", required=True)
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    paths = sorted(path for path in arguments.images.rglob("*") if adakit.is_image(path.name))
    paths, model = paths[:: max(1, len(paths) // arguments.count)][: arguments.count], adakit.load(arguments.run)
    with tempfile.TemporaryDirectory() as folder:
        file, out = adakit.export(arguments.run, Path(folder, "model.onnx")), Path(folder, "labels.npy")
        subprocess.run([arguments.python, "-I", "-c", ALONE, file, out, *paths], check=True)
        expected = [
            each.mask if each.label is None else model.classes.index(each.label) for each in model.predict(paths)
        ]
        print(
            f"{model.card.backbone}, {model.task}, {len(paths)} images: {(np.load(out) == expected).mean():.3%} agree"
        )


if __name__ == "__main__":
    main()
