"""Tables on standard output."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from adakit.plugin.fit import metric_titles

_WIDTH_IN_A_FILE = 200  # so that no row is folded


def print_table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    cells = list(rows)
    for index, title in enumerate(titles):
        numeric = all(not isinstance(row[index], str) for row in cells)
        table.add_column(title, justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(_text, row))
    # Without markup, so that a class called "[red]" stays text.
    width = None if sys.stdout.isatty() else _WIDTH_IN_A_FILE
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return "".join(character if character.isprintable() else repr(character)[1:-1] for character in value)
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else f"{value:,}"


def titled_scores(scores: Mapping[str, Any]) -> dict[str, str]:
    """The keys of those that are single numbers, with their titles."""
    return {key: title for key, title in metric_titles().items() if isinstance(scores.get(key), float)}


def print_by_class(columns: Mapping[str, Mapping[str, Any]]) -> None:
    """Each score that is given by class, with a column for each model. `{}` in a heading becomes the score's title."""
    first = next(iter(columns.values()), {})
    for key, title in metric_titles().items():
        if isinstance(first.get(key), Mapping):
            print()
            rows = ([name, *(each[key][name] for each in columns.values())] for name in first[key])
            print_table(["class", *(heading.replace("{}", title) for heading in columns)], rows)
    if first.get("absent_classes"):
        print(f"Absent from the labels, and so left out of the mean: {', '.join(first['absent_classes'])}")
