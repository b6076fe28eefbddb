"""Choosing the device, and preparing the process for training on it."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import torch
from torch import Tensor

from adakit.errors import InputError, RunError
from adakit.kernels.convolutions import fast_convolutions


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use --device {name}: {str(error).splitlines()[0]}") from error
    if device.type == "cpu":
        _reuse_freed_memory()
    return device


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work already queued there."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextlib.contextmanager
def fast_kernels(precision: str) -> Iterator[None]:
    """TF32 and faster convolutions, unless fp32 is asked for. The caller's choices come back afterwards."""
    before, fast = torch.backends.cuda.matmul.allow_tf32, precision != "fp32"
    avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"  # with other instructions the gain is unmeasured
    torch.backends.cuda.matmul.allow_tf32 = fast
    try:
        with (
            torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, benchmark=fast, allow_tf32=fast),
            fast_convolutions() if fast and avx2 else contextlib.nullcontext(),
        ):
            yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise
        raise RunError(
            "Out of memory. Raise --accumulate, which keeps the batch size, or lower --batch-size or --image-size."
        ) from error


def _reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would fault all its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        largest_fast_bin, trim_threshold, mmap_threshold = 1, -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(largest_fast_bin, 0)  # scraps in those bins keep large free blocks from merging
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**28)
