"""What turns a timm trunk into a classifier or a segmenter: a neck that adapts, and a small head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import FeatureSpec, average_pool, joint

_RIDGE_PENALTY = 3  # in variances of a feature; chosen on steering angles, whose labels are noisy
_GRID = (2, 4)  # scenes vary more from left to right; a finer grid is learnt by heart
torch.fx.wrap("average_pool")  # it looks at the device, which a trace cannot
_WIDTH_OF_UNIT_NOISE = 12**0.5  # uniform noise this wide has a variance of 1
_DROPPED_CHANNELS = 0.2  # so that the head leans on no feature that the new condition may change


class FeatureNoise(nn.Module):
    """Drowns the faint directions of a vector, by which a small source is learnt by heart and which do not transfer."""

    strength: Tensor | float

    def __init__(self, strength: float | None = None) -> None:
        """A given `strength` is saved with the weights, so that a continued model keeps it."""
        super().__init__()
        self.strength = 1.0 if strength is None else nn.Buffer(torch.tensor(strength))

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return features
        spread = joint(features.detach()).std(0, correction=0).mean() * self.strength
        return features + (torch.rand_like(features) - 0.5) * (_WIDTH_OF_UNIT_NOISE * spread)


class GridPooled(nn.Module):
    """One vector that still says where things are: the trunk's last map, averaged over a coarse grid."""

    def __init__(self, model: nn.Module, output: FeatureSpec) -> None:
        super().__init__()
        self.model, self.output, self.channels = model, output, output.channels * math.prod(_GRID)

    def forward(self, images: Tensor) -> Tensor:
        return average_pool(self.output.as_map(self.model(images)), _GRID).flatten(1)


class Classifier(nn.Module):
    def __init__(self, trunk: nn.Module, channels: int, classes: int, width: int, revision: int) -> None:
        super().__init__()
        self.trunk, self.noise = trunk, FeatureNoise()
        self.neck = nn.Sequential(nn.Linear(channels, width), nn.BatchNorm1d(width), nn.ReLU())
        hidden = [nn.Linear(width, width), nn.ReLU()] if revision == 1 else []
        self.head = nn.Sequential(*hidden, nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.neck(self.noise(self.trunk(images))))


class Regressor(Classifier):
    """Noise on the features acts as a ridge penalty, which must be stronger the fewer `images` there are for each."""

    def __init__(self, trunk: nn.Module, channels: int, outputs: int, width: int, revision: int, images: int) -> None:
        super().__init__(trunk, channels, outputs, width, revision)
        self.noise = FeatureNoise(max(1.0, math.sqrt(_RIDGE_PENALTY * channels / images)))


class Fusion(nn.Module):
    """Projects each of the trunk's outputs to one width, and sums them at the finest resolution."""

    def __init__(self, levels: Sequence[FeatureSpec], width: int, normalised: bool) -> None:
        super().__init__()
        self.levels, self.normalised, self.dropout = levels, normalised, nn.Dropout2d(_DROPPED_CHANNELS)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(level.channels, width, 1, bias=False), nn.BatchNorm2d(width)) for level in levels
        )

    def forward(self, outputs: Sequence[Tensor] | Tensor) -> Tensor:
        levels = [outputs] if isinstance(outputs, Tensor) else outputs
        maps = [
            project(self._prepared(level.as_map(output)))
            for project, level, output in zip(self.projections, self.levels, levels, strict=True)
        ]
        enlarged = (F.interpolate(each, maps[0].shape[-2:], mode="bilinear") for each in maps[1:])
        return torch.relu(sum(enlarged, maps[0]))

    def _prepared(self, features: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):  # which would convert only after these two passes over the memory
            features = features.to(torch.get_autocast_dtype("cpu"))
        if self.normalised:  # darkness changes the length of a location's features more than their direction
            features = F.layer_norm(features.permute(0, 2, 3, 1), features.shape[1:2]).permute(0, 3, 1, 2)
        return self.dropout(features)


class Segmenter(nn.Module):
    """Each location of the finest level predicts `upscale` x `upscale` cells, so that thin things survive."""

    def __init__(
        self, trunk: nn.Module, levels: Sequence[FeatureSpec], classes: int, width: int, upscale: int, revision: int
    ) -> None:
        super().__init__()
        self.trunk, self.neck = trunk, Fusion(levels, width, normalised=revision > 1)
        last = nn.Conv2d(width, classes * upscale**2, 1)
        for weights in last.parameters():  # a location's cells start alike
            weights.data = weights.data[:: upscale**2].repeat_interleave(upscale**2, 0)
        self.head = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), last, nn.PixelShuffle(upscale))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.neck(self.trunk(images)))
