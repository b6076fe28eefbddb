"""Converting networks to ONNX, and loading the library that runs them."""

import contextlib
import hashlib
import logging
import os
import warnings
from collections.abc import Iterator
from importlib import metadata
from types import ModuleType

import torch

from adakit.engines.contract import Workload
from adakit.files.cache import open_entry, store_entry
from adakit.model.weights import weights_key

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def as_onnx(work: Workload) -> bytes:
    """The workload's network with one input, for batches of any length. It is converted once, and then cached."""
    versions = [metadata.version(name) for name in ("adakit", "torch", "timm", "onnxscript")]
    identity = weights_key(work.network), work.network, work.example.shape[1:], versions
    key = hashlib.sha256(repr(identity).encode()).hexdigest()
    if stored := open_entry("conversions", key):
        with stored:
            stored.seek(0)
            return stored.read()
    pair = torch.cat([work.example[:1]] * 2)  # a length of one would be taken for a constant
    with quiet_exporters():
        program = torch.export.export(work.network, (pair,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        converted = torch.onnx.export(program, verbose=False)
    assert converted is not None
    content = converted.model_proto.SerializeToString()
    store_entry("conversions", key, [content], len(content))
    return content


def import_onnxruntime() -> ModuleType:
    """ONNX Runtime reports its use over the network, unless told not to as it loads."""
    with contextlib.ExitStack() as restore:
        if _NO_TELEMETRY not in os.environ:
            os.environ[_NO_TELEMETRY] = "1"
            restore.callback(os.environ.pop, _NO_TELEMETRY)
        import onnxruntime
    return onnxruntime


@contextlib.contextmanager
def quiet_exporters() -> Iterator[None]:
    """They warn of their own affairs, and the result is checked anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
