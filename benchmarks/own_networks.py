"""Networks that adakit did not build, for `--model`, and a plain script that trains them on a source.

Usage: python benchmarks/own_networks.py DATA NAME --out FILE.pt
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import datasets, models, transforms

STREET_CLASSES, OFFICE_CLASSES = 11, 31
STANDARDISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
WINDOW, BATCH = (128, 160), 8


def lraspp() -> nn.Module:
    return models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=STREET_CLASSES)


def resnet18() -> nn.Module:
    return models.resnet18(num_classes=OFFICE_CLASSES)


class unet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 96)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int) -> nn.Module:
            shapes = (inputs, outputs, 3, stride), (outputs, outputs, 3, 1)
            layers = [(nn.Conv2d(*each, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()) for each in shapes]
            return nn.Sequential(*layers[0], *layers[1])

        self.down = nn.ModuleList(block(a, b, 2) for a, b in zip((3, *widths), widths, strict=False))
        self.up = nn.ModuleList(block(a + b, a, 1) for a, b in itertools.pairwise(widths))
        self.last = nn.Conv2d(widths[0], STREET_CLASSES, 1)

    def forward(self, maps: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(maps := block(maps))
        for block, skip in zip(self.up[::-1], skips[-2::-1], strict=True):
            maps = block(torch.cat([skip, F.interpolate(maps, skip.shape[2:], mode="bilinear")], 1))
        return self.last(maps)


def street_batches(idda: Path):
    def stack(folder: str) -> Tensor:
        return torch.tensor(np.stack([np.asarray(Image.open(file)) for file in sorted((idda / folder).iterdir())]))

    images, masks = stack("images").permute(0, 3, 1, 2), stack("masks")
    while True:
        corners = [
            (n, *transforms.RandomCrop.get_params(images[n], WINDOW)) for n in torch.randint(len(images), (BATCH,))
        ]
        x, y = (
            torch.stack([own[n, ..., t : t + h, s : s + w] for n, t, s, h, w in corners]) for own in (images, masks)
        )
        yield STANDARDISE(x / 255), y.long()


def office_batches(amazon: Path):
    crops = [transforms.RandomResizedCrop(224, (0.5, 1)), transforms.ToTensor(), STANDARDISE]
    loader = torch.utils.data.DataLoader(datasets.ImageFolder(amazon, transforms.Compose(crops)), 16, shuffle=True)
    while True:
        yield from loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=("lraspp", "unet", "resnet18"))
    parser.add_argument("--out", required=True)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    network = globals()[arguments.name]().to(arguments.device, memory_format=torch.channels_last)
    if arguments.name == "resnet18":
        imagenet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        network.load_state_dict(imagenet.state_dict(), strict=False)
        batches, steps, rate = office_batches(arguments.data / "office31/amazon"), 200, 1e-3
    else:
        batches, steps, rate = street_batches(arguments.data / "idda"), 600, 5e-3
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for _, (images, labels) in zip(range(steps), batches, strict=False):
        labels = labels.to(arguments.device)
        logits = network(images.to(arguments.device, memory_format=torch.channels_last))
        logits = logits["out"] if isinstance(logits, dict) else logits
        if labels.ndim > 1:
            logits = F.interpolate(logits, labels.shape[1:], mode="bilinear")
        F.cross_entropy(logits, labels, ignore_index=255).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    torch.save(network.state_dict(), arguments.out)


if __name__ == "__main__":
    main()
