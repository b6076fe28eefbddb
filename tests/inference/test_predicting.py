import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import class_folders, noise, save

import adakit


def rows(folder):
    with open(folder / "predictions.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_evaluate_agrees_with_the_run(cli, classifier, dusk, segmenter, streets):
    for run, data, metric in ((classifier, dusk, "accuracy"), (segmenter, streets, "miou")):
        scores = json.loads(cli("evaluate", run, data, "--json").stdout)
        assert scores[metric] == pytest.approx(json.loads((run / "results.json").read_text())["delivered"]["target"])
        assert scores[metric] > 60
    assert "free-space mean AP" in cli("evaluate", segmenter, streets).stdout
    assert "no labels" in cli("evaluate", classifier, dusk / "red", status=2).stderr


def test_predict_writes_a_csv_and_does_not_replace_it_unasked(cli, classifier, dusk, tmp_path):
    cli("predict", classifier, dusk / "red", dusk / "blue" / "0.png", "--out", tmp_path)
    assert [row["label"] for row in rows(tmp_path)] == ["red"] * 6 + ["blue"]
    assert list(rows(tmp_path)[0]) == ["path", "label", "confidence"]
    assert "--overwrite" in cli("predict", classifier, dusk, "--out", tmp_path, status=2).stderr
    cli("predict", classifier, dusk, "--out", tmp_path, "--overwrite")
    assert len(rows(tmp_path)) == 18


def test_names_that_look_like_formulas_or_markup_stay_text(cli, train, tmp_path, monkeypatch):
    names = ["=SUM(A1)", "@x,y", "[bold]"]
    data = class_folders(tmp_path / "=data", names)
    monkeypatch.chdir(tmp_path)
    cli("predict", train(source=data, steps=40)["run"], "=data", "--out", "out")
    assert {row["label"] for row in rows(tmp_path / "out")} == {"'=SUM(A1)", "'@x,y", "[bold]"}
    assert all(row["path"][0] != "=" for row in rows(tmp_path / "out"))
    assert "[bold]" in cli("check", data, "--sheet", tmp_path / "sheet.png").stdout


def test_masks_have_each_images_size_and_like_names_stay_apart(cli, segmenter, tmp_path):
    sizes = {"a/x.png": (20, 24), "b/x.png": (50, 31), "b/y.jpg": (9, 9), "b/y.bmp": (12, 40)}
    for name, size in sizes.items():
        save(tmp_path / "in" / name, noise(0, (*size, 3)))
    cli("predict", segmenter, tmp_path / "in", "--out", tmp_path / "out")
    for name, size in zip(("a/x.png", "b/x.png", "b/y.jpg.png", "b/y.bmp.png"), sizes.values(), strict=True):
        assert np.asarray(Image.open(tmp_path / "out" / name)).shape == size
        assert np.asarray(Image.open(tmp_path / "out" / "overlays" / name)).shape == (*size, 3)
    refusal = cli("predict", segmenter, tmp_path / "in", "--out", tmp_path / "in", "--overwrite", status=2)
    assert "one of the images" in refusal.stderr


def test_a_prediction_does_not_depend_on_its_batch(train, segmenter):
    classifier = adakit.load(train(backbone="timm:test_resnet", pretrained=False, image_size="32x32")["run"])
    images = [noise(seed) // (1 + seed) for seed in range(7)]
    for model in (classifier, adakit.load(segmenter)):
        for image, together in zip(images, model.predict(images), strict=True):
            (alone,) = model.predict([image])
            assert (alone.label, alone.confidence) == (together.label, pytest.approx(together.confidence, abs=1e-5))
            assert np.array_equal(alone.mask, together.mask)


def test_every_kind_of_input_gives_the_same_prediction(classifier, tmp_path):
    grey = noise(shape=(20, 24))
    pixels = np.stack([grey] * 3, -1)
    inputs = [
        save(tmp_path / "8.png", grey), save(tmp_path / "16.png", grey.astype(np.uint16) * 257),
        Image.fromarray(pixels), pixels, grey, pixels / 255, torch.from_numpy(pixels).permute(2, 0, 1),
    ]  # fmt: skip
    model = adakit.load(classifier)
    assert len({prediction for image in inputs for prediction in model.predict(image)}) == 1
    with pytest.raises(adakit.InputError, match=r"gone\.png"):
        model.predict(tmp_path / "gone.png")


def test_a_moved_run_works_without_its_data_or_weights(train, tmp_path):
    torch.save(adakit.load(train()["run"]).network.state_dict(), tmp_path / "start.pt")
    results = train(source=class_folders(tmp_path / "data"), weights=tmp_path / "start.pt")
    expected = adakit.load(results["run"]).predict(noise())
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "start.pt").unlink()
    assert adakit.load(shutil.move(results["run"], tmp_path / "elsewhere")).predict(noise()) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "format 2"), ({"backbone": "their_net"}, "their_net"), ({"classes": 3}, "model.json")],
)
def test_a_newer_format_a_missing_plugin_or_damage_is_named(cli, classifier, dusk, tmp_path, change, message):
    card = shutil.copytree(classifier, tmp_path / "run") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    assert message in cli("evaluate", card.parent, dusk, status=2).stderr


def test_a_run_of_format_1_still_opens():
    run = Path(__file__).parents[1] / "saved" / "format-1"
    recorded = adakit.resume(run)["delivered"]["target"]
    assert adakit.load(run).evaluate("scenes:sunny")["accuracy"] == pytest.approx(recorded, abs=2) and recorded > 25


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_timm_models_of_the_first_revision_give_the_same_output(task):
    run = Path(__file__).parents[1] / "saved" / f"format-1-timm-{task}"
    recorded = torch.tensor(json.loads((run / "logits.json").read_text()))
    torch.testing.assert_close(adakit.load(run).logits([noise(0, (32, 32, 3))]), recorded, atol=1e-4, rtol=1e-4)
