"""A sweep's results: means and standard deviations over seeds, as CSV, Markdown and plots."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from adakit.files.ownership import write_text, writing
from adakit.files.tables import as_text
from adakit.reporting.figures import BLUE, GREY, as_svg, figure, printable
from adakit.settings import Settings
from adakit.store.folder import RunFolder, read_versioned
from adakit.workflows.sweep.grid import Grid

BASELINE, ADAPTED, POINTS = "source only", "adapted", "validator points"
TABLE_FILES = "results.csv", "results.md", "scores.svg", "validators.svg"


class Spread(NamedTuple):
    mean: float
    deviation: float | None

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.deviation is None else f" ± {self.deviation:.1f}")


@dataclass(frozen=True)
class Row:
    """`runs` are the folders of the cell's finished runs."""

    labels: dict[str, str]
    scores: dict[str, Spread]
    runs: list[str]

    @property
    def name(self) -> str:
        return ", ".join(value if key == "case" else f"{key}={value}" for key, value in self.labels.items())


@dataclass(frozen=True)
class Summary:
    rows: list[Row]
    failures: Mapping[str, str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.scores))

    def table(self) -> list[list[str]]:
        """With the titles as its first row."""
        body = [
            [*row.labels.values(), *(str(row.scores.get(name, "-")) for name in self.columns), str(len(row.runs))]
            for row in self.rows
        ]
        return [[*self.rows[0].labels, *self.columns, "seeds"], *body]

    def best(self, column: str) -> Row | None:
        return max(
            (row for row in self.rows if column in row.scores), key=lambda r: r.scores[column].mean, default=None
        )

    def conclusions(self) -> list[str]:
        lines = []
        for words, column in (("Without labels, the validators pick", POINTS), ("Best by target labels", ADAPTED)):
            if row := self.best(column):
                score = f" ({row.scores[ADAPTED]} on the target)" if ADAPTED in row.scores else ""
                lines.append(f"{words}: {row.name}{score}.")
        return lines + [f"The run {name} failed: {why}" for name, why in self.failures.items()]


def summarise(grid: Grid, runs: Path, folder_name: Callable[[Settings], str], failures: Mapping[str, str]) -> Summary:
    rows = []
    for cell in grid.cells:
        finished = [name for name in map(folder_name, cell.runs) if RunFolder(runs / name).results.exists()]
        figures = [_figures(read_versioned(RunFolder(runs / name).results), grid.metric) for name in finished]
        columns = {name: [own[name] for own in figures] for name in (figures[0] if figures else ())}
        scores = {
            name: Spread(statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None)
            for name, values in columns.items()
            if None not in values
        }
        rows.append(Row(cell.labels, scores, finished))
    return Summary(rows, failures)


def _figures(results: Mapping[str, Any], metric: str | None) -> dict[str, Any]:
    adapted = results["adapted"]["candidate"]

    def score(phase: str, domain: str = "target") -> float | None:
        found = results["details"].get(phase, {}).get(domain, {}).get(metric or results["metric"])
        return None if isinstance(found, dict) else found

    return {
        BASELINE: score("source_only"),
        ADAPTED: score(adapted),
        "delivered": score(results["delivered"]["candidate"]),
        "upper bound": score("oracle"),
        "source only, on the source": score("source_only", "source"),
        "adapted, on the source": score(adapted, "source"),
        POINTS: sum(results["candidates"][adapted]["validators"].values()),
    }


def write_tables(summary: Summary, folder: Path) -> None:
    write_text(folder / "results.csv", _csv(summary))
    titles, *body = ([_markdown(cell) for cell in row] for row in summary.table())
    lines = [f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *body)]
    write_text(
        folder / "results.md", "\n".join([*lines, *(f"\n{_markdown(line)}" for line in summary.conclusions()), ""])
    )
    for name, columns in (("scores", (BASELINE, ADAPTED)), ("validators", (POINTS,))):
        if columns[0] in summary.columns:
            with writing(folder / f"{name}.svg") as stream:
                stream.write(_plot(summary, columns))


def _csv(summary: Summary) -> str:
    text = io.StringIO()
    writer, columns = csv.writer(text), summary.columns
    writer.writerow(
        [*summary.rows[0].labels, *(f"{name} {part}" for name in columns for part in ("mean", "sd")), "runs"]
    )
    for row in summary.rows:
        numbers = [number for name in columns for number in row.scores.get(name, (None, None))]
        rounded = ["" if number is None else round(number, 3) for number in numbers]
        writer.writerow([*map(as_text, row.labels.values()), *rounded, " ".join(row.runs)])
    return text.getvalue()


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]&]", r"\\\g<0>", " ".join(text.split()))


def _plot(summary: Summary, columns: tuple[str, ...]) -> bytes:
    with figure(8, 1.2 + 0.3 * len(summary.rows)) as drawing:
        axes = drawing.subplots()
        for column in columns:
            shown = {place: row.scores[column] for place, row in enumerate(summary.rows) if column in row.scores}
            means, deviations = [each.mean for each in shown.values()], [each.deviation or 0 for each in shown.values()]
            colour = GREY if column == BASELINE else BLUE
            axes.errorbar(means, list(shown), xerr=deviations, fmt="o", color=colour, capsize=3, label=column)
        axes.set_yticks(range(len(summary.rows)), [printable(row.name, 50) for row in summary.rows])
        axes.invert_yaxis()
        drawing.legend(loc="outside upper right", ncols=2)
        return as_svg(drawing)
