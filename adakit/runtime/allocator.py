"""Tunes glibc's allocator. That cannot be undone, so only a process that is adakit's own does it."""

import ctypes
import os
import platform

# By name: mallopt's number for the setting, and its value.
_SETTINGS = {
    "mxfast": (1, 0),  # scraps in the fast bins keep large free blocks from merging
    "trim_threshold": (-1, 2**30),
    "mmap_threshold": (-3, 2**28),
}


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would fault all its activations in again."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for number, value in _SETTINGS.values():
        libc.mallopt(number, value)
    # For the processes of other devices and of sweeps. The user's own tunables come last, and so prevail.
    tunables = [f"glibc.malloc.{name}={value}" for name, (_, value) in _SETTINGS.items()]
    os.environ["GLIBC_TUNABLES"] = ":".join(filter(None, [*tunables, os.environ.get("GLIBC_TUNABLES")]))
