"""Figures without a display, in which users' text stays text."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import matplotlib
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#777777"
_STYLE = {
    "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "adakit", "font.size": 10,
    "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False,
}  # fmt: skip


@contextlib.contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # an SVG's viewer brings its own fonts
        yield Figure((width, height), layout="constrained")


def as_svg(drawing: Figure) -> bytes:
    stream = io.BytesIO()
    drawing.savefig(stream, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return stream.getvalue()


def printable(text: str, longest: int) -> str:
    """XML cannot hold control characters, and a long label would leave no room for the plot."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if len(text) <= longest else text[: longest - 1] + "…"
