import functools
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from samples import QUICK_FLAGS, RESNET, At, logged, weights

import adakit
from adakit.runtime.devices import can_compile
from adakit.training import monitor

# No dropout or augmentation, whose draws depend on how the batch is shared out.
PLAIN_NETWORK = """
import adakit
from adakit.plugin.templates.backbone import component

@adakit.hookimpl
def adakit_backbones(register):
    register("small", component)
"""
LONE_VALIDATOR = """
@adakit.hookimpl
def adakit_validators(register):
    register("lone", lambda evidence: len(adakit.joint(evidence.probabilities[:3])))
"""


@pytest.fixture
def small(tmp_path, plugins):
    (tmp_path / "small.py").write_text(PLAIN_NETWORK)
    return {"plugin": tmp_path / "small.py", "backbone": "small", "augment": "none", "disc": "mlp", "batch_size": 8}


def assert_same_steps(first, second, tolerance=2e-3):
    for phase in ("warm-up", "source_only", first["adapted"]["candidate"]):
        for one, other in zip(logged(first, phase), logged(second, phase), strict=True):
            assert one == pytest.approx(other, rel=tolerance, abs=1e-4)


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_two_processes_take_the_steps_of_one_with_the_joint_batch(train, small, streets, dusk, task):
    """The log holds every loss and the norm of each part's gradient, and each step builds on the last."""
    settings = small | {"extra": "minibatch", "target_test": dusk, "warmup_steps": 2}
    settings |= {"method": ["adversarial", "mcc", "mmd", "entropy", "self_training"]}
    settings |= {"set": ["self_training.mask=0", "self_training.mix=false", "adversarial.bound=0.01"]}
    if task == "segmentation":
        settings |= {"source": streets, "target": streets, "target_test": streets, "freeze": "early", "views": 1}
        settings |= {"method": ["adversarial", "self_training"]}
    two, one = train(**settings, devices=2), train(**settings)
    assert_same_steps(two, one)
    assert two["adapted"] == pytest.approx(one["adapted"], abs=0.5)


def test_a_run_resumes_after_one_of_its_processes_is_killed(train, tmp_path):
    def kill_the_other():
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        (worker,) = [pid for pid in children if b"adakit" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        os.kill(int(worker), signal.SIGKILL)

    settings = {"devices": 2, "checkpoint_seconds": 0, "steps": 8, "method": "self_training"}
    with pytest.raises(adakit.RunError, match="adakit resume"):
        train(**settings, out=tmp_path / "killed", callbacks=[At("self_training", 4, kill_the_other)])
    resumed, whole = adakit.resume(tmp_path / "killed"), train(**settings)
    assert weights(resumed) == weights(whole) and logged(resumed, "self_training") == logged(whole, "self_training")


def test_torchrun_starts_one_run(tmp_path, day, dusk):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    flags = [*QUICK_FLAGS, "--source", day, "--target", dusk, "--device", "cpu", "--out", tmp_path]
    done = subprocess.run([*launcher, "-m", "adakit", "run", *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The run is in") == 1 and adakit.load(tmp_path).classes


def test_accumulating_gives_the_whole_batchs_steps(train, small, tmp_path):
    start = adakit.load(train(**small)["run"]).network
    torch.save(start.state_dict(), tmp_path / "start.pt")  # pretrained layers keep their BatchNorm statistics
    settings = small | {"weights": tmp_path / "start.pt", "set": "adversarial.bound=inf"}
    whole, parts = train(**settings), train(**settings, accumulate=2)
    for one, other in zip(logged(whole, "adversarial"), logged(parts, "adversarial"), strict=True):
        assert one | {"gradient_ratio": 0} == pytest.approx(other | {"gradient_ratio": 0}, rel=2e-3)
    with pytest.raises(adakit.InputError, match="multiple"):
        train(accumulate=3)


def test_bf16_follows_fp32_closely_but_not_exactly(train):
    full, half = (logged(train(**RESNET, precision=name), "adversarial")[0]["task"] for name in ("fp32", "bf16"))
    assert full != half and half == pytest.approx(full, rel=0.1)


def test_compiling_changes_no_step(train, small, monkeypatch):
    graphs, real = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: real(f, backend=lambda graph, _: graphs.append(graph) or graph))
    assert_same_steps(train(**small, compile=True), train(**small))
    assert len(graphs) > 1  # the first only tries the compiler


def test_reading_the_log_in_arrears_changes_nothing(train, monkeypatch):
    def as_on_a_gpu(self, step, names, values, sound, callback):
        self.pending.append((step, names, values, sound))

    prompt = train(checkpoint_seconds=0)
    monkeypatch.setattr(monitor.StepMonitor, "after_step", as_on_a_gpu)
    assert (
        logged(train(), "adversarial")
        == logged(train(checkpoint_seconds=0), "adversarial")
        == logged(prompt, "adversarial")
    )


def test_running_out_of_memory_says_what_to_lower(train):
    def exhaust():
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with pytest.raises(adakit.RunError, match="--accumulate"):
        train(callbacks=[At("warm-up", 0, exhaust)])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_learns_as_the_cpu_does(train, dusk, compiled):
    results = train(device="cuda", compile=compiled, method="auto", steps=60, target_test=dusk, report=True)
    assert results["delivered"]["target"] == adakit.load(results["run"], "cpu").evaluate(dusk)["accuracy"] == 100


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("engine", ["torch", "torch-bf16"])
@pytest.mark.parametrize("backbone", ["timm:test_vit", "timm:test_resnet"])
def test_a_gpu_runs_the_engines(train, dusk, caplog, engine, backbone):
    network = {"backbone": backbone, "pretrained": False, "image_size": "64x64", "freeze": "trunk", "split": "neck"}
    results = train(**network, device="cuda", engine=engine, steps=60, target_test=dusk)
    there, here = adakit.load(results["run"], "cuda", engine=engine), adakit.load(results["run"], "cpu", engine="plain")
    assert there.evaluate(dusk)["accuracy"] == pytest.approx(here.evaluate(dusk)["accuracy"], abs=6)
    assert "cannot run this model" not in caplog.text


def test_two_processes_meet_in_a_folder_with_a_space_and_one_validates_alone(train, small, tmp_path, monkeypatch):
    """The validator asks for the joint batch, which the other process would never add to."""
    (tmp_path / "my temp%20#").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "my temp%20#"))
    (tmp_path / "small.py").write_text(PLAIN_NETWORK + LONE_VALIDATOR)
    environment = dict(os.environ)
    results = train(**small, devices=2, validator="lone", steps=2)
    assert results["candidates"]["source_only"]["validators"] == {"lone": 3} and dict(os.environ) == environment


def test_without_a_compiler_the_default_trains_anyway_and_the_flag_is_refused(train, monkeypatch):
    def no_compiler(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=no_compiler))
    assert not can_compile(torch.device("cpu"), required=False)
    with pytest.raises(adakit.InputError, match="--compile does not work"):
        train(compile=True)
