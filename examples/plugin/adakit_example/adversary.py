"""A loss, a discriminator and an extra."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import adakit


class Wasserstein(adakit.DomainLoss):
    """Gulrajani et al. 2017: the critic's slope between the domains is held near one."""

    def __init__(self, penalty: float = 10.0) -> None:
        self.penalty = penalty

    def discriminator(self, judgement: adakit.Judgement) -> Tensor:
        source, target = judgement.source_features.detach(), judgement.target_features.detach()
        between = source.lerp(target, torch.rand_like(source.flatten(1)[:, 0]).view(-1, *[1] * (source.ndim - 1)))
        scores = judgement.discriminator(between.requires_grad_()).flatten(1).mean(1)
        (slope,) = torch.autograd.grad(scores.sum(), between, create_graph=True)
        return self.penalty * (slope.flatten(1).norm(dim=1) - 1).square().mean() - self.encoder(judgement)

    def encoder(self, judgement: adakit.Judgement) -> Tensor:
        return judgement.source.mean() - judgement.target.mean()


class MultiScale(nn.Module):
    """Judges the map, and then the map at half its size, `scales` times."""

    def __init__(self, features: adakit.FeatureSpec, scales: int = 3, width: int = 64) -> None:
        super().__init__()
        self.features = features
        self.judges = nn.ModuleList(
            nn.Sequential(nn.Conv2d(features.channels, width, 3, padding=1), nn.LeakyReLU(0.2), nn.Conv2d(width, 1, 1))
            for _ in range(scales)
        )

    def forward(self, features: Tensor) -> Tensor:
        view, logits = self.features.as_map(features), []
        for judge in self.judges:
            logits.append(judge(view).flatten(1))
            view = F.avg_pool2d(view, 2, ceil_mode=True)
        return torch.cat(logits, 1)


class Mirror(adakit.Extra):
    """Keeps the discriminator from telling the domains apart by which side of the road they drive on."""

    def __init__(self, discriminator: nn.Module, features: adakit.FeatureSpec) -> None:
        if features.layout != "NCHW":
            raise adakit.UnsuitableFeatures("mirror needs a map of features: choose an earlier --split.")
        super().__init__(discriminator, features)

    def forward(self, features: Tensor) -> Tensor:
        mirrored = torch.rand(len(features), 1, 1, 1, device=features.device) < 0.5
        return self.discriminator(torch.where(mirrored, features.flip(-1), features))
