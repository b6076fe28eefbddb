"""The baseline that a run keeps, `compare`, `bench`, probabilities and live streams."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import class_folders, noise, save

import adakit


@pytest.fixture
def swapped(tmp_path):
    return class_folders(tmp_path / "swapped", ("green", "blue", "red"), seed=5, gain=0.3)


@pytest.fixture
def taught(train, swapped, tmp_path):
    """A run whose delivered model is far better than its baseline."""
    few = class_folders(tmp_path / "few", ("green", "blue", "red"), seed=6, gain=0.3)
    settings = {"steps": 120, "batch_size": 8, "lr": 0.003, "method": "coral"}
    return train(**settings, target=swapped, target_labelled=few, target_test=swapped)


def test_compare_and_baseline_give_the_runs_own_figures(cli, taught, swapped, tmp_path):
    run = taught["run"]
    found = json.loads(cli("compare", run, swapped, "--json", "--sheet", tmp_path / "sheet.png").stdout)
    assert (found["baseline"], found["delivered"]) == (taught["source_only"]["target"], taught["delivered"]["target"])
    assert found["difference"] > 30 and found["interval"] == taught["gain"]["interval"]
    assert np.mean([own["delivered"] for own in found["by_class"].values()]) == pytest.approx(found["delivered"])
    before, after = (adakit.load(run, baseline=each).predict(found["better"][0])[0].label for each in (True, False))
    assert before != after == found["better"][0].split("/")[-2] and (tmp_path / "sheet.png").exists()
    assert json.loads(cli("evaluate", run, swapped, "--baseline", "--json").stdout)["accuracy"] == found["baseline"]
    assert "Adapting helped" in cli("compare", run, swapped).stdout

    (tmp_path / "run0/baseline.safetensors").unlink()
    assert "has no baseline.safetensors" in cli("compare", run, swapped, status=2).stderr


def test_frames_that_follow_each_other_do_not_narrow_the_interval(taught, swapped, day, tmp_path):
    scenes = [*sorted(swapped.glob("*/[01].png")), *sorted(day.glob("*/[01].png"))]
    for name, repeats in (("once", 1), ("drive", 10)):
        for number, scene in enumerate(np.repeat(scenes, repeats)):
            save(
                tmp_path / name / scene.parent.name / f"{number}.png",
                np.asarray(Image.open(scene)) ^ (noise(number) & 1),
            )
    once, drive = (adakit.compare(taught["run"], tmp_path / name) for name in ("once", "drive"))
    assert drive["independent_images"] <= 24 and np.ptp(drive["interval"]) > 0.7 * np.ptp(once["interval"])


def test_an_earlier_run_that_delivered_its_baseline_needs_no_other_file(train, dusk, tmp_path):
    run = train(lr=0)["run"]
    (tmp_path / "run0/baseline.safetensors").unlink()
    assert adakit.compare(run, dusk)["difference"] == 0


def test_a_segmenter_is_compared_by_class(segmenter, streets):
    found = adakit.compare(segmenter, streets)
    assert np.mean([own["baseline"] for own in found["by_class"].values()]) == pytest.approx(found["baseline"])


def test_bench_takes_a_run_or_its_file(cli, classifier, tmp_path):
    file = adakit.export(classifier, tmp_path / "model.onnx")
    for path, weights in ((classifier, classifier / "model.safetensors"), (file, file)):
        found = json.loads(cli("bench", path, "--json").stdout)
        assert 0 < found["median_ms"] <= found["p99_ms"] and found["images_per_second"] > 0
        assert found["megabytes"] == weights.stat().st_size / 1e6
    assert "neither a run" in cli("bench", shutil.copy(classifier / "model.json", tmp_path), status=2).stderr


def test_probabilities_agree_with_the_labels(cli, classifier, segmenter, dusk, streets, tmp_path):
    cli("predict", classifier, dusk, "--probabilities", "--out", tmp_path / "classes")
    for row in csv.DictReader((tmp_path / "classes/predictions.csv").read_text().splitlines()):
        assert float(row[f"p({row['label']})"]) == pytest.approx(float(row["confidence"]), abs=1e-4)
    cli("predict", segmenter, streets / "images", "--probabilities", "--out", tmp_path / "masks")
    probabilities, mask = np.load(tmp_path / "masks/probabilities/0.npy"), Image.open(tmp_path / "masks/0.png")
    assert probabilities.shape == (3, 20, 24) and (probabilities.argmax(0) == np.asarray(mask)).mean() > 0.99


def test_a_live_frame_is_answered_before_the_next_is_taken_and_files_are_batched(classifier, dusk):
    model, taken = adakit.load(classifier), []

    def source(images):
        for image in images:
            taken.append(image)
            yield image

    assert [len(taken) for _ in model.stream(source(map(noise, range(3))))] == [1, 2, 3]
    taken.clear()
    assert {len(taken) for _ in model.stream(source(dusk.glob("*/*.png")))} == {18}
