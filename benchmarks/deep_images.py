"""Gardens Point as 16-bit images in a narrow band, against its 8-bit grey copy: by run, predict and ONNX.

Usage: python benchmarks/deep_images.py DATA --out FOLDER [--seeds N] [COPY...]
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measure import spread
from PIL import Image

import adakit
from adakit.runtime.allocator import reuse_freed_memory

# By day and by night: the value of black, and the step from one grey level to the next.
BANDS = {"two-bands": ((29000, 2.7), (21000, 1.3))}
COPIES = ["8-bit", *BANDS]


def write_copy(originals: Path, folder: Path, band: tuple[float, float] | None) -> None:
    for original in originals.glob("*/*.jpg"):
        grey = np.asarray(Image.open(original).convert("L"))
        pixels = np.rint(band[0] + band[1] * grey.astype(float)).astype(np.uint16) if band else grey
        (folder / original.parent.name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / original.parent.name / f"{original.stem}.png")


def scores(copy: Path, seed: int) -> list[float]:
    night, run = copy / "night", copy / f"seed{seed}"
    if not run.exists():
        adakit.run(source=copy / "day", target=night, target_test=night, seed=seed, report=False, out=run)
    results = adakit.resume(run)
    by_run = [results[name]["target"] for name in ("source_only", "delivered")]
    return by_run + (scores_in_use(run, sorted(night.glob("*/*.png"))) if copy.name in BANDS else [])


def scores_in_use(run: Path, paths: list[Path]) -> list[float]:
    """By `predict`, and by the exported file on the raw values."""
    model, truths = adakit.load(run), np.array([path.parent.name for path in paths])
    predicted = [each.label for each in model.predict(paths)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(adakit.export(run, run / "model.onnx", overwrite=True), options)
    batches = (np.dstack([Image.open(path)] * 3)[None] for path in paths)
    exported = [model.classes[session.run(["labels"], {"images": batch})[0][0]] for batch in batches]
    return [100 * float(np.mean(truths == labels)) for labels in (predicted, exported)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("copies", nargs="*", default=COPIES)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    reuse_freed_memory()
    print("| copy | source only | delivered | predict | ONNX |")
    for name in arguments.copies:
        for time, band in zip(("day", "night"), BANDS.get(name, (None, None)), strict=True):
            write_copy(arguments.data / "gardens_point" / time, arguments.out / name / time, band)
        columns = zip(*(scores(arguments.out / name, seed) for seed in range(arguments.seeds)), strict=True)
        print(f"| {name} | {' | '.join(spread(list(column)) for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()
