"""A delivered model with everything around it, as one module that can be exported."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adakit.inference.delivered import Model
from adakit.model.feature_specs import main_tensor
from adakit.pictures.scaling import ENOUGH_INSIDE, LEVELS, Scaling

_HALF_UP = 0.5001  # Pillow rounds a half upwards, and a float may fall just short of it


class _Scaled(nn.Module):
    """`Scaling.to_bytes` for a batch: each image is spread over the first band that fits it."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.bands = scaling.bands
        self.lows = nn.Buffer(torch.tensor([low for low, _ in self.bands], dtype=torch.float32))
        self.gains = nn.Buffer(torch.tensor([LEVELS / (high - low) for low, high in self.bands]))

    def forward(self, values: Tensor) -> Tensor:
        shares = [((values >= low) & (values <= high)).float().mean((1, 2, 3)) for low, high in self.bands]
        chosen = torch.stack(shares, 1).clamp(max=ENOUGH_INSIDE).argmax(1)[:, None, None, None]
        levels = (values - self.lows[chosen]) * self.gains[chosen]
        return torch.where(levels.isnan(), 0, levels).clamp(0, LEVELS - 1).floor()


class _Resized(nn.Module):
    """As Pillow does it: across, then down, rounding each time."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, pixels: Tensor) -> Tensor:
        for size in ((pixels.shape[2], self.size[1]), self.size):
            pixels = (F.interpolate(pixels, size, mode="bilinear", antialias=True) + _HALF_UP).floor()
        return pixels


class _ResizedFrame(nn.Module):
    """The same for one known size, as two matrix products: TensorRT has no resizing that smooths."""

    def __init__(self, frame: tuple[int, int], size: tuple[int, int]) -> None:
        super().__init__()
        down, across = (
            F.interpolate(torch.eye(old)[None, None], (old, new), mode="bilinear", antialias=True)[0, 0]
            for old, new in zip(frame, size, strict=True)
        )
        self.down, self.across = nn.Buffer(down), nn.Buffer(across)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = (pixels @ self.across + _HALF_UP).floor()
        return (pixels.mT @ self.down + _HALF_UP).floor().mT


class Deployed(nn.Module):
    """From N x H x W x 3 pixels to the network's outputs, and to what the task makes of them.

    H x W is the `frame`, or else any size. The network computes in the type of its weights, and the rest in fp32.
    """

    def __init__(self, model: Model, network: nn.Module, frame: tuple[int, int] | None) -> None:
        super().__init__()
        self.network, self.head = network, model.task_plugin.export_head()
        preprocessing = model.card.preprocessing
        self.to_bytes = nn.Identity() if preprocessing.scaling.pixel_type == "uint8" else _Scaled(preprocessing.scaling)
        self.resize = _ResizedFrame(frame, model.size) if frame else _Resized(model.size)
        self.mean = nn.Buffer(255 * torch.tensor(preprocessing.mean)[:, None, None])
        self.std = nn.Buffer(255 * torch.tensor(preprocessing.std)[:, None, None])
        self.dtype = next(network.parameters()).dtype

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = self.resize(self.to_bytes(images.float()).permute(0, 3, 1, 2))
        outputs = main_tensor(self.network(((pixels - self.mean) / self.std).to(self.dtype))).float()
        return outputs, self.head(outputs, images.shape[1:3])
