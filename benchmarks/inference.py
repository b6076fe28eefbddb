"""The frozen trunk and `predict` beside bare torch, ONNX Runtime and OpenVINO, and each engine's labels beside fp32's.

Usage: python benchmarks/inference.py RUN IMAGES [--old PYTHON] [--only rates|predict|labels]

RUN is a finished run of the default backbone, and IMAGES are labelled. `predict` needs 2,000 in class folders.
PYTHON is as for speed.py.
"""

import argparse
import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from measure import cost_of
from peers import sample

import adakit
from adakit.engines.runner import Runner
from adakit.features.feeds import batch_length
from adakit.runtime.allocator import reuse_freed_memory
from adakit_plugins.tasks.mask_scores import most_likely

HAS_BF16 = adakit.has_bf16(torch.device("cpu"))  # emulated, it would take hours
ENGINES = ["torch", *(["torch-bf16"] if HAS_BF16 else []), "onnxruntime", "openvino"]
MANY, FEW, ROUNDS = 2000, 200, 5


def bare_engines(runner: Runner) -> dict[str, Callable]:
    """As their own documentation starts them, with the input made ready beforehand."""
    import openvino

    graph, network = adakit.as_onnx(runner.work), runner.plain
    session = adakit.import_onnxruntime().InferenceSession(graph)
    compiled = openvino.compile_model(openvino.Core().read_model(graph), "CPU")
    return {
        "bare torch": network,
        **({"bare torch, autocast": torch.autocast("cpu", torch.bfloat16)(network)} if HAS_BF16 else {}),
        "bare ONNX Runtime": lambda batch: session.run(None, {session.get_inputs()[0].name: batch.numpy()}),
        "bare OpenVINO": lambda batch: compiled(batch.numpy()),
    }


@torch.no_grad()
def rates(run: Path) -> float:
    """Prints each way's median rate, from rounds that take them in turn. Returns the best bare one."""
    backbone = adakit.load(run, "cpu").backbone
    batch = backbone.example(batch_length(backbone.preprocessing.size))

    def runner(engine: str) -> Runner:
        return Runner(backbone.model.trunk, lambda out: out if isinstance(out, list) else [out], batch, engine)

    automatic = runner("auto")
    automatic.expect(MANY)
    ways = {name: functools.partial(runner(name), batch) for name in ENGINES}
    ways[f"auto ({automatic.engine})"] = functools.partial(automatic, batch)
    ways |= {name: functools.partial(way, batch.contiguous()) for name, way in bare_engines(automatic).items()}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            way()  # the last one's threads go to sleep meanwhile
            began = time.monotonic()
            way(), way()
            seconds[name].append((time.monotonic() - began) / 2)
    found = {name: len(batch) / float(np.median(own)) for name, own in seconds.items()}
    best = max(rate for name, rate in found.items() if name.startswith("bare"))
    for name, rate in found.items():
        print(f"| {name} | {rate:.1f} images/s | {rate / best:.0%} |", flush=True)
    return best


def predict(run: Path, images: Path, old: str | None, best: float) -> None:
    with tempfile.TemporaryDirectory() as name:
        for count, python in ((MANY, sys.executable), (FEW, sys.executable), (FEW, old)):
            if python:
                folder = Path(tempfile.mkdtemp(dir=name))
                command = python, "-m", "adakit", "predict", run, sample(images, count, folder / "images")
                seconds = cost_of(*command, "--out", folder / "out", ADAKIT_CACHE=str(folder / "cache")).seconds
                version = "old" if python == old else "new"
                print(f"| predict, {version}, {count} images | {seconds:.1f} s | {count / seconds / best:.0%} |")


def labels(run: Path, path: Path) -> None:
    """Of every image, or of every pixel at the network's size."""
    exact = None
    for engine in dict.fromkeys(("plain", *ENGINES, "torch-bf16")):  # emulated bf16 is slow, but rounds alike
        model, seen = adakit.load(run, "cpu", engine=engine), []
        compute = model.logits
        model.logits = lambda pixels, compute=compute, seen=seen: seen.append(compute(pixels)) or seen[-1]
        scores, logits = model.evaluate(path), torch.cat(seen)
        found = logits.argmax(1) if logits.ndim == 2 else torch.stack([most_likely(own, model.size) for own in logits])
        exact = found if exact is None else exact
        score = scores.get("accuracy") or scores["miou"]
        print(f"| {engine} | {(found == exact).float().mean():.2%} the same | score {score:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--old")
    parser.add_argument("--only", choices=["rates", "predict", "labels"])
    arguments = parser.parse_args()
    reuse_freed_memory()
    if arguments.only != "labels":
        best = rates(arguments.run)
    if arguments.only in (None, "predict"):
        predict(arguments.run, arguments.images, arguments.old, best)
    if arguments.only in (None, "labels"):
        labels(arguments.run, arguments.images)


if __name__ == "__main__":
    main()
