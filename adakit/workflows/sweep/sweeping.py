"""Runs a grid's cells, as many at once as there are devices."""

import contextlib
import dataclasses
import datetime
import itertools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import joblib
import torch

from adakit.errors import InputError
from adakit.files.ownership import Ledger, Outputs
from adakit.plugin.registry import registry
from adakit.runtime.callbacks import Callback, Callbacks
from adakit.runtime.devices import choose_device
from adakit.runtime.guest import as_guest
from adakit.runtime.processes import require_devices
from adakit.settings import Settings, load_settings
from adakit.store.folder import RunFolder
from adakit.store.moved_data import paths_of
from adakit.workflows.run import go_on, start
from adakit.workflows.sweep.grid import read_grid
from adakit.workflows.sweep.names import RunNames, files_key
from adakit.workflows.sweep.tables import TABLE_FILES, Summary, summarise, write_tables

log = logging.getLogger("adakit")


@as_guest()
def sweep(
    file: str | os.PathLike[str], out: str | os.PathLike[str], *, callbacks: Sequence[Callback] = (), **settings: Any
) -> Summary:
    """Run whatever `out` still lacks of a sweep file's grid, and write its tables and plots there.

    Keywords are the flags of `adakit run`, and override the file's common settings.
    """
    grid, folder = read_grid(Path(file), settings), Path(out).absolute()
    every_run = [each for cell in grid.cells for each in cell.runs]
    names = RunNames(every_run, Callbacks(callbacks))
    runs = {folder / "runs" / names.of(each): each for each in every_run}
    waiting = {path: each for path, each in runs.items() if not RunFolder(path).results.exists()}
    devices, failures, began = _devices(grid.cells[0].runs[0]), {}, time.monotonic()
    with _locked(folder):
        log.info("%d runs, of which %d are finished.", len(runs), len(runs) - len(waiting))
        shown = callbacks if len(devices) == 1 else ()
        work = (joblib.delayed(_attempt)(path, each, devices, shown) for path, each in waiting.items())
        outcomes = joblib.Parallel(len(devices), return_as="generator_unordered", batch_size=1)(work)
        for done, (path, failure) in enumerate(outcomes, 1):
            if failure:
                failures[path.name] = failure
                log.warning("%s failed: %s", path, failure)
            left = datetime.timedelta(seconds=round((time.monotonic() - began) * (len(waiting) - done) / done))
            log.info("Run %d of %d has ended; about %s left.", done, len(waiting), left)
        summary = summarise(grid, folder / "runs", names.of, failures)
        write_tables(summary, folder)
        if not failures:
            _remove_shared(folder / "shared")
    return summary


def _remove_shared(shared: Path) -> None:
    hashed = "[0-9a-f]" * 10
    for folder in (*shared.glob(f"{hashed}/{hashed}*"), *shared.glob(hashed), shared):
        Ledger(folder).remove_folder()


def _devices(settings: Settings) -> list[str]:
    """Every GPU, unless --devices or a numbered --device says otherwise."""
    device = choose_device(settings.device)
    every_gpu = device.type == "cuda" and device.index is None
    count = torch.cuda.device_count() if every_gpu and settings.devices == 1 else settings.devices
    if count == 1:
        return [settings.device]
    require_devices(settings.device, count)
    return [f"cuda:{index}" if every_gpu else "cpu" for index in range(count)]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    mark = folder / ".sweep"
    if not (mark.exists() and (folder / "runs").is_dir()):
        RunFolder(folder).require_unused()
    with RunFolder(folder).locked():
        mark.touch()
        (folder / "runs").mkdir(exist_ok=True)
        Ledger(folder).begin(adopting=TABLE_FILES)
        Outputs([folder / name for name in TABLE_FILES], overwrite=True)  # refuses now, not after the runs
        yield


def _attempt(path: Path, settings: Settings, devices: list[str], shown: Sequence[Callback]) -> tuple[Path, str | None]:
    """Starts or resumes one run. Returns why it failed, if it did."""
    folder, shared = RunFolder(path), path.parents[1] / "shared" / files_key(settings)
    with _free_device(devices, path.parents[1]) as device:
        try:
            for file in settings.plugin:
                registry().add_file(file)
            if folder.config.exists():
                go_on(folder, load_settings(folder.config, device=device, **paths_of(settings)), shown, shared)
            else:
                start(dataclasses.replace(settings, out=str(path), device=device, devices=1), shown, shared)
        except Exception as error:
            return path, str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return path, None


@contextlib.contextmanager
def _free_device(devices: list[str], folder: Path) -> Iterator[str]:
    for index, device in itertools.cycle(enumerate(devices)):
        lock = filelock.FileLock(folder / f".adakit-device{index}", timeout=0.1)
        with contextlib.suppress(filelock.Timeout), lock:
            yield device
            return
