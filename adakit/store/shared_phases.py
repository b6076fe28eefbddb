"""Phases that the cells of a sweep have in common: the warm-up, source only and the upper bound."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adakit.selection.choice import ORACLE, SOURCE_ONLY
from adakit.settings import Settings
from adakit.store.snapshots import Snapshots
from adakit.training.schedule import WARM_UP

_OF_THE_CANDIDATES = (
    "method loss disc extra lambda set teacher validator guard stages target target_test source_test via via_test "
    "target_labelled callback report checkpoint_seconds workers"
).split()


class SharedPhases:
    def __init__(self, folder: Path, settings: Settings, inputs: Mapping[str, str]) -> None:
        owners = settings.backbone.partition(":")[0], settings.augment, settings.task
        table = {key: value for key, value in settings.as_table().items() if key not in _OF_THE_CANDIDATES}
        options = sorted((key, str(value)) for key, value in settings.set.items() if key.partition(".")[0] in owners)
        data = [inputs.get(name) for name in ("source", "oracle", "frozen trunk", "model")], bool(settings.source_test)
        self.store = Snapshots(folder / hashlib.sha256(repr((table, options, data)).encode()).hexdigest()[:16])

    def get(self, phase: str) -> dict[str, Any] | None:
        return self.store.load(phase) if self.store.has(phase) else None

    def put(self, phase: str, state: Mapping[str, Any]) -> None:
        if phase in (WARM_UP, SOURCE_ONLY, ORACLE):
            self.store.folder.mkdir(parents=True, exist_ok=True)
            self.store.save(phase, state)
