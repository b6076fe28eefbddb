"""Writes a delivered model as ONNX or as a torch.export program, once it agrees with the live one."""

import io
import itertools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from adakit.engines.onnx_files import import_onnxruntime, quiet_exporters
from adakit.engines.runner import PLAIN
from adakit.errors import InputError, RunError
from adakit.files.ownership import Outputs
from adakit.inference.delivered import Model, load
from adakit.model.feature_specs import main_tensor
from adakit.pictures.decoding import resized
from adakit.pictures.scaling import ENOUGH_INSIDE, LEVELS, Scaling
from adakit.runtime.guest import as_guest

Runner = Callable[[np.ndarray], list[np.ndarray]]
_TOLERANCE, _LEAST_AGREEMENT = 0.02, 0.999  # resizing alone differs from Pillow's by a level here and there
_HALF_UP = 0.5001  # Pillow rounds a half upwards, and a float may fall just short of it
_ROUNDING = 1e-5  # far less than any two class ids differ by


class _Scaled(nn.Module):
    """`Scaling.to_bytes` for a batch: each image is spread over the first band that fits it."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.bands = scaling.bands
        self.lows = nn.Buffer(torch.tensor([low for low, _ in self.bands], dtype=torch.float32))
        self.gains = nn.Buffer(torch.tensor([LEVELS / (high - low) for low, high in self.bands]))

    def forward(self, values: Tensor) -> Tensor:
        shares = [((values >= low) & (values <= high)).float().mean((1, 2, 3)) for low, high in self.bands]
        chosen = torch.stack(shares, 1).clamp(max=ENOUGH_INSIDE).argmax(1)[:, None, None, None]
        levels = (values - self.lows[chosen]) * self.gains[chosen]
        return torch.where(levels.isnan(), 0, levels).clamp(0, LEVELS - 1).floor()


class _Deployed(nn.Module):
    """From N x H x W x 3 pixels of any size to the network's outputs, and to what the task makes of them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.size, self.head = model.backbone.model, model.size, model.task_plugin.export_head()
        scaling = model.card.preprocessing.scaling
        self.to_bytes = nn.Identity() if scaling.pixel_type == "uint8" else _Scaled(scaling)
        self.mean = nn.Buffer(255 * torch.tensor(model.card.preprocessing.mean)[:, None, None])
        self.std = nn.Buffer(255 * torch.tensor(model.card.preprocessing.std)[:, None, None])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = self.to_bytes(images.float()).permute(0, 3, 1, 2)
        # As Pillow does: across, then down, rounding each time.
        for size in ((images.shape[1], self.size[1]), self.size):
            pixels = (F.interpolate(pixels, size, mode="bilinear", antialias=True) + _HALF_UP).floor()
        logits = main_tensor(self.network((pixels - self.mean) / self.std))
        return logits, self.head(logits, images.shape[1:3])


@as_guest()
def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    plugin: Any = (),
    model: str | None = None,
    baseline: bool = False,
) -> Path:
    """Write a run's model, or its `baseline`, to `out`, which ends in .onnx or .pt2."""
    path, formats = Path(out), {".onnx": _as_onnx, ".pt2": _as_program}
    if path.suffix.lower() not in formats:
        raise InputError(f"--out must end in .onnx, or in .pt2 for torch.export, not {path.suffix!r}.")
    outputs = Outputs([path], overwrite)
    live = load(run, "cpu", engine=PLAIN, plugin=plugin, model=model, baseline=baseline)
    scaling = live.card.preprocessing.scaling
    facts = {"task": live.task, "classes": live.classes, "ids": live.card.classes.ids, "size": live.size}
    metadata, free = {name: json.dumps(value) for name, value in facts.items()}, torch.export.Dim.DYNAMIC
    try:
        with quiet_exporters():
            example = torch.from_numpy(_pictures(2, live.size[0] + 9, live.size[1] + 14, scaling))
            program = torch.export.export(
                _Deployed(live).eval(), (example,), dynamic_shapes=[{0: free, 1: free, 2: free}]
            )
            content, runner = formats[path.suffix.lower()](program, metadata, live.task_plugin.exported_names)
    except Exception as error:
        raise RunError(f"Cannot export {live.card.backbone}: {str(error).strip().splitlines()[0]}") from error
    _require_agreement(live, runner)
    outputs.make_folders()
    with outputs.writing(path) as stream:
        stream.write(content)
    return path


def _as_onnx(
    program: torch.export.ExportedProgram, metadata: dict[str, str], names: Sequence[str]
) -> tuple[bytes, Runner]:
    onnxruntime = import_onnxruntime()
    converted = torch.onnx.export(
        program, input_names=["images"], output_names=list(names), verbose=False,
        dynamic_shapes=[{0: "batch", 1: "height", 2: "width"}],
    )  # fmt: skip
    assert converted is not None
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, which hold the exporting computer's paths
    converted.model.metadata_props.update(metadata)
    content = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda images: session.run(None, {"images": images})


def _as_program(
    program: torch.export.ExportedProgram, metadata: dict[str, str], _names: Sequence[str]
) -> tuple[bytes, Runner]:
    stream = io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, stream, extra_files=metadata)
    module = torch.export.load(io.BytesIO(stream.getvalue())).module()
    return stream.getvalue(), lambda images: [each.numpy(force=True) for each in module(torch.from_numpy(images))]


def _require_agreement(model: Model, runner: Runner) -> None:
    (height, width), scaling = model.size, model.card.preprocessing.scaling
    for pictures in (_pictures(1, height, width, scaling), _pictures(3, height * 3 // 2, width * 4 // 3, scaling)):
        logits, labels = runner(pictures)
        in_bytes = pictures if scaling.pixel_type == "uint8" else map(scaling.to_bytes, pictures)
        live = model.logits([resized(Image.fromarray(each), model.size) for each in in_bytes])
        error = float((live - torch.from_numpy(logits)).abs().max() / live.abs().max().clamp_min(1e-6))
        # Decided from the file's own logits, so that a near tie on these made-up pictures is no failure.
        decided = model.task_plugin.decode(torch.from_numpy(logits), [pictures.shape[1:3]] * len(pictures))
        expected = np.array(list(map(model.task_plugin.as_exported, decided)))
        agreement = np.isclose(labels, expected, rtol=_ROUNDING, atol=_ROUNDING).mean()
        if not error <= _TOLERANCE or agreement < _LEAST_AGREEMENT:
            raise RunError(f"The exported model differs from the live one (by {error:.1%}), so it was not written.")


def _pictures(count: int, height: int, width: int, scaling: Scaling) -> np.ndarray:
    """Of the input's type, and in each of its bands in turn."""
    blotches = np.random.default_rng(count).integers(0, LEVELS, (count, 12, 12, 3), dtype=np.uint8)
    pictures = [resized(Image.fromarray(each), (height, width)) for each in blotches]
    if scaling.pixel_type != "uint8":
        bands = itertools.cycle(scaling.bands)
        pictures = [low + each / LEVELS * (high - low) for each, (low, high) in zip(pictures, bands, strict=False)]
    return np.stack(pictures).astype(scaling.pixel_type)
