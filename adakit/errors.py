"""The errors that a user sees as a message instead of a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

_MOST_CHOICES = 30  # a longer list would bury the message


class InputError(ValueError):
    """Bad data or settings. The command line exits with status 2."""


class DataError(InputError):
    """Every problem found in some data, each naming its file."""

    def __init__(self, problems: list[str]) -> None:
        self.problems = problems
        listed = "\n  ".join([f"{len(problems)} problems in the data:", *problems])
        super().__init__(problems[0] if len(problems) == 1 else listed)


class UnsuitableFeatures(InputError):
    """A plugin cannot work at this split; the backbone's next default split is tried."""


class RunError(RuntimeError):
    """Training could not go on. The command line exits with status 1."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name that suggests the nearest known one."""
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= _MOST_CHOICES else ""
    return InputError(f"Unknown {what} {name!r}.{hint}{choices}")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs adakit's {extra!r} extra. In adakit's folder, run: pip install \".[{extra}]\""
        ) from error
