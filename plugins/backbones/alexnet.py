"""AlexNet, the paper's classifier."""

from torch import Tensor, nn
from torchvision import models

from adakit import (
    Backbone,
    BackboneRequest,
    Preprocessing,
    Recipe,
    average_pool,
    downloading,
    load_weights,
    read_weights,
)

_LAYER_ENDS = ("features.2", "features.5", "features.7", "features.9", "features.12", "classifier.2", "classifier.5")
SPLIT_POINTS = {f"layer{number}": path for number, path in enumerate(_LAYER_ENDS, 1)}
_POOLED_SIZE = (6, 6)  # what the pretrained dense layers take
_LOADED = ("features", "classifier.1", "classifier.4")


class _Pool(nn.Module):
    """Stands in for torchvision's, which MPS lacks for most image sizes."""

    def forward(self, maps: Tensor) -> Tensor:
        return average_pool(maps, _POOLED_SIZE)


def build(request: BackboneRequest) -> Backbone:
    model = models.alexnet(num_classes=request.classes)
    model.avgpool = _Pool()
    if request.pretrained:
        if request.weights:
            state = read_weights(request.weights)
        else:
            with downloading("alexnet"):
                state = models.AlexNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True, weights_only=True)
        load_weights(model, state | model.classifier[6].state_dict(prefix="classifier.6."), request.weights)
    else:  # torchvision's own start lets the signal fade, and hundreds of steps pass before it learns
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
    height, width = request.fit_size(224 * 224, multiple=32)
    return Backbone(
        model,
        Preprocessing(request.image_size or (max(height, 64), max(width, 64))),
        splits=("layer4",),
        pretrained=_LOADED if request.pretrained else (),
        recipe=Recipe(steps=150, lr=1e-3 if request.pretrained else 2e-4),
        channels_last=True,
    )
