import json
import struct
import sys

import cv2
import numpy as np
import pytest
from samples import noise, read, save, stripes

import adakit
from adakit import InputError
from adakit_plugins.tasks.mask_labels import pixels_by_class


def named(names, item):
    """The class names along the mask's first row, without repeats."""
    return [names[index] if index >= 0 else None for index in dict.fromkeys(item.truth()[0].tolist())]


@pytest.mark.parametrize(
    ("image", "mask", "below"),
    [
        ("leftImg8bit/{}/ulm/u_1_leftImg8bit.png", "gtFine/{}/ulm/u_1_gtFine_labelIds.png", "leftImg8bit/train"),
        ("rgb_anon/night/{}/G1/g_1_rgb_anon.png", "gt/night/{}/G1/g_1_gt_labelIds.png", "rgb_anon/night"),
    ],
)
def test_cityscapes_and_acdc(tmp_path, image, mask, below):
    for part in ("train", "val", "test"):
        save(tmp_path / image.format(part))
    save(tmp_path / mask.format("train"), stripes([7, 0, 26]))
    save(tmp_path / mask.format("train").replace("labelIds", "color"))
    save(tmp_path / mask.format("val"), stripes([23, 33]))
    for source in (tmp_path, tmp_path / below):
        names, train, test = read(source, tmp_path)
        assert len(names) == 19 and len(train) == len(test) == 1
        assert named(names, train.items[0]) == ["road", None, "car"] and named(names, test.items[0]) == [
            "sky",
            "bicycle",
        ]


def test_kitti_road(tmp_path):
    save(tmp_path / "training/image_2/um_000010.png")
    save(tmp_path / "testing/image_2/um_000000.png")
    save(tmp_path / "training/gt_image_2/um_road_000010.png", stripes([(255, 0, 255), (255, 0, 0), (0, 0, 0)]))
    save(tmp_path / "training/gt_image_2/um_lane_000010.png")
    names, *sets = read(tmp_path, tmp_path, tmp_path / "training", tmp_path / "training/image_2")
    assert [[named(names, item) for item in each.items] for each in sets] == [[["road", "not road", None]]] * 4


def test_pascal_voc(tmp_path):
    root = tmp_path / "VOCdevkit" / "VOC2012"
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    for part, ids in (("train", [0, 255, 15]), ("val", [20])):
        save(root / f"JPEGImages/{part}_1.jpg")
        save(root / f"SegmentationClass/{part}_1.png", stripes(ids))
        (root / f"ImageSets/Segmentation/{part}.txt").write_text(f"{part}_1\n")
    save(root / "JPEGImages/only_boxes.jpg")
    names, train, test = read(tmp_path, root)
    assert [named(names, item) for item in train.items + test.items] == [["background", None, "person"], ["tvmonitor"]]


def test_coco(tmp_path):
    save(tmp_path / "train2017" / "a.jpg")
    annotations = [
        {"image_id": 5, "category_id": 9, "segmentation": [[4, 0, 8, 0, 8, 20, 4, 20]]},
        {"image_id": 5, "category_id": 3, "segmentation": {"size": [20, 24], "counts": [40, 200, 240]}},
    ]
    content = {
        "images": [{"id": 5, "file_name": "a.jpg", "height": 20, "width": 24}],
        "categories": [{"id": 3, "name": "road"}, {"id": 9, "name": "car"}],
        "annotations": annotations,
    }
    (tmp_path / "annotations").mkdir()
    (file := tmp_path / "annotations" / "instances_train2017.json").write_text(json.dumps(content))
    for path in (tmp_path, file):
        names, images = read(path)
        assert names == ["background", "road", "car"]
        assert images.items[0].truth()[0].tolist() == [0] * 2 + [1] * 2 + [2] * 4 + [1] * 4 + [0] * 12
    file.write_text("[]")
    with pytest.raises(InputError, match="not COCO JSON"):
        read(file)


def test_labelme(tmp_path):
    shapes = [
        {"label": "road", "shape_type": "rectangle", "points": [[12, 19], [4, 0]]},
        {"label": "car", "points": [[8, 0], [10, 0], [10, 5]]},
    ]
    save(tmp_path / "a.jpg")
    (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes, "imageWidth": 24, "imageHeight": 20}))
    names, images = read(tmp_path)
    assert named(names, images.items[0]) == ["background", "road", "car"]
    save(tmp_path / "b.jpg")
    with pytest.raises(InputError, match=r"b\.jpg has no usable LabelMe file"):
        read(tmp_path)


def test_npz(tmp_path):
    images = noise(shape=(4, 20, 24))
    np.savez(tmp_path / "parts.npz", x_train=images[:3], y_train=[7, 7, 10], x_test=images[3:] / 255, y_test=[[10.0]])
    names, train, test = read(tmp_path / "parts.npz", tmp_path / "parts.npz")
    assert (names, len(train), test.items[0].index) == (["7", "10"], 3, 1)
    assert (np.asarray(test.items[0].picture(None))[..., 0] == images[3]).all()
    np.savez(tmp_path / "masks.npz", images=noise(shape=(1, 3, 20, 24)), masks=stripes()[None])
    assert (read(tmp_path / "masks.npz")[1].items[0].truth() == stripes()).all()
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    with pytest.raises(InputError, match=r"pickled\.npz"):
        read(tmp_path / "pickled.npz")


def test_torchvision_by_name(tmp_path):
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for prefix, labels in (("train", [3, 5, 5]), ("t10k", [5])):
        pixels = noise(shape=(len(labels), 28, 28)).tobytes()
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, len(labels), 28, 28) + pixels)
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, len(labels)) + bytes(labels))
    options = {"torchvision.root": str(tmp_path), "torchvision.download": False}
    names, train, test = read("torchvision:mnist", "torchvision:MNIST", set=options)
    assert (names, len(train), [item.index for item in test.items]) == (["3", "5"], 3, [1])
    with pytest.raises(InputError, match=r"torchvision\.root"):
        read("torchvision:USPS", set=options)


def test_video_as_the_target(tmp_path, train, monkeypatch):
    writer = cv2.VideoWriter(str(video := tmp_path / "drive.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (32, 24))
    for frame in range(12):
        writer.write(np.full((24, 32, 3), (0, 0, 20 * frame), np.uint8))
    writer.release()
    images = read(video, labelled=False, set=["video.frames=4"])[1]
    assert [item.picture(None).getpixel((5, 5))[0] for item in images.items] == pytest.approx([0, 60, 120, 180], abs=6)
    assert train(target=video)["adapted"]["source"] is not None
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match="'opencv' extra"):
        read(video)


def traversal(root, northings, start):
    """A red scene through the stereo camera's GBRG mosaic."""
    lines = ["timestamp,ins_status,latitude,longitude,altitude,northing,easting,down"]
    for number, northing in enumerate(northings):
        time = start + 100_000 * number
        save(root / "stereo" / "centre" / f"{time}.png", np.tile(np.uint8([[number, 20], [200, number]]), (10, 12)))
        lines.append(f"{time},INS_SOLUTION_GOOD,51.7,-1.2,110,{5_735_000 + northing},620000,-110")
    (root / "gps").mkdir()
    (root / "gps" / "ins.csv").write_text("\n".join(lines))
    return root


def test_robotcar_places_come_from_the_sources_route(tmp_path, train):
    source = traversal(tmp_path / "day", [0, 0, 0, 0, 10, 20, 30, 40, 50, 60, 70, 80], 1_400_000_000_000_000)
    test = traversal(tmp_path / "night", [78, 500, 31, 2], 1_500_000_000_000_000)
    names, source_images, test_images = read(source, test, set=["robotcar.places=4"])
    assert [item.index for item in source_images.items] == [0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 3] and len(names) == 4
    assert [item.index for item in test_images.items] == [3, 1, 0]
    assert source_images.items[0].picture(None).getpixel((8, 8)) == (200, 0, 20)
    results = train(source=source, target=test, target_test=test, set=["robotcar.places=4"])
    assert adakit.load(results["run"]).evaluate(test)["accuracy"] == results["delivered"]["target"]


def test_scenes_have_places_masks_and_separate_test_frames():
    names, train, test = read("scenes:sunny", "scenes:sunny")
    assert len(names) == 20 and not {item.facts.digest for item in train.items} & {
        item.facts.digest for item in test.items
    }
    names, overcast, night = read("scenes:overcast:test", "scenes:night", task="segmentation")
    assert names == ["obstacle", "free"] and set(pixels_by_class(night)) == {0, 1}
    assert np.mean(night.items[0].picture(None)) < np.mean(overcast.items[0].picture(None)) / 2
