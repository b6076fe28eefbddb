"""LeNet as domain adaptation papers use it on digits. It has no published weights."""

import logging
from collections import OrderedDict

from torch import nn

from adakit import Backbone, BackboneRequest, InputError, Preprocessing, Recipe, load_weights, read_weights

SPLIT_POINTS = {"pool1": "pool1", "pool2": "pool2", "fc1": "relu3"}
_LEAST_SIDE = 16  # the two poolings leave one location


def build(request: BackboneRequest) -> Backbone:
    size = request.image_size or (28, 28)
    if min(size) < _LEAST_SIDE:
        raise InputError("lenet needs an --image-size of at least 16x16.")
    height, width = (((side - 4) // 2 - 4) // 2 for side in size)
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 20, 5),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(20, 50, 5),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(50 * height * width, 500),
        relu3=nn.ReLU(),
        dropout=nn.Dropout(0.5),
        fc2=nn.Linear(500, request.classes),
    )
    model = nn.Sequential(layers)
    if request.weights:
        load_weights(model[:-1], read_weights(request.weights), request.weights)
    elif request.pretrained:
        logging.getLogger("adakit").info("lenet has no published weights, so it starts from random ones.")
    return Backbone(
        model,
        Preprocessing(size, mean=(0.5,) * 3, std=(0.5,) * 3),
        splits=("fc1",),
        pretrained=("conv1", "conv2", "fc1") if request.weights else (),
        recipe=Recipe(steps=1100, batch_size=64, lr=3e-3),
        channels_last=True,
    )
