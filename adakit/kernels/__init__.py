"""Faster arithmetic for the length of a run, which the caller's own code never gets."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

wanted = ContextVar("fast_kernels_wanted", default=False)  # each thread has its own


@contextlib.contextmanager
def using(fast: bool) -> Iterator[None]:
    before = wanted.set(fast)
    try:
        yield
    finally:
        wanted.reset(before)
