"""Tells a fault in someone's plugin from one in adakit."""

import contextlib
import traceback
from collections.abc import Iterator

from adakit.errors import InputError, RunError
from adakit.plugin.registry import registry


@contextlib.contextmanager
def blaming_plugins() -> Iterator[None]:
    """Names the third-party plugin, and its provider, in whose code an unexpected error arose."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            suspects = [
                p
                for p in registry().plugins
                if p.provider != "adakit" and p.module == frame.f_globals.get("__name__", "")
            ]
            if suspects:
                running = type(frame.f_locals.get("self")), frame.f_globals.get(frame.f_code.co_name)
                plugin = next((each for each in suspects if each.load() in running), suspects[0])
                raise RunError(
                    f"The {plugin.kind} {plugin.name!r} from {plugin.provider} failed at {frame.f_code.co_filename}, "
                    f"line {line}: {type(error).__name__}: {error}"
                ) from error
        raise
