"""Runs the command line as a user would, and measures it."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

ADAKIT = [sys.executable, "-m", "adakit"]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def measured(*arguments: object, cache: object) -> Cost:
    """Wall time and peak resident memory of one command, on Linux."""
    began, environment = time.monotonic(), os.environ | {"ADAKIT_CACHE": str(cache)}
    process = subprocess.Popen([*ADAKIT, *map(str, arguments)], env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: adakit {' '.join(map(str, arguments))}")
    return Cost(time.monotonic() - began, usage.ru_maxrss * 1024 / 1e9)


def spread(values: list[float]) -> str:
    if not values:
        return "-"
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")
