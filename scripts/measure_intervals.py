"""Print the tables of coverage in docs/evaluation-methods.md.

Run `python -m scripts.measure_intervals`.
"""

import itertools

import numpy as np
import polars as pl

from oddsmill.stats.estimates import critical_value
from oddsmill.stats.intervals import area_limits
from tests.evaluation.populations import Design, area_studies

AREAS = [0.6, 0.75, 0.85, 0.9, 0.95, 0.98, 0.99]
CASES, CONTROLS_PER_CASE = (10, 15, 20, 30, 50, 100, 300), (1, 3, 10, 100)
DESIGNS = {
    "one record each": Design(1000, 0.1),
    "four records each": Design(1000, 0.1, records_each=4),
    "controls 1 in 50": Design(50_000, 0.01, one_control_in=50),
    "both": Design(50_000, 0.01, records_each=4, one_control_in=50),
}


def measure_areas(cases: int, controls: int, b: float) -> pl.DataFrame:
    result, z = area_studies(cases, controls, AREAS, b, 40_000), critical_value(0.95)
    areas, errors = (
        result["replicates"][name].to_numpy().reshape(len(AREAS), -1) for name in ("auc", "auc_se")
    )
    low, high = area_limits(areas, errors**2, cases, z)
    wald = np.minimum(areas + z * errors, 1) - np.maximum(areas - z * errors, 0)
    return pl.DataFrame(result["scenarios"]).select(
        "b",
        "coverage",
        "wald_coverage",
        cases=cases,
        area=pl.Series(AREAS),
        width=(high - low).mean(axis=1) / wald.mean(axis=1),
    )


def main() -> None:
    points = itertools.product(CASES, CONTROLS_PER_CASE, (1.0, 0.5))
    grid = pl.concat(measure_areas(cases, cases * ratio, b) for cases, ratio, b in points)
    worst = grid.group_by("b", "cases", "area", maintain_order=True).agg(
        pl.col("coverage", "wald_coverage").min(), pl.col("width").max()
    )
    with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=3):
        for measure in ("coverage", "wald_coverage", "width"):
            print(measure, worst.pivot("area", index=["b", "cases"], values=measure).sort("b"))
        for bootstrap in (None, 1000):
            trials = (design.trials(1000, bootstrap=bootstrap) for design in DESIGNS.values())
            found = pl.concat((frame.mean() for frame in trials), how="diagonal")
            print(f"{bootstrap=}", found.transpose(include_header=True, column_names=list(DESIGNS)))


if __name__ == "__main__":
    main()
