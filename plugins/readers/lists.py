"""List files (`path label`) and CSV (`path,label`). The label may be a mask's path, or absent."""

import os
import re
from pathlib import Path

from adakit import DataRequest, Dataset, InputError, Sample, is_image, read_rows, read_text

_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_LABEL_TITLES = ("label", "class", "class_name", "classname", "category", "mask", "mask_path", "target", "y")
_SPACE = re.compile(r"\s+")
Entry = tuple[int, str, str]


def read(request: DataRequest) -> Dataset | None:
    if request.path.suffix.lower() not in _SUFFIXES or request.path.is_dir():
        return None
    text = read_text(request.path)
    rows = read_rows(request.path, text, lambda cells: any(map(is_image, cells)))
    if any(len(cells) > 1 and any(map(is_image, cells)) for _, cells in rows) and not _is_plain_list(request, text):
        entries = _table_entries(request, rows)
    else:
        lines = enumerate((line.strip() for line in text.split("\n")), 1)
        entries = [(number, *_path_and_label(line)) for number, line in lines if line and not _is_remark(line)]
        entries = entries[1:] if entries and not is_image(entries[0][1]) else entries
    if not entries:
        raise InputError(f"{request.location} lists no images.")
    folder = _base_folder(request.path, [path for _, path, _ in entries[:20]])
    dataset = Dataset("list of images", [])
    for line, path, label in entries:
        if not is_image(path):
            dataset.problems.append(f"{request.location}, line {line}: {path!r} is not the path of an image.")
        elif is_image(label):
            dataset.samples.append(Sample(_located(folder, path), mask=_located(folder, label)))
        else:
            dataset.samples.append(Sample(_located(folder, path), label or None))
    return dataset


def _is_remark(line: str) -> bool:
    return line.startswith("#") and not is_image(_path_and_label(line)[0])


def _is_plain_list(request: DataRequest, text: str) -> bool:
    """Whether a comma in a text file is only part of a name, as in "a, b.jpg dog"."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    return request.path.suffix.lower() not in (".csv", ".tsv") and all(_path_and_label(line)[1] for line in lines)


def _path_and_label(line: str) -> tuple[str, str]:
    """Both may hold spaces, so the path ends at the first image ending that a space follows."""
    for space in _SPACE.finditer(line):
        if is_image(path := line[: space.start()].strip('"')):
            return path, line[space.end() :].strip('"')
    return line.strip('"'), ""


def _table_entries(request: DataRequest, rows: list[tuple[int, list[str]]]) -> list[Entry]:
    first = next(index for index, (_, cells) in enumerate(rows) if any(map(is_image, cells)))
    header = [title.casefold() for title in rows[first - 1][1]] if first else []
    body = [(line, cells) for line, cells in rows[first:] if not header or cells != rows[first - 1][1]]
    titled = next((header.index(title) for title in _LABEL_TITLES if title in header), None)
    image_columns = [index for index, cell in enumerate(body[0][1]) if is_image(cell)]
    path_column = next((index for index in image_columns if index != titled), image_columns[0])
    others = {index for _, cells in body for index, cell in enumerate(cells) if cell} - {path_column}
    if request.labelled and titled is None and len(others) > 1:
        raise InputError(f"{request.location}: several columns could be the label. Head the right one 'label'.")
    if request.labelled and titled is not None and max(others, default=0) >= len(header):
        line = next(line for line, cells in body if any(cells[len(header) :]))
        raise InputError(f"{request.location}, line {line}: more cells than the header has. Quote names with commas.")
    label_column = min(others, default=None) if titled is None else titled

    def cell(cells: list[str], column: int | None) -> str:
        return cells[column] if column is not None and column < len(cells) else ""

    return [(line, cell(cells, path_column), cell(cells, label_column)) for line, cells in body]


def _base_folder(list_file: Path, paths: list[str]) -> Path:
    """Paths start from the list's folder, else the one above it, else the working directory."""
    folders = (list_file.parent, list_file.parent.parent, Path.cwd())
    return next((each for each in folders if any(os.path.exists(_located(each, path)) for path in paths)), folders[0])


def _located(folder: Path, path: str) -> str:
    return os.path.join(folder, path.replace("\\", "/"))
