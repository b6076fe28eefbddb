import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import adakit

SWEEP = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "timm_sweep.py"))


class Awkward(nn.Module):
    """A skip and a size across the cut, functional dropout, an in-place ReLU after it, and BatchNorm."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 1), nn.Conv2d(8, 2, 1)
        self.middle = nn.Sequential(nn.Conv2d(4, 4, 2, 2), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.gain = nn.Parameter(torch.tensor(2.0))

    def forward(self, images, unused=None):
        skip = self.first(images) * self.gain
        deep = F.interpolate(F.dropout(self.middle(skip), 0.5, self.training), images.shape[-2:])
        return self.last(torch.cat([skip, deep], 1)) * self.gain


@pytest.mark.parametrize("at", ["first", "middle.1", "middle"])
@pytest.mark.parametrize("training", [True, False])
def test_halves_give_the_models_outputs_and_gradients(at, training):
    model, images = Awkward(), torch.randn(5, 3, 8, 8)
    halves = nn.Sequential(*adakit.split(model, at, torch.randn(2, 3, 4, 4)))
    found = []
    for network in (model, halves):
        torch.manual_seed(0)
        output = network.train(training)(images)
        found.append((output, torch.autograd.grad(output.square().sum(), list(model.parameters()))))
    torch.testing.assert_close(found[0], found[1], rtol=0, atol=0)


def test_the_head_does_not_overwrite_the_features():
    encoder, head = adakit.split(Awkward(), "middle.1", torch.randn(2, 3, 4, 4))
    features = encoder(torch.randn(2, 3, 4, 4))
    head(features)
    assert features[0].min() < 0


def test_splitting_leaves_buffers_modes_and_randomness_alone():
    model, example = Awkward(), torch.randn(2, 3, 4, 4)
    model.first.eval()
    before = torch.get_rng_state()
    adakit.split(model, "middle", example)
    assert torch.equal(before, torch.get_rng_state())
    assert model.training and not model.first.training and not model.middle[1].running_mean.any()


def test_what_cannot_be_split_gets_a_clear_message():
    class Branching(Awkward):
        def forward(self, images):
            return self.first(images) if images.sum() > 0 else images

    with pytest.raises(adakit.InputError, match=r"Cannot split Branching at first.*nn.Sequential"):
        adakit.split(Branching(), "first", torch.ones(2, 3, 4, 4))
    with pytest.raises(adakit.InputError, match="Did you mean 'middle'"):
        adakit.split(Awkward(), "midle", torch.ones(2, 3, 4, 4))
    assert adakit.split(nn.Sequential(Branching(), nn.Flatten()), "0", torch.ones(2, 3, 4, 4))


@pytest.mark.parametrize(
    "model",
    [
        "test_resnet", "test_vit", "test_efficientnet", "test_convnext", "test_byobnet", "test_nfnet", "test_mambaout",
        "mobilenetv3_small_050", "hrnet_w18_small", "coat_lite_tiny", "pvt_v2_b0", "xcit_nano_12_p16_224",
    ],
)  # fmt: skip
def test_timm_families_split_and_train(model):
    assert "split trunk." in SWEEP["split_and_train"](model)


@pytest.mark.parametrize("model", ["test_vit", "test_mambaout", "test_efficientnet"])
def test_timm_models_segment(model):
    assert "split neck" in SWEEP["split_and_train"](model, "segmentation")


def test_a_transformer_that_segments_is_split_between_its_blocks(train, streets):
    """timm enters it by another method than `forward`."""
    network = {"backbone": "timm:test_vit", "pretrained": False, "image_size": "32x32", "freeze": "late_stage"}
    assert train(**network, source=streets, target=streets, steps=2, views=1)["adapted"]["source"] is not None
