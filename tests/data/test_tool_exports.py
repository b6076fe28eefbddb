"""Data as labelling tools and published sets lay it out."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from samples import RESNET, masked_folder, noise, read, save, stripes
from test_class_files import COLOURS, NAMES, first_row

import adakit
from adakit import InputError

LEFT, RIGHT = [0, 0, 8, 0, 8, 20, 0, 20], [16, 0, 24, 0, 24, 20, 16, 20]  # thirds of a 24 x 20 image


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def stems(images):
    return [item.sample.image.rpartition("/")[2].partition(".")[0] for item in images.items]


def cvat(root, colours=COLOURS, subsets=("Test", "Train", "Validation")):
    table = "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in zip(NAMES, colours, strict=True))
    write(root / "labelmap.txt", f"# label:color_rgb:parts:actions\n{table}")
    for subset in subsets:
        write(root / f"ImageSets/Segmentation/{subset}.txt", f"day 1/{subset}\n")
        save(root / f"JPEGImages/day 1/{subset}.jpg")
        save(root / f"SegmentationClass/day 1/{subset}.png", stripes(colours))
        save(root / f"SegmentationObject/day 1/{subset}.png", stripes([(0, 0, 0), (128, 0, 0)]))
    return root


def test_cvat_masks_are_named_by_their_labelmap_and_split_by_its_subsets(tmp_path):
    first, second = cvat(tmp_path / "a"), cvat(tmp_path / "b", COLOURS[::-1], ["default"])
    names, *sets = read(first, first, f"{first}:val", second)
    assert [stems(each) for each in sets] == [["Train"], ["Test"], ["Validation"], ["default"]]
    assert all(first_row(names, each) == NAMES for each in sets)


@pytest.mark.parametrize("subsets", [("day", "night"), ("default", "Validation")])
def test_subsets_that_do_not_say_which_trains_are_refused(tmp_path, subsets):
    with pytest.raises(InputError, match=r"has the parts .*:PART"):
        read(cvat(tmp_path, subsets=subsets))
    assert stems(read(f"{tmp_path}:{subsets[0]}")[1]) == [subsets[0]]


def test_roboflows_masks_are_named_by_their_table(tmp_path):
    write(tmp_path / "train/_classes.csv", "Pixel Value, Class\n0, other\n1, road\n2, car\n")
    save(tmp_path / "train/a_jpg.rf.1f.jpg")
    save(tmp_path / "train/a_jpg.rf.1f_mask.png", stripes())
    assert first_row(*read(tmp_path)) == NAMES


def test_supervisely_masks(tmp_path):
    write(tmp_path / "obj_class_to_machine_color.json", {"car": [2, 2, 2], "road": [1, 1, 1]})
    write(tmp_path / "ds0/ann/a.jpg.json", {"objects": [{"geometryType": "polygon"}]})
    save(tmp_path / "ds0/img/a.jpg")
    save(tmp_path / "ds0/masks_machine/a.png", np.dstack([stripes()] * 3))
    save(tmp_path / "ds0/masks_human/a.png", noise(shape=(20, 48, 3)))
    save(tmp_path / "ds0/masks_instances/a/car_0.png", stripes([0, 255]))
    for path in (tmp_path, tmp_path / "ds0", tmp_path / "ds0/img"):
        assert first_row(*read(path)) == ["background", "road", "car"]
    assert stems(read(tmp_path, labelled=False)[1]) == ["a"]


def coco(file_name, categories=((1, "road"), (2, "car")), outlines=([LEFT], [RIGHT])):
    """The last two categories are the left and the right third."""
    boxes = [0, 0, 8, 20], [16, 0, 8, 20]
    return {
        "images": [{"id": 0, "file_name": file_name, "width": 24, "height": 20}],
        "categories": [{"id": number, "name": name, "supercategory": "".join(up)} for number, name, *up in categories],
        "annotations": [
            {"image_id": 0, "category_id": category[0], "segmentation": outline, "bbox": box, "area": 160}
            for category, outline, box in zip(categories[-2:], outlines, boxes, strict=True)
        ],
    }


@pytest.mark.parametrize(
    ("file", "image", "content"),
    [
        ("result.json", "images/a.jpg", coco("/var/app/media/upload/4/a.jpg", [(0, "road"), (1, "car")])),
        ("result.json", "images/a b.jpg", coco("images\\..\\..\\label-studio\\media\\a%20b.jpg")),
        ("annotations.json", "JPEGImages/a.jpg", coco("a.jpg", [(0, "_background_"), (1, "road"), (2, "car")])),
        ("annotations.json", "JPEGImages/a.jpg", coco("JPEGImages/a.jpg", outlines=([[0, 0, 8, 20]], [RIGHT]))),
        ("_annotations.coco.json", "a.jpg", coco("a.jpg", [(0, "streets"), (1, "road"), (2, "car")])),
        ("export.json", "pictures/a.jpg", coco("a.jpg", [(9, "all"), (1, "road", "all"), (2, "car", "all")])),
    ],
    ids=["Label Studio", "on Windows", "LabelMe", "its rectangle", "Roboflow", "any names"],
)  # fmt: skip
def test_coco_as_tools_write_it(tmp_path, file, image, content):
    save(tmp_path / image)
    for path in (write(tmp_path / file, content), tmp_path):
        names, images = read(path)
        assert names == ["background", "road", "car"] and (images.items[0].truth() == stripes([1, 0, 2])).all()


def test_coco_from_cvat_has_parts(tmp_path):
    for subset in ("Train", "Validation"):
        save(tmp_path / f"images/{subset}/a.jpg")
        write(tmp_path / f"annotations/instances_{subset}.json", coco("a.jpg"))
    _, *sets = read(tmp_path, tmp_path)
    assert [each.items[0].sample.image.split("/")[-2] for each in sets] == ["Train", "Validation"]


def test_a_coco_image_is_not_chosen_among_namesakes(tmp_path):
    save(tmp_path / "day/a.jpg")
    save(tmp_path / "night/a.jpg")
    with pytest.raises(InputError, match=r"could be .*day/a\.jpg or .*night/a\.jpg"):
        read(write(tmp_path / "result.json", coco("/upload/a.jpg")))


def test_a_map_knows_cocos_categories_by_id_and_by_name(tmp_path):
    save(tmp_path / "a.jpg")
    write(tmp_path / "a_coco.json", coco("a.jpg", [(0, "road"), (5, "car")]))
    label_map = write(tmp_path / "map.txt", "0,ground\ncar,thing\n")
    names, images = read(tmp_path, label_map={"source": label_map})
    assert first_row(names, images) == ["ground", "background", "thing"] and len(names) == 3


def yolo_line(number, outline):
    return " ".join(map(str, [number, *(np.reshape(outline, (-1, 2)) / (24, 20)).ravel()])) + "\n"


@pytest.mark.parametrize("tool", ["COCO", "YOLO"])
def test_a_box_among_outlines_is_left_out_and_counted(tmp_path, caplog, tool):
    save(tmp_path / "a.jpg")
    if tool == "COCO":
        write(tmp_path / "annotations.json", coco("a.jpg", outlines=([LEFT], [])))
    else:
        write(tmp_path / "a.txt", yolo_line(0, LEFT) + "1 0.8333 0.5 0.3333 1\n")
    assert (read(tmp_path)[1].items[0].truth() == stripes([1, 0, -1], int)).all()
    assert "1 of 2 objects have a box but no outline" in caplog.text


@pytest.mark.parametrize(
    ("folder", "described"),
    [
        ("{kind}/{part}", "path: ../datasets/streets\ntrain: images/train\nval: images/val\nnames:\n  0: no\n  1: car"),
        ("{part}/{kind}", "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: ['no', car]"),
        ("{kind}/{part}", "path: .\nTrain: train.txt\nValidation: val.txt\nnames: {0: no, 1: car}"),
    ],
    ids=["Ultralytics", "Roboflow", "CVAT"],
)
def test_yolo_polygons(tmp_path, folder, described):
    for part in ("train", "val"):
        save(tmp_path / folder.format(kind="images", part=part) / f"{part}.jpg")
        write(
            tmp_path / folder.format(kind="labels", part=part) / f"{part}.txt", yolo_line(0, LEFT) + yolo_line(1, RIGHT)
        )
        write(tmp_path / f"{part}.txt", f"data/images/{part}/{part}.jpg\n")
    write(tmp_path / "data.yaml", described)
    for path in (tmp_path, tmp_path / "data.yaml"):
        names, *sets = read(path, path, tmp_path / folder.format(kind="images", part="val"))
        assert names == ["background", "no", "car"] and list(map(stems, sets)) == [["train"], ["val"], ["val"]]
        assert all((each.items[0].truth() == stripes([1, 0, 2])).all() for each in sets)
        assert stems(read(path, labelled=False)[1]) == ["train"]


def test_yolo_from_label_studio_with_an_empty_image_and_a_turned_photo(tmp_path):
    write(tmp_path / "classes.txt", "road\ncar\n")
    turn = Image.Exif()
    turn[0x0112] = 6
    save(tmp_path / "images/a.jpg", noise(shape=(24, 20, 3)), exif=turn)
    save(tmp_path / "images/b.jpg")
    write(tmp_path / "labels/a.txt", yolo_line(1, LEFT))
    names, images = read(tmp_path)
    assert first_row(names, images) == ["car", "background"] and not images.items[1].truth().any()
    write(tmp_path / "labels/b.txt", "0 " + " ".join(map(str, LEFT)))
    with pytest.raises(InputError, match=r"b\.txt, line 1: .* from 0 to 1"):
        read(tmp_path)


def encoded(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def labelme(shapes=(), **rest):
    return {"shapes": list(shapes), "imageWidth": 24, "imageHeight": 20, "flags": {}} | rest


@pytest.mark.parametrize(
    ("kind", "points", "inside", "outside"),
    [
        ("circle", [[12, 10], [15, 10]], (8, 12), (5, 12)),
        ("line", [[0, 10], [23, 10]], (7, 5), (3, 5)),
        ("linestrip", [[0, 2], [20, 2], [20, 19]], (15, 18), (15, 5)),
        ("point", [[12, 10]], (14, 12), (17, 12)),
        ("oriented_rectangle", [[12, 0], [22, 10], [12, 19], [2, 10]], (10, 5), (2, 3)),
        ("mask", [[4, 6], [6, 8]], (7, 5), (6, 5)),
    ],
)
def test_every_labelme_shape(tmp_path, kind, points, inside, outside):
    shape = {"label": "car", "shape_type": kind, "points": points, "mask": encoded(np.eye(3, dtype=np.uint8))}
    save(tmp_path / "a.jpg")
    write(tmp_path / "a.json", labelme([shape]))
    truth = read(tmp_path)[1].items[0].truth()
    assert (truth[inside], truth[outside]) == (1, 0)


def test_labelme_finds_its_image_by_path_or_holds_it(tmp_path):
    shapes = [{"label": "car", "points": np.reshape(LEFT, (-1, 2)).tolist()}]
    save(tmp_path / "a/photos/one.png", noise())
    write(tmp_path / "a/notes/first.json", labelme(shapes, imagePath="..\\photos\\one.png"))
    write(tmp_path / "b/first.json", {"shapes": shapes, "imagePath": "gone.png", "imageData": encoded(noise())})
    names, by_path, held = read(tmp_path / "a", tmp_path / "b")
    assert first_row(names, by_path) == first_row(names, held) == ["car", "background"]
    assert by_path.items[0].facts.digest == held.items[0].facts.digest
    save(tmp_path / "a/photos/first.png")
    with pytest.raises(InputError, match="but its imagePath is"):
        read(tmp_path / "a")


def test_labelme_flags_are_classes(tmp_path):
    for name in ("cat", "dog"):
        save(tmp_path / f"{name}.jpg")
        write(
            tmp_path / f"{name}.json", labelme(flags={"__ignore__": False, "cat": name == "cat", "dog": name == "dog"})
        )
    names, images = read(tmp_path)
    assert [names[item.index] for item in images.items] == ["cat", "dog"]
    write(tmp_path / "dog.json", labelme(flags={"cat": True, "dog": True}))
    with pytest.raises(InputError, match="exactly one flag"):
        read(tmp_path)


@pytest.fixture
def cityscapes(tmp_path):
    for part, kind in (("train", "gtFine"), ("val", "gtFine"), ("train_extra", "gtCoarse"), ("demoVideo", None)):
        save(tmp_path / f"leftImg8bit/{part}/ulm/{part}_leftImg8bit.png")
        if kind:
            save(tmp_path / f"{kind}/{part}/ulm/{part}_{kind}_labelIds.png", stripes([7, 0, 26]))
    save(tmp_path / "leftImg8bit_foggy/train/ulm/train_leftImg8bit_foggy_beta_0.02.png")
    save(tmp_path / "leftImg8bit_rain/val/ulm/val_leftImg8bit_rain_alpha_0.01_beta_0.005_dropsize_0.01_pattern_1.png")
    return tmp_path


def test_cityscapes_other_folders(cityscapes):
    others = [f"{cityscapes}:train_extra", cityscapes / "leftImg8bit_foggy", cityscapes / "leftImg8bit_rain"]
    names, *sets = read(cityscapes, cityscapes, *others)
    starts = ["train_leftImg8bit", "val_leftImg8bit", "train_extra", "train_leftImg8bit_foggy", "val_leftImg8bit_rain"]
    for images, start in zip(sets, starts, strict=True):
        assert len(images) == 1 and stems(images)[0].startswith(start)
        assert first_row(names, images) == ["road", None, "car"]
    assert stems(read(cityscapes, labelled=False)[1]) == ["train_leftImg8bit"]
    assert not read(cityscapes / "leftImg8bit/demoVideo")[1].labelled


def test_a_cityscapes_model_predicts_label_ids_and_also_reads_training_ids(cityscapes, tmp_path_factory, train):
    plain = [masked_folder(tmp_path_factory.mktemp("plain"), 1, stripes(ids)) for ids in ([7, 0, 26], [0, 255, 13])]
    names, _, *sets = read(cityscapes, *plain)
    assert [first_row(names, each) for each in sets] == [["road", None, "car"]] * 2
    data = {"source": cityscapes / "leftImg8bit", "source_test": plain[0], "target": plain[0]}
    model = adakit.load(train(**RESNET, **data, steps=2, out=tmp_path_factory.mktemp("run"))["run"])
    label_ids = {7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33}
    assert set(np.unique(model.predict(noise())[0].mask)) <= label_ids == set(model.card.classes.ids)
    assert model.evaluate(plain[0]) == model.evaluate(plain[1])
