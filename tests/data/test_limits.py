"""Input past a limit that docs/data.md states is refused before it is loaded."""

import zipfile

import numpy as np
import pytest
from PIL import Image
from samples import masked_folder, read, save
from test_tool_exports import coco, labelme, write

from adakit import InputError
from adakit.settings import load_settings


@pytest.mark.parametrize("name", ["batch_size", "steps", "views", "accumulate", "warmup_steps", "stages"])
def test_huge_settings(name):
    with pytest.raises(InputError, match=rf"{name.replace('_', '-')}: .* from \d to [\d,]+\."):
        load_settings(**{name: 10**8})


@pytest.mark.parametrize(
    ("name", "size", "setting"),
    [
        ("list.csv", 500_000_001, None),
        ("coco.json", 2_000_000_001, None),
        ("data.yaml", 1_000_001, None),
        ("classes.txt", 10_000_001, "classes"),
        ("map.csv", 10_000_001, "label_map"),
    ],
)
def test_huge_files(tmp_path, day, name, size, setting):
    with open(path := tmp_path / name, "wb") as sparse:
        sparse.truncate(size)
    given = {setting: f"source={path}" if setting == "label_map" else path} if setting else {}
    with pytest.raises(InputError, match=rf"{name} is larger than the limit"):
        read(day if setting else path, **given)


def test_too_many_lines_or_files(tmp_path, day, monkeypatch):
    with pytest.raises(InputError, match="limit of 2,000,000"):
        read(write(tmp_path / "list.txt", "a.png\n" * 2_000_002))
    monkeypatch.setattr("adakit.data.dataset.MAX_FILES", 10)
    with pytest.raises(InputError, match="more files than the limit of 10"):
        read(day)


@pytest.mark.parametrize("shape", [(2000, 4096, 4096), (2_000_001, 1, 1)])
def test_an_array_is_refused_from_its_header(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match="than the limit"):
        read(tmp_path / "a.npz")


def test_stated_sizes_and_outlines_take_no_memory(tmp_path):
    huge = coco("a.jpg")
    huge["images"][0] |= {"width": 10**5, "height": 10**5}
    far = coco("a.jpg", outlines=([[0, 0, 1e9, 0, 0, 1e9]], []))
    cases = [("coco.json", huge, "limit"), ("coco.json", far, "far outside")]
    cases += [("a.json", labelme([{"label": "car", "points": []}], imageWidth=10**8), "limit")]
    for number, (name, content, message) in enumerate(cases):
        save(tmp_path / f"{number}/a.jpg")
        with pytest.raises(InputError, match=message):
            read(write(tmp_path / f"{number}/{name}", content).parent)


def test_a_mask_with_more_values_than_classes(tmp_path):
    mask = np.arange(200 * 200, dtype=np.uint16).reshape(200, 200)
    save(masked_folder(tmp_path, 1, mask) / "images/0.png", Image.new("RGB", (200, 200)))
    with pytest.raises(InputError, match="limit of 30,000 classes"):
        read(tmp_path)


def test_too_many_classes_are_refused_before_any_image_is_opened(tmp_path):
    with pytest.raises(InputError, match=r"^\S+ has more classes than the limit of 30,000\.$"):
        read(write(tmp_path / "list.txt", "".join(f"{number}.png c{number}\n" for number in range(30_001))))
