import itertools
import os

import pytest
import torch
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from samples import QUICK, class_folders, masked_folder

import adakit
from adakit.cli import main
from adakit.plugin.registry import registry

settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Tests run side by side, and the processes that they start must compute as they do.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
torch.set_num_threads(1)
if not os.environ.get("ADAKIT_TEST_GPU"):  # most tests compare bit for bit, which only a CPU allows
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["ADAKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def plugins():
    """The registry, to add to for one test."""
    before = list(registry().plugins)
    yield registry()
    registry().plugins = before


@pytest.fixture(scope="session")
def day(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("day"))


@pytest.fixture(scope="session")
def dusk(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("dusk"), seed=1, gain=0.6)


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    return masked_folder(tmp_path_factory.mktemp("streets"))


@pytest.fixture
def train(tmp_path, day, dusk):
    """A run of a few steps; returns its results."""
    numbers = itertools.count()

    def run(**settings):
        defaults = QUICK | {"source": day, "target": dusk, "out": tmp_path / f"run{next(numbers)}"}
        return adakit.run(**defaults | settings)

    return run


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, day, dusk):
    """The folder of a finished run that has learnt its task."""
    out = tmp_path_factory.mktemp("classifier")
    adakit.run(**QUICK | {"steps": 40, "report": True}, source=day, target=dusk, target_test=dusk, out=out)
    return out


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory, streets):
    out = tmp_path_factory.mktemp("segmenter")
    adakit.run(
        backbone="timm:test_resnet", pretrained=False, image_size="32x32", steps=30, batch_size=4, augment="plain",
        source=streets, target=streets, target_test=streets, free_space="1", method="adversarial", out=out,
    )  # fmt: skip
    return out
