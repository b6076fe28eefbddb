"""A two-level U-Net, after Ronneberger et al. 2015. Its skips cross the split."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import adakit


def _block(inputs: int, outputs: int) -> nn.Module:
    pairs = (inputs, outputs), (outputs, outputs)
    return nn.Sequential(
        *(part for n in pairs for part in (nn.Conv2d(*n, 3, padding=1), nn.BatchNorm2d(n[1]), nn.ReLU()))
    )


class UNet(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.down1, self.down2, self.bottom = _block(3, width), _block(width, 2 * width), _block(2 * width, 4 * width)
        self.up2, self.up1 = _block(6 * width, 2 * width), _block(3 * width, width)
        self.classify = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.down1(images)
        coarse = self.down2(F.max_pool2d(fine, 2))
        features = self.bottom(F.max_pool2d(coarse, 2))
        for up, skip in ((self.up2, coarse), (self.up1, fine)):
            features = up(torch.cat([F.interpolate(features, skip.shape[-2:]), skip], 1))
        return self.classify(features)


def build(request: adakit.BackboneRequest, width: int = 16) -> adakit.Backbone:
    model = UNet(request.classes, width)
    if request.weights:
        adakit.load_weights(model, adakit.read_weights(request.weights), request.weights)
    return adakit.Backbone(
        model,
        adakit.Preprocessing(request.fit_size(128 * 128, multiple=4)),
        splits=("bottom",),
        pretrained=("",) if request.weights else (),
        recipe=adakit.Recipe(steps=300, batch_size=8),
    )
