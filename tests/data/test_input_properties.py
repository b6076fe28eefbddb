"""Any input gives data or a clear error."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from samples import read, save, stripes

from adakit import InputError
from adakit.labels.classes_file import read_classes

PIECES = [
    "a.png",
    "b c.png",
    "gone.png",
    "path",
    "label",
    "r",
    "g",
    "b",
    "0",
    "255",
    "256",
    "\u00b2",
    "\ufeff",
    *',;\t "\r\n#\0\\x',
]
MESS = st.one_of(
    st.binary(max_size=40), st.lists(st.sampled_from(PIECES), max_size=25).map(lambda p: "".join(p).encode())
)
NAMES = st.lists(
    st.text("abc\u00e9 ,;'\"=-", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=2, unique=True
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("properties")
    for name in ("a.png", "b c.png", "set/images/x.png"):
        save(root / name)
    (root / "set" / "masks").mkdir()
    return root


def as_csv(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue().encode("utf-8-sig")


@given(text=MESS, suffix=st.sampled_from([".txt", ".csv"]))
def test_any_list(folder, text, suffix):
    (path := folder / f"list{suffix}").write_bytes(text)
    try:
        images = read(path)[1]
    except InputError as error:
        assert str(folder) in str(error)
    else:
        assert len(images) and all(item.picture(None).size == (24, 20) for item in images.items)


@given(names=NAMES, delimiter=st.sampled_from(",;\t"))
def test_a_csv_gives_back_its_labels(folder, names, delimiter):
    (folder / "list.csv").write_bytes(
        as_csv([("path", "label"), *zip(("a.png", "b c.png"), names, strict=True)], delimiter)
    )
    assert [item.sample.label for item in read(folder / "list.csv")[1].items] == names


@given(text=MESS)
def test_any_classes_file(folder, text):
    (folder / "classes.txt").write_bytes(text)
    try:
        table = read_classes(str(folder / "classes.txt"))
    except InputError as error:
        assert "classes.txt" in str(error)
    else:
        assert len(set(table.names)) == len(table.names) >= 2 - bool(table.heading)
        assert len({entry.colour is None for entry in table.entries}) == 1


@given(
    names=NAMES,
    colours=st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=2, max_size=2, unique=True),
    delimiter=st.sampled_from(",;\t"),
)
def test_a_colour_table_maps_its_masks(folder, names, colours, delimiter):
    (folder / "table.csv").write_bytes(
        as_csv([(name, *rgb) for name, rgb in zip(names, colours, strict=True)], delimiter)
    )
    save(folder / "set" / "masks" / "x.png", stripes(colours))
    found, images = read(folder / "set", classes=folder / "table.csv")
    assert found == names and (images.items[0].truth() == stripes([0, 1])).all()


@given(
    values=arrays(np.uint8, (20, 24), elements=st.sampled_from([0, 1, 2, 200, 255])),
    mode=st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "I;16"]),
    damage=st.none() | st.tuples(st.integers(0, 80), st.binary(max_size=3)),
)
def test_any_mask(folder, values, mode, damage):
    path = save(folder / "set" / "masks" / "x.png", Image.fromarray(values).convert(mode))
    if damage:
        whole = path.read_bytes()
        path.write_bytes(whole[: damage[0]] + damage[1] + whole[damage[0] + 2 :])
    try:
        names, images = read(folder / "set")
    except InputError as error:
        assert str(folder / "set") in str(error)
    else:
        indices = images.items[0].truth()
        assert indices.shape == (20, 24) and indices.min() >= -1 and indices.max() < len(names)
        if mode != "1" and not damage:
            assert (np.array([*map(int, names), 255])[indices] == values).all()
