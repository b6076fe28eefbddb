"""Augmentations of whole batches on the training device, with different randomness for each image."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

Share = Annotated[float, Field(gt=0, le=1)]
# Ranges to draw from. They lean towards dark and grey, as dusk does. Blur and noise are off where the draw is negative.
_LOG_GAMMA, _LOG_GAIN, _LOG_TINT = (-0.5, 0.7), (-0.9, 0.3), (-0.15, 0.15)
_GREYING, _BLUR, _NOISE = (-0.3, 1), (-1, 1), (-0.03, 0.03)


def none() -> None:
    """No transform at all, which tells adakit that one cached view is enough."""


class Plain:
    """A crop of at least `crop` of each side, enlarged again.

    By default only images with masks are flipped: a mirrored digit, sign or place may be another class. A run
    sets `flip` to False where the masks have classes that differ by left and right.
    """

    def __init__(self, crop: Share = 0.75, flip: bool | None = None) -> None:
        self.crop, self.flip = crop, flip

    def __call__(self, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        count, device = len(images), images.device
        scale = images.new_empty(count, 1).uniform_(self.crop, 1).repeat(1, 2)
        shift = (2 * torch.rand(count, 2, device=device) - 1) * (1 - scale)
        if masks is not None if self.flip is None else self.flip:
            scale[:, 0] *= 2 * torch.randint(2, (count,), device=device) - 1
        affine = torch.cat([scale.diag_embed(), shift[:, :, None]], 2)
        grid = F.affine_grid(affine, list(images.shape), align_corners=False)
        if masks is not None:
            masks = F.grid_sample(masks[:, None].float(), grid, "nearest", "border", align_corners=False)[:, 0].long()
        return F.grid_sample(images, grid, "bilinear", "border", align_corners=False), masks


class Appearance(Plain):
    """Also what light, weather and cameras change, scaled by `strength`."""

    def __init__(self, crop: Share = 0.75, flip: bool | None = None, strength: NonNegativeFloat = 1.0) -> None:
        super().__init__(crop, flip)
        self.strength = strength

    def __call__(self, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        images, masks = super().__call__(images, masks)

        def draw(low: float, high: float, channels: int = 1) -> Tensor:
            return self.strength * images.new_empty(len(images), channels, 1, 1).uniform_(low, high)

        grey = images.mean(1, keepdim=True)
        blurred = F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
        images = images.lerp(blurred, draw(*_BLUR).clamp(0, 1))
        images = images.lerp(grey, draw(*_GREYING).clamp(max=1))
        gamma = draw(*_LOG_GAMMA).exp()
        gain = (draw(*_LOG_GAIN) + draw(*_LOG_TINT, channels=3)).exp()
        images = images.clamp(0, 1) ** gamma * gain
        noise = torch.randn_like(images) * draw(*_NOISE).clamp(min=0)
        return (images + noise).clamp(0, 1), masks


class Fourier(Plain):
    """Yang and Soatto 2020: a source image takes a target image's amplitudes, up to `band` of each side's frequencies.

    Source only and the warm-up are given no target images, and so get `plain`.
    """

    def __init__(
        self, crop: Share = 0.75, flip: bool | None = None, band: Annotated[float, Field(ge=0, le=0.5)] = 0.01
    ) -> None:
        super().__init__(crop, flip)
        self.band = band

    def __call__(
        self, images: Tensor, masks: Tensor | None, target: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        images, masks = super().__call__(images, masks)
        if target is None:
            return images, masks
        height, width = images.shape[-2:]
        rows, columns = torch.fft.fftfreq(height, device=images.device), torch.fft.rfftfreq(width, device=images.device)
        low = (rows.abs()[:, None] <= self.band) & (columns <= self.band)
        spectrum = torch.fft.rfft2(images)
        amplitude = torch.where(low, torch.fft.rfft2(target).abs(), spectrum.abs())
        return torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), (height, width)).clamp(0, 1), masks


class Invariant(Plain):
    """Maddern et al. 2014: a `share` of the images become one channel that daylight's colour and strength leave alone.

    `alpha` depends on the camera's peak wavelengths.
    """

    def __init__(self, crop: Share = 0.75, flip: bool | None = None, share: Share = 0.5, alpha: Share = 0.48) -> None:
        super().__init__(crop, flip)
        self.share, self.alpha = share, alpha

    def __call__(self, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        images, masks = super().__call__(images, masks)
        red, green, blue = images.clamp_min(1 / 255).log().split(1, dim=1)
        invariant = (0.5 + green - self.alpha * blue - (1 - self.alpha) * red).clamp(0, 1)
        chosen = torch.rand(len(images), 1, 1, 1, device=images.device) < self.share
        return torch.where(chosen, invariant, images), masks
