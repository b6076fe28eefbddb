"""--model on the networks that users bring, and --method teacher."""

import runpy

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from PIL import Image
from samples import class_folders, ctrl_c, logged, steering, weights

import adakit
from adakit import InputError

NETWORKS = '''
import types
import torch
from torch import nn

class Colours(nn.Module):
    """Names the brightest channel, in the order blue, green, red. It cannot be traced."""

    def __init__(self, wrap=lambda x: x, dense=False, classes=3):
        super().__init__()
        self.mix, self.norm, self.last = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, classes, 1)
        self.wrap, self.dense = wrap, dense
        for layer in (self.mix, self.last):
            nn.init.dirac_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, images):
        if images.shape[-1] > 1000:
            images = images[..., ::2]
        maps = self.last(self.norm(self.mix(images)).relu())
        return self.wrap(maps[..., ::2, ::2] if self.dense else maps.mean((2, 3)).flip(1))

def plain(): return Colours()
def in_a_tuple(): return Colours(lambda x: (x.repeat(1, 4), x))
def in_a_dict(): return Colours(lambda x: {"features": x.flip(1), "logits": x})
def in_an_object(): return Colours(lambda x: types.SimpleNamespace(loss=None, logits=x))
def softmax(): return Colours(lambda x: x.softmax(1))
def reordered(): return Colours(lambda x: x.roll(1, 1))
def constant(): return Colours(lambda x: x * 0)
def four(): return Colours(classes=4)
def segmenter(): return Colours(lambda x: {"out": x}, dense=True)
def nothing(): return None

def unscaled():
    network = Colours()
    network.mix.bias.data.fill_(-100)
    return network

def traceable():
    network = Colours()
    network.last.weight.data = network.last.weight.data.flip(0)
    return nn.Sequential(network.mix, nn.ReLU(), network.last, nn.AdaptiveAvgPool2d(1), nn.Flatten())
'''
BRIEF = {"steps": 4, "batch_size": 4, "report": False, "augment": "plain"}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "networks.py"
    path.write_text(NETWORKS)
    return path


@pytest.fixture
def own(file, day, dusk, tmp_path, classifier):
    def run(function="plain", out="run", **settings):
        data = {"source": day, "target": dusk, "target_test": dusk, "teacher": classifier}
        return adakit.run(**BRIEF | data | settings, model=f"{file}:{function}", out=tmp_path / out)

    return run


def build(file, function="plain"):
    return runpy.run_path(str(file))[function]()


@pytest.mark.parametrize("function", ["plain", "in_a_tuple", "in_a_dict", "in_an_object", "softmax"])
def test_any_output_is_read_and_the_result_loads_into_the_users_class(own, file, dusk, function):
    results = own(function, guard=False)
    assert results["source_only"]["target"] == 100 and results["adapted"]["candidate"] == "teacher"
    network, delivered = build(file, function), safetensors.torch.load(weights(results))
    assert not torch.equal(delivered["mix.weight"], network.mix.weight)
    network.load_state_dict(delivered, strict=True)
    assert adakit.load(results["run"], model=f"{file}:{function}").evaluate(dusk)["accuracy"] == 100


def test_an_unproven_candidate_leaves_the_weights_as_they_were(own, file):
    delivered = safetensors.torch.load(weights(own()))
    torch.testing.assert_close(delivered, build(file).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "save",
    [
        lambda state, path: torch.save(state, path),
        lambda state, path: torch.save({"epoch": 3, "model_state_dict": state}, path),
        lambda state, path: torch.save({"state_dict": {f"model.{key}": value for key, value in state.items()}}, path),
        lambda state, path: torch.save({f"module._orig_mod.{key}": value.half() for key, value in state.items()}, path),
    ],
    ids=["bare", "checkpoint", "lightning", "compiled and parallel"],
)
def test_the_usual_checkpoints_load(own, file, tmp_path, save):
    state = build(file).state_dict()
    state["mix.weight"] *= 2
    save(state, tmp_path / "weights.pt")
    assert torch.equal(
        safetensors.torch.load(weights(own(weights=tmp_path / "weights.pt")))["mix.weight"], state["mix.weight"]
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("four", "has 4 outputs, and the source's labels need 3"),
        ("reordered", "another order"),
        ("constant", "near chance"),
        ("unscaled", r"with --mean 0,0,0 --std 0\.003922"),
        ("segmenter", "classification needs N x K"),
        ("nothing", "must return an nn.Module"),
        ("absent", "has no attribute 'absent'"),
    ],
)
def test_a_model_that_does_not_fit_its_source_is_refused_before_anything_is_written(own, tmp_path, function, cause):
    with pytest.raises(InputError, match=cause):
        own(function)
    assert not (tmp_path / "run").exists()


def test_wrong_keys_are_named(own, file, tmp_path):
    state = build(file, "four").state_dict()
    state["extra"] = state.pop("norm.bias")
    torch.save(state, tmp_path / "weights.pt")
    with pytest.raises(
        InputError, match=r"lacks norm\.bias; the model has no extra; .* last\.weight \(4x3x1x1, not 3x3"
    ):
        own(weights=tmp_path / "weights.pt")


def test_no_folder_or_file_runs_code_and_every_command_takes_the_flag(cli, own, file, dusk, tmp_path):
    run, flag = own(report=True)["run"], ["--model", f"{file}:plain"]
    assert str(file) not in (tmp_path / "run/config.toml").read_text()
    for command in (
        ["evaluate", run, dusk],
        ["predict", run, dusk, "--out", tmp_path / "predictions"],
        ["run", "--from", run, "--target", dusk, "--steps", 2, "--no-report", "--out", tmp_path / "continued"],
        ["run", "--config", f"{run}/config.toml", "--no-report", "--out", tmp_path / "again"],
    ):
        assert "Give --model again" in cli(*command, status=2).stderr
        cli(*command, *flag)
    assert "starting model" in adakit.report(run).read_text()
    (tmp_path / "own.toml").write_text(f'model = "{file}:plain"')
    assert "never runs code" in cli("run", "--config", tmp_path / "own.toml", status=2).stderr


def test_the_papers_method_takes_the_users_own_paths_and_the_file_needs_no_code(own, file, dusk, tmp_path):
    results = own("traceable", loss="confusion", split="1", teacher=None)
    assert logged(results, "adversarial")[-1]["gradient_ratio"] > 0
    session = onnxruntime.InferenceSession(
        adakit.export(results["run"], tmp_path / "m.onnx", model=f"{file}:traceable")
    )
    assert session.run(["labels"], {"images": np.asarray(Image.open(dusk / "red/0.png"))[None]})[0] == [2]


def test_a_segmenter_with_coarse_logits_trains_on_windows(own, streets, segmenter):
    data = {"source": streets, "target": streets, "target_test": streets, "teacher": segmenter}
    results = own("segmenter", **data, image_size="200x240")
    assert results["source_only"]["target"] > 90 and len(logged(results, "teacher")) == 4


def test_a_teacher_mends_a_network_that_fails_on_the_target_without_its_labels(own, classifier, tmp_path):
    """The target is so dark that the network's ReLU passes nothing."""
    night = class_folders(tmp_path / "night", count=20, seed=3, gain=0.45)
    for image in list(night.glob("*/*.png")):
        (tmp_path / "flat").mkdir(exist_ok=True)
        (tmp_path / "flat" / f"{image.parent.name}{image.name}").write_bytes(image.read_bytes())
    settings = {"target": tmp_path / "flat", "target_test": night, "steps": 80, "lr": 0.3, "augment": "appearance"}
    results = own(**settings)
    assert results["source_only"]["target"] < 50 and results["delivered"]["target"] > 90
    assert results["teacher"]["trusted"] and "its student" in results["verdict"]


def test_a_teacher_that_is_worse_than_its_student_is_not_followed(own, train, tmp_path, day):
    poor = train(steps=1, warmup_steps=0, lr=0, source_test=day, out=tmp_path / "poor")["run"]
    results = own(teacher=poor, steps=60, lr=0.3)
    assert not results["teacher"]["trusted"] and results["delivered"]["target"] == 100


@pytest.mark.parametrize("phase", ["teacher: anchored", "teacher"])
def test_a_teacher_is_trained_inside_the_run_and_both_resume(plugins, train, tmp_path, dusk, phase):
    def small(request):
        backbone = plugins.find("backbone", "lenet").load()(request)
        return adakit.Backbone(
            backbone.model, backbone.preprocessing, ("relu3",), recipe=adakit.Recipe(steps=8, batch_size=4, epochs=0)
        )

    class Stop(adakit.Callback):
        def on_phase(self, name, done, total):
            self.phase = name

        def on_progress(self, done):
            if (self.phase, done) == (phase, 2):
                ctrl_c()

    adakit.register("backbone", "small", small)
    settings = {"method": "teacher", "teacher": "small", "guard": False, "target_test": dusk}
    whole = train(**settings)
    with pytest.raises(KeyboardInterrupt):
        train(**settings, out=tmp_path / "stopped", callbacks=[Stop()])
    assert weights(adakit.resume(tmp_path / "stopped")) == weights(whole)
    assert whole["teacher"]["target"] == adakit.load(whole["teacher"]["run"]).evaluate(dusk)["accuracy"]


def test_a_regressor_is_taught_in_its_own_units(plugins, train, tmp_path):
    lake, other = steering(tmp_path / "lake", count=40), steering(tmp_path / "other", count=8, seed=4)
    teacher = train(source=lake, target=lake, steps=60, batch_size=16)["run"]
    taught = []

    class Spy(adakit.Method):
        def __init__(self, context):
            super().__init__()

        def forward(self, step):
            taught.append((step.target_indices, step.teachers_labels))
            return {}

    adakit.register("method", "spy", Spy, uses_teacher=True)
    student = adakit.load(train(source=other, target=lake, method="spy", teacher=teacher)["run"])
    values = student.task_plugin.export_head()(torch.cat([labels for _, labels in taught]), None)
    predicted = [
        list(each.values.values()) for each in adakit.load(teacher).predict(sorted(lake.parent.glob("images/*")))
    ]
    assert torch.cdist(values.double(), torch.tensor(predicted).double()).amin(1).max() < 0.01
