"""A call to adakit and the program that makes it do not change each other."""

import contextlib
import os
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from model.test_kernels import OURS, case
from samples import QUICK, At, noise, weights
from torch import nn

import adakit
from adakit.kernels import winograd
from adakit.runtime import devices
from adakit.runtime.tf32 import default_tf32

backends = torch.backends
TF32_SETTERS = {
    "older matmul": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "older cudnn": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "newer root": lambda: setattr(backends, "fp32_precision", "ieee"),
    "newer matmul": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "newer conv": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "newer bf16": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
}


def flags():
    """Reading an older flag raises where a newer one disagrees, which must stay so too."""
    nodes = (backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.conv, backends.mkldnn.conv)
    found = [node.fp32_precision for node in nodes]
    for read in (lambda: backends.cuda.matmul.allow_tf32, lambda: backends.cudnn.allow_tf32):
        with contextlib.suppress(RuntimeError):
            found.append(read())
    with contextlib.suppress(RuntimeError):
        found.append(torch.get_float32_matmul_precision())
    return [*found, backends.cudnn.deterministic, backends.cudnn.benchmark]


def process_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
    defaults = torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads(), np.geterr()
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return generators, modes, defaults, flags(), list(warnings.filters), environment


@contextlib.contextmanager
def with_tf32(*names):
    with default_tf32():
        for name in names:
            TF32_SETTERS[name]()
        yield


@contextlib.contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


HOSTS = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "older TF32 flags": lambda: with_tf32("older cudnn", "medium"),
    "newer TF32 flags": lambda: with_tf32("newer matmul", "newer conv", "newer bf16"),
    "warnings as errors": lambda: warnings.catch_warnings(action="error"),
    "float64 by default": doubles,
    "another default device": lambda: torch.device("meta"),
}


@pytest.fixture(scope="module")
def every_call(day, dusk, tmp_path_factory):
    with torch.random.fork_rng([]):
        model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 2))
        images = torch.randn(8, 1, 4, 4)
    source = list(zip(images, [0, 1] * 4, strict=True))

    def call(out=None):
        results = adakit.run(**QUICK | {"steps": 3}, source=day, target=dusk, out=out or tmp_path_factory.mktemp("run"))
        loaded = adakit.load(results["run"])
        adapted = adakit.adapt(model, source, images, "1", steps=3, batch_size=4)
        assert not any(weight.is_inference() for weight in [*adapted.parameters(), *loaded.network.parameters()])
        adapted_weights = [each.tolist() for each in adapted.state_dict().values()]
        return weights(results), loaded.predict([noise(0), noise(1)]), loaded.evaluate(dusk), adapted_weights

    return call


@pytest.fixture(scope="module")
def undisturbed(every_call):
    return every_call()


@pytest.mark.parametrize("host", HOSTS)
def test_the_callers_modes_change_no_result_and_stay_as_they_were(every_call, undisturbed, host):
    with HOSTS[host]():
        before = process_state()
        assert every_call() == undisturbed
        assert process_state() == before


def test_two_threads_get_the_results_of_one(every_call, undisturbed, tmp_path):
    before = process_state()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(every_call, [tmp_path / "a", tmp_path / "b"])) == [undisturbed] * 2
    assert process_state() == before


def test_a_failed_run_also_leaves_the_process_as_it_was(train):
    def fail():
        warnings.simplefilter("ignore")
        raise KeyError

    with torch.no_grad(), with_tf32("newer root"):
        before = process_state()
        with pytest.raises(KeyError):
            train(callbacks=[At("warm-up", 0, fail)])
        assert process_state() == before


@pytest.mark.parametrize("first", TF32_SETTERS)
def test_any_two_ways_to_set_tf32_come_back_after_a_gpus_fast_kernels(first):
    for second in TF32_SETTERS:
        with with_tf32(first, second):
            before = flags()
            with default_tf32(), devices._cuda_kernels(fast=True):
                assert backends.cuda.matmul.allow_tf32 and backends.cudnn.allow_tf32 and backends.cudnn.benchmark
            assert flags() == before


def test_a_caller_who_wants_deterministic_kernels_keeps_them(monkeypatch):
    monkeypatch.setattr(backends.cudnn, "deterministic", True)
    with default_tf32(), devices._cuda_kernels(fast=True):
        assert backends.cudnn.deterministic and not backends.cudnn.benchmark


def test_the_callers_code_between_streamed_predictions_keeps_its_modes(classifier):
    def images():
        assert torch.is_autocast_enabled("cpu")
        yield noise()

    with torch.autocast("cpu"):
        modes = [torch.is_autocast_enabled("cpu") for _ in adakit.load(classifier).stream(images())]
    assert modes == [True]


def test_only_the_adapted_model_gets_the_faster_convolutions(monkeypatch):
    monkeypatch.setattr(backends.cpu, "get_cpu_capability", lambda: "AVX2")
    layer, maps = case(*OURS["tiles with ragged edges"])
    model = nn.Sequential(layer, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(layer.out_channels, 2))
    expected, seen, calls, convolve = layer(maps), [], [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *operands: calls.append(1) or convolve(*operands))

    def convolve_here_and_in_another_thread():
        with ThreadPoolExecutor(1) as pool:
            seen.extend([layer(maps), pool.submit(layer, maps).result()])

    class ChannelsLast(nn.Module):
        def forward(self, images):
            return images.contiguous(memory_format=torch.channels_last)

    images, watching = maps.detach(), At("adversarial", 0, convolve_here_and_in_another_thread)
    source, settings = [(image, 0) for image in images], {"steps": 1, "batch_size": 4, "callbacks": [watching]}
    adapted = adakit.adapt(nn.Sequential(ChannelsLast(), *model), source, images, "1", **settings)
    assert [torch.equal(each, expected) for each in seen] == [True, True]
    while_adapting = len(calls)
    adapted(maps)
    assert len(calls) == while_adapting > 0


def test_a_model_in_another_thread_works_while_a_network_is_traced():
    other, outputs = nn.Linear(2, 2), []

    class Traced(nn.Sequential):
        def forward(self, inputs):
            thread = threading.Thread(target=lambda: outputs.append(other(torch.ones(2))))
            thread.start()
            thread.join()
            return super().forward(inputs)

    adakit.split(Traced(nn.Linear(2, 2), nn.Linear(2, 2)), "0", torch.ones(2, 2))
    assert outputs and all(torch.equal(each, other(torch.ones(2))) for each in outputs)


FIRST_CALL = """
import gc, os, resource, sys, warnings
import torch

def state():
    tunables = [os.environ.get("GLIBC_TUNABLES")]
    return list(warnings.filters), tunables, gc.get_threshold(), torch.get_rng_state().tolist()

def resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 1e6

before = state()
with torch.inference_mode():
    import adakit
    results = adakit.run(**{settings})
    adakit.load(results["run"]).predict(torch.ones(3, 8, 8))
for earlier, now in zip(before, state()):
    assert now == earlier, set(now) ^ set(earlier)
block = torch.ones(100_000_000, dtype=torch.uint8)
with_block = resident_megabytes()
del block
assert with_block - resident_megabytes() > 90, "the allocator keeps what is freed"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_first_call_with_all_its_imports_leaves_the_process_as_it_was(day, dusk, tmp_path):
    settings = QUICK | {"source": str(day), "target": str(dusk), "out": str(tmp_path)}
    script = FIRST_CALL.format(settings=settings)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
