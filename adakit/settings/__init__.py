"""The settings of a run."""

from adakit.settings.definition import FIELDS, LABELLED_FLAGS, OWN_BACKBONE, Settings, is_repeatable, parse_size
from adakit.settings.loading import (
    given_values,
    load_settings,
    overridden,
    read_toml,
    settings_from,
    typed,
    typed_from_file,
)

__all__ = [
    "FIELDS",
    "LABELLED_FLAGS",
    "OWN_BACKBONE",
    "Settings",
    "given_values",
    "is_repeatable",
    "load_settings",
    "overridden",
    "parse_size",
    "read_toml",
    "settings_from",
    "typed",
    "typed_from_file",
]
