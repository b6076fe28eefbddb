"""Starting a run, and going on with one."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adakit.plugin.registry import registry
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.runtime.devices import training_on
from adakit.runtime.guest import as_guest
from adakit.runtime.processes import on_every_device
from adakit.settings import Settings, given_values, settings_from
from adakit.store.earlier_run import EarlierRun
from adakit.store.folder import RunFolder
from adakit.workflows.job import Job
from adakit.workflows.setup import with_data


@as_guest()
def run(
    config: str | os.PathLike[str] | None = None, *, callbacks: Sequence[Callback] = (), **settings: Any
) -> dict[str, Any]:
    """Adapt a model and write a run folder. Returns what results.json holds, and the folder's path as "run".

    Keywords are the flags of `adakit run`, with underscores; they override the TOML file `config`.
    """
    chosen = run_settings(given_values(config, settings))
    return on_every_device(functools.partial(start, chosen), chosen, callbacks)


def run_settings(values: Mapping[str, Any]) -> Settings:
    for path in values.get("plugin", ()):
        registry().add_file(path)
    return with_data(settings_from(EarlierRun(values["from_"]).under(dict(values)) if "from_" in values else values))


def start(settings: Settings, callbacks: Sequence[Callback], shared: Path | None = None) -> dict[str, Any]:
    with training_on(settings.device, settings.precision), contextlib.ExitStack() as held:
        folder = ranks.from_main(lambda: RunFolder.new(settings.out))
        job = Job(settings, callbacks)

        def claim() -> None:
            held.enter_context(folder.locked())
            folder.require_unused()
            folder.write_config(job.settings, job.backbone.revision)

        ranks.from_main(claim)
        held.callback(job.callback.on_end)
        return job.complete(folder, shared)


def go_on(
    folder: RunFolder, settings: Settings, callbacks: Sequence[Callback], shared: Path | None = None
) -> dict[str, Any]:
    with training_on(settings.device, settings.precision), contextlib.ExitStack() as held:
        ranks.from_main(lambda: held.enter_context(folder.locked()))
        if finished := ranks.from_main(lambda: folder.results.exists() and folder.read_results()):
            return finished
        job = Job(settings, callbacks, ranks.from_main(folder.backbone_revision))
        held.callback(job.callback.on_end)
        return job.complete(folder, shared)
