import pytest

import adakit
import adakit.testing

PARTS = {
    "backbone": "unet",
    "split_points": "unet",
    "loss": "wasserstein",
    "discriminator": "multiscale",
    "extra": "mirror",
}


@pytest.mark.parametrize(("kind", "name"), PARTS.items())
def test_each_part_keeps_its_contract(kind, name):
    adakit.testing.check(kind, name)


@pytest.mark.parametrize(
    "network", [{"backbone": "unet"}, {"backbone": "fcn_vgg16", "split": "conv4_2", "set": "fcn_vgg16.fc_width=16"}]
)
def test_the_parts_train_together(tmp_path, network):
    toy = {"pretrained": False, "image_size": "32x48", "steps": 4, "batch_size": 2, "report": False}
    results = adakit.run(**network, **toy, loss="wasserstein", disc="multiscale", extra="mirror", out=tmp_path)
    assert results["adapted"]["target"] > 0 and "gradient_ratio" in (tmp_path / "metrics.jsonl").read_text()
