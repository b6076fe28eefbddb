"""Batches from a user's own torch datasets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adakit.data.classes import IGNORED
from adakit.errors import InputError
from adakit.features.feeds import Feed
from adakit.model.feature_specs import Features
from adakit.model.network import Network


def stacked_inputs(items: Sequence[Any], device: torch.device) -> Tensor:
    tensors = [item[0] if isinstance(item, tuple | list) else item for item in items]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise InputError(f"Datasets must yield tensors as the model takes them, not {type(tensor).__name__}.")
    batch = torch.stack(tensors)
    return (batch.float() if batch.is_floating_point() else batch).to(device)


class UnlabelledFeed(Feed):
    def __init__(self, dataset: Any, network: Network) -> None:
        self.dataset, self.network, self.device = dataset, network, network.example.device

    def __len__(self) -> int:
        return len(self.dataset)

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        return self._features([self.dataset[index] for index in indices]), None

    @torch.no_grad()
    def _features(self, items: Sequence[Any]) -> Features:
        return self.network.trunk(stacked_inputs(items, self.device))


class LabelledFeed(UnlabelledFeed):
    """The label `ignored` counts for nothing."""

    def __init__(self, dataset: Any, network: Network, ignored: int) -> None:
        super().__init__(dataset, network)
        self.ignored = ignored
        # Floats may be quantities and not classes, which is worth a pass over the data before any training.
        if self._label(0, dataset[0]).is_floating_point():
            for index in range(1, len(dataset)):
                self._label(index, dataset[index])

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        items = [self.dataset[index] for index in indices]
        labels = torch.stack([self._label(index, item).long() for index, item in zip(indices, items, strict=True)])
        return self._features(items), labels.masked_fill(labels == self.ignored, IGNORED).to(self.device)

    def _label(self, index: int, item: Any) -> Tensor:
        """A class index or a mask of them, in the type that the dataset gives."""
        classes, *grid = self.network.output_shape
        wanted = "a mask of class indices" if grid else "a class index"
        if not (isinstance(item, tuple | list) and len(item) > 1):
            raise InputError(f"Item {index} of the source has no label: it must be a pair of an input and {wanted}.")
        try:
            label = torch.as_tensor(item[1]).squeeze(0)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Item {index} of the source has a {type(item[1]).__name__}, not {wanted}.") from error
        if label.ndim != len(grid):
            raise InputError(f"Item {index} of the source has a label of shape {tuple(label.shape)}, not {wanted}.")
        whole = label.long()
        if label.is_floating_point() and (fractions := label[label != whole]).numel():
            raise InputError(
                f"Item {index} of the source has the label {fractions[0].item():g}, which is not a whole number. adapt "
                f"needs {wanted}: it does no regression, and ToTensor must not scale the masks."
            )
        if (strays := whole[(whole != self.ignored) & ((whole < IGNORED) | (whole >= classes))]).numel():
            raise InputError(
                f"The source has labels outside the model's {classes} outputs, such as {strays[0].item()} in item "
                f"{index}; see ignore_index."
            )
        return label
