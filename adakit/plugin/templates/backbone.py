from collections import OrderedDict

from torch import nn

import adakit


def component(request: adakit.BackboneRequest, width: int = 32) -> adakit.Backbone:
    """A small network that classifies or segments. Parameters with defaults are options, for --set."""

    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())

    provided = adakit.plugins_of("task")[request.task]["provides"]
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()] if "vectors" in provided else []
    head = nn.Sequential(nn.Conv2d(2 * width, request.classes, 1), *pooling)
    model = nn.Sequential(OrderedDict(early=block(3, width), late=block(width, 2 * width), head=head))
    if request.weights:
        adakit.load_weights(model[:-1], adakit.read_weights(request.weights), request.weights)
    return adakit.Backbone(
        model,
        adakit.Preprocessing(request.fit_size(pixels=96 * 96, multiple=4)),
        splits=("late",),
        pretrained=("early", "late") if request.weights else (),
        recipe=adakit.Recipe(steps=300),
    )
