"""A six-cell sweep beside its six runs made one by one, each side from an empty cache of its own.

Usage: python benchmarks/sweep_cost.py [FLAG...], with flags of `adakit run`.
"""

import itertools
import sys
import tempfile
import tomllib
from pathlib import Path

from measure import measured

FILE = Path(__file__).parents[1] / "examples" / "sweeps" / "loss_and_weight.toml"


def main() -> None:
    table, flags = tomllib.loads(FILE.read_text()), [*sys.argv[1:], "--seed", 0, "--no-report"]
    fixed = [f"--set=adversarial.{option}={value}" for option, value in table["set"]["adversarial"].items()]
    with tempfile.TemporaryDirectory() as name:
        root, apart = Path(name), 0.0
        together = measured("sweep", FILE, *flags, "--out", root / "sweep", cache=root / "sweep-cache").seconds
        for loss, weight in itertools.product(*table["grid"].values()):
            cell = ["--loss", loss, "--lambda", weight, "--out", root / f"{loss}{weight}"]
            apart += measured("run", *flags, *fixed, *cell, cache=root / "cache").seconds
    print(f"The sweep: {together:.0f} s. Six runs: {apart:.0f} s. Ratio: {together / apart:.0%}")


if __name__ == "__main__":
    main()
