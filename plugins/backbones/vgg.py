"""VGG16's convolutions under new fully connected layers. Its seven layers are named as AlexNet's are."""

import huggingface_hub
from pydantic import PositiveInt
from torch import nn
from torchvision.models import vgg

from adakit import Backbone, BackboneRequest, Preprocessing, Recipe, downloading, load_weights, read_weights

POOLS = (4, 9, 16, 23, 30)  # their places in torchvision's list of layers
_LAYER_ENDS = (*(f"features.{index}" for index in POOLS), "classifier.1", "classifier.4")
SPLIT_POINTS = {f"layer{number}": path for number, path in enumerate(_LAYER_ENDS, 1)}


def convolutions() -> nn.Sequential:
    layers = vgg.make_layers(vgg.cfgs["D"])
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.MaxPool2d):
            layer.ceil_mode = True
    return layers


def weights_file(request: BackboneRequest) -> str:
    with downloading("VGG16"):
        return request.weights or huggingface_hub.hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")


def build(request: BackboneRequest, fc_width: PositiveInt = 512) -> Backbone:
    height, width = request.fit_size(224 * 224, multiple=32)
    model, inputs = nn.Sequential(), 512 * -(-height // 32) * -(-width // 32)
    hidden = [each for size in (inputs, fc_width) for each in (nn.Linear(size, fc_width), nn.ReLU(), nn.Dropout(0.5))]
    model.features, model.flatten = convolutions(), nn.Flatten()
    if request.pretrained:
        path = weights_file(request)
        load_weights(model, read_weights(path), path)
    model.classifier = nn.Sequential(*hidden, nn.Linear(fc_width, request.classes))
    return Backbone(
        model,
        Preprocessing((height, width)),
        splits=("layer4",),
        pretrained=("features",) if request.pretrained else (),
        recipe=Recipe(steps=150, lr=3e-4 if request.pretrained else 1e-4),
        channels_last=True,
    )
