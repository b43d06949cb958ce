"""Turns a figure into bytes that depend neither on the clock nor on the user's matplotlib settings."""

import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.results.render.document import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE: Any = {
    "font.size": 8,
    "text.parse_math": False,  # a dollar sign in a name stays one
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "shortcut-bench",
    "pdf.fonttype": 42,  # many venues refuse Type 3 fonts
}
UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def image(draw: Callable[[], "Figure"], kind: str) -> bytes:
    import matplotlib.style
    from matplotlib.text import Text

    content = io.BytesIO()
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        if kind == "svg":  # the browser supplies its fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        for text in figure.findobj(Text):
            text.set_text("\n".join(map(plain, text.get_text().split("\n"))))  # XML has no control characters
        figure.savefig(content, format=kind, dpi=150, metadata=UNDATED[kind])
    return content.getvalue()
