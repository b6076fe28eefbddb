"""Weights and optimiser states, kept by name while a run or a sweep is unfinished."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from adakit.errors import InputError, RunError
from adakit.files.atomic import replacing
from adakit.files.ownership import Ledger


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.pt").exists()

    def save(self, name: str, state: Mapping[str, Any]) -> None:
        if not all(leaf.sum().isfinite() for leaf in pytree.tree_leaves(state) if isinstance(leaf, Tensor)):
            raise RunError("Training diverged: the weights overflowed, and were not saved. Try a lower --lr.")
        with replacing(self._claimed(name)) as stream:
            try:
                torch.save(state, stream)
            except RuntimeError as error:  # how torch reports a failed write
                raise error.__context__ if isinstance(error.__context__, OSError) else OSError(error) from None

    def load(self, name: str) -> dict[str, Any]:
        path = self.folder / f"{name}.pt"
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise InputError(f"{path} is damaged, or holds more than tensors.") from error
        self._claimed(name)  # 0.3.0 kept no ledger
        return state

    def drop(self, name: str) -> None:
        (self.folder / f"{name}.pt").unlink(missing_ok=True)

    def _claimed(self, name: str) -> Path:
        """The state's place, noted as a file that goes when the run or sweep has finished."""
        with contextlib.suppress(OSError):  # on a full disk, writing the state says so
            Ledger(self.folder).claim(f"{name}.pt")
        return self.folder / f"{name}.pt"
