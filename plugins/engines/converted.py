"""The engines that run an ONNX copy of the network: ONNX Runtime and OpenVINO."""

import contextlib
import importlib.util
import sys
from types import ModuleType

import torch
from torch import Tensor

from adakit import Engine, Forecast, Forward, InputError, Workload, as_onnx, has_bf16, import_onnxruntime, require
from adakit_plugins.engines.linears import has_avx512

_CONVERSION_SECONDS = 9.0  # the exporter's imports, the conversion, and loading the result
_OPENVINO_CONVERTER = "openvino.tools.ovc"


class OnnxRuntime(Engine):
    def forecast(self, work: Workload) -> Forecast:
        _require_cpu(work, "onnxruntime")
        matrices, convolutions = (1.85, 1.15) if has_avx512(work.device) else (1.0, 1.3)
        return Forecast(_CONVERSION_SECONDS, work.speedup(matrices, convolutions))

    def prepare(self, work: Workload) -> Forward:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between batches, others need the cores
        session = onnxruntime.InferenceSession(as_onnx(work), options, providers=["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda batch: list(map(torch.from_numpy, session.run(None, {name: batch.contiguous().numpy()})))


class OpenVino(Engine):
    """In bf16 where the processor has it."""

    def forecast(self, work: Workload) -> Forecast:
        _require_cpu(work, "openvino")
        if not importlib.util.find_spec("openvino"):
            _import_openvino()  # for its message
        if self._in_bf16(work):
            return Forecast(_CONVERSION_SECONDS, work.speedup(of_matrices=4.1, of_convolutions=2.45), reduced=True)
        matrices = 2.3 if has_avx512(work.device) else 1.05
        return Forecast(_CONVERSION_SECONDS, work.speedup(matrices, of_convolutions=1.2))

    def prepare(self, work: Workload) -> Forward:
        core = _import_openvino().Core()
        configuration = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._in_bf16(work) else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        compiled = core.compile_model(core.read_model(as_onnx(work)), "CPU", configuration)

        def forward(batch: Tensor) -> list[Tensor]:
            return list(map(torch.from_numpy, compiled(batch.contiguous().numpy()).to_tuple()))

        return forward

    @staticmethod
    def _in_bf16(work: Workload) -> bool:
        return has_bf16(work.device) and not work.full_precision


def _require_cpu(work: Workload, engine: str) -> None:
    if work.device.type != "cpu":
        raise InputError(f"The engine {engine} runs on the CPU: give --device cpu.")


def _import_openvino() -> ModuleType:
    """Without its converter, which is not needed and reports its use over the network as it loads."""
    with contextlib.ExitStack() as restore:
        if _OPENVINO_CONVERTER not in sys.modules:
            sys.modules[_OPENVINO_CONVERTER] = None  # type: ignore[assignment]
            restore.callback(sys.modules.pop, _OPENVINO_CONVERTER)
        return require("openvino", "openvino", "The engine openvino")
