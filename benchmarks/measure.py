"""Runs commands as a user would, and measures them."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

ADAKIT = [sys.executable, "-m", "adakit"]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def cost_of(*command: object, stdout: IO = sys.stderr, **environment: str) -> Cost:
    """Wall time and peak resident memory of one command, on Linux."""
    began, words = time.monotonic(), list(map(str, command))
    _, status, usage = os.wait4(subprocess.Popen(words, env=os.environ | environment, stdout=stdout).pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(words)}")
    return Cost(time.monotonic() - began, usage.ru_maxrss * 1024 / 1e9)


def measured(*arguments: object, cache: object) -> Cost:
    return cost_of(*ADAKIT, *arguments, ADAKIT_CACHE=str(cache))


def contender(python: str, *arguments: object, **options: object) -> tuple[list[dict], float]:
    """The lines that contenders.py prints for its steps, and its peak memory: on the GPU, if it used one."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with tempfile.TemporaryFile() as output:
        cost = cost_of(python, Path(__file__).with_name("contenders.py"), *arguments, *flags, stdout=output)
        output.seek(0)
        *lines, last = map(json.loads, output)
    return lines, last["gpu_gigabytes"] or cost.gigabytes


def step_seconds(ends: list[float], average: Callable = statistics.median) -> float:
    """A step's time, from when each ended. The first quarter only warms things up."""
    return average(end - start for start, end in itertools.pairwise(ends[len(ends) // 4 :]))


def spread(values: list[float]) -> str:
    if not values:
        return "-"
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")
