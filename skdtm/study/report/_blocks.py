"""The pieces that a report is made of, and how numbers are written in them."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from skdtm.study.results._findings import Findings

# After Okabe and Ito, whose colours stay apart under colour blindness.
PALETTE = ["#0b6fb0", "#d9730d", "#00916e", "#b9599a", "#56b4e9", "#7a5c00"]
_GREY, _INK = "#8a939c", "#1d2833"
_MANY_POINTS = 3000
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "skdtm",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "text.color": _INK,
    "axes.edgecolor": _GREY,
    "axes.labelcolor": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "xtick.color": "#55616d",
    "ytick.color": "#55616d",
}


@dataclass
class Cell:
    """Text in a table, with a smaller `note` such as an interval."""

    text: str = "–"
    note: str = ""
    strong: bool = False


@dataclass
class Table:
    """Rows to show, and the exact `data` to export."""

    name: str
    title: str
    caption: str
    data: pd.DataFrame
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    folded: bool = False


@dataclass
class Picture:
    """A figure as SVG."""

    name: str
    title: str
    caption: str
    svg: bytes
    wide: bool


@dataclass
class Section:
    """A heading with its tables and pictures."""

    name: str
    title: str
    blocks: list[Table | Picture] = field(default_factory=list)


def picture(
    name: str,
    title: str,
    caption: str,
    draw: Callable[[Figure], object],
    colours: Sequence[str] = PALETTE,
    size: tuple[float, float] = (4.8, 4.1),
) -> Picture:
    """Draw on a figure in the report's style, without touching pyplot's state."""
    style = {**_STYLE, "axes.prop_cycle": cycler(color=colours)}
    file = io.BytesIO()
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        # Text is stored as text, so the reader's browser supplies the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(size, layout="constrained")
        draw(figure)
        for ax in figure.axes:
            if any(np.size(line.get_xdata()) > _MANY_POINTS for line in ax.lines):
                ax.set_rasterization_zorder(2.1)
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(file, format="svg", dpi=150, metadata=metadata)
    return Picture(name, title, caption, file.getvalue(), wide=size[0] > 6)


def colours(study: Findings, names: Iterable[str]) -> list[str]:
    """Give each model the same colour throughout the report."""
    order = list(study.models)
    return [
        _GREY
        if study.models[name]["role"] == "null"
        else PALETTE[order.index(name) % len(PALETTE)]
        for name in names
    ]


def number(value: float, sign: str = "") -> str:
    """Write a number to the precision that a reader needs."""
    if not np.isfinite(value):
        return "–"
    size = abs(value)
    digits = 3 if size < 10 else 1 if size < 1000 else 0
    form = ".2e" if size >= 1e9 else f",.{digits}f"
    return f"{value:{sign}z{form}}".replace("-", "−")


def records(table: pd.DataFrame) -> list[Any]:
    """List the rows of a table, with its columns as their attributes."""
    return list(table.itertuples())


def span(row: Any, sign: str = "") -> str:
    """Write the interval of a row with `ci_low` and `ci_high`."""
    if np.isnan([row.ci_low, row.ci_high]).any():
        return ""
    return f"{number(row.ci_low, sign)} to {number(row.ci_high, sign)}"


def p_value(p: float) -> str:
    """Write a p-value."""
    return "< 0.001" if p < 0.001 else number(p)
