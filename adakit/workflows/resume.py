"""Resuming a run. A finished one is answered without loading torch."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adakit.errors import InputError
from adakit.runtime.callbacks import Callback
from adakit.settings import load_settings
from adakit.store.folder import RunFolder
from adakit.store.moved_data import moved_paths


def resume(
    run: str | os.PathLike[str], *, callbacks: Sequence[Callback] = (), plugin: Any = (), model: str | None = None
) -> dict[str, Any]:
    """Continue a stopped run to the weights that it would have reached. A finished run just returns its results."""
    folder = RunFolder(Path(run).absolute())
    if not folder.config.is_file():
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    folder.require_known_format()
    if not folder.results.exists():
        from adakit.runtime.processes import on_every_device
        from adakit.workflows.run import go_on

        moved = moved_paths(load_settings(folder.config, plugin=plugin, model=model), folder.path)
        settings = load_settings(folder.config, plugin=plugin, model=model, **moved)
        return on_every_device(functools.partial(go_on, folder, settings), settings, callbacks)
    if folder.state.exists():
        with folder.locked():
            pass  # releasing the lock clears away what a finished run no longer needs
    return folder.read_results()
