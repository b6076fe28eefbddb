"""The paper's study, at toy size."""

import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import adakit

STUDY = Path(__file__).parents[2] / "examples" / "paper"
CELLS = {
    "table1_start": 3, "table2_loss": 14, "table3_split": 7, "table4_capacity": 9, "table5_6_places": 2,
    "table5_free_space": 2, "section7_extras": 4,
}  # fmt: skip


def narrow(request):
    """Seven layers under AlexNet's names."""
    layers = [nn.Sequential(nn.Conv2d(4 if number else 3, 4, 3, padding=1), nn.Tanh()) for number in range(5)]
    layers += [nn.Sequential(nn.Flatten(), nn.Linear(4 * 8 * 8, 8), nn.Tanh()), nn.Linear(8, 8)]
    model = nn.Sequential()
    for number, layer in enumerate([*layers, nn.Linear(8, request.classes)], 1):
        model.add_module(f"layer{number}", layer)
    return adakit.Backbone(model, adakit.Preprocessing((8, 8)), splits=("layer4",))


@pytest.mark.parametrize("file", sorted(STUDY.glob("*.toml")), ids=lambda file: file.stem)
def test_every_cell_runs(file, plugins, day, dusk, streets, tmp_path):
    adakit.register("backbone", "narrow", narrow)
    settings = {"backbone": "narrow", "source": day, "target": dusk, "target_test": dusk, "oracle": dusk}
    if "free_space" in file.stem:
        settings = dict.fromkeys(("source", "target", "target_test", "oracle"), streets) | {"free_space": "1"}
        settings |= {"pretrained": False, "image_size": "16x16", "set": "fcn_vgg16.fc_width=8"}
    summary = adakit.sweep(file, tmp_path, **settings, steps=2, batch_size=2, seed=0, validator="source")
    assert not summary.failures and len(summary.rows) == CELLS[file.stem]
    assert all({"source only", "adapted", "upper bound"} <= row.scores.keys() for row in summary.rows)


def test_only_confusion_keeps_its_gradient_against_a_sure_discriminator(tmp_path):
    figure = runpy.run_path(str(STUDY / "figure5_gradients.py"))
    slopes = [figure["curves"](name, torch.tensor([0.99]))[0, 1] for name in ("confusion", "minimax")]
    assert slopes == pytest.approx([0.99, 0.01], abs=1e-4)
    figure["main"](str(tmp_path / "figure.svg"))
    assert "<svg" in (tmp_path / "figure.svg").read_text()
