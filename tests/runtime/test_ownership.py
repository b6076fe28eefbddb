"""adakit deletes and replaces only what it wrote, and never takes that for data by accident."""

import os
import random
import shutil
from pathlib import Path

import pytest
from samples import QUICK, QUICK_FLAGS, At, content, ctrl_c, masked_folder, noise, read, save

import adakit

# Names that adakit uses, has used, or might take for its own.
LOOKALIKES = [
    "notes.txt", "best.pt", ".lock", ".sweep", ".device0", ".x.partial", f".{'a' * 32}.partial", "facts.sqlite",
    "f" * 64, "features/mine.npy", "checks/list.csv", "state/backup.pt", f"shared/{'0' * 10}/mine.pt",
    "overlays/mine.png",
]  # fmt: skip
TAKEN = ["predictions.csv", "0.png", "overlays/1.png", "model.pt2", "sheet.png", "report.html", "results.md"]


class Foreigners:
    """Somebody else's files."""

    def __init__(self, root, seed):
        self.root, self.random, self.files = root, random.Random(seed), {}

    def add(self, path):
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self.files[path] = self.random.randbytes(20)
            path.write_bytes(self.files[path])

    def scatter(self):
        """Into every folder that holds a file of adakit's, and the folders above it."""
        others = [path for path in self.root.rglob("*") if path.is_file() and path not in self.files]
        for folder in sorted({each for path in others for each in path.parents if each.is_relative_to(self.root)}):
            for name in self.random.sample(LOOKALIKES, 3):
                self.add(folder / name)

    def changed(self):
        return [path for path, stored in self.files.items() if not path.exists() or path.read_bytes() != stored]


@pytest.mark.parametrize("seed", range(2))
def test_no_command_touches_a_foreign_file(cli, classifier, segmenter, day, dusk, streets, tmp_path, monkeypatch, seed):
    (grid := tmp_path / "grid.toml").write_text("seeds = [0]\n")
    (root := tmp_path / "root").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("ADAKIT_CACHE", str(root))
    monkeypatch.setenv("ADAKIT_CACHE_GB", "0.00025")  # little more than one run's features, so that entries are dropped
    foreigners = Foreigners(root, seed)
    for name in ("run/.lock", "run/.x.partial", "sweep/.device0", "features/mine.npy", "checks/facts.sqlite"):
        foreigners.add(root / name)
    settings = QUICK | {"source": day, "target": dusk, "freeze": "pool2", "views": 2, "steps": 4}
    with pytest.raises(KeyboardInterrupt):
        adakit.sweep(grid, "sweep", **settings, callbacks=[At("adversarial", 2, ctrl_c)])
    with pytest.raises(KeyboardInterrupt):
        adakit.run(**settings, out="run", callbacks=[At("adversarial", 2, ctrl_c)])
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items() if key not in QUICK]
    commands = [
        ["resume", "run"],
        ["sweep", grid, "--out", "sweep", *QUICK_FLAGS, *flags, "--steps=4"],
        ["run", *QUICK_FLAGS, *flags, "--set=plain.crop=0.8", "--out", "new/run"],
        ["report", "run"],
        ["predict", classifier, dusk, "--out", "labels"],
        ["predict", segmenter, streets / "images", "--out", "masks"],
        ["predict", segmenter, streets / "images", "--out", "masks", "--overwrite"],
        ["export", classifier, "--out", "exports/model.pt2"],
        ["check", day, "--sheet", "sheet.png"],
        ["new-plugin", "mine"],
        ["cache", "--clear"],
    ]
    for command in commands:
        foreigners.scatter()
        cli(*command)
        assert foreigners.changed() == [], command
    leftovers = [*root.glob("features/*"), *root.rglob("*.pt")]
    assert [path for path in leftovers if path.is_file() and path not in foreigners.files] == []

    for folder in ("labels", "masks", "exports", ".", "run", "sweep"):  # now in the very places of its outputs
        for name in TAKEN:
            (root / folder / name).unlink(missing_ok=True)
            foreigners.add(root / folder / name)
    for command in commands[1:-1]:
        overwrite = ["--overwrite"] if command[0] in ("predict", "export") else []
        cli(*command, *overwrite, status=2)
        assert foreigners.changed() == [], command


def test_a_users_file_among_the_states_outlives_the_run(train, tmp_path):
    state = tmp_path / "run" / "state"
    keep = At("adversarial", 3, lambda: shutil.copy(state / "warm-up.pt", state / "mine.pt"))
    train(out=tmp_path / "run", callbacks=[keep])
    assert os.listdir(state) == ["mine.pt"]
    assert not Path(train()["run"], "state").exists()


@pytest.mark.parametrize("mine", ["ground truth", "corrected", "linked"])
def test_overwrite_spares_masks_that_are_not_predictions(cli, segmenter, tmp_path, mine):
    masks = masked_folder(tmp_path) / "masks"
    command = ["predict", segmenter, tmp_path / "images", "--out", masks, "--overwrite"]
    if mine != "ground truth":
        shutil.rmtree(masks)
        cli(*command)
    if mine == "corrected":
        save(masks / "3.png", noise(shape=(20, 24)) % 3)
    if mine == "linked":
        (masks / "3.png").symlink_to((masks / "3.png").rename(tmp_path / "kept.png"))
    before = {path: path.read_bytes() for path in masks.glob("*.png")}
    assert "only files that it wrote" in cli(*command, status=2).stderr
    assert before == {path: path.read_bytes() for path in masks.glob("*.png")}


@pytest.mark.parametrize("out", ["predicted", "deep/er", "."])
def test_predictions_and_sheets_do_not_come_back_as_images(cli, segmenter, tmp_path, out):
    for number in range(3):
        save(tmp_path / f"{number}.jpg")
    before = content(read(tmp_path, labelled=False)[1])
    cli("check", tmp_path, "--sheet", tmp_path / "sheet.png")
    for _ in range(2):
        assert "for 3 images" in cli("predict", segmenter, tmp_path, "--out", tmp_path / out, "--overwrite").stdout
    assert content(read(tmp_path, labelled=False)[1]) == before


def test_output_that_is_named_itself_is_data(cli, segmenter, streets, tmp_path):
    cli("predict", segmenter, streets / "images", "--out", tmp_path)
    assert len(read(tmp_path / "overlays", labelled=False)[1]) == 6


def test_a_model_is_not_scored_against_its_own_predictions(cli, segmenter, streets, tmp_path):
    shutil.copytree(streets / "images", tmp_path / "images")
    cli("predict", segmenter, tmp_path / "images", "--out", tmp_path / "masks")
    shutil.rmtree(tmp_path / "masks" / "overlays")
    for path in (tmp_path, tmp_path / "images"):
        assert ".adakit-files" in cli("evaluate", segmenter, path, status=2).stderr
    (tmp_path / "masks" / ".adakit-files").unlink()
    assert adakit.load(segmenter).evaluate(tmp_path)["miou"] == 100


def test_a_run_without_a_ledger_still_gets_its_report_again(cli, classifier, tmp_path):
    run = shutil.copytree(classifier, tmp_path / "run", ignore=shutil.ignore_patterns(".*"))
    (run / "report.html").write_text("of an earlier release")
    cli("report", run)
    assert (run / "report.html").read_bytes() == (classifier / "report.html").read_bytes()
