"""The held-out slice has no near copy among the images that train."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from samples import noise, read, save


def scene(seed, size=(96, 72), details=(6, 8)):
    return Image.fromarray(noise(seed, (*details, 3))).resize(size, Image.Resampling.BICUBIC)


def sides(folder):
    """The numbers in the names of the images that train, and of those held out."""
    images = read(folder)[1].by_content()
    names = [item.sample.image.rpartition("/")[2] for item in images.items]
    return [{int(names[index].partition("_")[0]) for index in side} for side in images.hold_out()]


@pytest.mark.parametrize(
    "copy",
    [
        lambda picture: picture,
        lambda picture: picture.resize((60, 45)),
        lambda picture: picture.crop((2, 1, 96, 72)),
        lambda picture: ImageEnhance.Brightness(picture).enhance(0.6),
        ImageOps.mirror,
    ],
    ids=["compressed", "resized", "cropped", "darker", "mirrored"],
)
def test_copies_stay_on_one_side(tmp_path, copy):
    for number in range(40):
        save(tmp_path / "ab"[number % 2] / f"{number}_first.png", scene(number))
        save(tmp_path / "ab"[number % 2] / f"{number}_copy.jpg", copy(scene(number)), quality=60)
    training, held = sides(tmp_path)
    assert len(held) == 4 and training == set(range(40)) - held


def test_a_video_gives_a_stretch_with_a_gap_around_it(tmp_path):
    for label in range(2):
        panorama = scene(label, (96 + 80, 72), (6, 15))
        for frame in range(80):
            save(tmp_path / "ab"[label] / f"{1000 * label + frame}_.png", panorama.crop((frame, 0, frame + 96, 72)))
    training, held = sides(tmp_path)
    assert len(held) >= 12 and len(training) >= 100
    assert np.abs(np.subtract.outer(list(training), list(held))).min() > 2


def test_a_class_that_is_one_picture_is_not_held_out(tmp_path):
    for number in range(20):
        save(tmp_path / "still" / f"{number}_.jpg", scene(0), quality=70 + number)
        save(tmp_path / "varied" / f"{100 + number}_.png", scene(100 + number))
    training, held = sides(tmp_path)
    assert len(held) == 2 and training >= set(range(20))
