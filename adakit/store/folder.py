"""The run folder: its files and its lock."""

import contextlib
import datetime
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import tomli_w

from adakit.errors import InputError
from adakit.files.atomic import is_partial, replacing
from adakit.files.ownership import Ledger, write_text
from adakit.runtime.callbacks import Callback
from adakit.settings import Settings, read_toml

FORMAT = 1
WEIGHTS, CARD, BASELINE = "model.safetensors", "model.json", "baseline.safetensors"
_LOCK = ".adakit-lock"
_LINES_A_WRITE = 20  # a short step takes less time than opening the file


def read_versioned(path: Path) -> dict[str, Any]:
    """A JSON file of a run folder, unless a later release wrote it."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from error
    if newer:
        raise InputError(f"{path} has format {content['format']}; this adakit reads up to {FORMAT}. Upgrade adakit.")
    return content


def write_versioned(path: Path, content: Mapping[str, Any], indent: int | None = 2) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=indent, allow_nan=False) + "\n")


class RunFolder:
    """config.toml marks a started run and results.json a finished one. `state/` exists only in between."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config, self.results = self.path / "config.toml", self.path / "results.json"
        self.metrics, self.state = self.path / "metrics.jsonl", self.path / "state"
        self.teacher = self.path / "teacher"
        self.inputs = self.state / "inputs.json"
        self.report, self.samples = self.path / "report.html", self.path / "report.json"

    @classmethod
    def new(cls, out: str | None) -> "RunFolder":
        # The random ending keeps runs that start in the same second apart.
        out = out or os.path.abspath(f"runs/{datetime.datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}")
        folder = cls(out)
        folder.require_unused()
        return folder

    def require_unused(self) -> None:
        if self.config.exists():
            advice = "" if self.results.exists() else f", or continue it with: adakit resume {self.path}"
            raise InputError(f"{self.path} already holds a run. Choose another --out{advice}")
        if self.path.exists() and not (self.path.is_dir() and all(n.name[0] == "." for n in self.path.iterdir())):
            raise InputError(f"{self.path} exists and is not an empty folder. Choose another --out.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is running in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for leftover in self.path.rglob(".*"):
                if is_partial(leftover.name):
                    leftover.unlink()
            yield
        finally:
            lock.release()
            if self.results.exists():
                Ledger(self.state).remove_folder()
                (self.path / _LOCK).unlink(missing_ok=True)

    def begin_ledgers(self) -> None:
        """So that a run which has none can still replace its own files."""
        Ledger(self.path).begin(adopting=(WEIGHTS, CARD, BASELINE, self.report.name, self.samples.name))
        if self.state.is_dir():
            Ledger(self.state).begin(adopting=[self.inputs.name])

    def write_config(self, settings: Settings, backbone_revision: int) -> None:
        packages = {name: metadata.version(name) for name in ("adakit", "torch", "torchvision", "timm")}
        versions = {"format": FORMAT, "backbone": backbone_revision, **packages}
        write_text(self.config, tomli_w.dumps(settings.as_table() | {"versions": versions}))

    def backbone_revision(self) -> int:
        return read_toml(self.config).get("versions", {}).get("backbone", 1)

    def read_metrics(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]
        except (OSError, ValueError) as error:
            raise InputError(f"{self.metrics} is missing or damaged ({error}).") from error

    def require_known_format(self) -> None:
        """Names a newer format before anything that this release may misread is opened."""
        for path in (self.results, self.inputs):
            if path.exists():
                read_versioned(path)

    def require_finished(self, needed: Path) -> None:
        self.require_known_format()
        if not needed.exists():
            unfinished = f"has not finished. Continue it with: adakit resume {self.path}"
            raise InputError(f"{self.path} {unfinished if self.config.exists() else 'is not a run.'}")

    def read_results(self) -> dict[str, Any]:
        """Of a finished run, with the folder's path as "run"."""
        return read_versioned(self.results) | {"run": str(self.path)}

    def require_same_inputs(self, fingerprints: Mapping[str, str]) -> None:
        """Notes what the run starts from, and refuses to resume from anything else."""
        self.begin_ledgers()
        if not self.inputs.exists():
            self.state.mkdir(exist_ok=True)
            write_versioned(self.inputs, fingerprints)
        saved = read_versioned(self.inputs)
        for name, fingerprint in fingerprints.items():
            if saved.get(name) != fingerprint:
                raise InputError(f"The {name} has changed since {self.path} began. Restore it, or start a new run.")


class MetricsLog(Callback):
    """metrics.jsonl, one line a step."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pending: list[str] = []

    def on_step(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        numbers = {name: float(f"{value:.5g}") if math.isfinite(value) else None for name, value in values.items()}
        self.pending.append(json.dumps({"phase": phase, "step": step, **numbers}) + "\n")
        if len(self.pending) >= _LINES_A_WRITE:
            self.flush()

    def flush(self) -> int:
        """Returns the file's length, which a checkpoint keeps so that `rewind` can drop the steps after it."""
        with self.path.open("ab") as stream:
            stream.write("".join(self.pending).encode())
            self.pending.clear()
            return stream.tell()

    def rewind(self, length: int) -> None:
        kept = self.path.read_bytes()[:length] if self.path.exists() else b""
        with replacing(self.path) as stream:
            stream.write(kept)
