"""How fast a run's model or an exported file is on this machine."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adakit.engines.onnx_files import import_onnxruntime
from adakit.errors import InputError
from adakit.features.feeds import batch_length
from adakit.inference.delivered import load
from adakit.runtime.callbacks import Callback
from adakit.runtime.guest import as_guest
from adakit.store.folder import WEIGHTS

_FRAMES, _SECONDS, _LEAST_CALLS = 200, 10.0, 5  # a slow model gets fewer frames, so that the command ends soon
_CALLS_TO_WARM_UP = 2
_A_LONG_DRIVE = 10**6  # frames: enough to repay any engine's setup
_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(uint16)": np.uint16, "tensor(float)": np.float32}


class _Subject(NamedTuple):
    predict: Callable[[np.ndarray], object]
    frame: np.ndarray
    weights: Path
    takes_batches: bool


@as_guest()
def bench(path: str | os.PathLike[str], *, callback: Callback | None = None, **settings: Any) -> dict[str, float]:
    """`median_ms` and `p99_ms` for one frame, `images_per_second` in batches, and the weights' `megabytes`.

    `path` is a run, opened with `settings` as for `load`, or an ONNX file that `export` wrote. Frames are noise at the
    network's size, or at the file's own, and `frames` says how many were timed.
    """
    predict, frame, file, takes_batches = (
        _exported(Path(path)) if Path(path).is_file() else _of_a_run(Path(path), settings)
    )
    batch = np.repeat(frame, batch_length(frame.shape[1:3]) if takes_batches else 1, axis=0)
    latencies = _seconds(lambda: predict(frame), _FRAMES, "timing single frames", callback or Callback())
    batches = _seconds(lambda: predict(batch), _FRAMES // len(batch), "timing batches", callback or Callback())
    return {
        "median_ms": 1000 * float(np.median(latencies)),
        "p99_ms": 1000 * float(np.quantile(latencies, 0.99)),
        "images_per_second": len(batch) / float(np.median(batches)),
        "megabytes": file.stat().st_size / 1e6,
        "frames": len(latencies),
    }


def _of_a_run(run: Path, settings: dict[str, Any]) -> _Subject:
    model = load(run, **settings)

    def predict(frames: np.ndarray) -> object:
        model.expect(_A_LONG_DRIVE)
        return list(model.task_plugin.decode(model.logits(list(frames)), [model.size] * len(frames)))

    return _Subject(predict, _noise(model.size), run / WEIGHTS, takes_batches=True)


def _exported(file: Path) -> _Subject:
    try:
        session = import_onnxruntime().InferenceSession(file, providers=["CPUExecutionProvider"])
        size = json.loads(session.get_modelmeta().custom_metadata_map["size"])
        frame = _noise(size).astype(_INPUT_TYPES[session.get_inputs()[0].type])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{file} is neither a run's folder nor an ONNX file that adakit exported.") from error
    takes_batches = session.get_inputs()[0].shape[0] != 1
    return _Subject(lambda frames: session.run(None, {"images": frames}), frame, file, takes_batches)


def _noise(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (1, *size, 3), np.uint8)


def _seconds(call: Callable[[], object], most: int, title: str, callback: Callback) -> list[float]:
    most = max(most, _LEAST_CALLS)
    callback.on_phase(title, 0, most)
    for _ in range(_CALLS_TO_WARM_UP):
        call()
    times: list[float] = []
    while len(times) < most and (len(times) < _LEAST_CALLS or sum(times) < _SECONDS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
        callback.on_progress(len(times))
    return times
