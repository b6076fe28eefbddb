"""The command that shows how data is read."""

from typing import Any

import click

from adakit.cli.options import READING, given, setting_options
from adakit.cli.output import print_table
from adakit.settings import load_settings


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), required=True)
@click.option("--sheet", metavar="FILE.png", help="Where the contact sheet goes. Default: a temporary file.")
@setting_options("classes", "ignore_index", "task", *READING)
def check(paths: tuple[str, ...], sheet: str | None, **flags: Any) -> None:
    """Show how data is read, and every problem in it.

    The first labelled path gives the classes, as the source does in a run.
    """
    from adakit.cli.progress import progress
    from adakit.data.overview import contact_sheet, describe, label_counts, read_each
    from adakit.data.reading import DataReader

    settings = load_settings(target=paths, **given(flags))
    with progress() as display:
        reader = DataReader(settings, display)
        sets = read_each(reader, settings.target)
    for location, images in sets.items():
        print(f"{location}\n{describe(images)}")
        if images.labelled and reader.classes:
            print_table(*label_counts(images, reader.classes))
        print()
    if sets:
        print(f"Contact sheet: {contact_sheet(list(sets.values()), reader.classes, sheet)}")
    reader.raise_problems()
    print("No problems found.")
