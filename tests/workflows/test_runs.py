import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from samples import QUICK_FLAGS, RESNET, class_folders, logged, save, task_of, weights
from torch import nn

import adakit
from adakit.features.feeds import ImageFeed
from adakit.model.network import Network
from adakit.store.snapshots import Snapshots


def test_run_prints_a_table_and_leaves_only_what_is_needed(cli, tmp_path, day, dusk):
    data = ["--source", day, "--target", dusk, "--target-test", dusk, "--oracle", dusk]
    result = cli("run", *QUICK_FLAGS, *data, "--report", "--out", tmp_path)
    assert all(row in result.stdout for row in ("source only", "adapted", "upper bound"))
    assert "discriminator" in result.stderr and "left" in result.stderr and "\x1b" not in result.output
    assert "also appear in the labelled training data (--oracle)" in result.stderr
    files = {
        "config.toml",
        "metrics.jsonl",
        "baseline.safetensors",
        "model.json",
        "model.safetensors",
        "results.json",
        "report.html",
        "report.json",
    }
    assert {path.name for path in tmp_path.iterdir()} == {*files, ".adakit-files"}
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["format"], results["task"], results["metric"]) == (1, "classification", "accuracy")
    assert results["delivered"].keys() == {"source", "target", "candidate"} and results["oracle"]["target"] is not None
    layers = {name.split(".")[0] for name in safetensors.torch.load_file(tmp_path / "model.safetensors")}
    assert layers == {"conv1", "conv2", "fc1", "fc2"}


def test_without_data_flags_the_scenes_are_used_and_called_synthetic(cli, tmp_path):
    assert "synthetic" in cli("run", *QUICK_FLAGS, "--out", tmp_path).stdout
    assert len(adakit.load(tmp_path).classes) == 20


def test_the_saved_config_repeats_the_run(train, tmp_path):
    first = train(seed=3, extra="noise", set=["noise.std=0.5"])
    assert weights(adakit.run(f"{first['run']}/config.toml", out=tmp_path / "again")) == weights(first)
    assert weights(train(seed=4, extra="noise", set=["noise.std=0.5"])) != weights(first)


def test_the_number_of_workers_changes_no_weight(train):
    assert len({weights(train(workers=workers, augment="appearance")) for workers in (0, 1, 5)}) == 1


@pytest.mark.parametrize("augment", ["plain", "fourier"])
def test_source_only_never_sees_a_target_image(train, tmp_path, monkeypatch, augment):
    """Its weights and BatchNorm statistics are the same whatever the target is."""
    saved = []
    original = Snapshots.save

    def spy(self, name, state):
        saved.append({key: value.clone() for key, value in state["network"].items()})
        original(self, name, state)

    monkeypatch.setattr(Snapshots, "save", spy)
    night = class_folders(tmp_path / "night", seed=9, gain=0.2)
    train(**RESNET, augment=augment)
    train(**RESNET, augment=augment, target=night, target_labelled=night)
    (_, source_only, adapted), (_, other_source_only, other_adapted, *_) = saved[:3], saved[3:]
    assert any("running_mean" in name for name in source_only)
    torch.testing.assert_close(source_only, other_source_only, rtol=0, atol=0)
    assert not torch.equal(adapted["neck.1.running_mean"], other_adapted["neck.1.running_mean"])


def test_target_labels_change_no_weight(train, dusk, tmp_path):
    files = sorted(dusk.rglob("*.png"))
    for number, index in enumerate(np.random.default_rng(0).permutation(len(files))):
        for folder in (f"shuffled/{files[number].parent.name}", "flat", f"nested/{number % 2}/{number % 5}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(files[index], tmp_path / folder / f"{number}.png")
    shuffled, flat, nested = (tmp_path / name for name in ("shuffled", "flat", "nested"))
    runs = [train(target=path, target_test=path) for path in (dusk, shuffled, flat)] + [train(target=nested)]
    assert len(set(map(weights, runs))) == 1
    assert [results["adapted"]["target"] is None for results in runs] == [False, False, True, True]


def test_target_masks_are_never_opened(train, streets, tmp_path):
    shutil.copytree(streets, tmp_path / "damaged")
    for mask in (tmp_path / "damaged" / "masks").iterdir():
        mask.write_bytes(b"not an image")
    runs = [train(**RESNET, source=streets, target=path) for path in (streets / "images", tmp_path / "damaged")]
    assert weights(runs[0]) == weights(runs[1])


@pytest.fixture
def pretrained(tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", zero_init_last=False).state_dict(), tmp_path / "trunk.pt")
    return {"backbone": "timm:test_resnet", "weights": tmp_path / "trunk.pt", "image_size": "32x32"}


@pytest.mark.parametrize(("policy", "kept"), [("keep", True), ("train", False)])
def test_batchnorm_policy_and_freezing(train, pretrained, policy, kept):
    start = torch.load(pretrained["weights"])
    trunk = adakit.load(train(**pretrained, freeze="stage2", batchnorm=policy)["run"]).network.trunk.state_dict()
    changed = {name for name in trunk if not torch.equal(trunk[name], start[name])}
    assert "layer2.0.conv1.weight" in changed and not any(
        name.startswith(("conv1", "bn1", "layer1")) for name in changed
    )
    assert ("layer2.0.bn1.running_mean" not in changed) == kept


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_cached_features_are_computed_once_and_change_nothing(train, pretrained, streets, monkeypatch, task):
    settings = pretrained | ({"source": streets, "target": streets} if task == "segmentation" else {})
    inputs, encode = [], Network.encode
    monkeypatch.setattr(Network, "encode", lambda network, *both: inputs.append(both) or encode(network, *both))
    fresh, cached = (logged(train(**settings, augment="none", views=views), "adversarial") for views in (0, 1))
    torch.testing.assert_close(inputs[: len(fresh)], inputs[len(fresh) :], rtol=1e-4, atol=1e-5)
    assert [step["task"] for step in fresh] == pytest.approx([step["task"] for step in cached], rel=0.01)
    cold = train(**settings, views=3)
    monkeypatch.setattr(ImageFeed, "through_trunk", None)
    assert weights(train(**settings, views=3)) == weights(cold) != weights(train(**settings, views=3, seed=1))


def test_the_cache_keeps_to_its_limit_and_clears(train, pretrained, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ADAKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ADAKIT_CACHE_GB", "0.00006")
    for size in (32, 33, 34):
        train(**pretrained | {"image_size": size}, views=2)
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "cache" / "features").iterdir()) <= 60_000
    cli("cache", "--clear")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


@pytest.mark.parametrize("batch_size", [1, 16])
def test_tiny_sets_train(train, tmp_path, batch_size):
    class_folders(tmp_path / "few", count=1)
    save(tmp_path / "one" / "only.png")
    results = train(**RESNET, source=tmp_path / "few", target=tmp_path / "one", batch_size=batch_size)
    assert results["adapted"]["source"] is None and Path(results["run"], "model.safetensors").exists()


def test_a_batch_of_ignored_pixels_gives_a_finite_loss():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    loss = task_of("segmentation").loss(logits, torch.full((2, 8, 8), -1))
    assert loss == 0 and not torch.autograd.grad(loss, logits)[0].any()


def test_segmentation_scores_by_hand():
    road = torch.tensor([[0.9, 0.8, 0.7, 0.2, 0.99]])
    scorer = task_of("segmentation", ["road", "wall", "car"], free_space=["road"]).scorer()
    scorer.add(torch.stack([road, 1 - road, 0 * road + 1e-9]).log()[None], [torch.tensor([[0, 1, 0, 1, -1]])])
    scores = scorer.scores()
    assert scores["per_class_iou"] == pytest.approx({"road": 200 / 3, "wall": 50})
    assert scores["miou"] == pytest.approx((200 / 3 + 50) / 2) and scores["absent_classes"] == ["car"]
    assert scores["mean_average_precision"] == pytest.approx(100 * (1 + 2 / 3) / 2)


@pytest.mark.parametrize("disc", ["global", "patch"])
def test_adapt_returns_a_trained_copy_of_the_users_model(disc):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    labels = torch.arange(40) % 2
    images = torch.randn(40, 1, 4, 4) + 3 * labels.view(-1, 1, 1, 1) - 1.5
    source = torch.utils.data.TensorDataset(images, labels)
    adapted = adakit.adapt(model, source, images * 0.8, split="1", disc=disc, steps=40, lr=0.02, pretrained=False)
    torch.testing.assert_close(model.state_dict(), before)
    assert type(adapted) is nn.Sequential and torch.equal(adapted(images * 0.8).argmax(1), labels)


def test_adapt_takes_a_segmenter_that_returns_a_dict():
    class Segmenter(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.last = nn.Conv2d(1, 4, 1), nn.Conv2d(4, 2, 1)

        def forward(self, images):
            return {"out": self.last(self.body(images))}

    torch.manual_seed(0)
    images = torch.randn(8, 1, 6, 6).sign()
    masks = (images > 0).long()
    adapted = adakit.adapt(Segmenter(), list(zip(images, masks, strict=True)), images, "body", steps=30, lr=0.5)
    assert torch.equal(adapted(images)["out"].argmax(1, keepdim=True), masks)


def test_cached_features_keep_the_layout_that_later_layers_need(train):
    swin = {"backbone": "timm:swin_tiny_patch4_window7_224", "pretrained": False, "image_size": "64x64", "steps": 2}
    assert train(**swin, freeze="stage3", split="stage4", disc="patch", views=1)["adapted"]["source"] is not None


def test_a_sample_of_the_source_takes_each_class_in_turn(day, dusk):
    from adakit.data.run_data import read_run_data
    from adakit.settings import load_settings

    data = read_run_data(load_settings(source=day, target=dusk, source_images=7), adakit.Callback())
    assert sorted(np.bincount([item.index for item in data.source.items])) == [2, 2, 3]
