"""FCN-8s on VGG16 (Long, Shelhamer and Darrell 2015), the paper's segmenter."""

import itertools
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from adakit import Backbone, BackboneRequest, Preprocessing, Recipe, load_weights, read_weights
from adakit_plugins.backbones import vgg

SPLIT_POINTS = {f"pool{n}": f"features.{index}" for n, index in enumerate(vgg.POOLS, 1)} | {
    "fc6": "relu6",
    "fc7": "relu7",
}
_FULL_WIDTH = 4096  # of VGG16's dense layers
_POOL4_SCALE, _POOL3_SCALE = 0.2, 0.1  # as in the one-stage FCN-8s, since the pools are far larger than fc7


class TapConvolution(nn.Module):
    """A same-size convolution as one matrix product for each tap of its kernel.

    On the small maps that reach fc6, most of a 7 x 7 kernel lies over padding. Here those products are skipped,
    and taps that meet no pixel get no gradient and no optimiser state.
    """

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.offsets = list(itertools.product(range(-(size // 2), size // 2 + 1), repeat=2))
        limit = (inputs * size * size) ** -0.5
        for tap in range(size * size):
            self.register_parameter(f"tap{tap}", nn.Parameter(torch.empty(outputs, inputs).uniform_(-limit, limit)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        features = features.permute(0, 2, 3, 1)
        height, width = features.shape[1:3]
        total: Tensor = self.bias
        for tap, (down, right) in enumerate(self.offsets):
            if abs(down) < height and abs(right) < width:
                seen = features[:, max(down, 0) : height + min(down, 0), max(right, 0) : width + min(right, 0)]
                product = F.linear(seen.contiguous(), self.get_parameter(f"tap{tap}"))
                total = total + F.pad(product, (0, 0, max(-right, 0), max(right, 0), max(-down, 0), max(down, 0)))
        return total.permute(0, 3, 1, 2)


class Fcn8s(nn.Module):
    """Logits at an eighth of the image's size; the last, fixed bilinear enlargement is the task's."""

    def __init__(self, classes: int, fc_width: int) -> None:
        super().__init__()
        self.features = vgg.convolutions()
        self.fc6, self.relu6 = TapConvolution(512, fc_width, 7), nn.ReLU()
        self.fc7, self.relu7 = nn.Conv2d(fc_width, fc_width, 1), nn.ReLU()
        self.dropout = nn.Dropout(0.5)
        self.score_pool3, self.score_pool4, self.score_fc7 = (nn.Conv2d(n, classes, 1) for n in (256, 512, fc_width))
        for score in (self.score_pool3, self.score_pool4, self.score_fc7):
            nn.init.zeros_(score.weight)

    def forward(self, images: Tensor) -> Tensor:
        features, pools = images, []
        for index, layer in enumerate(self.features):
            features = layer(features)
            if index in vgg.POOLS:
                pools.append(features)
        skips = self.score_pool4(pools[3] * _POOL4_SCALE), self.score_pool3(pools[2] * _POOL3_SCALE)
        features = self.dropout(self.relu6(self.fc6(features)))
        logits = self.score_fc7(self.dropout(self.relu7(self.fc7(features))))
        for skip in skips:
            logits = skip + F.interpolate(logits, skip.shape[-2:], mode="bilinear", align_corners=False)
        return logits


def build(request: BackboneRequest, fc_width: Annotated[int, Field(ge=1, le=_FULL_WIDTH)] = _FULL_WIDTH) -> Backbone:
    """`fc_width` narrows fc6 and fc7 to evenly spaced units of the pretrained ones."""
    model = Fcn8s(request.classes, fc_width)
    if request.pretrained:
        path = vgg.weights_file(request)
        scores = {name: tensor for name, tensor in model.state_dict().items() if name.startswith("score_")}
        load_weights(model, _converted(read_weights(path), fc_width) | scores, path)
    return Backbone(
        model,
        Preprocessing(request.fit_size(360 * 480, multiple=8)),
        splits=("pool4",),
        pretrained=("features", "fc6", "fc7") if request.pretrained else (),
        recipe=Recipe(steps=120, epochs=6, batch_size=8, lr=1e-3 if request.pretrained else 1e-4),
        channels_last=True,
    )


def _converted(state: dict[str, Tensor], fc_width: int) -> dict[str, Tensor]:
    """VGG16's weights, under timm's or torchvision's names, with its two fully connected layers as convolutions."""
    fc6, fc7 = (
        ("pre_logits.fc1", "pre_logits.fc2") if "pre_logits.fc1.bias" in state else ("classifier.0", "classifier.3")
    )
    if f"{fc6}.weight" not in state or state[f"{fc6}.weight"].numel() != _FULL_WIDTH * 512 * 49:
        return state
    kept = torch.arange(fc_width) * _FULL_WIDTH // fc_width
    taps = state[f"{fc6}.weight"].view(_FULL_WIDTH, 512, 49)[kept].unbind(2)
    fc7_weight = state[f"{fc7}.weight"].flatten(1)[kept][:, kept] * (_FULL_WIDTH / fc_width) ** 0.5
    return (
        state
        | {f"fc6.tap{tap}": weight for tap, weight in enumerate(taps)}
        | {
            "fc6.bias": state[f"{fc6}.bias"][kept],
            "fc7.weight": fc7_weight[:, :, None, None],
            "fc7.bias": state[f"{fc7}.bias"][kept],
        }
    )
