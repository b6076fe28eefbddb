import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import adakit
from adakit.plugin.registry import HOOKS

ROOT = Path(__file__).parents[2]


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((file, node.module, alias.name) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)


def test_plugins_use_only_public_names_and_the_core_no_plugins():
    for file, module, name in imports("plugins"):
        assert not module.startswith("adakit."), file
        assert module != "adakit" or name in (None, *adakit.__all__), file
    assert not [file for file, module, _ in imports("adakit") if module.startswith(("adakit_plugins", "plugins"))]


def loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "adakit", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["list-plugins"], ["run", "--help"]])
def test_listing_and_help_do_not_import_torch(arguments):
    loaded = loaded_by(*arguments)
    assert "click" in loaded and not loaded & {"torch", "numpy", "pydantic"}


def test_looking_at_data_or_a_finished_run_does_not_import_torch(classifier, streets, tmp_path):
    for arguments in (
        ("check", streets, "--sheet", tmp_path / "a.png"),
        ("report", classifier),
        ("resume", classifier),
    ):
        loaded = loaded_by(*arguments)
        assert "click" in loaded and "torch" not in loaded, arguments


def test_every_built_in_loads(plugins):
    assert all(plugin.load() is not None and plugin.summary for plugin in plugins.plugins)
    assert {plugin.kind for plugin in plugins.plugins} >= set(HOOKS)


def test_third_parties_are_found_and_a_broken_one_stops_nothing(tmp_path):
    modules = {
        "good": "import adakit\n@adakit.hookimpl\ndef adakit_losses(register): register('hinge', 'x:y', 'Mine')",
        "broken": "raise ImportError('needs a compiler')",
        "quitter": "raise SystemExit('gives up')",
        "misspelt": "import adakit\n@adakit.hookimpl\ndef adakit_loses(register): pass",
    }
    for name, source in modules.items():
        (tmp_path / f"{name}_plugin.py").write_text(source)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[adakit]\n{name} = {name}_plugin\n")
    command = [sys.executable, "-m", "adakit", "list-plugins", "--json"]
    rows = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}))
    assert {"kind": "loss", "name": "hinge", "summary": "Mine", "provider": "good"} in rows
    assert any(row["name"] == "confusion" for row in rows)
    failed = {row["provider"]: row["summary"] for row in rows if row["kind"] == "failed"}
    assert "needs a compiler" in failed["broken"] and "adakit_loses" in failed["misspelt"] and "quitter" in failed


def test_a_plugin_trains_with_its_options_and_split_point(plugins, train):
    seen = []

    class Hinge(adakit.DomainLoss):
        def __init__(self, margin=1.0):
            self.margin = margin

        def discriminator(self, judgement):
            seen.append((self.margin, judgement.source_features.shape[1:]))
            return torch.relu(self.margin - judgement.source).mean() + torch.relu(self.margin + judgement.target).mean()

        def encoder(self, judgement):
            return judgement.source.mean() - judgement.target.mean()

    class Mine:
        @adakit.hookimpl
        def adakit_losses(self, register):
            register("hinge", Hinge)

        @adakit.hookimpl
        def adakit_split_points(self, register):
            register("lenet", {"early": "conv1"})

    plugins.add(Mine(), "mine")
    train(loss="hinge", split="early", set=["hinge.margin=2"])
    assert set(seen) == {(2.0, (20, 12, 12))}


def test_two_plugins_with_one_name_are_both_named(plugins, train):
    class Twin:
        @adakit.hookimpl
        def adakit_losses(self, register):
            register("confusion", object)

    plugins.add(Twin(), "other-package")
    with pytest.raises(adakit.InputError, match="both adakit and other-package"):
        train()
