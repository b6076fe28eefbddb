"""Names a sweep's runs by their settings and by what their inputs hold.

So a grid can grow, be reordered or move and still find its finished runs, and changed data is run again.
"""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from adakit.data.run_data import read_run_data
from adakit.errors import InputError
from adakit.plugin.registry import registry
from adakit.runtime.callbacks import Callback
from adakit.settings import Settings
from adakit.store.folder import CARD, WEIGHTS
from adakit.store.moved_data import paths_of
from adakit.store.saved_model import read_card


class RunNames:
    """Reads each distinct choice of data once. A run whose data is bad fails later, unless that is so for all."""

    def __init__(self, runs: Sequence[Settings], callback: Callback) -> None:
        self._contents: dict[str, str] = {}
        errors = []
        for choice, settings in {_choice_of_data(each): each for each in runs}.items():
            try:
                self._contents[choice] = _data_key(settings, callback) + files_key(settings)
            except InputError as error:
                self._contents[choice] = choice
                errors.append(error)
        if len(errors) == len(self._contents):
            raise errors[0]

    def of(self, settings: Settings) -> str:
        neutral = dataclasses.replace(settings, device="", devices=1, workers=None, checkpoint_seconds=0)
        paths = paths_of(settings)
        table = {key: value for key, value in neutral.as_table().items() if key not in paths}
        table |= {"model": settings.model.rpartition(os.sep)[2]} if settings.model else {}
        return f"{_short_hash([table, list(paths), self._contents[_choice_of_data(settings)]])}-seed{settings.seed}"


def files_key(settings: Settings) -> str:
    """Of the weights and the code that a run is given."""
    runs = [Path(run, name) for run in (settings.from_, settings.teacher) if run for name in (WEIGHTS, CARD)]
    code = settings.model and settings.model.rpartition(":")[0]
    digests = []
    for path in (settings.weights, *runs, *settings.plugin, code):
        if path and Path(path).is_file():  # a missing one is the run's to name
            with open(path, "rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return _short_hash(digests)


def _choice_of_data(settings: Settings) -> str:
    readers = {plugin.name for plugin in registry().of_kind("dataset")}
    options = {key: value for key, value in settings.set.items() if key.partition(".")[0] in readers}
    reading = settings.task, settings.ignore_index, settings.bit_depth, settings.skip_unreadable, settings.stages
    return repr((paths_of(settings), options, reading, settings.source_images, settings.teacher))


def _data_key(settings: Settings, callback: Callback) -> str:
    data = read_run_data(settings, callback, read_card(settings.from_).classes if settings.from_ else None)
    tests = {domain: images.fingerprint(with_labels=True) for domain, images in data.tests.items()}
    return _short_hash([data.classes.names, data.classes.ids, data.fingerprints(), tests])


def _short_hash(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]
