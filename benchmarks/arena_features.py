"""The arena's features, computed once, and the plugins that let a real run train on them.

An image is replaced by a token: a few pixels that hold its number. The `arena` backbone is the default classifier with
a table in place of its trunk, and the `stored` augmentation picks one of the image's stored views.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import adakit
from adakit.data.image_set import ImageSet
from adakit.data.reading import DataReader
from adakit.engines.runner import Runner
from adakit.features.feeds import ImageFeed, chunks
from adakit.features.planner import default_views
from adakit.model.backbone import build_backbone
from adakit.runtime.devices import choose_device
from adakit.settings import load_settings
from adakit_plugins.backbones.timm_heads import Classifier
from adakit_plugins.backbones.timm_models import RECIPES, REVISION, WIDTH

# By domain: its place under DATA, how many images it gives, and how many views are stored in all.
DOMAINS = {
    "amazon": ("office31/amazon", None, 3342),
    "webcam": ("office31/webcam", None, 1590),
    "day": ("gardens_point/day", None, 1200),
    "night": ("gardens_point/night", None, 1200),
    "mnist": ("digits/mnist.npz", 1000, 4000),
    "usps": ("digits/usps.npz", 1000, 4000),
}
TOKEN_SIZE, MOST_VIEWS = (8, 8), 8
SETTINGS = {
    "task": "classification",
    "backbone": "arena",
    "split": "neck",
    "freeze": "trunk",
    "augment": "stored",
    "views": 0,
    "workers": 0,
}


def images_of(data: Path, domain: str) -> ImageSet:
    place, count, _ = DOMAINS[domain]
    reader = DataReader(load_settings(workers=0), adakit.Callback())
    images = reader.read([str(data / place)], "train", labelled=True).by_content()
    return images.subset(range(count or len(images)))


@torch.no_grad()
def compute_features(images: ImageSet, records: int) -> dict:
    """The default trunk's vectors `x`, with each one's label `y` and image `i`. The first `n` are of plain images."""
    settings = load_settings()
    backbone = build_backbone(
        settings.backbone, {}, classes=2, task="classification", pretrained=True, data_size=images.median_size()
    ).to(choose_device("auto"))
    trunk = Runner(backbone.model.trunk, lambda vectors: [vectors], backbone.example(1), "auto")
    trunk.expect(records)
    feed = ImageFeed(images, backbone, trunk, settings.create("augmentation", settings.augment))
    torch.manual_seed(0)
    batches = []
    for first in range(0, records, len(images)):
        for indices in chunks(min(len(images), records - first), feed.size):
            pictures, labels = feed.pictures(indices)
            if first:
                pictures, _ = feed.augment(pictures, None)
            batches.append((feed.through_trunk(pictures)[0].cpu(), labels.cpu(), torch.tensor(indices)))
    columns = dict(zip("xyi", map(torch.cat, zip(*batches, strict=True)), strict=True))
    return columns | {"n": len(images), "operations": trunk.work.operations}


@dataclass(frozen=True)
class Domain:
    tokens: np.ndarray
    labels: np.ndarray
    operations: int

    def tokens_of(self, indices: np.ndarray, labelled: bool) -> np.ndarray:
        """Each says in its second pixel how many views the default command would give its image."""
        tokens, count = self.tokens[indices], len(indices)
        views = default_views(count, labelled, self.operations) if labelled else count
        tokens[:, 0, 1, 0] = np.ceil((views - np.argsort(np.argsort(indices))) / count)
        return tokens


def install(data: Path, folder: Path) -> dict[str, Domain]:
    """Computes the features that `folder` lacks, and registers the plugins."""
    folder.mkdir(parents=True, exist_ok=True)
    domains, tables = {}, []
    for name, (_, _, records) in DOMAINS.items():
        file = folder / f"{name}.pt"
        if not file.exists():
            torch.save(compute_features(images_of(data, name), records), file)
        stored, first = torch.load(file), sum(map(len, tables))
        count = stored["n"]
        domains[name] = Domain(_tokens(first, count), stored["y"][:count].numpy(), stored["operations"])
        views = stored["i"].bincount()[:, None]
        tables.append(stored["x"][torch.arange(count)[:, None] + count * (torch.arange(MOST_VIEWS) % views)])
    table = torch.cat(tables).to(choose_device("auto"))

    def build(request: adakit.BackboneRequest) -> adakit.Backbone:
        model = Classifier(Lookup(table), table.shape[2], request.classes, WIDTH, REVISION)
        preprocessing = adakit.Preprocessing(TOKEN_SIZE, mean=(0.0,) * 3, std=(1.0,) * 3)
        return adakit.Backbone(model, preprocessing, splits=("neck",), recipe=RECIPES["classification"])

    adakit.register("backbone", "arena", build, tasks=("classification",))
    adakit.register("augmentation", "stored", lambda: _with_a_stored_view)
    return domains


def _tokens(first: int, count: int) -> np.ndarray:
    """Noise, so that no two look like frames of one video. The first pixel holds the number, and a view of 0."""
    numbers = np.arange(first, first + count)
    tokens = np.random.default_rng(first).integers(0, 256, (count, *TOKEN_SIZE, 3), np.uint8)
    tokens[:, 0, 0] = np.stack([numbers // 256, numbers % 256, 0 * numbers], 1)
    return tokens


def _with_a_stored_view(tokens: Tensor, masks: None) -> tuple[Tensor, None]:
    tokens = tokens.clone()
    tokens[:, 2, 0, 0] = (
        torch.rand(len(tokens), device=tokens.device) * (255 * tokens[:, 0, 0, 1]).round()
    ).floor() / 255
    return tokens, masks


class Lookup(nn.Module):
    """The table is no buffer, so that it is never saved. Any pixels find a row: a run probes with random ones."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.features = lambda pixel: table[(pixel[:, 0] * 256 + pixel[:, 1]) % len(table), pixel[:, 2] % MOST_VIEWS]

    def forward(self, tokens: Tensor) -> Tensor:
        return self.features((255 * tokens[:, :, 0, 0]).round().long())
