"""Finds plugins through the `adakit` entry point, built-ins like anyone's."""

import contextlib
import functools
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from adakit.errors import InputError, unknown
from adakit.plugin import hookspecs

NOTEBOOK = "adakit.register"
HOOKS = {
    "task": "adakit_tasks",
    "backbone": "adakit_backbones",
    "split_points": "adakit_split_points",
    "loss": "adakit_losses",
    "discriminator": "adakit_discriminators",
    "extra": "adakit_extras",
    "method": "adakit_methods",
    "dataset": "adakit_datasets",
    "augmentation": "adakit_augmentations",
    "validator": "adakit_validators",
    "callback": "adakit_callbacks",
    "engine": "adakit_engines",
}


@dataclass(frozen=True)
class Plugin:
    kind: str
    name: str
    target: Any
    summary: str
    provider: str
    traits: Mapping[str, Any]

    def load(self) -> Any:
        return resolved(self.target, f"The {self.kind} {self.name!r} from {self.provider}")

    @property
    def module(self) -> str | None:
        if isinstance(self.target, str):
            return self.target.partition(":")[0]
        return getattr(self.target, "__module__", None)

    def options(self) -> dict[str, inspect.Parameter]:
        target = self.load()
        parameters = inspect.signature(target, eval_str=True).parameters if callable(target) else {}
        return {name: each for name, each in parameters.items() if each.default is not each.empty}

    def bind(self, options: Mapping[str, Any]) -> Callable[..., Any]:
        """The target with those of `options` ("plugin.option" to value) that are its own, checked and converted."""
        factory = self.load()
        prefix = f"{self.name}."
        given = {key.removeprefix(prefix): value for key, value in options.items() if key.startswith(prefix)}
        if not given:
            return factory
        known = self.options()
        for name, value in given.items():
            if name not in known:
                raise unknown(f"option of {self.name}", name, known)
            option = known[name]
            kind = option.annotation
            if kind is option.empty:
                kind = Any if option.default is None else type(option.default)
            given[name] = convert(value, kind, prefix + name)
        return functools.partial(factory, **given)


def resolved(target: Any, title: str) -> Any:
    """The object itself, or the one that a "module:attr" string names."""
    if not isinstance(target, str):
        return target
    try:
        return pkgutil.resolve_name(target)
    except (Exception, SystemExit) as error:
        raise InputError(f"{title} failed to load: {error}") from error


def convert(value: Any, kind: Any, name: str) -> Any:
    """`value` as the annotated type `kind`, or an error that names the setting."""
    import pydantic  # slow to import, and listings never need it

    try:
        return pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(f"Bad value {value!r} for {name}: {error.errors()[0]['msg']}.") from error


def run_file(file: str) -> ModuleType:
    """A user's Python file as a module. While it runs, it can import the files beside it, as a script can."""
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(f"adakit_file_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with importing_from(path.parent):
        spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


class Registry:
    def __init__(self) -> None:
        self.plugins: list[Plugin] = []
        self.failures: dict[tuple[str, str], str] = {}

    def add(self, module: object, provider: str) -> None:
        """Take all of a module's components or, if one of its hooks raises, none."""
        manager = pluggy.PluginManager("adakit")
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        manager.check_pending()
        found: list[Plugin] = []

        def register(kind: str, name: str, target: Any, summary: str = "", **traits: Any) -> None:
            found.append(Plugin(kind, name, target, summary, provider, traits))

        for kind, hook in HOOKS.items():
            getattr(manager.hook, hook)(register=functools.partial(register, kind))
        self.plugins += found

    def add_file(self, file: str) -> None:
        """Run a Python file, once, and take its components."""
        path = Path(file).resolve()
        if any(plugin.provider == str(path) for plugin in self.plugins):
            return
        if path.suffix != ".py":
            raise InputError(f"--plugin takes a .py file, not {file}.")
        try:
            self.add(run_file(file), str(path))
        except (Exception, SystemExit) as error:
            raise InputError(f"The plugin {file} failed to load: {type(error).__name__}: {error}") from error
        if not any(plugin.provider == str(path) for plugin in self.plugins):
            raise InputError(f"{file} registers nothing: it needs a function marked with @adakit.hookimpl.")

    def discover(self) -> None:
        # pluggy's own loader would let one broken plugin stop the program.
        for entry in metadata.entry_points(group="adakit"):
            provider = entry.dist.name if entry.dist else entry.name
            try:
                self.add(entry.load(), provider)
            except (Exception, SystemExit) as error:
                self.failures[provider, entry.value] = f"{type(error).__name__}: {error}"

    def of_kind(self, kind: str) -> list[Plugin]:
        return [plugin for plugin in self.plugins if plugin.kind == kind]

    def with_failures(self, error: InputError) -> InputError:
        """A missing name may belong to a plugin that did not load."""
        failed = "".join(f"\n{provider} failed to load: {why}" for (provider, _), why in self.failures.items())
        return InputError(f"{error}{failed}")

    def find(self, kind: str, name: str) -> Plugin:
        family, colon, _ = name.partition(":")
        plugins = self.of_kind(kind)
        matches = [each for each in plugins if each.name == (family if colon and each.traits.get("family") else name)]
        if len(matches) > 1:
            providers = " and ".join(each.provider for each in matches)
            raise InputError(f"The {kind} {name!r} is registered by both {providers}. Uninstall or rename one.")
        if not matches:
            raise self.with_failures(unknown(kind, name, [each.name for each in plugins]))
        return matches[0]


@functools.cache
def registry() -> Registry:
    found = Registry()
    found.discover()
    return found


def register(kind: str, name: str, target: Any, summary: str = "", **traits: Any) -> None:
    """Add one component, of a kind such as "loss", for this process. Doing so again replaces it."""
    if kind not in HOOKS:
        raise unknown("kind of plugin", kind, HOOKS)
    plugins, identity = registry().plugins, (kind, name, NOTEBOOK)
    plugins[:] = [each for each in plugins if (each.kind, each.name, each.provider) != identity]
    plugins.append(Plugin(kind, name, target, summary, NOTEBOOK, traits))


def plugins_of(kind: str) -> dict[str, Mapping[str, Any]]:
    """The traits of every plugin of a kind, such as "task", by its name."""
    return {plugin.name: plugin.traits for plugin in registry().of_kind(kind)}
