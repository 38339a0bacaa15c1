"""Turning a matplotlib figure into files for a paper and a picture for the report."""

import base64
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from PIL import Image

from common.errors import DgsegError
from common.io.files import reading

WIDTH = 7.2  # Inches: both columns of a journal's page.
# Okabe and Ito's, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a7a00", "#6b4fbb", "#333333")
# Full colour resolution, or the thin outlines would bleed.
_JPEG: dict[str, Any] = {"quality": 85, "subsampling": 0}
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#dfe4ea",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A name may hold $.
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "svg.fonttype": "none",  # Text stays text, to be edited.
    "svg.hashsalt": "dgseg",  # The same results give the same file.
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures are made and saved inside this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


class Gallery:
    """The figures of one report.

    Attributes:
        files: the content of ``NAME.pdf`` and ``NAME.svg`` for each figure.
    """

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add(self, name: str, figure: Figure, *, photographs: bool = False) -> dict[str, Any]:
        """Returns what a page needs to show it. A figure of ``photographs`` is far smaller there as JPEG."""
        self.files[f"{name}.pdf"] = _saved(figure, "pdf", metadata={"CreationDate": None})
        figure.set_layout_engine("none")  # It is laid out now, which is most of the time that saving takes.
        self.files[f"{name}.svg"] = content = _saved(figure, "svg", metadata={"Date": None})
        if photographs:
            content = _saved(figure, "jpeg", pil_kwargs=dict(_JPEG))
        source = _source(content, "jpeg" if photographs else "svg+xml")
        return {"name": name, "source": source, "inches": figure.get_figwidth()}


def inline_figure(figure: Figure) -> dict[str, Any]:
    """What a page needs to show a figure that has no files of its own."""
    return {
        "source": _source(_saved(figure, "svg", metadata={"Date": None}), "svg+xml"),
        "inches": figure.get_figwidth(),
    }


def inline_picture(path: Path) -> dict[str, Any] | None:
    """What a page needs to show a preview; None if it is damaged, which must not cost the page."""
    try:
        with reading(path, "a picture"), Image.open(path) as opened:
            picture = opened.convert("RGB")
    except DgsegError:
        return None
    picture.thumbnail((960, 400))
    buffer = BytesIO()
    picture.save(buffer, "JPEG", **_JPEG)
    return {"source": _source(buffer.getvalue(), "jpeg"), "is_wide": picture.width > 1.8 * picture.height}


def _source(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format=kind, dpi=200, **options)
    return buffer.getvalue()


def shown(name: str, most: int = 40) -> str:
    """A user's name, short enough to leave room for the figure. A file's name need not be valid Unicode."""
    name = name.encode(errors="backslashreplace").decode()
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2 - 1) :]}"
