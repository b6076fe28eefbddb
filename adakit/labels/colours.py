"""Colours as people write them in class files and label maps."""

import re

from adakit.pictures.decoding import colour_value

WHITE, WHITE_OF_16_BITS = 255, 65535
_WRITTEN_COLOUR = re.compile(r"[(\[]?\s*(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})\s*[)\]]?", re.ASCII)
_HEX_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


def written_colour(text: str) -> int | None:
    """The mask value for "128 64 128", "(128, 64, 128)" or "#804080"."""
    if _HEX_COLOUR.fullmatch(text):
        return colour_value(*bytes.fromhex(text[1:]))
    match = _WRITTEN_COLOUR.fullmatch(text)
    channels = [int(channel) for channel in match.groups()] if match else []
    return colour_value(*channels) if channels and max(channels) <= WHITE else None
