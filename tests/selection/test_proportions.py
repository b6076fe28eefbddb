"""The default command on made-up features, where the target's class proportions are not the source's."""

import numpy as np
import pytest
import torch
from torch import nn

import adakit

CLASSES, SIZE = 6, (4, 4)
MEANS, SHIFT = np.split(np.random.default_rng(0).normal(size=(CLASSES + 1, *SIZE, 3)), [CLASSES])


def features(file, counts, shift, seed):
    """A cloud for each class, as the pixels of tiny images."""
    labels = np.repeat(range(CLASSES), counts)
    points = MEANS[labels] + shift * SHIFT + 1.3 * np.random.default_rng(seed).normal(size=(len(labels), *SIZE, 3))
    np.savez(file, x=(128 + 15 * points).clip(0, 255).astype(np.uint8), y=labels)
    return file


def flat(request=None):
    trunk = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.Flatten())
    nn.init.dirac_(trunk[0].weight)
    model = nn.Sequential(
        trunk,
        nn.Sequential(nn.Linear(48, 32), nn.BatchNorm1d(32), nn.ReLU()),
        nn.Linear(32, request.classes if request else CLASSES),
    )
    return adakit.Backbone(model, adakit.Preprocessing(SIZE, (0.5,) * 3, (0.1,) * 3), splits=("1",))


@pytest.fixture
def adapt_to(plugins, tmp_path):
    adakit.register("backbone", "flat", flat)
    source = features(tmp_path / "source.npz", [40] * CLASSES, shift=0, seed=1)

    def run(counts, shift=1.2, name="run", **settings):
        target = features(tmp_path / f"{name}.npz", counts, shift, seed=2)
        start = {} if "from_" in settings else {"source": source, "backbone": "flat", "freeze": "0"}
        common = {"augment": "none", "steps": 120, "batch_size": 32, "lr": 0.01, "report": False}
        return adakit.run(**start | common | settings, target=target, target_test=target, out=tmp_path / name)

    return run


def gain(results):
    return results["delivered"]["target"] - results["source_only"]["target"]


@pytest.mark.parametrize("counts", [[100, 5, 5, 5, 5, 5], [0, 0, 100, 0, 0, 0], [0, 60, 0, 0, 60, 0]], ids=str)
def test_a_skewed_target_loses_nothing_and_its_proportions_are_found(adapt_to, counts):
    results = adapt_to(counts)
    assert gain(results) >= 0 and results["delivered"]["target"] > 90
    assert list(results["proportions"].values()) == pytest.approx(np.divide(counts, sum(counts)), abs=0.05)


def test_a_candidate_that_changes_nothing_trails_source_only(adapt_to):
    results = adapt_to([5] * CLASSES, shift=0, method="anchored", set={"anchored.weight": 0, "anchored.evenness": 0})
    points = {name: own["validators"]["estimate"] for name, own in results["candidates"].items()}
    assert points["anchored"] < points["source_only"] and results["delivered"]["candidate"] == "source_only"


def test_an_even_target_gains(adapt_to):
    results = adapt_to([30] * CLASSES, shift=2.5)
    assert gain(results) > 10 and results["delivered"]["candidate"] == "anchored"
    assert results["gain"]["interval"][0] > 0 and "adapting helped" in results["verdict"]


def test_a_named_method_that_evens_out_a_skewed_target_is_not_delivered(adapt_to):
    results = adapt_to([100, 5, 5, 5, 5, 5], method="entropy")
    assert results["adapted"]["target"] < results["source_only"]["target"] - 10
    assert results["delivered"]["candidate"] == "source_only" and "a loss" in results["verdict"]


def test_named_validators_choose_but_cannot_pass_the_guard(adapt_to):
    adakit.register("validator", "novelty", lambda evidence: float(evidence.probabilities is not evidence.baseline))
    harmless, harmful = (
        adapt_to([100, 5, 5, 5, 5, 5], shift=0, name=method, method=method, validator="novelty")
        for method in ("anchored", "entropy")
    )
    assert (harmless["delivered"]["candidate"], harmful["delivered"]["candidate"]) == ("anchored", "source_only")


def test_without_the_source_it_is_as_safe(adapt_to):
    first = adapt_to([20] * CLASSES, shift=0, name="first")
    results = adapt_to([100, 5, 5, 5, 5, 5], from_=first["run"])
    assert gain(results) >= 0 and results["proportions"]["0"] == pytest.approx(0.8, abs=0.1)


def test_without_the_source_a_target_of_one_class_does_not_erase_the_others(adapt_to, tmp_path):
    first = adapt_to([20] * CLASSES, shift=0, name="first")
    results = adapt_to([0, 0, 100, 0, 0, 0], from_=first["run"], source_test=tmp_path / "first.npz")
    assert results["adapted"]["source"] > 0.85 * results["source_only"]["source"]


def test_adapt_can_learn_the_estimate_from_datasets_sorted_by_class(tmp_path):
    def dataset(counts, shift, seed):
        saved = np.load(features(tmp_path / "set.npz", counts, shift, seed))
        return (torch.tensor(saved["x"]).permute(0, 3, 1, 2) - 128.0) / 25, torch.tensor(saved["y"])

    source, (images, truth) = dataset([40] * CLASSES, 0, 1), dataset([100, 5, 5, 5, 5, 5], 1.2, 2)
    torch.manual_seed(0)
    settings = {"method": "anchored", "freeze": "0", "steps": 120, "lr": 0.01, "pretrained": False}
    adapted = adakit.adapt(flat().model, torch.utils.data.TensorDataset(*source), images, "1", **settings)
    assert (adapted(images).argmax(1) == truth).float().mean() > 0.9
