import numpy as np
import pytest
from PIL import Image
from samples import masked_folder, noise, read, save, stripes

import adakit
from adakit import InputError

COLOURS = [(128, 64, 128), (0, 0, 142), (70, 130, 180)]


def palette(ids, colours):
    mask = Image.fromarray(ids)
    mask.putpalette(np.ravel(colours).tolist())
    return mask


def truth(images):
    return images.items[0].truth()


def classes_file(tmp_path, text="road,128,64,128\ncar,0,0,142\nsky,70,130,180\n"):
    (tmp_path / "classes.csv").write_text(text)
    return tmp_path / "classes.csv"


@pytest.mark.parametrize(
    "mask",
    [stripes(), stripes(dtype=np.uint16), palette(stripes(), COLOURS), np.dstack([stripes()] * 3)],
    ids=["8 bit", "16 bit", "palette", "grey as RGB"],
)
def test_index_masks_give_their_ids(tmp_path, mask):
    data = masked_folder(tmp_path / "data", 1, mask)
    for settings, expected in (({}, ["0", "1", "2"]), ({"classes": classes_file(tmp_path)}, ["road", "car", "sky"])):
        names, images = read(data, **settings)
        assert names == expected and (truth(images) == stripes()).all()


@pytest.mark.parametrize(
    "table",
    [
        "road,128,64,128\ncar,0,0,142\nsky,70,130,180",
        "\ufeffname;r;g;b\r\nroad; 128; 64; 128\r\n\r\ncar;0;0;142\r\nsky;70;130;180\r\n",
        "id,B,G,R,name\n0,128,64,128,road\n1,142,0,0,car\n2,180,130,70,sky\n",
        "road,128.0,64.0,1.28E+02\ncar,0.0,0.0,142.0\nsky,70.0,130.0,180.0",
        "128 64 128\troad\n0 0 142 car\n70 130 180 sky\n",
    ],
)
def test_colour_masks_follow_the_table(tmp_path, table):
    names, images = read(masked_folder(tmp_path / "data", 1, stripes(COLOURS)), classes=classes_file(tmp_path, table))
    assert names == ["road", "car", "sky"] and (truth(images) == stripes()).all()


def test_a_row_of_the_table_can_be_ignored(tmp_path):
    names, images = read(
        masked_folder(tmp_path / "d", 1, stripes(COLOURS)), classes=classes_file(tmp_path), ignore_index=1
    )
    assert names == ["road", "sky"] and (truth(images) == stripes([0, -1, 1], int)).all()


def test_binary_masks_are_two_classes_but_255_is_otherwise_ignored(tmp_path):
    binary = masked_folder(tmp_path / "binary", 1, stripes([0, 255]))
    names, images = read(binary)
    assert names == ["0", "255"] and (truth(images) == stripes([0, 1])).all()
    names, images = read(masked_folder(tmp_path / "ids", 1, stripes([0, 1, 255])))
    assert names == ["0", "1"] and (truth(images) == stripes([0, 1, -1], int)).all()
    with pytest.raises(InputError, match="only 0 and 255"):
        read(tmp_path / "ids", binary)


def test_predicted_masks_use_the_sources_ids(train, tmp_path):
    data = masked_folder(tmp_path / "data", 2, stripes([7, 300], np.uint16))
    results = train(backbone="timm:test_resnet", pretrained=False, image_size="32x32", source=data, target=data)
    assert set(np.unique(adakit.load(results["run"]).predict(noise())[0].mask)) <= {7, 300}


@pytest.mark.parametrize(
    ("image", "mask", "path"),
    [
        ("x.jpg", "x.png", ""), ("x.jpg", "x_mask.png", ""), ("x.png", "x_L.png", ""),
        ("images/a/x.jpg", "masks/a/x_mask.png", ""), ("images/x.jpg", "labels/x.png", "images"),
        ("train/x.png", "trainannot/x.png", "train"), ("train/x.png", "train_labels/x_L.png", ""),
        ("img_dir/train/x.jpg", "ann_dir/train/x.png", "img_dir/train"), ("train/images/x.jpg", "train/gt/x.png", ""),
    ],
)  # fmt: skip
def test_images_find_their_masks(tmp_path, image, mask, path):
    expected = [(str(save(tmp_path / image)), str(save(tmp_path / mask, stripes())))]
    assert [(item.sample.image, item.sample.mask) for item in read(tmp_path / path)[1].items] == expected
    assert [item.sample.image for item in read(tmp_path / path, labelled=False)[1].items] == [expected[0][0]]


def test_every_bad_mask_is_named_at_once(tmp_path):
    data = masked_folder(tmp_path / "data", 7)
    (data / "masks" / "0.png").unlink()
    save(data / "masks" / "1.png", stripes()[:10])
    save(data / "masks" / "2.png", stripes([0, 3]))
    save(data / "masks" / "3.png", stripes([COLOURS[0], (1, 2, 3)]))
    save(data / "masks" / "4.png", palette(stripes(), COLOURS[::-1]))
    (data / "masks" / "5.png").unlink()
    save(data / "masks" / "5.jpg", stripes())
    with pytest.raises(InputError) as refusal:
        read(data, classes=classes_file(tmp_path))
    expected = [
        "0.png has no mask", "1.png: the mask is 24x10", "2.png: id 3", "3.png: colour (1, 2, 3)",
        "4.png: its palette", "5.jpg: JPEG", "6 problems",
    ]  # fmt: skip
    assert all(text in str(refusal.value) for text in expected), refusal.value


def test_colour_masks_without_a_table_ask_for_one(tmp_path):
    with pytest.raises(InputError, match=r"0\.png: colour .* --classes"):
        read(masked_folder(tmp_path, 1, stripes(COLOURS)))


def test_resizing_and_augmenting_invent_no_ids_and_keep_masks_aligned(tmp_path):
    import torch

    (tmp_path / "classes.txt").write_text("\n".join("abcdefghij"))
    (item,) = read(masked_folder(tmp_path / "data", 1, stripes([0, 9, 255])), classes=tmp_path / "classes.txt")[1].items
    masks = torch.from_numpy(item.truth((37, 53))).long().expand(8, -1, -1)
    images = (masks == 9).float()[:, None].expand(-1, 3, -1, -1)
    moved_images, moved_masks = adakit.settings.load_settings().create("augmentation", "plain")(images, masks)
    assert set(masks.unique().tolist()) == set(moved_masks.unique().tolist()) == {-1, 0, 9}
    assert ((moved_images[:, 0] > 0.5) == (moved_masks == 9)).float().mean() > 0.999
    assert not torch.equal(moved_masks[0], moved_masks[1])


def test_blurred_binary_masks_are_not_taken_for_hundreds_of_classes(tmp_path):
    mask = stripes([0, 255])
    mask[:, 11:13] = np.arange(100, 140).reshape(20, 2)
    with pytest.raises(InputError, match="blurred edges"):
        read(masked_folder(tmp_path, 1, mask))
