"""What the charts over time share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oddsmill.figures import drawing
from oddsmill.reporting.content import Row


def name_times(axes: Axes, places: Sequence[float], names: Sequence[str], most: int = 4) -> None:
    """Name a few of the places, which ascend, with room between their names."""
    span = places[-1] - places[0]
    shown: dict[float, str] = {}
    for place, name in reversed(list(zip(places, names, strict=True))):
        if not shown or min(shown) - place >= 0.9 * span / (most - 1) > 0:
            shown[place] = name
    axes.set_xticks(list(shown), list(shown.values()), fontsize=8.5)
    margin = max(0.04 * span, 0.6)
    axes.set_xlim(places[0] - margin, places[-1] + margin)
    axes.grid(axis="y")


def mark(axes: Axes, places: Any, values: Any, name: str, style: str, **more: Any) -> None:
    """Draw points, if there are any, under a name for the legend."""
    if len(places):
        axes.plot(places, values, style, gid=name or None, clip_on=False, **more)


def numbers(rows: Sequence[Row], column: str) -> Any:
    """A null is NaN, which leaves a gap."""
    return np.array([row[column] for row in rows], np.float64)


HOLLOW: dict[str, Any] = {"color": drawing.COLOURS[0], "markerfacecolor": "white"}
