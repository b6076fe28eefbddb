"""Run by test_accelerator.py in a process of their own, where `--device auto` is the pretend accelerator."""

import json

import pytest
import torch
from pretend_accelerator import DEVICE, driver
from samples import QUICK_FLAGS, At, ctrl_c, logged, steering, weights
from torch import nn

import adakit
from adakit.cli import main
from adakit.model.backbone import build_backbone
from adakit.plugin.fit import fits
from adakit.plugin.registry import registry
from adakit.plugin.templates.backbone import component

BRIEF = {"steps": 3, "warmup_steps": 1}
TASKS = ("classification", "segmentation")
METHODS = [(plugin.name, task) for plugin in registry().of_kind("method") for task in TASKS if fits(plugin, task)]
PARTS = [
    (setting, plugin.name)
    for setting, kind in {"loss": "loss", "disc": "discriminator", "extra": "extra", "augment": "augmentation"}.items()
    for plugin in registry().of_kind(kind)
]


@pytest.fixture(autouse=True)
def generators_are_restored():
    before = driver.generator.get_state(), torch.get_rng_state()
    yield
    assert torch.equal(driver.generator.get_state(), before[0]) and torch.equal(torch.get_rng_state(), before[1])


@pytest.fixture(autouse=True)
def nothing_falls_back(caplog):
    """A run survives a report that fails, and an accelerator that does."""
    yield
    was_broken, driver.broken = driver.broken, False
    warnings = [each.message for each in caplog.get_records("call") if each.levelname == "WARNING"]
    assert was_broken or not [each for each in warnings if "Error" in each or DEVICE.type in each]


@pytest.fixture
def small(plugins):
    """A network of few operations, since each is slow here."""
    adakit.register("backbone", "small", component, tasks=TASKS)
    return {"backbone": "small", "validator": "source"}


@pytest.fixture
def data(streets, dusk):
    return {
        "classification": {"target_test": dusk},
        "segmentation": {"source": streets, "target": streets, "target_test": streets, "free_space": "1"},
    }


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2)[there.long()],
        lambda there: torch.stack([there.sum(), torch.ones(())]),
        lambda there: there.double(),
        lambda there: there.numpy(),
        lambda there: there.uniform_(generator=torch.Generator()),
        lambda there: nn.functional.adaptive_avg_pool2d(there.expand(1, 1, 3, 2), 2),
    ],
)
def test_the_device_refuses_what_a_gpu_would(mistake):
    there = torch.ones(2, device=DEVICE)
    with pytest.raises((RuntimeError, TypeError), match=r"cpu|CPU|float64|divides"):
        mistake(there)


def test_the_device_draws_from_its_own_generator():
    before = driver.get_rng_state()
    torch.rand(2, device=DEVICE)
    assert not torch.equal(driver.get_rng_state(), before)
    driver.set_rng_state(before)


@pytest.mark.parametrize(("method", "task"), METHODS)
def test_every_method(train, small, data, method, task):
    before = driver.operations
    teacher = {"teacher": train(**small | BRIEF | data[task])["run"]} if method == "teacher" else {}
    results = train(**small | BRIEF | data[task] | teacher, method=method)
    assert driver.operations > before and results["delivered"]["target"] >= 0


@pytest.mark.parametrize(("setting", "name"), PARTS)
def test_every_part_of_the_adversary_and_every_augmentation(train, setting, name):
    assert logged(train(**BRIEF, split="pool1", validator="source", **{setting: name}), "adversarial")


@pytest.mark.parametrize("task", TASKS)
def test_a_transformer_behind_a_cached_trunk_with_every_validator_and_the_report(train, data, task):
    network = {"backbone": "timm:test_vit", "pretrained": False, "image_size": "48x48", "freeze": "trunk"}
    validators = [plugin.name for plugin in registry().of_kind("validator")]
    results = train(**network | BRIEF | data[task], validator=validators, views=1, report=True)
    assert adakit.report(results["run"]).with_suffix(".json").exists()


def test_a_regressor_trains_and_predicts(train, tmp_path):
    table = steering(tmp_path / "lake")
    results = train(source=table, target=table, target_test=table, report=True)
    assert adakit.load(results["run"]).predict(tmp_path / "lake/images/0.png")[0].values.keys() == {"angle", "width"}


def test_every_command(cli, tmp_path, monkeypatch, day, dusk):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.toml").write_text('seeds = [0]\n[grid]\nloss = ["grl"]\n')
    training = [*QUICK_FLAGS, "--source", day, "--target", dusk, "--target-test", dusk]
    arguments = {
        "run": [*training, "--out", "run"],
        "resume": ["run"],
        "sweep": ["grid.toml", *training, "--out", "sweep"],
        "evaluate": ["run", dusk],
        "predict": ["run", dusk, "--out", "predictions"],
        "check": [day],
        "export": ["run", "--out", "model.onnx"],
        "report": ["run"],
        "list-plugins": [],
        "new-plugin": ["mine"],
        "splits": ["--backbone", "lenet"],
        "cache": [],
        "compare": ["run", dusk],
        "bench": ["model.onnx"],
    }
    assert set(arguments) == set(main.commands)
    used_the_device = set()
    for command, own in arguments.items():
        before = driver.operations
        with torch.random.fork_rng([], device_type="cpu"):  # `splits` builds a model, in a process that is its own
            cli(command, *own)
        if driver.operations > before:
            used_the_device.add(command)
    assert used_the_device >= {"run", "sweep", "evaluate", "predict"}
    there, here = (cli("evaluate", "run", dusk, "--json", "--device", name).stdout for name in ("auto", "cpu"))
    assert json.loads(there) == json.loads(here)


def test_a_run_with_dropout_repeats_and_resumes_whatever_the_caller_drew(train, tmp_path):
    whole = train()
    with torch.random.fork_rng([0], device_type=DEVICE.type):
        torch.manual_seed(5)
        with pytest.raises(KeyboardInterrupt):
            train(out=tmp_path / "stopped", checkpoint_seconds=0, callbacks=[At("adversarial", 3, ctrl_c)])
        assert weights(adakit.resume(tmp_path / "stopped")) == weights(whole)


def test_a_segmenter_is_continued_and_predicts_in_tiles(train, small, data, streets):
    first = train(**small | BRIEF | data["segmentation"], target_labelled=streets, oracle=streets, stages=2)
    second = adakit.run(from_=first["run"], target=streets, out=f"{first['run']}-on", report=False, steps=2)
    there, here = (adakit.load(second["run"], name, tile="16x16") for name in ("auto", "cpu"))
    assert there.evaluate(streets) == here.evaluate(streets)
    image = torch.ones(3, 20, 24, device=DEVICE)
    assert (there.predict(image)[0].mask == here.predict(image)[0].mask).all()


def test_alexnet_at_a_size_that_its_pooling_does_not_divide():
    with torch.random.fork_rng([], device_type="cpu"):
        backbone = build_backbone("alexnet", {}, classes=2, task="classification", image_size=(96, 96))
    expected = backbone.model.eval()(backbone.example(1))
    torch.testing.assert_close(backbone.to(DEVICE).model(backbone.example(1)).cpu(), expected)


def test_one_step_that_is_not_finite_spoils_no_other(plugins):
    class Images(list):
        """The third batch holds an infinity, which reaches BatchNorm's statistics."""

        served = 0

        def __getitem__(self, index):
            self.served += torch.is_grad_enabled()  # judging reads the target too
            return super().__getitem__(index) / (self.served != 10)

    class Remembering(adakit.Method):
        """Its loss depends on a buffer that each step changes."""

        def __init__(self, context):
            super().__init__()
            self.mean = nn.Buffer(torch.zeros(()))

        def forward(self, step):
            self.mean.lerp_(step.target_logits.detach().mean(), 0.5)
            return {"drift": (step.target_logits.mean() - self.mean).square()}

    class Losses(adakit.Callback):
        finite = ()

        def on_step(self, phase, step, values):
            self.finite += (bool(torch.tensor(values["drift"]).isfinite()),)

    adakit.register("method", "remembering", Remembering)
    with torch.random.fork_rng([], device_type="cpu"):
        model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2))
        images, losses = torch.randn(8, 1, 2, 2), Losses()
    source = list(zip(images, [0, 1] * 4, strict=True))
    settings = {"steps": 8, "warmup_steps": 0, "batch_size": 4, "batchnorm": "train", "callbacks": [losses]}
    settings |= {"guard": False}
    adapted = adakit.adapt(model, source, Images(images), "1", method="remembering", **settings)
    assert losses.finite.count(False) == 1 and len(losses.finite) == 8
    assert adapted[1].num_batches_tracked == 7 and adapted(images).isfinite().all()


def test_a_driver_that_is_installed_but_unusable_leaves_the_cpu_working(train, dusk):
    expected = weights(train(device="cpu"))
    driver.broken = True
    assert weights(train(device="cpu")) == weights(results := train()) == expected
    assert adakit.load(results["run"]).evaluate(dusk)["images"] == 18
    with pytest.raises(adakit.InputError, match="driver is too old"):
        train(device=DEVICE.type)
