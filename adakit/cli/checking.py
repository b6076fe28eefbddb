"""The command that shows how data is read."""

from typing import Any

import click

from adakit.cli.options import READING, given, setting_options
from adakit.cli.output import print_table
from adakit.settings import LABELLED_FLAGS, load_settings


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@click.option("--sheet", metavar="FILE.png", help="Where the contact sheet goes. Default: a temporary file.")
@click.option(
    "--label-map",
    "label_maps",
    metavar="[source=]FILE",
    multiple=True,
    help="A CSV of from,to rows for the paths after the first, or for the only one. With source=, for the first.",
)
@setting_options("classes", "ignore_index", "task", *READING)
def check(paths: tuple[str, ...], sheet: str | None, label_maps: tuple[str, ...], **flags: Any) -> None:
    """Show how data is read, and every problem in it.

    The first labelled path gives the classes, as the source does in a run.
    """
    from adakit.cli.progress import progress
    from adakit.data.overview import contact_sheet, describe, read_each
    from adakit.data.reading import DataReader

    label_map = [_with_flag(entry, len(paths)) for entry in label_maps]
    settings = load_settings(target=paths, label_map=label_map, **given(flags))
    with progress() as display:
        reader = DataReader(settings, display)
        sets = read_each(reader, settings.target)
    for location, images in sets.items():
        print(f"{location}\n{describe(images)}")
        if images.labelled and reader.classes:
            print_table(*reader.labelling.summary(images, reader.classes))
        print()
    if sets:
        print(f"Contact sheet: {contact_sheet(list(sets.values()), reader.classes, sheet)}")
    reader.raise_problems()
    print("No problems found.")


def _with_flag(entry: str, paths: int) -> str:
    """Takes FLAG=FILE as `run` does. Every path after the first is read as a test set."""
    flag, _, file = entry.partition("=")
    if flag not in LABELLED_FLAGS:
        flag, file = "target-test", entry
    return f"{'source' if flag == 'source' or paths == 1 else 'target-test'}={file}"
