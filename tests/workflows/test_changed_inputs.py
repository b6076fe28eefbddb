"""Runs and sweeps know their inputs by content, wherever those are."""

import shutil

import pytest
import torch
from samples import QUICK, At, class_folders, ctrl_c, save, weights

import adakit


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    for seed, name in enumerate(("source", "target", "test")):
        class_folders(root / "data" / name, seed=seed, count=4)
    (root / "grid.toml").write_text("source = 'data/source'\ntarget = 'data/target'\ntarget_test = 'data/test'\n")
    return root


def sweep(project, **settings):
    (row,) = adakit.sweep(project / "grid.toml", project / "sweep", **QUICK | {"steps": 3}, **settings).rows
    return row


def test_a_sweep_runs_again_when_its_inputs_change(project, classifier):
    start, state = project / "start.pt", adakit.load(classifier).network.state_dict()
    torch.save(state, start)
    changes = [
        lambda: save(project / "data/source/red/0.png"),
        lambda: (project / "data/test/red/0.png").rename(project / "data/test/blue/9.png"),
        lambda: torch.save({name: tensor / 2 for name, tensor in state.items()}, start),
    ]
    runs = sweep(project, weights=start).runs
    for change in changes:
        change()
        runs += sweep(project, weights=start).runs
    assert len(set(runs)) == 4 and sweep(project, weights=start).runs == runs[-1:]


def test_a_stopped_sweep_goes_on_after_a_move(project, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep(project, callbacks=[At("adversarial", 1, ctrl_c)])
    moved = project.rename(tmp_path / "moved")
    assert sweep(moved).runs == [path.name for path in (moved / "sweep" / "runs").iterdir()]
    table = (moved / "sweep" / "results.csv").read_text()
    shutil.rmtree(moved / "data")
    with pytest.raises(adakit.InputError, match="does not exist"):
        sweep(moved)
    assert (moved / "sweep" / "results.csv").read_text() == table


def test_a_stopped_run_resumes_where_it_has_moved_with_its_data(project, tmp_path):
    whole = weights(adakit.run(project / "grid.toml", **QUICK, out=tmp_path / "whole"))
    with pytest.raises(KeyboardInterrupt):
        adakit.run(project / "grid.toml", **QUICK, out=project / "runs/a", callbacks=[At("adversarial", 3, ctrl_c)])
    moved = shutil.move(project, tmp_path / "else" / "where")
    other = shutil.copytree(moved, tmp_path / "other")
    save(other / "data/source/red/0.png")
    with pytest.raises(adakit.InputError, match="source has changed"):
        adakit.resume(other / "runs/a")
    assert weights(adakit.resume(moved / "runs/a")) == whole
