"""Choosing the device, and preparing the process for training on it."""

import ctypes
import platform

import torch

from adakit.errors import InputError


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


def _reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would fault all its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**28)
