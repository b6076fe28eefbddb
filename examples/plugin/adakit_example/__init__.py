"""Adds a backbone, a split point, a loss, a discriminator and an extra, without a change to adakit."""

import adakit


@adakit.hookimpl
def adakit_backbones(register: adakit.Register) -> None:
    register("unet", "adakit_example.unet:build", "A small U-Net, trained from scratch", tasks=("segmentation",))


@adakit.hookimpl
def adakit_split_points(register: adakit.Register) -> None:
    register("unet", {"bottom": "bottom"}, "The U-Net's deepest block")
    register("fcn_vgg16", {"conv4_2": "features.20"}, "Within VGG16's fourth block")


@adakit.hookimpl
def adakit_losses(register: adakit.Register) -> None:
    register("wasserstein", "adakit_example.adversary:Wasserstein", "A critic with a gradient penalty")


@adakit.hookimpl
def adakit_discriminators(register: adakit.Register) -> None:
    register("multiscale", "adakit_example.adversary:MultiScale", "Patch discriminators at several scales")


@adakit.hookimpl
def adakit_extras(register: adakit.Register) -> None:
    register("mirror", "adakit_example.adversary:Mirror", "Shows the discriminator mirrored maps too")
