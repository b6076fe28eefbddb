import base64
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from samples import class_folders, noise, save

import adakit


def findings(results):
    return [each["name"] for each in results["diagnoses"]]


def test_the_page_is_self_contained_and_made_again_from_the_folder(cli, classifier, segmenter, tmp_path):
    for run, heading in ((classifier, "Confusion on the target"), (segmenter, "IoU of each class")):
        copy, page = shutil.copytree(run, tmp_path / run.name), (run / "report.html").read_text()
        (copy / "report.html").unlink()
        cli("report", copy)
        assert (copy / "report.html").read_text() == page and heading in page and "By domain" in page
        assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
        assert page.index("Delivered") < page.index("<table")


def test_class_names_stay_text_and_no_target_label_is_needed(train, day, tmp_path):
    names = {"red": "<script>alert(1)", "green": "$\\nope$ 猫", "blue": "{{ 7 * 7 }}"}
    for old, new in names.items():
        shutil.copytree(day / old, tmp_path / "odd" / new)
    for test in (None, tmp_path / "odd"):
        page = Path(
            train(source=tmp_path / "odd", target_test=test, steps=40, report=True)["run"], "report.html"
        ).read_text()
        assert "<script" not in page and "&lt;script&gt;" in page and "{{ 7 * 7 }}" in page
    drawings = [base64.b64decode(each) for each in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    assert set(names.values()) <= {text for each in drawings for text in ElementTree.fromstring(each).itertext()}


def test_a_run_without_exhibits_still_gets_a_page(cli, tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "saved" / "format-1", tmp_path / "old")
    assert "Task loss" in adakit.report(run).read_text()
    assert "is not a run" in cli("report", tmp_path, status=2).stderr


@pytest.fixture
def diagnosed(train):
    return lambda **settings: findings(train(**{"steps": 60, "batch_size": 16} | settings))


def test_nothing_is_found_in_a_healthy_run(diagnosed):
    assert diagnosed() == []


def test_an_unopposed_discriminator_wins(diagnosed):
    assert diagnosed(lambda_=0, steps=150, disc="mlp") == ["The discriminator wins"]


def test_a_method_that_merges_the_classes_is_a_collapse(diagnosed, plugins):
    class Merge(adakit.Method):
        def __init__(self, context):
            super().__init__()

        def forward(self, step):
            return {"merge": -100 * step.target_logits.log_softmax(1)[:, 0].mean()}

    adakit.register("method", "merge", Merge)
    assert diagnosed(method="merge") == ["Predictions collapse"]


def test_a_target_of_one_class_is_no_collapse_and_its_proportions_are_shown(train, tmp_path):
    results = train(target=class_folders(tmp_path / "red", ["red"], 30), method="auto", steps=60, report=True)
    assert findings(results) == [] and results["proportions"] == {"blue": 0, "green": 0, "red": 1}
    page = Path(results["run"], "report.html").read_text()
    assert "red: 100.0%" in page and results["verdict"].split(":")[0] in page


def test_a_colourless_target_is_too_far(diagnosed, tmp_path):
    for number in range(20):
        save(tmp_path / "grey" / f"{number}.png", np.repeat(noise(number)[..., :1] // 3 + 55, 3, 2))
    assert diagnosed(target=tmp_path / "grey", method="mmd") == ["The shift is too large"]


def test_tensorboard_gets_every_step(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(f"{train(callback='tensorboard')['run']}/tensorboard").Reload()
    assert [each.step for each in events.Scalars("task/adversarial")] == [1, 2, 3, 4, 5]


def test_captions_as_the_first_release_saved_them(classifier, tmp_path):
    run = shutil.copytree(classifier, tmp_path / "run")
    samples = json.loads((run / "report.json").read_text())
    for moment in ("before", "after"):
        samples[moment]["predictions"] = [[1, 0.75]] * len(samples["pictures"])
    (run / "report.json").write_text(json.dumps(samples))
    assert "before: green, 75%" in adakit.report(run).read_text()
