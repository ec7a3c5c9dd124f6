"""From replicates to a row for each scenario, through sums that merge."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.power_sums import POWERS, add_powers
from oddsmill.simulation.plans import Measures


def power_sums(measured: Floats, exact: Mapping[str, float], measures: Measures) -> Floats:
    """Return for each measure the sums of the powers 0 to 4 of its distance from its centre."""
    sums = np.zeros((POWERS, len(measures.names)))
    add_powers(measured.ravel(), _centres(exact, measures), sums.ravel())
    return sums


def _centres(exact: Mapping[str, float], measures: Measures) -> Floats:
    return np.nan_to_num([float(exact.get(name, 0)) for name in measures.names], posinf=0, neginf=0)


def summary_table(
    sums: Floats, exact: Sequence[Mapping[str, float]], measures: Measures
) -> pl.DataFrame:
    """Take `power_sums` by scenario. A replicate counts for each measure that it has."""
    columns, centres = {}, np.array([_centres(row, measures) for row in exact])
    truths = {
        name: np.array([row.get(name, np.nan) for row in exact])
        for name in measures.exact + measures.facts
    }
    with np.errstate(all="ignore"):
        count = sums[:, 0]
        mean, second, third, fourth = (sums[:, power] / count for power in range(1, POWERS))
        spread = (second - mean**2).clip(0)
        variance = np.where(count > 1, spread * count / (count - 1), np.nan)
        peak = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        of_sd = np.sqrt((peak - spread**2).clip(0) / count / (4 * variance))
        for place, name in enumerate(measures.names):
            columns[name] = mean[:, place] + centres[:, place]
            columns[f"{name}_mcse"] = np.sqrt(variance[:, place] / count[:, place])
            if name in measures.exact:
                columns[f"{name}_exact"] = truths[name]
            if name in measures.spreads:
                columns[f"{name}_sd"] = np.sqrt(variance[:, place])
                columns[f"{name}_sd_mcse"] = np.where(variance[:, place] == 0, 0, of_sd[:, place])
    columns |= {name: truths[name] for name in measures.facts}
    counts = {
        column: count[:, measures.names.index(name)].astype(np.int64)
        for column, name in measures.counts.items()
    }
    return pl.DataFrame(counts | columns)
