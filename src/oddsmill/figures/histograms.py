"""Where the risks of cancers and of benign findings lie."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from oddsmill.figures import drawing, wording
from oddsmill.kernels.arrays import Floats

MOST_BARS = 100
CLASSES = {
    "records": ("all records", drawing.BENIGN, 1),
    "cases": ("cancers", drawing.CANCER, 1),
    "controls": ("benign", drawing.BENIGN, -1),
}
# A title, its bins, and a risk to mark with its name.
Strip = tuple[str, pl.DataFrame, tuple[float, str] | None]


def bars(bins: pl.DataFrame) -> tuple[Floats, dict[str, Floats]]:
    """Return the bars' edges, and each class's heights: up to 1, or for the benign down to -1."""
    firsts = np.arange(0, bins.height, -(-bins.height // MOST_BARS))
    heights = {}
    for column in ("records",) if bins["cases"].has_nulls() else ("cases", "controls"):
        counts = np.add.reduceat(bins[column].to_numpy(), firsts)
        heights[column] = CLASSES[column][2] * counts / (counts.max() or 1)
    return np.append(bins["low"].to_numpy()[firsts], bins["high"][-1]), heights


def place_of(risk: float, edges: Floats) -> float:
    return float(np.interp(risk, edges, np.arange(len(edges))))


def draw_histograms(strips: Sequence[Strip], height: float = 1.35) -> Figure:
    """Cancers rise above the line and benign findings hang below it. Every bin is equally wide."""
    figure, rows = drawing.stack(len(strips), 0.6 + height * len(strips), sharex=True)
    for axes, (title, bins, mark) in zip(rows, strips, strict=True):
        edges, classes = bars(bins)
        for column, heights in classes.items():
            name, colour, side = CLASSES[column]
            axes.stairs(heights, fill=True, color=colour, alpha=0.85)
            x, y, ha, va = (0, 0.97, "left", "top") if side > 0 else (1, 0.03, "right", "bottom")
            axes.text(
                x, y, name, ha=ha, va=va, transform=axes.transAxes, color=colour, weight="bold"
            )
        if mark and mark[0] <= 1:
            at = place_of(mark[0], edges)
            axes.axvline(at, 0.16, 1, color=drawing.INK, linewidth=1.2)
            shift, side_of_text = (0.3, "left") if at < 0.6 * len(heights) else (-0.3, "right")
            axes.text(at + shift, 1.08, mark[1], ha=side_of_text, fontsize=8.5)
        axes.set(yticks=[], xlim=(0, len(heights)), ylim=(-1.08 * (len(classes) - 1), 1.4))
        axes.set_title(drawing.label(title, 56))
        axes.spines["left"].set_visible(False)
    decades = [at for at, edge in enumerate(edges) if edge in (0.001, 0.01, 0.1, 0.5, 1)]
    is_even = len(decades) < 4 or min(np.diff(decades)) < len(edges) / 15
    ticks = drawing.evenly(range(len(edges)), 6) if is_even else [0, *decades]
    rows[-1].set_xticks(ticks, [wording.percent(edges[at]) for at in ticks])
    rows[-1].set_xlabel("Estimated risk of cancer")
    return figure
