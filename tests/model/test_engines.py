"""Every engine computes what torch does, and the right one is chosen."""

import logging
import os
import pickle
import shutil
import subprocess
import sys

import pytest
import timm
import torch
from samples import RESNET, weights
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import adakit
import adakit.testing
from adakit.engines.runner import Runner
from adakit.model.operations import count_operations
from adakit.model.weights import weights_key
from adakit_plugins.engines.folding import folded
from adakit_plugins.engines.transformers import LeanBlock

BUILT_IN = ["torch", "torch-bf16", "onnxruntime", "openvino"]
TINY_DINO = {"img_size": 28, "depth": 2, "embed_dim": 48, "init_values": 0.5, "num_classes": 0}


def transformer(**options):
    torch.manual_seed(0)
    return timm.create_model("vit_small_patch14_dinov2", **TINY_DINO | options).eval()


def runner(network, engine, size=28, **options):
    return Runner(network, lambda out: out if isinstance(out, list) else [out], images(2, size), engine, **options)


def images(count, size=28):
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(count))


def engine_of(setup_seconds=0.0, speedup=1e6, reduced=False, change=lambda output: output, prepared=None):
    class Made(adakit.Engine):
        def forecast(self, work):
            return adakit.Forecast(setup_seconds, speedup, reduced)

        def prepare(self, work):
            if prepared is not None:
                prepared.append(work)
            return lambda batch: [change(output) for output in work.network(batch)]

    return Made


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_engines_keep_the_contract(name):
    adakit.testing.check("engine", name)


@pytest.mark.parametrize("name", ["torch", "torch-bf16"])
@pytest.mark.parametrize(
    "options", [{}, {"global_pool": "avg"}, {"features_only": True, "out_indices": (0, 1)}, {"qk_norm": True}], ids=str
)
def test_a_rewritten_transformer_gives_the_same_outputs(name, options):
    network = transformer(**options)
    before, fast = (weights_key(network), repr(network)), runner(network, name)
    for count in (3, 1):
        tolerance = 0.1 if fast.reduced else 1e-4
        torch.testing.assert_close(fast(images(count)), list(fast.plain(images(count))), atol=tolerance, rtol=0)
    assert fast.engine == name and (weights_key(network), repr(network)) == before


def test_the_default_backbones_blocks_are_rewritten_and_the_last_keeps_one_token(monkeypatch):
    fast, kept, forward = runner(transformer(), "torch"), [], LeanBlock.forward
    fast(images(1))
    monkeypatch.setattr(LeanBlock, "forward", lambda block, x: kept.append(block.first_token_only) or forward(block, x))
    fast(images(1))
    assert kept == [False, True]


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_folding_removes_batchnorm_and_keeps_the_output(name):
    model, batch = timm.create_model(name), images(4, 32)
    model(batch)
    fast = folded(model.eval(), batch[:1])
    assert not any(isinstance(module, nn.BatchNorm2d) for module in fast.modules())
    torch.testing.assert_close(fast(batch), model(batch), atol=1e-4, rtol=1e-4)


def test_a_convolution_with_a_second_user_is_not_folded():
    class Forked(nn.Sequential):
        def forward(self, images):
            features = self[0](images)
            return self[1](features) + features

    model = Forked(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)).eval()
    model[1].running_mean += 1
    assert folded(model, torch.randn(1, 3, 4, 4)) is model


def test_operations_are_counted_as_torch_does():
    model = timm.create_model("test_resnet").eval()
    with FlopCounterMode(display=False) as counter:
        model(images(1, 32))
    assert count_operations(model, images(1, 32)).total == counter.get_total_flops()


def test_a_setup_is_paid_only_where_the_work_repays_it(plugins):
    prepared = []
    adakit.register("engine", "costly", engine_of(setup_seconds=30, prepared=prepared))
    fast = runner(transformer(), "auto")
    fast.expect(20)
    fast(images(2))
    assert fast.engine == "plain" and not prepared
    for count in (10**9, 1):  # once it is set up, it stays the fastest
        fast.expect(count)
        fast(images(2))
        assert fast.engine == "costly" and len(prepared) == 1


def test_full_precision_rules_out_reduced_engines(plugins):
    adakit.register("engine", "rough", engine_of(reduced=True))
    exact, free = (runner(transformer(), "auto", full_precision=full) for full in (True, False))
    exact.expect(10**9), free.expect(10**9)
    assert free.engine == "rough" and not exact.reduced
    with pytest.raises(adakit.InputError, match="--precision fp32"):
        runner(transformer(), "rough", full_precision=True)


@pytest.mark.parametrize(
    "change", [lambda x: 1.01 * x, lambda x: x[:, :1], lambda x: x * torch.nan, lambda x: x.no_such_thing]
)
def test_an_engine_that_is_wrong_or_fails_gives_way_to_torch(plugins, caplog, change):
    adakit.register("engine", "faulty", engine_of(change=change))
    network = transformer()
    with caplog.at_level(logging.WARNING, "adakit"):
        assert torch.equal(runner(network, "faulty")(images(3))[0], network(images(3)))
    assert "faulty cannot run this model" in caplog.text


def test_a_conversion_is_made_once_for_each_set_of_weights(monkeypatch, tmp_path):
    monkeypatch.setenv("ADAKIT_CACHE", str(tmp_path))
    network = nn.Conv2d(3, 2, 1)
    first = adakit.as_onnx(runner(network, "plain").work)
    with monkeypatch.context() as patched:
        patched.setattr(torch.onnx, "export", None)
        assert adakit.as_onnx(runner(network, "plain").work) == first
    network.bias.data += 1
    assert adakit.as_onnx(runner(network, "plain").work) != first


def test_a_run_and_its_model_use_the_named_engine(plugins, train, cli, dusk, tmp_path):
    prepared = []
    adakit.register("engine", "mine", engine_of(prepared=prepared))
    results = train(**RESNET, freeze="stage2", engine="mine", target_test=dusk)
    assert len(prepared) == 1
    cli("predict", results["run"], dusk, "--out", tmp_path / "out", "--engine", "mine")
    cli("evaluate", results["run"], dusk, "--engine", "mine")
    assert len(prepared) == 3
    assert "Did you mean 'torch'" in cli("evaluate", results["run"], dusk, "--engine", "troch", status=2).stderr


def test_features_in_bf16_are_cached_apart_and_change_with_no_cache(train, streets, tmp_path, monkeypatch):
    monkeypatch.setenv("ADAKIT_CACHE", str(tmp_path / "cache"))
    settings = RESNET | {"source": streets, "target": streets, "freeze": "stage2", "views": 2, "device": "cpu"}
    exact, rough, warm = (weights(train(**settings, engine=name)) for name in ("torch", "torch-bf16", "torch-bf16"))
    shutil.rmtree(tmp_path / "cache")
    assert exact != rough == warm == weights(train(**settings, engine="torch-bf16"))


def test_a_long_stream_moves_to_a_faster_engine(plugins, classifier, dusk):
    prepared = []
    adakit.register("engine", "later", engine_of(setup_seconds=1e-3, prepared=prepared))
    model, files = adakit.load(classifier, "cpu"), sorted(dusk.rglob("*.png"))
    model.predict(files[0])
    assert not prepared
    assert len(list(model.stream(file for file in files * 60))) == 60 * len(files) and len(prepared) == 1


def test_a_model_on_an_engine_can_be_pickled(classifier, dusk):
    model, files = adakit.load(classifier, "cpu", engine="torch-bf16"), sorted(dusk.rglob("*.png"))
    expected = model.predict(files)
    assert pickle.loads(pickle.dumps(model)).predict(files) == expected


def test_the_libraries_load_without_their_telemetry_and_leave_no_trace():
    script = """
import os, sys, adakit
from adakit_plugins.engines.converted import _import_openvino
class Spy:
    def find_spec(self, name, *_):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, Spy())
adakit.import_onnxruntime(), _import_openvino()
assert "ORT_DISABLE_TELEMETRY" not in os.environ
assert not [name for name in sys.modules if name.startswith(("openvino_telemetry", "openvino.tools.ovc"))]
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
