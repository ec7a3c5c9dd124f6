"""Sweep binormal curves, with no records. A curve stands for a classifier with true risks."""

import numbers
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.cells.notation import read_number
from oddsmill.errors import InputError, UsageError
from oddsmill.evaluation import decisions
from oddsmill.evaluation.binormal_fit import CONVERGED, BinormalFit
from oddsmill.evaluation.decisions import Prevalences, as_column, implied_rud
from oddsmill.evaluation.grid import check_size
from oddsmill.evaluation.grid_tables import stacked, to_table
from oddsmill.options.evaluation import SweepOptions
from oddsmill.results.reading import read
from oddsmill.results.result import Result
from oddsmill.risks.utilities import Utilities
from oddsmill.risks.worth import worth
from oddsmill.stats.binormal import Binormal

WIDEST = 1000
NamedCurves = dict[str, Binormal]


def read_curves(given: Any) -> NamedCurves:
    """Take 'A,B', a pair, a fit, a result of `evaluate` or its folder, or a list of those."""
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        given = read(given)
    if isinstance(given, Result) and "binormal" in given:
        fits = [fit for fit in given["binormal"].to_pylist() if fit["status"] == CONVERGED]
        if not fits:
            raise InputError("That result holds no binormal fit that converged.")
        return {f"{f['score']} ({f['kind']})": Binormal(f["kind"], f["a"], f["b"]) for f in fits}
    if isinstance(given, BinormalFit) and given.status == CONVERGED:
        return {f"{given.a:g},{given.b:g} ({given.kind})": Binormal(given.kind, given.a, given.b)}
    if isinstance(given, list | tuple) and given and not isinstance(given[0], numbers.Real):
        named = [pair for item in given for pair in read_curves(item).items()]
        if len(dict(named)) < len(named):
            raise UsageError("Two of the `binormal=` curves have one name. Give each once.")
        return dict(named)
    try:
        a, b = map(read_number, given.split(",")) if isinstance(given, str) else map(float, given)
        if abs(a) <= WIDEST and 1 / WIDEST <= b <= WIDEST:
            return {f"{a:.15g},{b:.15g}": Binormal("conventional", a, b)}
    except (ValueError, TypeError):
        pass
    raise UsageError(
        f"`binormal=` takes A,B, as 1.125,0.804, with A within {WIDEST} of 0 and B from 1/{WIDEST} "
        f"to {WIDEST}; or an existing result of `evaluate(binormal=True)`, with a fit that "
        "converged."
    )


def sweep_curves(
    curves: NamedCurves, options: SweepOptions, utilities: Utilities | None
) -> dict[str, pa.Table]:
    thresholds, scaled = options.thresholds, options.prevalences
    check_size(len(curves) * len(scaled) * len(thresholds), "thresholds, prevalences and curves")
    prevalences = Prevalences(None, as_column(scaled), options.clinical_prevalence)
    grids = {"sweep": np.array([thresholds], float)} if thresholds else {}
    if utilities:
        grids["best"] = prevalences.best_thresholds(utilities.rud)
    clinical, tables = prevalences.clinical, {}
    for table, grid in grids.items():
        rud, parts = implied_rud(grid, prevalences.mismatch), []
        slopes = rud / (clinical / (1 - clinical))
        for name, curve in curves.items():
            fpf, tpf = curve.best_points(slopes.ravel()).reshape(2, *slopes.shape)
            columns = decisions.threshold_columns(table, prevalences, clinical, grid)
            columns |= worth(tpf, fpf, clinical, rud, utilities)
            parts.append(to_table({"score": name, **columns, "flagged": None, "records": None}))
        tables[table] = stacked(parts)
    return tables
