"""Choosing the device, and training on it."""

import contextlib
import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from adakit.errors import InputError, RunError
from adakit.plugin.faults import blaming_plugins
from adakit.runtime.guest import as_guest
from adakit.runtime.randomness import private_generators
from adakit.runtime.ranks import together

log = logging.getLogger("adakit")
_OPERATIONS_THAT_REPAY_BF16 = 10**8  # on a CPU, smaller layers spend more on converting than they save


def choose_device(name: str) -> torch.device:
    """With "auto", the accelerator that torch was built for if it works, and else the CPU."""
    if name != "auto":
        return _working_device(name)
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        try:
            return _working_device(accelerator.type)
        except InputError as error:
            log.warning("%s. Using the CPU.", str(error).rstrip("."))
    return torch.device("cpu")


def _working_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use --device {name}: {_first_line(error)}") from error
    return device


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for bf16, without which it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_avx512 and torch.cpu._is_avx512_bf16_supported()


def uses_bf16(precision: str, device: torch.device, operations: int) -> bool:
    """For training layers that take so many operations an image."""
    if precision != "auto":
        return precision == "bf16"
    return has_bf16(device) and (device.type != "cpu" or operations >= _OPERATIONS_THAT_REPAY_BF16)


def uses_fast_convolutions(precision: str, device: torch.device) -> bool:
    """With other instructions than AVX2, their gain is unmeasured."""
    return precision != "fp32" and device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"


def can_compile(device: torch.device, required: bool) -> bool:
    """Found by trying: torch.compile needs a C compiler and, for a GPU, Triton, and misses them only at first use."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        if required:
            raise InputError(f"--compile does not work on this machine: {_first_line(error)}") from error
        log.info("Training without compiling, which does not work on this machine: %s", _first_line(error))
        return False
    return True


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work already queued there."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextlib.contextmanager
def training_on(name: str, precision: str) -> Iterator[torch.device]:
    """What all training runs inside. Gives the device."""
    with as_guest(), blaming_plugins(), _explaining_memory(), together():
        device = choose_device(name)
        kernels = _cuda_kernels(fast=precision != "fp32") if device.type == "cuda" else contextlib.nullcontext()
        with private_generators(device), kernels:
            yield device


@contextlib.contextmanager
def _cuda_kernels(fast: bool) -> Iterator[None]:
    """For use inside `as_guest`, which has set torch's default TF32 flags and puts back the caller's."""
    cudnn, benchmark = torch.backends.cudnn, torch.backends.cudnn.benchmark
    if fast:
        torch.backends.cuda.matmul.allow_tf32 = True
    else:
        cudnn.allow_tf32 = False
    # Kernels that are chosen by timing differ from one run to the next.
    cudnn.benchmark = fast and not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        cudnn.benchmark = benchmark


@contextlib.contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise
        raise RunError(
            "Out of memory. Raise --accumulate, which keeps the batch size, or lower --batch-size or --image-size."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
