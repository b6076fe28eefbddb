"""Starting and resuming runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adakit.callbacks import Callback
from adakit.errors import InputError
from adakit.randomness import private_generators
from adakit.runs.folder import RunFolder, read_versioned
from adakit.runs.job import Job
from adakit.runs.setup import with_data
from adakit.settings import load_settings


def run(
    config: str | os.PathLike[str] | None = None, *, callbacks: Sequence[Callback] = (), **settings: Any
) -> dict[str, Any]:
    """Adapt a model and write a run folder. Returns what results.json holds, and the folder's path as "run".

    Keywords are the flags of `adakit run`, with underscores; they override the TOML file `config`.
    """
    chosen = with_data(load_settings(config, **settings))
    folder = RunFolder.new(chosen.out)
    with private_generators():
        job = Job(chosen, callbacks)
        with folder.locked():
            folder.require_unused()
            folder.write_config(job.settings)
            return job.complete(folder)


def resume(run: str | os.PathLike[str], *, callbacks: Sequence[Callback] = ()) -> dict[str, Any]:
    """Continue a stopped run to the weights that it would have reached. A finished run just returns its results."""
    folder = RunFolder(Path(run).absolute())
    if not folder.config.is_file():
        raise InputError(f"{run} is not a run folder: it has no config.toml.")
    folder.require_known_format()
    if not folder.results.exists() or folder.state.exists():
        with private_generators(), folder.locked():
            if not folder.results.exists():
                return Job(load_settings(folder.config), callbacks).complete(folder)
    return read_versioned(folder.results) | {"run": str(folder.path)}
