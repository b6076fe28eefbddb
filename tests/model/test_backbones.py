import pickle

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch.nn import functional as F

import adakit
from adakit.model.backbone import build_backbone, split_points
from adakit.model.cuts import CutPoints
from adakit_plugins.backbones.fcn import TapConvolution


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (9, 8)])
def test_tap_convolution_is_a_convolution(size):
    layer, features = TapConvolution(3, 5, 7), torch.randn(2, 3, *size)
    kernel = torch.stack([layer.get_parameter(f"tap{tap}") for tap in range(49)], -1).view(5, 3, 7, 7)
    torch.testing.assert_close(layer(features), F.conv2d(features, kernel, layer.bias, padding=3))


def test_fcn_takes_fc6_and_fc7_from_vgg16(monkeypatch):
    state = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"]).state_dict(prefix="features.")
    fc6, fc7 = torch.rand(4096, 1) + torch.randn(1, 512 * 49), torch.randn(4096, 4096)
    state |= {"classifier.0.weight": fc6, "classifier.0.bias": torch.randn(4096)}
    state |= {"classifier.3.weight": fc7, "classifier.3.bias": torch.randn(4096)}
    monkeypatch.setattr("adakit_plugins.backbones.fcn.read_weights", lambda path: state)
    request = {"classes": 2, "task": "segmentation", "pretrained": True, "weights": "vgg16.pth"}
    model, pool5 = build_backbone("fcn_vgg16", {"fcn_vgg16.fc_width": 64}, **request).model, torch.randn(1, 512, 7, 7)
    expected = F.linear(pool5.flatten(1), fc6, state["classifier.0.bias"])[:, ::64]
    torch.testing.assert_close(model.fc6(pool5)[:, :, 3, 3], expected, atol=0.01, rtol=1e-3)
    torch.testing.assert_close(model.fc7.weight.flatten(1), 8 * fc7[::64, ::64])


@pytest.mark.parametrize("disc", ["global", "patch"])
def test_fcn_runs(train, streets, disc):
    results = train(
        backbone="fcn_vgg16", pretrained=False, set=["fcn_vgg16.fc_width=16"], disc=disc, steps=3, batch_size=2,
        source=streets, target=streets, image_size="20x28", freeze="pool3",
    )  # fmt: skip
    assert results["metric"] == "miou" and 0 <= results["adapted"]["source"] <= 100


def test_alexnet_has_the_papers_seven_layers(cli):
    rows = [line.split() for line in cli("splits", "--backbone", "alexnet").stdout.splitlines()[2:]]
    assert [row[0] for row in rows] == [f"layer{number}" for number in range(1, 8)]
    assert [row[0] for row in rows if row[-1] == "default"] == ["layer4"]


@pytest.mark.parametrize("name", ["alexnet", "fcn_vgg16", "timm:test_resnet.r160_in1k"])
def test_weights_that_cannot_be_had_are_an_error(name, monkeypatch):
    def offline(*arguments, **keywords):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", offline)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    task = "segmentation" if name == "fcn_vgg16" else "classification"
    with pytest.raises(adakit.InputError, match=r"no network.*--weights.*--no-pretrained"):
        build_backbone(name, {"fcn_vgg16.fc_width": 8}, classes=2, task=task, pretrained=True)


@pytest.mark.parametrize("task", ["classification", "segmentation"])
@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
def test_a_weights_file_is_loaded_and_frozen_by_default(tmp_path, model, task):
    original = timm.create_model(model)
    safetensors.torch.save_file(original.state_dict(), file := str(tmp_path / "w.safetensors"))
    backbone = build_backbone(f"timm:{model}", {}, classes=2, task=task, pretrained=True, weights=file)
    first, loaded = (next(w for w in each.parameters() if w.ndim == 4) for each in (original, backbone.model.trunk))
    assert torch.equal(first, loaded)
    points = CutPoints(backbone.model, split_points(f"timm:{model}", backbone), backbone.example(2))
    assert (points.default_freeze("neck"), points.default_freeze("stage3")) == ("trunk", "stage2")


def test_weights_of_another_model_or_with_code_are_refused(tmp_path, train):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"other": torch.zeros(1)}, tmp_path / "other.pt")
    (tmp_path / "code.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(adakit.InputError, match=r"other\.pt do not fit"):
        train(backbone="timm:test_resnet", weights=tmp_path / "other.pt")
    with pytest.raises(adakit.InputError, match=r"code\.pt"):
        train(weights=tmp_path / "code.pt")
    assert not (tmp_path / "sprung").exists()


def test_patch_moves_the_default_split_to_a_map(train):
    settings = {"backbone": "timm:test_resnet", "pretrained": False, "disc": "patch", "image_size": "32x32"}
    with open(train(**settings)["run"] + "/config.toml") as config:
        assert 'split = "late_stage"' in config.read()
    with pytest.raises(adakit.InputError, match="earlier --split"):
        train(**settings, split="neck")
