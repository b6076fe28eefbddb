"""Writes a delivered model as ONNX or as a torch.export program, once it agrees with the live one."""

import copy
import io
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from adakit.engines.onnx_files import import_onnxruntime, quiet_exporters
from adakit.engines.runner import PLAIN
from adakit.errors import InputError, RunError, unknown
from adakit.files.ownership import Outputs
from adakit.inference.delivered import Model, load
from adakit.inference.deployed import Deployed
from adakit.inference.export_checks import RunFile, agreement, frames_of, made_up, real_images, require_same_graph
from adakit.runtime.callbacks import Callback
from adakit.runtime.guest import as_guest
from adakit.settings import parse_size

log = logging.getLogger("adakit")
_PRECISIONS = ("fp32", "fp16")
_LEAST_AGREEMENT = 95.0  # percent; rounding changes only near ties, of which about as many go either way
_UNLIKE_THE_NETWORKS = (9, 14)  # added to its size for the example, or the exporter would take the size for fixed
_MADE_UP_FRAMES = 8


@as_guest()
def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    size: Any = None,
    precision: str = "fp32",
    calibrate: Any = None,
    overwrite: bool = False,
    plugin: Any = (),
    model: str | None = None,
    baseline: bool = False,
    callback: Callback | None = None,
) -> Path:
    """Write a run's model, or its `baseline`, to `out`, which ends in .onnx or .pt2.

    With `size`, the file takes one frame of that size. It is checked on the images at `calibrate`, or else on the run's
    target, and the agreement goes to the logger.
    """
    path, formats, callback = Path(out), {".onnx": _as_onnx, ".pt2": _as_program}, callback or Callback()
    if path.suffix.lower() not in formats:
        raise InputError(f"--out must end in .onnx, or in .pt2 for torch.export, not {path.suffix!r}.")
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    frame, outputs = size and parse_size(size, "size"), Outputs([path], overwrite)
    live = load(run, "cpu", engine=PLAIN, plugin=plugin, model=model, baseline=baseline)
    images = real_images(live, Path(run), [calibrate] if calibrate else [], callback)

    facts = {"task": live.task, "classes": live.classes, "ids": live.card.classes.ids, "size": frame or live.size}
    metadata = {name: json.dumps(value) for name, value in facts.items()}
    try:
        with quiet_exporters():
            program = _program(live, frame, precision)
            content, run_file = formats[path.suffix.lower()](program, metadata, live.task_plugin.exported_names, frame)
    except Exception as error:
        raise RunError(f"Cannot export {live.card.backbone}: {str(error).strip().splitlines()[0]}") from error

    if precision == "fp32":
        require_same_graph(live, run_file, frame)
    if images:
        found = agreement(live, run_file, frames_of(live, images, frame), callback)
        _require_agreement(found, f"{len(images)} real images")
    elif precision != "fp32":
        pictures = made_up(_MADE_UP_FRAMES, frame or live.size, live.card.preprocessing.scaling)
        _require_agreement(agreement(live, run_file, list(pictures[:, None]), callback), "made-up pictures")
    outputs.make_folders()
    with outputs.writing(path) as stream:
        stream.write(content)
    return path


def _require_agreement(found: float, tried_on: str) -> None:
    finding = f"The file agrees with the live model to {found:.1f}% on {tried_on}"
    if not found >= _LEAST_AGREEMENT:
        raise RunError(f"{finding}, which is under {_LEAST_AGREEMENT:.0f}%, so it was not written.")
    log.info("%s.", finding)


def _program(live: Model, frame: tuple[int, int] | None, precision: str) -> torch.export.ExportedProgram:
    network = copy.deepcopy(live.backbone.model).half() if precision == "fp16" else live.backbone.model
    deployed, scaling = Deployed(live, network, frame).eval(), live.card.preprocessing.scaling
    if frame:
        return torch.export.export(deployed, (torch.from_numpy(made_up(1, frame, scaling)),))
    height, width = (side + more for side, more in zip(live.size, _UNLIKE_THE_NETWORKS, strict=True))
    example = torch.from_numpy(made_up(2, (height, width), scaling))
    return torch.export.export(deployed, (example,), dynamic_shapes=[dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)])


def _as_onnx(
    program: torch.export.ExportedProgram, metadata: dict[str, str], names: Sequence[str], frame: object
) -> tuple[bytes, RunFile]:
    axes = None if frame else [{0: "batch", 1: "height", 2: "width"}]
    converted = torch.onnx.export(
        program, input_names=["images"], output_names=list(names), dynamic_shapes=axes, verbose=False
    )
    assert converted is not None
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, which hold the exporting computer's paths
    converted.model.metadata_props.update(metadata)
    content = converted.model_proto.SerializeToString()
    session = import_onnxruntime().InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda images: session.run(None, {"images": images})


def _as_program(
    program: torch.export.ExportedProgram, metadata: dict[str, str], _names: Sequence[str], _frame: object
) -> tuple[bytes, RunFile]:
    stream = io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, stream, extra_files=metadata)
    module = torch.export.load(io.BytesIO(stream.getvalue())).module()
    return stream.getvalue(), lambda images: [each.numpy(force=True) for each in module(torch.from_numpy(images))]
