"""The look of the figures, and what several of them share."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from oddsmill.figures import wording

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#d55e00", "#7a6a00", "#666666")
CANCER, BENIGN, INK, FAINT = "#c2410c", "#5b8db8", "#1f2933", "#9aa5b1"
DASHES = ("-", "--", "-.", ":")
# Narrow, so that the text is legible when a figure fills a phone's screen.
WIDTH, HEIGHT = 4.5, 3.5
MOST_POINTS, MOST_SERIES = 300, 8
STYLE: Any = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "text.parse_math": True,
    "text.usetex": False,
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A browser draws the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def label(text: object, longest: int = 40) -> str:
    """Keep a name from being read as a formula."""
    return wording.opening(wording.name(text, longest)).replace("$", r"\$")


def labels(names: Sequence[object], longest: int) -> list[str]:
    return [label(name, 2 * longest) for name in wording.distinct(names, longest)]


def canvas(x: str = "", y: str = "", height: float = HEIGHT) -> tuple[Figure, Axes]:
    figure, [axes] = stack(1, height)
    axes.set(xlabel=x, ylabel=y)
    axes.grid()
    return figure, axes


def stack(count: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(count, squeeze=False, **options)[:, 0])


def legend(axes: Axes, place: str = "below", columns: int = 2) -> None:
    """List the lines that have a `gid`, since matplotlib leaves out labels that begin with _."""
    lines = [line for line in axes.lines if line.get_gid()]
    names = labels([line.get_gid() for line in lines], 52 // columns)
    for line in lines:
        line.set_gid(None)
    if lines and place == "below":
        axes.figure.legend(lines, names, loc="outside lower center", ncols=columns)
    elif lines:
        axes.legend(lines, names, loc=place)  # type: ignore[call-overload]


def in_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(
            FuncFormatter(lambda share, _: f"{wording.number(round(100 * share, 12), 6)}%")
        )
        axis.set_minor_formatter(NullFormatter())


def in_numbers(axis: Any) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: wording.number(round(value, 12), 10)))
    axis.set_minor_formatter(NullFormatter())


def plot_curve(axes: Axes, x: Any, y: Any, line: str = "-", **style: Any) -> None:
    """Draw points at even distances along a curve, whatever the number of records."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    if len(x) > 4 * MOST_POINTS:
        way = np.append(0, np.cumsum(np.nan_to_num(np.hypot(np.diff(x), np.diff(y)))))
        ends = np.searchsorted(way, np.linspace(0, way[-1], MOST_POINTS)).clip(1, len(x) - 1)
        kept = np.unique([ends - 1, ends])
        x, y = x[kept], y[kept]
    axes.plot(x, y, line, **style)


def evenly(items: Sequence[Any], most: int) -> list[Any]:
    places = np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round())
    return [items[int(place)] for place in places]


def name_rows(axes: Axes, names: Sequence[object], longest: int = 30) -> None:
    """Name the rows 0, 1, 2 and so on, from the top."""
    axes.set_yticks(range(len(names)), labels(names, longest), fontsize=8.5)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params("y", length=0)
    axes.grid(False, axis="y")


def to_svg(figure: Figure, salt: str) -> str:
    text, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with styled(), matplotlib.rc_context({"svg.hashsalt": salt}):
        figure.savefig(text, format="svg", metadata=no_metadata)
    svg = text.getvalue()[text.getvalue().index("<svg") :]
    return re.sub(r"(<[^>]*>)(?:\n *)?", lambda tag: _shorter(tag[1]), svg)


def _shorter(tag: str) -> str:
    """Leave out what the page's style gives or nothing uses, and digits that no one could see."""
    tag = re.sub(r'(?<=^<g) id="(?!live-)[^"]*"| transform="rotate\(-0 [^"]*"', "", tag)
    tag = re.sub('font-family: [^;"]*;? ?', "", tag).replace('<g id="live-', '<g data-path="')
    return re.sub(r' [dxy]="[^"]*"', lambda a: re.sub(r"(\.\d\d)\d+| (?=\n)", r"\1", a[0]), tag)
