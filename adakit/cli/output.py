"""Tables on standard output."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

METRIC_TITLES = {
    "accuracy": "accuracy",
    "miou": "mIoU",
    "pixel_accuracy": "pixel accuracy",
    "mean_average_precision": "free-space mean AP",
}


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
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return "".join(character if character.isprintable() else repr(character)[1:-1] for character in value)
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else f"{value:,}"


def print_class_ious(columns: Mapping[str, Mapping[str, Any]]) -> None:
    """Per-class IoU, one column for each set of scores on the same labels."""
    first = next(iter(columns.values()), {})
    if "per_class_iou" in first:
        print()
        rows = ([name, *(each["per_class_iou"][name] for each in columns.values())] for name in first["per_class_iou"])
        print_table(["class", *columns], rows)
        if first["absent_classes"]:
            print(f"Absent from the labels, and so left out of mIoU: {', '.join(first['absent_classes'])}")
