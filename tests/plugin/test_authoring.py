"""What the author of a plugin uses."""

import importlib
import json
import runpy
import tomllib

import pytest
import torch
from samples import QUICK_FLAGS, save

import adakit
import adakit.testing
from adakit.plugin.registry import HOOKS, registry

NAMES = {"timm": "timm:test_resnet"}
OPTIONS = {"fcn_vgg16": {"fc_width": 8}, "vgg16": {"fc_width": 8}}
BUILT_INS = [(each.kind, each.name) for each in registry().plugins if each.provider == "adakit"]


@pytest.mark.parametrize(("kind", "name"), BUILT_INS)
def test_the_built_ins_keep_the_contracts(kind, name):
    adakit.testing.check(kind, NAMES.get(name, name), **OPTIONS.get(name, {}))


@pytest.mark.parametrize("kind", HOOKS)
def test_a_new_plugin_passes_its_test_is_listed_and_trains(cli, plugins, monkeypatch, tmp_path, day, dusk, kind):
    name = f"my-{kind}"
    monkeypatch.chdir(tmp_path)
    flags = cli("new-plugin", name, "--kind", kind).stdout.partition("adakit run ")[2].split()
    monkeypatch.syspath_prepend(tmp_path / name)
    project = tomllib.loads((tmp_path / name / "pyproject.toml").read_text())["project"]
    plugins.add(importlib.import_module(project["entry-points"]["adakit"][name]), project["name"])
    runpy.run_path(str(next((tmp_path / name / "tests").iterdir())))["test_it_keeps_the_contract"]()
    assert project["name"] in cli("list-plugins").stdout
    for label in ("cat", "dog"):
        save(tmp_path / "FOLDER" / f"{label}__1.png")
    data = [] if kind == "dataset" else ["--source", day, "--target", dusk]
    if kind == "task":
        (tmp_path / "TAGS.csv").write_text("FOLDER/cat__1.png,pet+small\nFOLDER/dog__1.png,pet\n")
        data = []
    assert "Delivered" in cli("run", *QUICK_FLAGS, *data, *flags).stdout


@pytest.mark.parametrize(("name", "words"), [("../up", "Bad name"), ("mcc", "taken"), ("here", "exists")])
def test_new_plugin_refuses_unusable_names(cli, monkeypatch, tmp_path, name, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    assert words in cli("new-plugin", name, status=2).stderr


class Unstable(adakit.DomainLoss):
    def discriminator(self, judgement):
        return -judgement.source.sigmoid().log().mean() - (1 - judgement.target.sigmoid()).log().mean()

    encoder = discriminator


class Forgetful(adakit.Method):
    def __init__(self, context):
        super().__init__()
        self.calls = 0

    def forward(self, step):
        self.calls += 1
        return {"size": self.calls * step.target_features.square().mean()}


class Detaching(adakit.Extra):
    def forward(self, features):
        return self.discriminator(features.detach())


@pytest.mark.parametrize(
    ("kind", "target", "words"),
    [
        ("loss", Unstable, "softplus"),
        ("method", Forgetful, "after a stop"),
        ("extra", Detaching, "no gradient"),
        ("augmentation", lambda: lambda images, masks: (images * 2, masks), "Clamp"),
        ("validator", lambda evidence: torch.tensor(evidence.source_score or 0).log(), "finite"),
    ],
)
def test_a_broken_contract_says_what_to_change(plugins, kind, target, words):
    adakit.register(kind, "mine", target)
    with pytest.raises(adakit.testing.ContractError, match=words):
        adakit.testing.check(kind, "mine")


def test_registering_again_replaces_as_a_notebook_needs(plugins):
    for target in (Unstable, Forgetful):
        adakit.register("loss", "mine", target)
    assert plugins.find("loss", "mine").load() is Forgetful


def test_a_file_is_a_plugin_and_is_named_when_it_fails(cli, plugins, tmp_path):
    lines = "import adakit", "class Bad(adakit.DomainLoss):", " def discriminator(self, judgement): return 1 / 0"
    (file := tmp_path / "mine.py").write_text(
        "\n".join([*lines, "@adakit.hookimpl", "def adakit_losses(register): register('bad', Bad)"])
    )
    message = cli("run", *QUICK_FLAGS, "--plugin", file, "--loss", "bad", "--out", tmp_path / "run", status=1).stderr
    assert "loss 'bad' from" in message and "mine.py, line 3: ZeroDivisionError" in message
    assert "mine.py" not in (tmp_path / "run" / "config.toml").read_text()
    (tmp_path / "broken.py").write_text("import nothing_like_it")
    assert "broken.py failed to load" in cli("list-plugins", "--plugin", tmp_path / "broken.py", status=2).stderr


def test_one_plugins_options_are_shown_with_types_and_defaults(cli):
    (shown,) = json.loads(cli("list-plugins", "adversarial", "--json").stdout)
    assert shown["options"][0] == {"name": "bound", "type": "float | None", "default": None}
    assert (
        "mcc.temperature" in cli("list-plugins", "mcc").stdout
        and "'mcc'" in cli("list-plugins", "mccc", status=2).stderr
    )


def test_the_shell_completes_the_names_of_plugins():
    from click.shell_completion import ShellComplete

    from adakit.cli import main

    assert [each.value for each in ShellComplete(main, {}, "adakit", "").get_completions(["run", "--disc"], "pa")] == [
        "patch"
    ]


def test_a_broken_reader_or_split_point_is_named_and_stops_no_run(plugins, train, caplog):
    adakit.register("dataset", "faulty", lambda request: 1 / 0)
    adakit.register("split_points", "lenet", "nowhere:POINTS")
    assert train()["delivered"]["source"] is not None
    assert "'faulty' from adakit.register failed" in caplog.text and "nowhere" in caplog.text
