"""Writes a delivered model as ONNX or as a torch.export program, once it agrees with the live one."""

import contextlib
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from adakit.data.images import resized
from adakit.errors import InputError, RunError
from adakit.files import replacing
from adakit.guest import as_guest
from adakit.runs.model import Model, load

Runner = Callable[[np.ndarray], list[np.ndarray]]
_TOLERANCE, _LEAST_AGREEMENT = 0.02, 0.999


class _Deployed(nn.Module):
    """From N x H x W x 3 bytes of any size to the logits, and to class indices or to masks of class ids."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.size, self.dense = model.network, model.size, model.task == "segmentation"
        self.mean = nn.Buffer(255 * torch.tensor(model.card.preprocessing.mean)[:, None, None])
        self.std = nn.Buffer(255 * torch.tensor(model.card.preprocessing.std)[:, None, None])
        self.ids = nn.Buffer(torch.tensor(model.card.classes.ids, dtype=torch.long))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = images.permute(0, 3, 1, 2).float()
        # As Pillow does: across, then down, rounding each time.
        for size in ((images.shape[1], self.size[1]), self.size):
            pixels = (F.interpolate(pixels, size, mode="bilinear", antialias=True) + 0.5001).floor()
        logits = self.network((pixels - self.mean) / self.std)
        if not self.dense:
            return logits, logits.argmax(1)
        return logits, self.ids[F.interpolate(logits, images.shape[1:3], mode="bilinear").argmax(1)]


@as_guest()
def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str], *, overwrite: bool = False, plugin: Any = ()
) -> Path:
    """Write a run's model to `out`, which ends in .onnx or .pt2."""
    path, formats = Path(out), {".onnx": _as_onnx, ".pt2": _as_program}
    if path.suffix.lower() not in formats:
        raise InputError(f"--out must end in .onnx, or in .pt2 for torch.export, not {path.suffix!r}.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or give --overwrite.")
    model = load(run, "cpu", plugin=plugin)
    facts = {"task": model.task, "classes": model.classes, "ids": model.card.classes.ids, "size": model.size}
    metadata, free = {name: json.dumps(value) for name, value in facts.items()}, torch.export.Dim.DYNAMIC
    try:
        with _quiet():
            example = torch.from_numpy(_pictures(2, model.size[0] + 9, model.size[1] + 14))
            program = torch.export.export(
                _Deployed(model).eval(), (example,), dynamic_shapes=[{0: free, 1: free, 2: free}]
            )
            content, runner = formats[path.suffix.lower()](program, metadata)
    except Exception as error:
        raise RunError(f"Cannot export {model.card.backbone}: {str(error).strip().splitlines()[0]}") from error
    _require_agreement(model, runner)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as stream:
        stream.write(content)
    return path


def _as_onnx(program: torch.export.ExportedProgram, metadata: dict[str, str]) -> tuple[bytes, Runner]:
    import onnxruntime

    converted = torch.onnx.export(
        program, input_names=["images"], output_names=["logits", "labels"], verbose=False,
        dynamic_shapes=[{0: "batch", 1: "height", 2: "width"}],
    )  # fmt: skip
    assert converted is not None
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, which hold the exporting computer's paths
    converted.model.metadata_props.update(metadata)
    content = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda images: session.run(None, {"images": images})


def _as_program(program: torch.export.ExportedProgram, metadata: dict[str, str]) -> tuple[bytes, Runner]:
    stream = io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, stream, extra_files=metadata)
    module = torch.export.load(io.BytesIO(stream.getvalue())).module()
    return stream.getvalue(), lambda images: [each.numpy(force=True) for each in module(torch.from_numpy(images))]


def _require_agreement(model: Model, runner: Runner) -> None:
    height, width = model.size
    for pictures in (_pictures(1, height, width), _pictures(3, height * 3 // 2, width * 4 // 3)):
        logits, labels = runner(pictures)
        live = model.logits([resized(Image.fromarray(each), model.size) for each in pictures])
        error = float((live - torch.from_numpy(logits)).abs().max() / live.abs().max().clamp_min(1e-6))
        # Decided from the file's own logits, so that a near tie on these made-up pictures is no failure.
        decided = model.decide(torch.from_numpy(logits), [pictures.shape[1:3]] * len(pictures))
        expected = [model.classes.index(each.label) if each.label is not None else each.mask for each in decided]
        if not error <= _TOLERANCE or (np.array(expected) == labels).mean() < _LEAST_AGREEMENT:
            raise RunError(f"The exported model differs from the live one (by {error:.1%}), so it was not written.")


def _pictures(count: int, height: int, width: int) -> np.ndarray:
    blotches = np.random.default_rng(count).integers(0, 256, (count, 12, 12, 3), dtype=np.uint8)
    return np.stack([resized(Image.fromarray(each), (height, width)) for each in blotches])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own affairs, and the result is checked anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
