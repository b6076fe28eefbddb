import csv
from collections import Counter
from pathlib import Path

import pytest
from samples import QUICK, QUICK_FLAGS, At, ctrl_c, logged, weights

import adakit
from adakit.workflows.sweep.grid import read_grid

GRID = 'seeds = [0, 1]\n[grid]\nloss = ["confusion", "minimax"]\nadversarial.bound = [0.1, inf]\n'


class Trained(adakit.Callback):
    def __init__(self):
        self.steps = Counter()

    def on_step(self, phase, step, values):
        self.steps[phase] += 1


@pytest.fixture
def sweep(tmp_path, day, dusk):
    def run(text, out="out", **more):
        (tmp_path / "grid.toml").write_text(text)
        return adakit.sweep(
            tmp_path / "grid.toml", tmp_path / out, **QUICK, source=day, target=dusk, target_test=dusk, **more
        )

    return run


def test_cells_share_their_baselines_and_equal_separate_runs(sweep, train, tmp_path):
    summary = sweep(GRID, callbacks=[trained := Trained()])
    assert trained.steps == {"warm-up": 2 * 1, "source_only": 2 * 5, "adversarial": 8 * 5}
    last, alone = (
        {"run": tmp_path / "out" / "runs" / summary.rows[-1].runs[1]},
        train(loss="minimax", seed=1, set="adversarial.bound=inf"),
    )
    assert weights(last) == weights(alone) and all(logged(last, name) == logged(alone, name) for name in trained.steps)
    rows = list(csv.DictReader((tmp_path / "out" / "results.csv").open()))
    assert [row["loss"] for row in rows] == ["confusion"] * 2 + ["minimax"] * 2 and rows[0]["adapted sd"]
    text = (tmp_path / "out" / "results.md").read_text()
    assert (
        "the validators pick" in text and "Best by target labels" in text and (tmp_path / "out" / "scores.svg").exists()
    )


def test_a_stopped_sweep_repeats_no_step_and_gives_the_same_table(sweep):
    first, second, stops = Trained(), Trained(), iter([lambda: None, lambda: None, ctrl_c])
    with pytest.raises(KeyboardInterrupt):
        sweep(GRID, callbacks=[first, At("adversarial", 3, lambda: next(stops)())])
    assert sweep(GRID, callbacks=[second]).table() == sweep(GRID, "whole").table()
    assert first.steps + second.steps == {"warm-up": 2, "source_only": 10, "adversarial": 40}


def test_a_case_can_have_its_own_grid(sweep):
    table = sweep('[[cases]]\nname = "a"\ngrid.lambda = [1, 2]\n[[cases]]\nname = "b"\n').table()
    assert [row[:2] for row in table] == [["case", "lambda"], ["a", "1"], ["a", "2"], ["b", "-"]]


def test_two_devices_take_cells_side_by_side(sweep):
    assert [len(row.runs) for row in sweep("[grid]\nlambda = [0.1, 1]\n", devices=2, device="cpu").rows] == [1, 1]


def test_a_failing_cell_leaves_the_others(cli, tmp_path, day, dusk):
    (tmp_path / "grid.toml").write_text('[[cases]]\nname = "=bad|"\nsplit = "nowhere"\n[[cases]]\nname = "good"\n')
    result = cli(
        "sweep",
        tmp_path / "grid.toml",
        *QUICK_FLAGS,
        "--source",
        day,
        "--target",
        dusk,
        "--out",
        tmp_path / "out",
        status=1,
    )
    assert "pick: good" in result.stdout and "nowhere" in result.stdout and "left" in result.stderr
    assert "'=bad|" in (tmp_path / "out" / "results.csv").read_text()
    assert "=bad\\|" in (tmp_path / "out" / "results.md").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[grid]\nloss = ['confusion', 'confusoin']", "Did you mean"),
        ("[grid]\nlr = 0.1", "list of values"),
        ("[grid]\nlr = []", "0 runs"),
        ("", "is empty"),
        ("[grid]\n" + "".join(f"{key} = {list(range(1, 99))}\n" for key in ("lr", "clip", "lambda")), "1 to 10,000"),
        ("plugin = 'code.py'", "never runs code"),
    ],
)
def test_a_bad_file_is_refused_before_anything_runs(sweep, tmp_path, text, words):
    with pytest.raises(adakit.InputError, match=words):
        sweep(text)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_not_used(sweep, tmp_path):
    with pytest.raises(adakit.InputError, match="not an empty folder"):
        sweep(GRID, out=".")


def test_the_shipped_sweep_files_are_valid():
    for name, cells in (("examples/sweeps/loss_and_weight.toml", 6), ("benchmarks/methods.toml", 12)):
        assert len(read_grid(Path(__file__).parents[2] / name, {}).cells) == cells
