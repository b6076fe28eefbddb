"""Randomness as a function of the seed and the step, so that resuming needs no saved generators."""

import contextlib
import functools
import hashlib
import random
from collections.abc import Iterator

import numpy as np
import torch


def seed_from(*keys: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:4], "little")


def reseed(*keys: object) -> None:
    """Seed every global generator that a plugin might draw from."""
    seed = seed_from(*keys)
    random.seed(seed)
    np.random.seed(seed)
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    else:  # far cheaper: `manual_seed` queues a call for each kind of device
        torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def private_generators() -> Iterator[None]:
    """Leaves the caller's random streams where they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@functools.lru_cache(maxsize=8)
def _shuffled(count: int, *keys: object) -> np.ndarray:
    return np.random.default_rng(seed_from(*keys)).permutation(count)


def batch_indices(count: int, size: int, step: int, *keys: object) -> list[int]:
    """The step's batch from endless shuffled epochs. It is always full, however few images there are."""
    positions = range(step * size, (step + 1) * size)
    return [int(_shuffled(count, position // count, *keys)[position % count]) for position in positions]
