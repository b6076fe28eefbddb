"""List files (`path label`) and CSV (`path,label`). The label may be a mask's path, or absent."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from adakit import (
    MAX_FILES,
    DataRequest,
    Dataset,
    InputError,
    Sample,
    is_image,
    part_of,
    read_rows,
    read_text,
    title_key,
)
from adakit_plugins.readers.number_tables import cell_at, columns_of_numbers
from adakit_plugins.readers.outlines import only_boxes
from adakit_plugins.readers.quantities import UnclearNumbers, numbers_of, wants_numbers

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
MAX_LIST_BYTES = 500_000_000  # 250 bytes for each of the most files
_LABEL_TITLES = ("label", "class", "class_name", "classname", "category", "mask", "mask_path", "target", "y")
_PART_TITLES = ("split", "part", "subset", "set", "partition")
_BOX_TITLE = re.compile(r"(bbox|box)(es)?(_\w+)?|[xy]_?(min|max)|x_?cent(er|re)")
_ENTRIES_TRIED = 20  # to see which folder the paths start from
_SPACE = re.compile(r"\s+")


class Entry(NamedTuple):
    line: int
    path: str
    label: str
    part: str = ""
    columns: dict[str, str] | None = None  # the cells by title, where the table is one of numbers


def read(request: DataRequest, columns: str = "") -> Dataset | None:
    """`columns` names those of a table of numbers to predict, with commas between. By default it is all of them."""
    if request.path.suffix.lower() not in _SUFFIXES or request.path.is_dir():
        return None
    entries = _in_part(request, _entries(request, columns))
    has_numbers = request.labelled and (
        entries[0].columns is not None or wants_numbers(request, [entry.label for entry in entries if entry.label])
    )
    folder = _base_folder(request.path, [entry.path for entry in entries[:_ENTRIES_TRIED]])
    dataset = Dataset("list of images", [], task="regression" if has_numbers else None)
    first_entries: dict[str, Entry] = {}
    for entry in entries:
        place, first = f"{request.location}, line {entry.line}", first_entries.setdefault(entry.path, entry)
        if not is_image(entry.path):
            dataset.problems.append(f"{place}: {entry.path!r} is not the path of an image.")
        elif request.labelled and (first.label, first.columns) != (entry.label, entry.columns):
            dataset.problems.append(f"{place}: {entry.path} has another label on line {first.line}.")
        elif has_numbers and (entry.columns or entry.label) and not is_image(entry.label):
            try:
                dataset.samples.append(
                    Sample(_located(folder, entry.path), annotation=numbers_of(entry.columns or entry.label))
                )
            except ValueError as error:
                dataset.problems.append(f"{place}: {error}.")
        elif is_image(entry.label):
            dataset.samples.append(Sample(_located(folder, entry.path), mask=_located(folder, entry.label)))
        else:
            dataset.samples.append(Sample(_located(folder, entry.path), entry.label or None))
    return dataset


def read_beside(request: DataRequest, folder: str) -> Dataset | None:
    """The labels of a folder of images, from a table in it or above it, such as `labels.csv` beside `images/`."""
    found = []
    for name in request.files:
        above = name.rpartition("/")[0]
        is_table = name.lower().endswith((".csv", ".tsv")) and not name.endswith("predictions.csv")
        if is_table and (not above or f"{folder}/".startswith(f"{above}/")):
            table = dataclasses.replace(request, location=request.full(name), part=None)
            try:
                listed = _entries(table)
            except UnclearNumbers:
                raise
            except InputError:  # nobody has said that this file is a list of labels
                continue
            labelled = [entry for entry in listed[:_ENTRIES_TRIED] if entry.label or entry.columns]
            if any(os.path.exists(_located(table.path.parent, entry.path)) for entry in labelled):
                found.append(table)
    if len(found) > 1:
        raise InputError(f"Both {found[0].location} and {found[1].location} label these images. Give one as the path.")
    dataset = read(found[0]) if found else None
    return dataset and dataclasses.replace(dataset, layout=f"images listed in {found[0].path.name}")


def _entries(request: DataRequest, columns: str = "") -> list[Entry]:
    text = read_text(request.path, MAX_LIST_BYTES)
    if text.count("\n") > MAX_FILES + 1:
        raise InputError(f"{request.location} has more lines than the limit of {MAX_FILES:,}.")
    rows = read_rows(request.path, text, lambda cells: any(map(is_image, cells)))
    if any(len(cells) > 1 and any(map(is_image, cells)) for _, cells in rows) and not _is_plain_list(request, text):
        entries = _table_entries(request, rows, columns)
    else:
        lines = enumerate((line.strip() for line in text.split("\n")), 1)
        entries = [Entry(number, *_path_and_label(line)) for number, line in lines if line and not _is_remark(line)]
        entries = entries[1:] if entries and not is_image(entries[0].path) else entries
    if not entries:
        raise InputError(f"{request.location} lists no images.")
    return entries


def _in_part(request: DataRequest, entries: list[Entry]) -> list[Entry]:
    parts = dict.fromkeys(entry.part for entry in entries if is_image(entry.path))
    if not any(parts):
        request.refuse_part()
    if not any(parts) or (request.role == "all" and request.part is None):
        return entries
    if "" in parts:
        line = next(entry.line for entry in entries if not entry.part)
        raise InputError(f"{request.location}, line {line}: the image is in no part.")
    part = request.choose_part(parts)
    return [entry for entry in entries if entry.part == part or not is_image(entry.path)]


def _is_remark(line: str) -> bool:
    return line.startswith("#") and not is_image(_path_and_label(line)[0])


def _is_plain_list(request: DataRequest, text: str) -> bool:
    """Whether a comma in a text file is only part of a name, as in "a, b.jpg dog"."""
    if request.path.suffix.lower() in (".csv", ".tsv"):
        return False
    return all(_path_and_label(line.strip())[1] for line in text.split("\n") if line.strip())


def _path_and_label(line: str) -> tuple[str, str]:
    """Both may hold spaces, so the path ends at the first image ending that a space follows."""
    for space in _SPACE.finditer(line):
        if is_image(line[max(0, space.start() - 8) : space.start()].strip('"')):
            return line[: space.start()].strip('"'), line[space.end() :].strip('"')
    return line.strip('"'), ""


def _table_entries(request: DataRequest, rows: list[tuple[int, list[str]]], columns: str) -> list[Entry]:
    first = next(index for index, (_, cells) in enumerate(rows) if any(map(is_image, cells)))
    header = list(map(title_key, rows[first - 1][1])) if first else []
    body = [(line, cells) for line, cells in rows[first:] if not header or cells != rows[first - 1][1]]
    body = [(line, cells) for line, cells in body if not cells[0].startswith("#") or any(map(is_image, cells))]
    titled, part_column = _column(header, _LABEL_TITLES), _column(header, _PART_TITLES)
    if part_column is not None and not any(part_of(cell_at(cells, part_column)) for _, cells in body):
        part_column = None
    image_columns = [index for index, cell in enumerate(body[0][1]) if is_image(cell)]
    path_column = next((index for index in image_columns if index != titled), image_columns[0])
    others = {index for _, cells in body for index, cell in enumerate(cells) if cell} - {path_column, part_column}
    if titled is not None and header[titled] == "y" and "x" in header and header[path_column] != "x":
        titled = None  # a position, and no label
    numeric: dict[str, int] = {}
    if request.labelled:
        if any(map(_BOX_TITLE.fullmatch, header)) and request.task != "classification":
            raise only_boxes(request.location)
        too_long = [line for line, cells in body if header and any(cells[len(header) :])]
        if too_long and (titled is not None or len(others) > 1):
            advice = "Quote names with commas, and write decimals with a point."
            raise InputError(f"{request.location}, line {too_long[0]}: more cells than the header has. {advice}")
        titles, possible = rows[first - 1][1] if first else [], sorted(others) if titled is None else [titled]
        numeric = columns_of_numbers(request, titles, [cells for _, cells in body], possible, columns)
        if len(possible) > 1 and not numeric:
            raise InputError(
                f"{request.location}: several columns could be the label. Head the right one 'label' or, to predict "
                "the columns of numbers, give --task regression."
            )
    label_column = min(others, default=None) if titled is None else titled

    def entry(line: int, cells: list[str]) -> Entry:
        label = "" if numeric else cell_at(cells, label_column)
        numbers = {title: cell_at(cells, column) for title, column in numeric.items()}
        return Entry(line, cell_at(cells, path_column), label, _part(cell_at(cells, part_column)), numbers or None)

    return [entry(line, cells) for line, cells in body]


def _part(cell: str) -> str:
    return part_of(cell) or cell


def _column(header: list[str], titles: Sequence[str]) -> int | None:
    return next((header.index(title) for title in titles if title in header), None)


def _base_folder(list_file: Path, paths: list[str]) -> Path:
    """Paths start from the list's folder, else the one above it, else the working directory."""
    folders = (list_file.parent, list_file.parent.parent, Path.cwd())
    return next((each for each in folders if any(os.path.exists(_located(each, path)) for path in paths)), folders[0])


def _located(folder: Path, path: str) -> str:
    return os.path.join(folder, path.replace("\\", "/"))
