"""By default, classes that differ by left and right are not mirrored."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from samples import RESNET, noise, read, save

from adakit_plugins.tasks.sides import sided_classes


def lanes(mask, shift):
    mask[16:, 4 + shift : 20 + shift], mask[16:, 24 + shift : 40 + shift] = 1, 2


def hands_apart(mask, shift):
    left = shift % 2
    mask[8:20, (4 if left else 34) + shift :][:, :8] = 1 + left


def arrows(mask, shift):
    triangle = np.tri(16, dtype=np.uint8)
    mask[8:24, 4 * shift :][:, :16] = 2 * triangle[:, ::-1] if shift % 2 else triangle


def anywhere(mask, shift):
    mask[4:12, 5 * shift :][:, :8], mask[18:26, 40 - 5 * shift :][:, :8] = 1, 2


def drawn(root, draw):
    for number in range(16):
        mask = np.zeros((32, 48), np.uint8)
        draw(mask, number % 8)
        save(root / "images" / f"{number}.png", noise(number, (32, 48, 3)))
        save(root / "masks" / f"{number}.png", mask)
    return root


@pytest.mark.parametrize("draw", [lanes, hands_apart, arrows])
def test_sides_are_seen_in_the_masks(tmp_path, draw):
    names, images = read(drawn(tmp_path, draw))
    assert sided_classes(images, names) >= {1, 2}


def test_sides_are_seen_in_the_names(tmp_path):
    images = read(drawn(tmp_path, anywhere))[1]
    assert sided_classes(images, ["bright", "leftover", "upright"]) == set()
    assert sided_classes(images, ["other", "LeftShoe", "shoe_right"]) == {1, 2}


@pytest.mark.parametrize(
    ("draw", "given", "flip"), [(lanes, {}, False), (lanes, {"plain.flip": True}, True), (anywhere, {}, None)]
)
def test_a_run_stops_mirroring_unless_told_otherwise(train, tmp_path, draw, given, flip):
    data = drawn(tmp_path / "data", draw)
    results = train(**RESNET, source=data, target=data, steps=2, set=given)
    assert tomllib.loads(Path(results["run"], "config.toml").read_text())["set"].get("plain.flip") is flip
