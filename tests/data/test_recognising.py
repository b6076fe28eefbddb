"""Data is recognised by its content, and what cannot be read is refused by name."""

import logging
import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import class_folders, content, noise, read, save
from test_tool_exports import coco, write

import adakit
from adakit import InputError

NAMES = ["other", "road", "car"]


def scene(seed):
    """A photo whose edges follow its mask."""
    blocks = np.random.default_rng(seed).integers(0, 3, (5, 7), dtype=np.uint8)
    mask = np.asarray(Image.fromarray(blocks).resize((64, 48), Image.Resampling.NEAREST))
    mask = np.roll(mask, (seed * 3, seed * 5), (0, 1))
    return noise(seed, (48, 64, 3)) // 16 + 100 * mask[..., None], mask


def scenes(root, image, mask, count=5):
    for number in range(count):
        for pattern, pixels in zip((image, mask), scene(number), strict=True):
            if pattern:
                save(root / pattern.format(number), pixels)
    return root


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return content(read(scenes(tmp_path_factory.mktemp("clean"), "images/{}.png", "masks/{}.png"))[1])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images_png/{}.png", "masks_png/{}.png"),
        ("Bilder/{}.png", "Wahrheit/{}.png"),
        ("a/drive/{}.png", "b/drive/{}.png"),
        ("{}.png", "truth/{}.png"),
        ("{}_sat.png", "{}_lbl.png"),
        ("input/img{}.png", "output/mask{}.png"),
        ("case_{}/scan.png", "case_{}/truth.png"),
        ("data/raw/{}_training.png", "anno/png/{}_manual1.png"),
        ("in/{}.png", "out/{}.png.png"),
    ],
)
def test_files_that_pair_by_name_are_images_with_masks(tmp_path, clean, image, mask):
    scenes(tmp_path, image, mask)
    assert content(read(tmp_path)[1]) == clean
    assert [digest for digest, _ in content(read(tmp_path, labelled=False)[1])] == [digest for digest, _ in clean]


def test_masks_whose_names_do_not_pair_are_no_class(tmp_path):
    with pytest.raises(InputError, match="look like the masks of"):
        read(scenes(tmp_path, "a/{}.png", "b/1{}0.png"))


def test_jpeg_masks_are_refused_in_any_folder(tmp_path):
    for number in range(3):
        save(tmp_path / f"images_jpg/{number}.jpg", scene(number)[0])
        save(tmp_path / f"masks_jpg/{number}.jpg", np.eye(3, dtype=np.uint8)[scene(number)[1]] * 200)
    with pytest.raises(InputError, match="JPEG blurs"):
        read(tmp_path)


def test_parts_are_found_in_unknown_folders(tmp_path):
    scenes(scenes(tmp_path, "train_A/{}.png", "train_B/{}.png"), "val_A/{}.png", "val_B/{}.png", count=2)
    assert list(map(len, read(tmp_path, tmp_path)[1:])) == [5, 2]


def test_the_task_decides_that_such_folders_are_classes(tmp_path):
    assert read(scenes(tmp_path, "photo_like/{}.png", "flat/{}.png"), task="classification")[0] == [
        "flat",
        "photo_like",
    ]


def test_classes_and_stereo_pairs_with_the_same_names_are_not_masks(tmp_path):
    assert read(class_folders(tmp_path / "a", ["face", "face_mask"]))[0] == ["face", "face_mask"]
    for number in range(4):
        save(tmp_path / f"b/{number}_L.png")
        save(tmp_path / f"b/{number}_R.png")
    assert len(read(tmp_path / "b", labelled=False)[1]) == 8


@pytest.mark.parametrize(
    ("extra", "option", "message"),
    [
        (("right/{}.png", None), "masks.images=left", r"fit both .*left/0\.png and .*right/0\.png.*masks\.images"),
        (
            (None, "instances/{}.png"),
            "masks.labels=ids",
            r"several masks: ids/0\.png and instances/0\.png.*masks\.labels",
        ),
    ],
)
def test_two_readings_are_both_named_with_the_flag_that_decides(tmp_path, clean, extra, option, message):
    scenes(scenes(tmp_path, "left/{}.png", "ids/{}.png"), *extra)
    with pytest.raises(InputError, match=message):
        read(tmp_path)
    assert content(read(tmp_path, set=option)[1]) == clean


@pytest.mark.parametrize("folder", ["unlabelled", "more"])
def test_namesakes_of_other_scenes_are_never_paired(tmp_path, clean, folder):
    scenes(tmp_path, "test/images/{}.png", "label_ids/{}.png")
    for number in range(5):
        save(tmp_path / folder / f"{number}.png", scene(number + 10)[0])
    assert not read(tmp_path / folder)[1].labelled
    rows = "".join(f"test/images/{number}.png label_ids/{number}.png\n" for number in range(5))
    assert content(read(write(tmp_path / "pairs.txt", rows))[1]) == clean
    shutil.rmtree(tmp_path / "test")
    with pytest.raises(InputError, match=r"do not pair|other scenes"):
        read(tmp_path)


FOLDERS = st.sampled_from(["images", "masks", "labels", "Fotos", "gt", "raw data", "v2", "seg_png", "rgb", "x", "Ünï"])
HEADINGS = ["", "name", "# my classes", "Street classes", "streets", "Streets, 2024", "label:", "Klassen\n", "-----"]
ROWS = ["{name}", '"{name}"', " {name} ", "{name},", "{id},{name}", "{name};{id}", "{id}\t{name}"]
ROWS += ["{id}: {name}", "{one}. {name}"]


@settings(max_examples=80)
@given(
    folders=st.lists(FOLDERS, min_size=2, max_size=2, unique=True),
    layout=st.sampled_from(["{}/", "set/{}/", "{}/train/", "train/{}/"]),
    heading=st.sampled_from(HEADINGS),
    row=st.sampled_from(ROWS),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_renaming_and_rewriting_give_the_same_reading_or_a_refusal(
    tmp_path_factory, clean, folders, layout, heading, row, ending, encoding
):
    root = tmp_path_factory.mktemp("renamed")
    scenes(root / "data", *(layout.format(folder) + "{}.png" for folder in folders))
    lines = [heading, *(row.format(name=name, id=number, one=number + 1) for number, name in enumerate(NAMES))]
    (root / "classes.txt").write_bytes(ending.join(lines).encode(encoding))
    try:
        names, images = read(root / "data", classes=root / "classes.txt")
    except InputError as error:
        misleading = folders[0] in ("masks", "labels", "gt")
        unclear = heading in ("streets", "Streets, 2024", "Klassen\n") or "{one}" in row or encoding == "utf-16"
        assert str(root) in str(error) and (misleading or unclear)
    else:
        assert names == NAMES and content(images) == clean


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("labels/a.txt", "0 0.5 0.5 0.2 0.2\n"),
        ("Annotations/a.xml", "<annotation><object><bndbox></bndbox></object></annotation>"),
        ("labels/a.txt", "Car 0.00 0 -1.5 614 181 727 284 1.5 1.7 4.1 1.0 1.7 13.2 -1.6\n"),
        ("instances.json", coco("a.jpg", outlines=([], []))),
        ("boxes.csv", "filename,class,xmin,ymin,xmax,ymax\nimages/a.jpg,car,1,2,3,4\n"),
    ],
    ids=["YOLO", "VOC", "KITTI", "COCO", "CSV"],
)
def test_boxes_are_refused_as_labels_but_the_images_serve_as_a_target(tmp_path, file, text):
    save(tmp_path / "images/a.jpg")
    path = write(tmp_path / file, text)
    with pytest.raises(InputError, match="labelled with boxes"):
        read(path if file.endswith("csv") else tmp_path)
    assert len(read(tmp_path, labelled=False)[1]) == len(read(tmp_path / "images")[1]) == 1


@pytest.mark.parametrize(
    "labels",
    [range(-2, 3), range(18, 60), ["3 4", "5 6"]],
    ids=["whole degrees", "ages", "positions"],
)
def test_whole_numbers_that_may_be_classes_need_a_task(tmp_path, labels):
    rows = "".join(f"images/{save(tmp_path / f'images/{n}.png').name};{label}\n" for n, label in enumerate(labels))
    for path in (write(tmp_path / "angles.csv", f"path;angle\n{rows}"), tmp_path):
        with pytest.raises(InputError, match=r"angles\.csv.*predict numbers"):
            read(path)
        assert len(read(path, task="classification")[0]) == len(labels)
        assert len(read(path, task="regression")[0]) == len(str(labels[0]).split())


def test_a_part_that_a_file_lacks_is_refused(tmp_path):
    image = save(tmp_path / "a.jpg")
    for path in (write(tmp_path / "list.csv", "a.jpg,x\n"), write(tmp_path / "coco.json", coco("a.jpg")), image):
        with pytest.raises(InputError, match="has no parts, so :val"):
            read(f"{path}:val")


def test_a_lists_split_column_gives_its_parts(tmp_path):
    rows = [f"{save(tmp_path / f'{part}.png').name},{part},x\n" for part in ("train", "Validation", "test")]
    path = write(tmp_path / "list.csv", "path,split,kind\n" + "".join(rows))
    _, *sets = read(path, path, f"{path}:val")
    found = [[os.path.basename(item.sample.image) for item in each.items] for each in sets]
    assert found == [["train.png"], ["test.png"], ["Validation.png"]]


def test_an_image_with_two_labels_is_refused(tmp_path):
    save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"line 2: a\.png has another label on line 1"):
        read(write(tmp_path / "list.txt", "a.png cat\na.png dog\n"))


def test_names_that_are_not_utf8(cli, tmp_path, train, monkeypatch):
    monkeypatch.setattr(logging.getLogger("adakit"), "propagate", False)  # pytest-xdist cannot carry such a log
    odd = os.fsdecode(b"stra\xdfe")
    data = tmp_path / "data"
    for channel, name in enumerate(["road", odd]):
        for number in range(3):
            save(data / name / f"{odd}{number}.png", noise([channel, number]))
    run = train(source=data, target=data, target_test=data, report=True)["run"]
    cli("check", data, "--sheet", tmp_path / "sheet.png")
    cli("predict", run, data, "--out", tmp_path / "out")
    assert adakit.load(run).evaluate(data)["images"] == 6
    assert b"stra\xdfe0.png" in (tmp_path / "out" / "predictions.csv").read_bytes()
    with pytest.raises(InputError, match="not UTF-8"):
        train(source=data.rename(tmp_path / odd))


@pytest.mark.parametrize("slip", ["caf\u00e9.", "\uff43af\u00e9", "caf\u00e9\u200b"])
def test_a_slip_in_a_label_makes_no_class(tmp_path, slip):
    rows = [f"{save(tmp_path / f'{n}.png')},{label}\n" for n, label in enumerate(["caf\u00e9", "cafe\u0301", slip])]
    assert read(write(tmp_path / "list.csv", "".join(rows[:2])))[0] == ["cafe\u0301"]
    with pytest.raises(InputError, match="look like one class"):
        read(write(tmp_path / "list.csv", "".join(rows)))
