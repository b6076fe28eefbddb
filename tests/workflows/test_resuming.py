import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from samples import QUICK, QUICK_FLAGS, At, class_folders, ctrl_c, save, weights

import adakit
from adakit.store.snapshots import Snapshots

STATEFUL = {
    "backbone": "timm:test_resnet", "pretrained": False, "image_size": "32x32", "steps": 8, "warmup_steps": 3,
    "extra": ["spectral_norm", "noise"], "augment": "appearance",
}  # fmt: skip


def crash():
    raise MemoryError


def log_of(results):
    return Path(results["run"], "metrics.jsonl").read_text()


def test_a_run_stopped_in_every_phase_ends_with_the_same_weights_and_log(train, tmp_path):
    out = tmp_path / "stopped"
    with pytest.raises(KeyboardInterrupt):
        train(**STATEFUL, out=out, callbacks=[At("warm-up", 1, ctrl_c)])
    with pytest.raises(adakit.InputError, match="adakit resume"):
        adakit.load(out)
    for stop in (At("source_only", 7, ctrl_c), At("adversarial", 4, ctrl_c), At("adversarial", 6, crash)):
        with pytest.raises((KeyboardInterrupt, MemoryError)):
            adakit.resume(out, callbacks=[stop])
    resumed, whole = adakit.resume(out.rename(tmp_path / "moved")), train(**STATEFUL)
    assert weights(resumed) == weights(whole) and log_of(resumed) == log_of(whole)
    assert adakit.resume(tmp_path / "moved") == resumed


def test_sigterm_saves_and_sigkill_loses_nothing(cli, train, tmp_path, day, dusk):
    out, command = tmp_path / "killed", [sys.executable, "-m", "adakit"]
    flags = [
        *QUICK_FLAGS,
        "--steps",
        "80",
        "--checkpoint-seconds",
        "0",
        "--source",
        day,
        "--target",
        dusk,
        "--out",
        out,
    ]
    for arguments, number, status in ((["run", *flags], signal.SIGTERM, 130), (["resume", out], signal.SIGKILL, -9)):
        log = out / "metrics.jsonl"
        length = log.stat().st_size if log.exists() else 0
        process = subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True)
        while process.poll() is None and not (log.exists() and log.stat().st_size > length + 300):
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        assert "Another process" in cli("resume", out, status=2).stderr
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == status
    assert weights(adakit.resume(out)) == weights(train(steps=80))


def test_an_existing_folder_is_never_written_over(cli, classifier, day):
    for out in (classifier, day, classifier / "results.json"):
        before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
        assert "--out" in cli("run", *QUICK_FLAGS, "--out", out, status=2).stderr
        assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_full_disk_leaves_the_last_checkpoint(train, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fill = At("adversarial", 4, lambda: monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(adakit.RunError, match="No space left"):
        train(out=tmp_path / "full", checkpoint_seconds=0, callbacks=[fill])
    monkeypatch.undo()
    assert Snapshots(tmp_path / "full" / "state").load("checkpoint")["step"] == 4
    assert not list(tmp_path.rglob("*.partial"))
    assert weights(adakit.resume(tmp_path / "full")) == weights(train())


def test_resuming_on_changed_data_is_refused(train, tmp_path):
    source = class_folders(tmp_path / "source")
    with pytest.raises(KeyboardInterrupt):
        train(source=source, out=tmp_path / "run", callbacks=[At("adversarial", 3, ctrl_c)])
    save(source / "red" / "new.png")
    with pytest.raises(adakit.InputError, match="source has changed"):
        adakit.resume(tmp_path / "run")


@pytest.fixture
def poison(plugins):
    """An augmentation and a method that give NaN on chosen calls."""

    class Images:
        calls = 0

        def __call__(self, images, masks):
            self.calls += 1
            return images * (torch.nan if self.calls % 4 == 2 else 1), masks

    class Term(adakit.Method):
        def __init__(self, context):
            super().__init__()

        def forward(self, step):
            return {"wild": step.target_features.mean() * (torch.nan if step.progress > 0.1 else 1)}

    class Plugin:
        @adakit.hookimpl
        def adakit_augmentations(self, register):
            register("poison", Images)

        @adakit.hookimpl
        def adakit_methods(self, register):
            register("poison", Term)

    plugins.add(Plugin(), "test")


def test_an_occasional_bad_step_reaches_no_weight_or_statistic(train, poison):
    results = train(**STATEFUL | {"augment": "poison"})
    assert any(json.loads(line).get("skipped") for line in log_of(results).splitlines())
    assert all(tensor.isfinite().all() for tensor in adakit.load(results["run"]).network.state_dict().values())


def test_lasting_divergence_names_the_term_and_keeps_the_last_good_state(cli, poison, tmp_path, day, dusk):
    flags = ["--method", "poison", "--steps", 30, "--source", day, "--target", dusk, "--out", tmp_path]
    message = cli("run", *QUICK_FLAGS, *flags, status=1).stderr
    assert "'wild'" in message and "--lr" in message and not (tmp_path / "model.safetensors").exists()
    saved = Snapshots(tmp_path / "state").load("checkpoint")["network"]
    assert all(tensor.isfinite().all() for tensor in saved.values())


@pytest.mark.parametrize("lr", [1e12, 1e38])
def test_an_absurd_learning_rate_delivers_no_model(train, tmp_path, lr):
    with pytest.raises(adakit.RunError, match="diverged"):
        train(lr=lr, steps=QUICK["steps"], out=tmp_path / "run")
    assert not (tmp_path / "run" / "model.safetensors").exists()


def test_a_candidate_whose_layers_have_changed_starts_again(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(set="global.layers=0", out=tmp_path / "run", callbacks=[At("adversarial", 3, ctrl_c)])
    config = tmp_path / "run" / "config.toml"
    config.write_text(config.read_text().replace('"global.layers" = "0"', ""))  # as if the default had changed
    resumed, whole = adakit.resume(tmp_path / "run"), train()
    assert weights(resumed) == weights(whole) and log_of(resumed) == log_of(whole)


def test_a_stopped_run_keeps_its_backbones_revision(train, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.setattr("adakit_plugins.backbones.timm_models.REVISION", 1)
        train(**STATEFUL, out=tmp_path / "run", callbacks=[At("adversarial", 4, ctrl_c)])
    config = tmp_path / "run" / "config.toml"
    config.write_text(config.read_text().replace("backbone = 1\n", ""))  # the first release wrote none
    assert len(adakit.load(adakit.resume(tmp_path / "run")["run"]).network.head) == 3
