import torch
from torch import Tensor


class Component:
    """Fog of a different density in each image. Parameters with defaults are options, for --set."""

    def __init__(self, density: float = 0.5) -> None:
        self.density = density

    def __call__(self, images: Tensor, masks: Tensor | None) -> tuple[Tensor, Tensor | None]:
        fog = self.density * torch.rand(len(images), 1, 1, 1, device=images.device)
        return images * (1 - fog) + 0.8 * fog, masks
