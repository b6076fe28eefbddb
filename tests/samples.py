"""Small files for the tests, and short ways to read them back."""

import json
import signal
from pathlib import Path

import numpy as np
from PIL import Image

from adakit.data.reading import DataReader
from adakit.features.feeds import Feed
from adakit.labels.classes import ClassMap
from adakit.runtime.callbacks import Callback
from adakit.settings import load_settings
from adakit.tasks.contract import create_task

QUICK = {
    "backbone": "lenet",
    "image_size": "16x16",
    "steps": 6,
    "batch_size": 4,
    "augment": "plain",
    "method": "adversarial",
    "report": False,
}
QUICK_FLAGS = ["--no-report"] + [f"--{key.replace('_', '-')}={value}" for key, value in QUICK.items() if value]
RESNET = {"backbone": "timm:test_resnet", "pretrained": False, "image_size": "32x32"}


def noise(seed=0, shape=(20, 24, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def save(path, pixels=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = noise(list(f"{path.parent.name}/{path.name}".encode()))
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def class_folders(root, names=("red", "green", "blue"), count=6, seed=0, gain=1.0):
    """Each class is bright in one colour channel."""
    for channel, name in enumerate(names):
        for number in range(count):
            pixels = noise([seed, channel, number]) // 3
            pixels[..., channel % 3] += 160
            save(root / name / f"{number}.png", (pixels * gain).astype(np.uint8))
    return root


def stripes(values=(0, 1, 2), dtype=np.uint8):
    """A 20 x 24 mask of vertical bands; the values may be colours."""
    row = np.array(values, dtype)[np.arange(24) * len(values) // 24]
    return np.stack([row] * 20)


def masked_folder(root, count=6, mask=None):
    for number in range(count):
        bands = np.roll(stripes(), 4 * number, 1)
        save(root / "images" / f"{number}.png", noise(number) // 3 + 160 * np.eye(3, dtype=np.uint8)[bands])
        save(root / "masks" / f"{number}.png", bands if mask is None else mask)
    return root


def read(source, *tests, labelled=True, **settings):
    """The class names, then each path as an image set; the first is read as the source."""
    reader = DataReader(load_settings(**settings), Callback())
    sets = [reader.read([str(source)], "train", labelled)]
    sets += [reader.read([str(path)], "test", True, "target-test") for path in tests]
    reader.raise_problems()
    return reader.classes and list(reader.classes.names), *sets


def content(images):
    """What training sees of a set, whatever its files are called."""
    return [
        (item.facts.digest, item.truth().tolist() if images.labelled else None) for item in images.by_content().items
    ]


def weights(results):
    return (Path(results["run"]) / "model.safetensors").read_bytes()


def logged(results, phase):
    lines = map(json.loads, Path(results["run"], "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line.pop("phase") == phase]


class At(Callback):
    def __init__(self, phase, step, action):
        self.moment, self.action = (phase, step), action

    def on_step(self, phase, step, values):
        if (phase, step) == self.moment:
            self.action()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


class Batch(Feed):
    """A feed of ready inputs."""

    def __init__(self, inputs):
        self.inputs = inputs

    def __len__(self):
        return len(self.inputs)

    def batch(self, indices, augmented=True):
        return self.inputs[list(indices)], None


def task_of(name, classes=("a", "b", "c"), **more):
    return create_task(ClassMap(name, tuple(classes), tuple(range(len(classes)))), {}, **more)


def steering(root, count=24, seed=0, gain=1.0):
    """A bright bar, with its place from -30 to 30 and its width as the labels. Returns the CSV file."""
    random, rows = np.random.default_rng(seed), ["path,angle,width"]
    for number in range(count):
        left, width, pixels = random.integers(18), random.integers(2, 7), noise([seed, number]) // 4
        pixels[:, left : left + width] += 190
        save(root / "images" / f"{number}.png", (pixels * gain).astype(np.uint8))
        rows.append(f"images/{number}.png,{(left + width / 2 - 12) * 2.5},{1000 + width}")
    (root / "angles.csv").write_text("\n".join(rows))
    return root / "angles.csv"
