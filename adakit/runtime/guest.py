"""Keeps a call to adakit and the program that makes it from changing each other's results."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

import numpy as np
import torch

from adakit.runtime import ranks
from adakit.runtime.randomness import private_generators
from adakit.runtime.tf32 import default_tf32

# Generators and flags belong to the whole process, so threads take turns. A callback may call adakit again.
turn = threading.RLock()


@contextlib.contextmanager
def as_guest() -> Iterator[None]:
    """`default_modes`, and afterwards the caller's generators and warning filters as they were."""
    with (
        default_modes(),
        private_generators(),
        warnings.catch_warnings(),  # libraries add filters as they are imported
        np.errstate(all="warn", under="ignore"),
        ranks.alone(),
    ):
        yield


@contextlib.contextmanager
def default_modes() -> Iterator[None]:
    """Torch computes as in a fresh process. Enough for prediction, which draws nothing and imports nothing.

    A generator must not yield inside it, nor read the caller's iterables: the caller's code would get these modes.
    """
    with (
        turn,
        torch.inference_mode(False),
        torch.enable_grad(),
        _without_autocast(),
        _float32_on_the_cpu(),
        default_tf32(),
    ):
        yield


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    accelerator = torch.accelerator.current_accelerator()
    with contextlib.ExitStack() as modes:
        for kind in ("cpu", accelerator.type) if accelerator else ("cpu",):
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextlib.contextmanager
def _float32_on_the_cpu() -> Iterator[None]:
    """For new tensors. A device context slows every operation, so it is entered only to undo the caller's."""
    with contextlib.ExitStack() as defaults:
        if torch.get_default_device().type != "cpu":
            defaults.enter_context(torch.device("cpu"))
        defaults.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield
