"""One process for each device: started here for --devices, or by torchrun."""

import contextlib
import datetime
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from adakit.errors import InputError, RunError
from adakit.plugin.registry import NOTEBOOK, registry
from adakit.runtime import ranks
from adakit.runtime.callbacks import Callback
from adakit.runtime.devices import choose_device
from adakit.runtime.guest import as_guest
from adakit.settings import Settings

T = TypeVar("T")
_LONGEST_STEP = datetime.timedelta(minutes=30)  # longer waits go through the messages of `ranks`
_INTERFACE = "GLOO_SOCKET_IFNAME"


@as_guest()
def on_every_device(work: Callable[[Sequence[Callback]], T], settings: Settings, callbacks: Sequence[Callback]) -> T:
    """The calling process is the first, and the only one with callbacks."""
    if ranks.have_group():  # the caller has made the group
        return work(callbacks)
    if distributed.is_available() and distributed.is_torchelastic_launched():
        with _group(settings.device, int(os.environ["LOCAL_RANK"])):
            return work(callbacks)
    if settings.devices == 1:
        return work(callbacks)
    with (
        tempfile.TemporaryDirectory() as meeting,
        _workers(work, settings, Path(meeting)),
        _local_group(settings, Path(meeting), rank=0),
    ):
        return work(callbacks)


def require_devices(name: str, count: int) -> torch.device:
    device = choose_device(name)
    if device.type != "cpu" and (name[-1].isdigit() or count > torch.accelerator.device_count()):
        raise InputError(
            f"--devices {count} needs that many {device.type} devices, and --device without a number. This machine "
            f"has {torch.accelerator.device_count()}."
        )
    return device


@contextlib.contextmanager
def _workers(work: Callable[..., Any], settings: Settings, meeting: Path) -> Iterator[None]:
    """Plain subprocesses: multiprocessing would run the user's script again in each."""
    require_devices(settings.device, settings.devices)
    if any(plugin.provider == NOTEBOOK for plugin in registry().plugins):
        raise InputError("Other processes cannot see what adakit.register added. Put it in a file, and give plugin=.")
    (meeting / "work").write_bytes(pickle.dumps((work, settings)))
    workers = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, meeting],
            env=os.environ | {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the first process, which saves and then ends the others
        )
        for rank in range(1, settings.devices)
    ]
    try:
        while len(list(meeting.glob("ready*"))) < len(workers):
            if any(worker.poll() is not None for worker in workers):
                raise RunError("A process for another device could not start.")
            time.sleep(0.05)
        yield
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


@contextlib.contextmanager
def _local_group(settings: Settings, meeting: Path, rank: int) -> Iterator[None]:
    with contextlib.ExitStack() as changes:
        changes.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, torch.get_num_threads() // settings.devices))
        # These processes share a machine, so nothing need listen beyond it.
        if sys.platform == "linux" and _INTERFACE not in os.environ:
            os.environ[_INTERFACE] = "lo"
            changes.callback(os.environ.pop, _INTERFACE)
        store = distributed.FileStore(str(meeting / "store"), settings.devices)  # torch would not unquote a URL
        with _group(settings.device, rank, store=store, rank=rank, world_size=settings.devices):
            yield


@contextlib.contextmanager
def _group(device: str, local_rank: int, **meeting: Any) -> Iterator[None]:
    on_cuda, log = choose_device(device).type == "cuda", logging.getLogger("adakit")
    with contextlib.ExitStack() as changes:
        if on_cuda:
            changes.enter_context(torch.cuda.device(local_rank))
        changes.callback(setattr, sys, "excepthook", sys.excepthook)  # torch installs its own
        distributed.init_process_group("nccl" if on_cuda else "gloo", timeout=_LONGEST_STEP, **meeting)
        changes.callback(distributed.destroy_process_group)
        if distributed.get_rank() > 0:
            changes.callback(setattr, log, "disabled", log.disabled)
            log.disabled = True
        try:
            yield
        except RuntimeError as error:
            if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
                raise
            raise RunError("The process of another device has stopped. Continue with: adakit resume RUN") from error


def _work(meeting: Path) -> None:
    work, settings = pickle.loads((meeting / "work").read_bytes())
    for path in settings.plugin:
        registry().add_file(path)
    rank = int(os.environ["LOCAL_RANK"])
    (meeting / f"ready{rank}").touch()
    with contextlib.suppress(InputError, RunError), _local_group(settings, meeting, rank):  # the first reports these
        work(())


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
