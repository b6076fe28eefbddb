"""A delivered model gives the right answer, or refuses, whatever it is handed and whatever was done to it."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from samples import RESNET, noise, read, save, stripes
from torch import nn

import adakit


@pytest.mark.parametrize("kind", [np.int16, np.uint16, np.int32, np.int64])
def test_bytes_in_wider_integers_are_bytes(classifier, kind):
    model, pixels = adakit.load(classifier), noise() // 3
    assert model.predict(pixels.astype(kind)) == model.predict(pixels)
    assert model.predict(torch.from_numpy(pixels.astype(kind)).permute(2, 0, 1)) == model.predict(pixels)


@pytest.mark.parametrize("pixels", [noise().astype(np.int8), noise() * 1.0, noise() / 64 - 2, noise() * np.nan])
def test_arrays_without_a_known_white_are_refused(classifier, pixels):
    with pytest.raises(adakit.InputError, match="outside 0 to"):
        adakit.load(classifier).predict(pixels)


def test_predictions_follow_changes_to_the_network(segmenter):
    model = adakit.load(segmenter)
    (before,) = model.predict(noise())
    network = model.network.train()
    assert (model.predict(noise())[0].mask == before.mask).all() and network.training
    last = [module for module in network.modules() if isinstance(module, nn.Conv2d)][-1]
    for index in (2, 1):
        last.bias.data = 1e4 * torch.eye(3)[index].repeat_interleave(len(last.bias) // 3)
        assert (model.predict(noise())[0].mask == index).all()
    model.network = adakit.load(segmenter).network.double()
    assert (model.predict(noise())[0].mask == before.mask).all()
    model.network = nn.Conv2d(3, 5, 1)
    with pytest.raises(adakit.InputError, match="5 outputs"):
        model.predict(noise())


@pytest.mark.parametrize(
    "change",
    [
        {"size": [100_000, 100_000]}, {"size": [8000, 8000]}, {"size": [0, 16]}, {"std": [0.5, 0, 0.5]},
        {"std": [1e-300] * 3}, {"mean": [float("nan")] * 3}, {"mean": [0.5, 0.5]}, {"scaling": {"bands": [[5, 5]]}},
    ],
    ids=str,
)  # fmt: skip
def test_an_edited_card_is_refused_at_once(classifier, tmp_path, change):
    path = shutil.copytree(classifier, tmp_path / "run") / "model.json"
    card = json.loads(path.read_text())
    path.write_text(json.dumps(card | {"preprocessing": card["preprocessing"] | change}))
    with pytest.raises(adakit.InputError, match=r"model\.json"):
        adakit.load(path.parent)


class Named(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.head, self.aux, self.wrap = nn.Conv2d(8, 3, 1), nn.Conv2d(8, 3, 1), wrap

    def forward(self, images):
        features = self.body(images)
        return self.wrap(self.head(features), self.aux(features))


@pytest.mark.parametrize("wrap", [lambda out, aux: {"aux": aux, "out": out}, lambda *both: both], ids=["dict", "tuple"])
def test_a_model_with_several_outputs_predicts_scores_and_exports(train, plugins, streets, tmp_path, wrap):
    class Plugin:
        @adakit.hookimpl
        def adakit_backbones(self, register):
            register("named", lambda request: adakit.Backbone(Named(wrap), adakit.Preprocessing((20, 24)), ("body",)))

    plugins.add(Plugin(), "test")
    results = train(backbone="named", source=streets, target=streets, target_test=streets, steps=20, lr=0.05)
    model, (item, *_) = adakit.load(results["run"]), read(streets)[1].items
    assert model.evaluate(streets)["miou"] == results["delivered"]["target"] == 100
    assert (model.predict(item.sample.image)[0].mask == item.truth()).all()
    program = torch.export.load(adakit.export(results["run"], tmp_path / "model.pt2")).module()
    assert (program(torch.tensor(np.stack([item.picture(None)] * 2)))[1].numpy() == item.truth()).all()


def test_every_frame_of_a_long_video_is_predicted(cli, classifier, tmp_path):
    video, count = tmp_path / "drive.avi", 2003
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter_fourcc(*"MJPG"), 30, (16, 16))
    for number in range(count):
        writer.write(np.full((16, 16, 3), 40 + 160 * np.eye(3)[number % 2], np.uint8))
    writer.release()
    for flags, labels in (([], ["blue", "green"] * count), (["--set=video.frames=3"], ["blue"] * 3)):
        cli("predict", classifier, video, "--out", tmp_path, "--overwrite", *flags)
        with open(tmp_path / "predictions.csv") as file:
            assert [row["label"] for row in csv.DictReader(file)] == labels[:count]


def test_a_cityscapes_model_writes_label_ids(cli, train, tmp_path):
    for number in range(4):
        save(
            tmp_path / f"set/leftImg8bit/train/ulm/{number}_leftImg8bit.png",
            noise(number) // 4 + stripes([0, 190])[..., None],
        )
        save(tmp_path / f"set/gtFine/train/ulm/{number}_gtFine_labelIds.png", stripes([7, 26]))
    results = train(**RESNET, source=tmp_path / "set", target=tmp_path / "set", steps=12, lr=0.01)
    cli("predict", results["run"], tmp_path / "set", "--out", tmp_path / "out")
    assert np.unique(Image.open(tmp_path / "out" / "0_leftImg8bit.png")).tolist() == [7, 26]
