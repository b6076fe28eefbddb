"""The finished run that --from continues."""

import dataclasses
from pathlib import Path
from typing import Any

from adakit.errors import InputError
from adakit.model.backbone import Backbone, mark_pretrained
from adakit.settings import overridden, read_toml
from adakit.store.folder import RunFolder
from adakit.store.saved_model import read_card, restore_backbone

_INHERITED = ("split", "freeze", "lr")


class EarlierRun:
    def __init__(self, run: str) -> None:
        self.folder, self.card = RunFolder(Path(run)), read_card(run)

    def under(self, values: dict[str, Any]) -> dict[str, Any]:
        """The given settings, with the model's own where they are silent."""
        card, config = self.card, read_toml(self.folder.config) if self.folder.config.exists() else {}
        fixed = {"backbone": card.backbone, "image_size": "{}x{}".format(*card.preprocessing.size), "warmup_steps": 0}
        inherited = {name: config.get(name) for name in _INHERITED} | {"bit_depth": card.bit_depth}
        merged = overridden(fixed | inherited | {"free_space": card.free_space, "set": card.options}, values)
        for name in (*fixed, "classes", "ignore_index", "mean", "std"):
            if merged.get(name) not in (fixed.get(name), ()):
                raise InputError(f"--from continues a finished model, so --{name.replace('_', '-')} cannot change.")
        return merged

    def backbone(self, options: Any, model: str | None) -> Backbone:
        backbone = restore_backbone(self.folder.path, dataclasses.replace(self.card, options=dict(options)), model)
        for path in backbone.pretrained:
            mark_pretrained(*backbone.model.get_submodule(path).parameters())
        return backbone
