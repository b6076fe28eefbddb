"""Reads a sweep file into its cells."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from adakit.errors import InputError, unknown
from adakit.plugin.fit import metric_titles
from adakit.plugin.registry import convert
from adakit.settings import Settings, overridden, read_toml, typed, typed_from_file
from adakit.workflows.run import run_settings

MOST_RUNS = 10_000  # a larger grid is a slip, and would take a week


@dataclass(frozen=True)
class Cell:
    """`labels` say what sets it apart from the others. It has one run for each seed."""

    labels: dict[str, str]
    runs: list[Settings]


@dataclass(frozen=True)
class Grid:
    cells: list[Cell]
    metric: str | None


def read_grid(file: Path, keywords: Mapping[str, Any]) -> Grid:
    """Every cell is checked before any runs. Keywords override the file's settings, but not its cases and grid."""
    given = typed(keywords, Path.cwd())
    try:
        if not (table := read_toml(file)):
            raise InputError("It is empty: give it a [grid], [[cases]] or seeds.")
        listed = convert(table.pop("seeds", [table.get("seed", 0)]), list[NonNegativeInt], "seeds")
        seeds = [given["seed"]] if "seed" in given else list(dict.fromkeys(listed))
        metric = convert(table.pop("metric", None), str | None, "metric")
        if metric is not None and metric not in metric_titles():
            raise unknown("metric", metric, metric_titles())
        cases = convert(table.pop("cases", [{}]), list[dict[str, Any]], "cases")
        shared = _grid_of(table)
        grids = [shared | _grid_of(case) for case in cases]
        count = len(seeds) * sum(math.prod(map(len, axes.values())) for axes in grids)
        if not 0 < count <= MOST_RUNS:
            raise InputError(f"It makes {count:,} runs; a sweep has 1 to {MOST_RUNS:,}.")
        common, cells = overridden({"report": False} | typed_from_file(table, file), given), []
        columns = {key: "-" for axes in grids for key in axes}
        for number, (case, axes) in enumerate(zip(cases, grids, strict=True), 1):
            title = {"case": case.pop("name", number)} if case or len(cases) > 1 or not columns else {}
            for choice in itertools.product(*axes.values()):
                point = dict(zip(axes, choice, strict=True))
                options = {key: value for key, value in point.items() if "." in key}
                chosen = {key: value for key, value in point.items() if "." not in key} | {"set": options}
                values = overridden(overridden(common, typed_from_file(case, file)), typed_from_file(chosen, file))
                labels = {key: _label(value) for key, value in (title | columns | point).items()}
                cells.append(Cell(labels, [run_settings(values | {"seed": seed}) for seed in seeds]))
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    return Grid(cells, metric)


def _grid_of(table: dict[str, Any]) -> dict[str, list[Any]]:
    """Takes it out of the table."""
    return dict(_axes(convert(table.pop("grid", {}), dict[str, Any], "grid")))


def _axes(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, values in table.items():
        if isinstance(values, Mapping):
            yield from _axes(values, f"{prefix}{key}.")
        elif not isinstance(values, list) or key in ("seed", "out"):
            raise InputError(f"Bad grid entry {key!r}: give a list of values, and seeds as seeds = [0, 1] at the top.")
        else:
            yield f"{prefix}{key}".removeprefix("set."), values


def _label(value: Any) -> str:
    return "+".join(map(str, value)) or "none" if isinstance(value, list) else str(value)
