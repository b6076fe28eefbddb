"""Gradual adaptation, and continuing a delivered model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from samples import QUICK_FLAGS, At, Batch, class_folders, ctrl_c, logged, weights
from torch import nn

import adakit
from adakit.selection.stages import nearest_first


@pytest.fixture
def night(tmp_path):
    return class_folders(tmp_path / "night", seed=2, gain=0.2)


def test_a_gradual_run_meets_the_domains_in_order_and_scores_all_after_each(cli, plugins, day, dusk, night, tmp_path):
    brightness = []

    class Look(adakit.Method):
        def __init__(self, context):
            super().__init__()

        def forward(self, step):
            brightness.append(round(float(step.plain_target_inputs.mean()), 1))
            return {}

    adakit.register("method", "look", Look)
    data = ["--source", day, "--via", dusk, "--via-test", dusk, "--target", night, "--target-test", night]
    flags = [flag for flag in QUICK_FLAGS if "method" not in flag]
    result = cli("run", *flags, *data, "--method", "look", "--warmup-steps", 2, "--out", tmp_path / "run")
    assert brightness[0] == brightness[1] > brightness[2] == brightness[3] and "after stage" in result.stdout
    assert [list(stage) for stage in adakit.resume(tmp_path / "run")["stages"]["look"]] == [
        ["source", "via 1", "target"]
    ] * 2


def test_a_gradual_run_resumes_exactly(train, dusk, night, tmp_path):
    names = ["self_training", "neighbourhood"]
    settings = {"via": dusk, "target": night, "stages": 2, "steps": 12, "method": names}
    with pytest.raises(KeyboardInterrupt):
        train(**settings, out=tmp_path / "run", callbacks=[At("+".join(names), 7, ctrl_c)])
    resumed, whole = adakit.resume(tmp_path / "run"), train(**settings)
    assert logged(resumed, "+".join(names)) == logged(whole, "+".join(names)) and resumed["stages"] == whole["stages"]


def test_a_mixed_target_is_ordered_along_its_path_from_the_source():
    """The path is most of a circle, whose far end comes close to the source again."""
    angles = torch.linspace(0.2, 5.3, 200)[torch.randperm(200, generator=torch.Generator().manual_seed(0))]
    source, target = (
        torch.stack([each.cos(), each.sin()], 1)[:, :, None, None] for each in (torch.linspace(0, 0.2, 20), angles)
    )
    model = nn.Sequential(nn.Sequential(nn.Flatten(), nn.BatchNorm1d(2)), nn.Linear(2, 2))
    network = adakit.Network(model, "0", None, source[:3], None)
    assert np.all(np.diff(angles[nearest_first(network, Batch(source), Batch(target))]) > 0)


@pytest.mark.parametrize("with_source", [False, True])
def test_a_delivered_model_continues_and_is_its_own_baseline(classifier, day, night, tmp_path, with_source):
    before = weights({"run": classifier})
    source = day if with_source else None
    results = adakit.run(
        from_=classifier,
        source=source,
        target=night,
        target_test=night,
        steps=8,
        batch_size=6,
        out=tmp_path / "run",
        report=not with_source,
    )
    assert results["source_only"]["target"] == adakit.load(classifier).evaluate(night)["accuracy"]
    assert list(results["candidates"]) == ["source_only", "anchored"]
    assert "the model that it started from" in results["verdict"] and weights({"run": classifier}) == before
    assert weights(adakit.run(tmp_path / "run" / "config.toml", out=tmp_path / "again", report=False)) == weights(
        results
    )


def test_a_continuation_that_wrecks_the_model_delivers_the_old_one(classifier, dusk, tmp_path):
    results = adakit.run(
        from_=classifier, target=dusk, method="min_entropy", lr=3, steps=20, report=False, out=tmp_path
    )
    assert results["delivered"]["candidate"] == "source_only" and weights(results) == weights({"run": classifier})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method", "mmd"], "needs --source"),
        (["--backbone", "alexnet"], "cannot change"),
        (["--stages", "2"], "needs --source"),
    ],
)
def test_what_a_continuation_cannot_do_is_refused(cli, classifier, dusk, tmp_path, flags, words):
    assert words in cli("run", "--from", classifier, "--target", dusk, *flags, "--out", tmp_path, status=2).stderr


@pytest.mark.parametrize("saved", ["format-1", "format-1-timm-classification", "format-1-timm-segmentation"])
def test_a_model_of_format_1_continues_without_its_source_under_the_guard(saved, dusk, tmp_path):
    old = Path(__file__).parents[1] / "saved" / saved
    results = adakit.run(from_=old, target=dusk, steps=4, batch_size=4, report=False, out=tmp_path)
    assert list(results["proportions"]) == list(adakit.load(old).classes)
    assert sum(results["proportions"].values()) == pytest.approx(1)
    assert "standing" in results["candidates"][results["adapted"]["candidate"]]
