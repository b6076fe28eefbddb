"""Runs every block of commands or Python in the manual, at toy size."""

import functools
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import QUICK_FLAGS, class_folders, save, steering

import adakit
from adakit.plugin.registry import registry

ROOT = Path(__file__).parents[1]
PAGES = sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
FOLDERS = "day dusk dusk_labelled night night_few night_labelled mixed fog new_photos".split()
BRIEF = {"steps": 6, "batch_size": 2, "report": False}
UNTRAINED = {"image_size": "32x32", "pretrained": False}
SMALL_BACKBONES = {None: {"backbone": "lenet"}, "fcn_vgg16": {"set": "fcn_vgg16.fc_width=8"}}
TOY_SWEEP = (
    BRIEF | {"seed": 0, "steps": 3, "backbone": "timm:test_resnet", "split": "stage3", "freeze": "none"} | UNTRAINED
)


def toy(settings):
    if settings.get("model"):
        return settings | BRIEF | {"teacher": "runs/dusk"}
    if settings.get("from_"):
        return settings | BRIEF
    return settings | BRIEF | UNTRAINED | SMALL_BACKBONES.get(settings.get("backbone"), {})


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    for seed, folder in enumerate(FOLDERS):
        class_folders(tmp_path / folder, seed=seed)
    for seed, name in enumerate(("lake", "jungle")):
        steering(tmp_path / name, seed=seed)
        save(tmp_path / f"{'ab'[seed]}.jpg")
    torch.save({"0.weight": torch.eye(3).flip(0)[:, :, None, None], "0.bias": torch.zeros(3)}, "robot.pt")
    (tmp_path / "examples").symlink_to(ROOT / "examples")


@pytest.fixture
def follow(cli, workplace, tmp_path, monkeypatch):
    """pip installs into a folder of the test's own, which stands first on the path."""
    site, run, sweep = tmp_path / "site", adakit.run, adakit.sweep
    monkeypatch.setattr(adakit, "run", lambda *given, **settings: run(*given, **toy(settings)))
    monkeypatch.setattr(adakit, "sweep", lambda *given, **settings: sweep(*given, **settings | TOY_SWEEP))
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    start = functools.partial(subprocess.run, check=True, env=os.environ | {"PYTHONPATH": str(site), "PATH": programs})

    def install(*arguments):
        (project,) = [each for each in arguments if each.startswith(".")]
        offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--upgrade", "--target", site]
        start([sys.executable, "-m", "pip", "install", *offline, project])
        if project.startswith("./"):
            monkeypatch.syspath_prepend(site)
            registry.cache_clear()

    def command(line):
        program, *arguments = shlex.split(line)
        if program == "adakit":
            cli(*arguments)
        elif program == "pip":
            install(*arguments)
        elif program == "pytest":  # the README's own would be these tests again
            start([sys.executable, "-m", "pytest", "-q", *(arguments or ["--version"])])
        elif program == "torchrun":
            start([sys.executable, "-m", "torch.distributed.run", *arguments, *QUICK_FLAGS])
        else:
            start(["bash", "-ec", line])

    def blocks(page):
        notebook = {"__name__": "notebook"}
        for file, language, text in BLOCK.findall((ROOT / page).read_text()):
            if file:
                Path(file).write_text(text)
            elif language == "python":
                exec(text, notebook)
            elif language == "sh":
                for line in re.split(r"\n|&&", text.strip()):
                    command(line)

    yield blocks
    registry.cache_clear()


def test_the_readme(follow, tmp_path):
    for folder in ("adakit", "plugins"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path)
    follow("README.md")
    assert (tmp_path / "dusk.onnx").exists()
    for source, installed in (("adakit", "adakit"), ("plugins", "adakit_plugins")):
        files = [path.relative_to(ROOT / source) for path in (ROOT / source).rglob("*.*") if path.suffix != ".pyc"]
        assert [file for file in files if not (tmp_path / "site" / installed / file).exists()] == []


def test_the_plugin_tutorial(follow, tmp_path):
    follow("docs/plugins.md")
    used = "".join(config.read_text() for config in tmp_path.glob("runs/*/config.toml"))
    assert all(f'"{name}"' in used for name in ("hinge", "squared", "darken", "tags"))


def has_commands(page):
    return any(language in ("sh", "python") for _, language, _ in BLOCK.findall((ROOT / page).read_text()))


@pytest.mark.parametrize("page", [page for page in PAGES if has_commands(page) and page != "docs/plugins.md"])
def test_every_other_page(follow, classifier, page):
    """A block that fails raises, as a command does that ends with another status than 0."""
    if "--out runs/dusk" not in (ROOT / page).read_text():
        shutil.copytree(classifier, "runs/dusk")
    follow(page)
    assert list(Path("runs").glob("*/results.json"))


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "benchmarks/README.md", *PAGES])
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        file = (ROOT / page).parent / path if path else ROOT / page
        assert file.exists(), path
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_api_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]() == (ROOT / "docs/api.md").read_text("utf-8")
