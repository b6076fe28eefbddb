"""Runs every block of the README and of the plugin tutorial, at toy size."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import class_folders

import adakit
from adakit.plugin.registry import registry

ROOT = Path(__file__).parents[1]
TOY = {"steps": 3, "batch_size": 2, "image_size": "32x32", "pretrained": False, "report": False}
SMALL_BACKBONES = {None: {"backbone": "lenet"}, "fcn_vgg16": {"set": "fcn_vgg16.fc_width=8"}}


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """pip installs into a folder of the test's own, which stands first on the path."""
    site, run = tmp_path / "site", adakit.run
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adakit, "run", lambda *a, **k: run(*a, **k | TOY | SMALL_BACKBONES.get(k.get("backbone"), {})))
    python = functools.partial(subprocess.run, check=True, env=os.environ | {"PYTHONPATH": str(site)})

    def command(program, *arguments):
        if program == "adakit":
            cli(*arguments)
        elif program == "pytest":  # the README's own would be these tests again
            python([sys.executable, "-m", "pytest", "-q", *(arguments or ["--version"])])
        else:
            assert (program, arguments[0]) == ("pip", "install")
            (project,) = [each for each in arguments if each.startswith(".")]
            offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--upgrade", "--target", site]
            python([sys.executable, "-m", "pip", "install", *offline, project])
            if project.startswith("./"):
                monkeypatch.syspath_prepend(site)
                registry.cache_clear()

    def blocks(page):
        found = re.findall(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        for file, language, text in found:
            if file:
                Path(file).write_text(text)
            elif language == "python":
                exec(text, {"__name__": "notebook"})
            else:
                for line in re.split(r"\n|&&", text.strip()):
                    command(*shlex.split(line))

    yield blocks
    registry.cache_clear()


def test_the_readme(follow, tmp_path):
    for folder in ("adakit", "plugins"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    for seed, folder in enumerate(("day", "dusk", "dusk_labelled", "new_photos")):
        class_folders(tmp_path / folder, seed=seed)
    follow("README.md")
    assert (tmp_path / "predictions" / "predictions.csv").exists() and (tmp_path / "dusk.onnx").exists()
    for source, installed in (("adakit", "adakit"), ("plugins", "adakit_plugins")):
        files = [path.relative_to(ROOT / source) for path in (ROOT / source).rglob("*.*") if path.suffix != ".pyc"]
        assert [file for file in files if not (tmp_path / "site" / installed / file).exists()] == []


def test_the_plugin_tutorial(follow, tmp_path):
    follow("docs/plugins.md")
    used = "".join(config.read_text() for config in tmp_path.glob("runs/*/config.toml"))
    assert all(f'"{name}"' in used for name in ("hinge", "squared", "darken"))
