"""What turns a timm trunk into a classifier or a segmenter: a neck that adapts, and a small head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import FeatureSpec


class Classifier(nn.Module):
    def __init__(self, trunk: nn.Module, channels: int, classes: int, width: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.neck = nn.Sequential(nn.Linear(channels, width), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.neck(self.trunk(images)))


class Fusion(nn.Module):
    """Projects each of the trunk's outputs to one width, and sums them at the finest resolution."""

    def __init__(self, levels: Sequence[FeatureSpec], width: int) -> None:
        super().__init__()
        self.levels = levels
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(level.channels, width, 1, bias=False), nn.BatchNorm2d(width)) for level in levels
        )

    def forward(self, outputs: Sequence[Tensor] | Tensor) -> Tensor:
        levels = [outputs] if isinstance(outputs, Tensor) else outputs
        maps = [
            project(level.as_map(output))
            for project, level, output in zip(self.projections, self.levels, levels, strict=True)
        ]
        enlarged = (F.interpolate(each, maps[0].shape[-2:], mode="bilinear") for each in maps[1:])
        return torch.relu(sum(enlarged, maps[0]))


class Segmenter(nn.Module):
    def __init__(self, trunk: nn.Module, levels: Sequence[FeatureSpec], classes: int, width: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.neck = Fusion(levels, width)
        self.head = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.neck(self.trunk(images)))
