"""From TOML files and keywords to checked settings."""

import math
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from adakit.errors import InputError, unknown
from adakit.plugin.registry import convert, registry
from adakit.settings.definition import FIELDS, LABELLED_FLAGS, OWN_BACKBONE, RUNS_CODE, Settings, is_repeatable

MAX_SETTINGS_BYTES = 1_000_000  # a thousand times a usual one


def load_settings(config: str | os.PathLike[str] | None = None, **keywords: Any) -> Settings:
    """Checked settings from a TOML file and keywords, which override it."""
    return settings_from(given_values(config, keywords))


def given_values(config: str | os.PathLike[str] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What the file and the keywords set, by the names of the fields."""
    values = typed(keywords, Path.cwd())
    if config is None:
        return values
    try:
        return overridden(typed_from_file(read_toml(Path(config)), Path(config)), values)
    except InputError as error:
        raise InputError(f"{config}: {error}") from error


def overridden(values: Mapping[str, Any], by: Mapping[str, Any]) -> dict[str, Any]:
    return {**values, **by, "set": {**values.get("set", {}), **by.get("set", {})}}


def settings_from(values: Mapping[str, Any]) -> Settings:
    implied: dict[str, Any] = {"method": ("adversarial",)} if "loss" in values or "disc" in values else {}
    if "model" in values:
        implied["backbone"] = OWN_BACKBONE
    settings = Settings(**{**implied, **values})
    for path in settings.plugin:
        registry().add_file(path)
    _check_together(settings)
    return settings


def typed_from_file(table: Mapping[str, Any], file: Path) -> dict[str, Any]:
    values = typed({key: value for key, value in table.items() if key != "versions"}, file.absolute().parent)
    for key in RUNS_CODE:
        if key in values:
            flag = f"--{key} {FIELDS[key].metadata['metavar']}"
            raise InputError(f"A settings file never runs code, so it cannot set {key!r}. Give {flag} instead.")
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_SETTINGS_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot be read as UTF-8 TOML: {error}") from error


def typed(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    values = {}
    for spelling, value in table.items():
        key = spelling.replace("-", "_").rstrip("_")
        if key.startswith("no_") and isinstance(value, bool):
            key, value = key.removeprefix("no_"), not value
        if key not in FIELDS:
            raise unknown("setting", spelling, FIELDS)
        if value is not None:
            values[FIELDS[key].name] = _typed_value(key, value, folder)
    return values


def _typed_value(key: str, value: Any, folder: Path) -> Any:
    definition, name = FIELDS[key], key.replace("_", "-")
    if key == "set":
        return _options(value)
    if key == "label_map":
        return _label_maps(value, folder)
    if key == "model":
        return _model(value, folder)
    if key == "teacher":
        run = os.path.abspath(folder / os.path.expanduser(value))
        return run if os.path.isdir(run) else str(value)
    if key in ("mean", "std"):
        items = value if isinstance(value, list | tuple) else [value]
        return convert([part for item in items for part in str(item).split(",")], definition.type, name)

    def text(item: Any) -> Any:
        item = str(item) if isinstance(item, os.PathLike) or type(item) is int else item
        return _anchored(item, folder) if definition.metadata.get("path") and isinstance(item, str) else item

    if key == "image_size" and isinstance(value, list | tuple):
        value = "x".join(map(str, value))
    if is_repeatable(definition):
        value = [text(item) for item in (value if isinstance(value, list | tuple) else [value])]
    elif definition.type == str | None:
        value = text(value)
    value = convert(value, definition.type, name)
    if key == "free_space":
        return tuple(part.strip() for item in value for part in item.split(",") if part.strip())
    if "least" in definition.metadata:
        least, most = definition.metadata["least"], definition.metadata.get("most", math.inf)
        if not least <= value <= most or value == math.inf:
            limits = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
            raise InputError(f"Bad value {value!r} for {name}: it must be a finite number, {limits}.")
    return value


def _anchored(path: str, folder: Path) -> str:
    """An absolute path, so that a run resumes from anywhere. `READER:NAME` is no path and stays as it is."""
    reader, colon, _ = path.partition(":")
    if colon and any(plugin.name == reader for plugin in registry().of_kind("dataset")):
        return path
    return os.path.abspath(folder / os.path.expanduser(path))


def _model(value: Any, folder: Path) -> str:
    place, _, function = str(value).rpartition(":")
    if not (place and function.isidentifier()):
        raise InputError(f"Bad value {value!r} for model: write FILE.py:FUNCTION or MODULE:FUNCTION.")
    return f"{os.path.abspath(folder / os.path.expanduser(place))}:{function}" if place.endswith(".py") else str(value)


def _label_maps(value: Any, folder: Path) -> tuple[str, ...]:
    """FLAG=FILE entries with absolute paths, from such entries or from a table."""
    if isinstance(value, Mapping):
        value = [f"{flag}={file}" for flag, file in value.items()]
    files: dict[str, str] = {}
    for entry in value if isinstance(value, list | tuple) else [value]:
        spelling, _, file = str(entry).partition("=")
        flag = spelling.strip().lstrip("-").replace("_", "-")
        if flag not in LABELLED_FLAGS or not file:
            raise InputError(
                f"Bad value {str(entry)!r} for label-map: write FLAG=FILE, with a flag whose labels are read "
                f"({', '.join(LABELLED_FLAGS)})."
            )
        if flag in files:
            raise InputError(f"--label-map names {flag} twice. Put the rows in one file.")
        files[flag] = os.path.abspath(folder / os.path.expanduser(file))
    return tuple(f"{flag}={file}" for flag, file in files.items())


def _options(value: Any) -> dict[str, Any]:
    """Plugin options from "plugin.option=value" strings or from tables, flat or nested."""
    options: dict[str, Any] = {}
    if isinstance(value, Mapping):
        for key, item in value.items():
            options |= {f"{key}.{name}": v for name, v in item.items()} if isinstance(item, Mapping) else {key: item}
    else:
        for item in value if isinstance(value, list | tuple) else [value]:
            key, equals, text = str(item).partition("=")
            options[key.strip() if equals else ""] = text.strip()
    options = {key: str(item) if isinstance(item, os.PathLike) else item for key, item in options.items()}
    if None in options.values() or not all("." in key for key in options):
        raise InputError(f"Bad value {value!r} for set: write PLUGIN.OPTION=VALUE.")
    return options


def _check_own_model(settings: Settings) -> None:
    if settings.backbone == OWN_BACKBONE and not settings.model:
        raise InputError("This run is of your own network, and no folder runs code. Give --model again.")
    if settings.model and settings.backbone != OWN_BACKBONE:
        raise InputError(f"--model is for your own network, and this run's is the backbone {settings.backbone}.")
    if (settings.mean or settings.std) and not settings.model:
        raise InputError("--mean and --std are for --model. A backbone brings its own.")
    if settings.model and not settings.pretrained:
        raise InputError("--model takes a trained network, so it does not go with --no-pretrained.")


def _check_together(settings: Settings) -> None:
    _check_own_model(settings)
    if settings.weights and not settings.pretrained:
        raise InputError("Give either --weights or --no-pretrained, not both.")
    if not (settings.method and settings.validator):
        raise InputError("The settings 'method' and 'validator' each need at least one name.")
    if settings.from_ and (settings.weights or not settings.pretrained):
        raise InputError("--from brings its own weights, so it takes neither --weights nor --no-pretrained.")
    if settings.via_test and len(settings.via_test) != len(settings.via):
        raise InputError("Give one --via-test for each --via, in the same order, or none.")
    choosers = [
        plugin for name in settings.method if (plugin := registry().find("method", name)).traits.get("candidates")
    ]
    chosen_among = [
        name for plugin in choosers for groups in plugin.load().values() for group in groups for name in group
    ]
    chosen = {
        "backbone": [name for name in (settings.backbone, settings.teacher) if _is_backbone(name)],
        "method": [*settings.method, *chosen_among, *(settings.tuned_methods() if choosers else ())],
        "validator": settings.validator,
        "loss": [settings.loss],
        "discriminator": [settings.disc],
        "extra": settings.extra,
        "augmentation": [settings.augment],
        "callback": settings.callback,
        "engine": [] if settings.engine in ("auto", "plain") else [settings.engine],
        "dataset": [plugin.name for plugin in registry().of_kind("dataset")],
    }
    if settings.task:
        registry().find("task", settings.task)
    chosen["task"] = [plugin.name for plugin in registry().of_kind("task")]
    in_use = [registry().find(kind, name) for kind, names in chosen.items() for name in names]
    binders: dict[str, Callable[..., Any]] = {plugin.name: plugin.bind for plugin in in_use}
    for owner in dict.fromkeys(key.partition(".")[0] for key in settings.set):
        if owner not in binders:
            raise InputError(f"--set names a plugin that this run does not use. {unknown('plugin', owner, binders)}")
        binders[owner](settings.set)
    _ = settings.size


def _is_backbone(name: str | None) -> TypeGuard[str]:
    return name is not None and name != OWN_BACKBONE and not os.path.isabs(name)
