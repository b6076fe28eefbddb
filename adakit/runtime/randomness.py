"""Randomness as a function of the seed and the step, so that resuming needs no saved generators."""

import contextlib
import functools
import hashlib
import random
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np
import torch

_accelerator_is_private = ContextVar("accelerator_is_private", default=False)


def seed_from(*keys: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:4], "little")


def reseed(*keys: object) -> None:
    """Seed every global generator that a plugin might draw from. Only for use inside `private_generators`."""
    seed = seed_from(*keys)
    random.seed(seed)
    np.random.seed(seed)
    if _accelerator_is_private.get():
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def private_generators(device: torch.device | None = None) -> Iterator[None]:
    """Leaves the caller's random streams where they were: Python's, NumPy's, the CPU's and those of `device`'s kind.

    Work on the CPU never touches an accelerator, whose driver may be installed and yet unusable.
    """
    kind = device.type if device else "cpu"
    accelerators = range(torch.get_device_module(kind).device_count() if kind != "cpu" else 0)
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        restore.callback(_accelerator_is_private.reset, _accelerator_is_private.set(bool(accelerators)))
        restore.enter_context(torch.random.fork_rng(accelerators, device_type=kind))
        yield


@functools.lru_cache(maxsize=8)
def _shuffled(count: int, *keys: object) -> np.ndarray:
    return np.random.default_rng(seed_from(*keys)).permutation(count)


def batch_indices(count: int, size: int, step: int, *keys: object) -> list[int]:
    """The step's batch from endless shuffled epochs. It is always full, however few images there are."""
    positions = range(step * size, (step + 1) * size)
    return [int(_shuffled(count, position // count, *keys)[position % count]) for position in positions]
