"""The report's plots, as SVG."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adakit.pictures.overlays import class_colours
from adakit.reporting.figures import BLUE, ORANGE, as_svg, figure, printable

_POINTS_A_CURVE, _MOST_NAMED_CLASSES, _MOST_CLASSES = 60, 40, 200  # more would be unreadable at the size of the page


def curve(metrics: Sequence[Mapping[str, Any]], key: str) -> bytes | None:
    """One line for each phase that logged `key`, averaged over short stretches."""
    by_phase = defaultdict(list)
    for line in metrics:
        if line.get(key) is not None:
            by_phase[line["phase"]].append((line["step"], line[key]))
    if not by_phase:
        return None
    with figure(4.6, 3) as drawing:
        axes, phases = drawing.subplots(), list(dict.fromkeys(line["phase"] for line in metrics))
        for phase, points in by_phase.items():
            means = [part.mean(0) for part in np.array_split(np.array(points), min(len(points), _POINTS_A_CURVE))]
            axes.plot(*np.transpose(means), label=printable(phase, 30), color=f"C{phases.index(phase)}", linewidth=1.3)
        axes.set_xlabel("step")
        axes.legend(fontsize=8)
        return as_svg(drawing)


def scatter(points: Sequence[Sequence[float]], classes: int, by_class: bool) -> bytes | None:
    if not points:
        return None
    rows = np.array(points)
    with figure(4.6, 3.6) as drawing:
        axes = drawing.subplots()
        for domain, (name, marker, colour) in enumerate((("source", "o", BLUE), ("target", "^", ORANGE))):
            own = rows[rows[:, 2] == domain]
            colours = class_colours(classes)[own[:, 3].astype(int)] / 300 if by_class else colour
            axes.scatter(own[:, 0], own[:, 1], 16, colours, marker=marker, alpha=0.75, linewidths=0, label=name)
        axes.set_axis_off()
        drawing.legend(loc="outside lower center", ncols=2)
        return as_svg(drawing)


def confusion(counts: Sequence[Sequence[int]], names: Sequence[str]) -> bytes | None:
    """Each true class's row sums to one."""
    if not counts or len(names) > _MOST_CLASSES:
        return None
    matrix = np.zeros((len(names), len(names)))
    for truth, predicted, count in counts:
        matrix[truth, predicted] = count
    with figure(4.8, 4.8) as drawing:
        axes = drawing.subplots()
        axes.imshow(matrix / matrix.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1, interpolation="none")
        if len(names) <= _MOST_NAMED_CLASSES:
            labels, size = [printable(name, 18) for name in names], min(9, 220 / len(names))
            axes.set_xticks(range(len(names)), labels, rotation=90, fontsize=size)
            axes.set_yticks(range(len(names)), labels, fontsize=size)
        axes.set(xlabel="predicted", ylabel="true")
        return as_svg(drawing)
