"""Feeds from a caller's own torch datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adakit.data.holding_out import held_out_count
from adakit.errors import InputError
from adakit.features.feeds import Feed, Subset
from adakit.features.run_feeds import Feeds, ScoredSet, divide_target, part_of
from adakit.model.feature_specs import Features
from adakit.model.network import Network
from adakit.runtime.randomness import batch_indices, private_generators, reseed
from adakit.tasks.contract import Task


def dataset_feeds(source: Any, target: Any, network: Network, task: Task, ignore_index: int | None) -> Feeds:
    """A dataset may be sorted by class, so both are shuffled: any stretch of a feed is taken for a fair sample."""
    labelled = _LabelledFeed(source, network, task, ignore_index)
    order, held_out = _shuffled(source), held_out_count(len(source))
    training = Subset(labelled, order[held_out:])
    tests = {"source": ScoredSet(labelled, labelled.truth).subset(order[:held_out])} if held_out else {}
    unlabelled = Subset(_UnlabelledFeed(target, network), _shuffled(target))
    adapted, validated = (part_of(unlabelled, indices) for indices in divide_target(len(target), task))
    return Feeds(training, training, training, adapted, validated, tests)


def stacked_inputs(items: Sequence[Any], device: torch.device) -> Tensor:
    tensors = [item[0] if isinstance(item, tuple | list) else item for item in items]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise InputError(f"Datasets must yield tensors as the model takes them, not {type(tensor).__name__}.")
    batch = torch.stack(tensors)
    return (batch.float() if batch.is_floating_point() else batch).to(device)


def _shuffled(dataset: Any) -> list[int]:
    return batch_indices(len(dataset), len(dataset), step=0)


class _UnlabelledFeed(Feed):
    def __init__(self, dataset: Any, network: Network) -> None:
        self.dataset, self.network, self.device = dataset, network, network.example.device

    def __len__(self) -> int:
        return len(self.dataset)

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        return self._features(self._items(indices, augmented)), None

    def _items(self, indices: Sequence[int], augmented: bool) -> list[Any]:
        """A dataset's own augmentation cannot be turned off. But models are compared on one fixed draw of it."""
        if augmented:
            return [self.dataset[index] for index in indices]
        items = []
        with private_generators():
            for index in indices:
                reseed("item", index)
                items.append(self.dataset[index])
        return items

    @torch.no_grad()
    def _features(self, items: Sequence[Any]) -> Features:
        return self.network.trunk(stacked_inputs(items, self.device))


class _LabelledFeed(_UnlabelledFeed):
    def __init__(self, dataset: Any, network: Network, task: Task, ignore_index: int | None) -> None:
        super().__init__(dataset, network)
        self.task, self.ignore_index = task, ignore_index
        first = dataset[0]
        self._target(0, first)
        # Floats may be quantities and not classes, which is worth a pass over the data before any training.
        if task.has_classes and torch.as_tensor(first[1]).is_floating_point():
            for index in range(1, len(dataset)):
                self._target(index, dataset[index])

    def batch(self, indices: Sequence[int], augmented: bool = True) -> tuple[Features, Any]:
        items = self._items(indices, augmented)
        targets = torch.stack([self._target(index, item) for index, item in zip(indices, items, strict=True)])
        return self._features(items), targets.to(self.device)

    def truth(self, index: int) -> np.ndarray:
        (item,) = self._items([index], augmented=False)
        return self._target(index, item).numpy(force=True)

    def _target(self, index: int, item: Any) -> Tensor:
        if not (isinstance(item, tuple | list) and len(item) > 1):
            raise InputError(f"Item {index} of the source has no label: it must be a pair of an input and a label.")
        try:
            label = torch.as_tensor(item[1])
        except (TypeError, ValueError, RuntimeError) as error:
            kind = type(item[1]).__name__
            raise InputError(f"Item {index} of the source has a {kind}, not a class index, mask or number.") from error
        try:
            return self.task.given_target(label, self.ignore_index)
        except ValueError as error:
            raise InputError(f"Item {index} of the source has {error}.") from error
