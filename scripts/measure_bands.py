"""Compare `simulate sweep` with studies in which every record is drawn and ranked.

    python -m scripts.measure_bands [RECORDS]

RECORDS is how many the plain studies of each scenario draw in all. A line lists the measures that
differ by over three Monte Carlo errors. Half of the runs have one by chance.
"""

import sys

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtr, ndtri

import oddsmill
from oddsmill.stats.intervals import area_limits

# With a round RUD many cuts are equally good, and any of them may be taken for the best.
Z, RUD = 1.959964, 0.2371
# The records, the cases, the curves as a and b, and a pair's correlation.
BINORMAL = [
    (12, 4, [(1.5, 1)]),
    (40, 10, [(3.3, 1)]),
    (250, 5, [(1.5, 0.4)]),
    (250, 25, [(3.3, 1)]),
    (300, 150, [(4.4, 1)]),
    (2000, 20, [(2, 2.5)]),
    (20, 6, [(1.125, 0.8), (1.2, 0.8)], 1),
    (200, 20, [(1.5, 1), (1.52, 1)], 1),
    (2000, 200, [(1.5, 1), (1.501, 1)], 1),
    (250, 25, [(1.5, 1), (1.51, 1)], 0.999),
    (250, 25, [(3, 1), (3.5, 1)], 0.8),
    (250, 8, [(1.5, 0.5), (2.5, 1.5)], 0.5),
    (1000, 100, [(1.5, 1), (1.6, 1)], 0.9),
]
NORMAL, OTHER = np.random.default_rng(1).normal(size=(2, 20_000))
# The records, and the log-odds of a pool: the true ones, and those of each model.
POOLS = {
    "normal": (40, 2 * NORMAL - 1, [2 * NORMAL - 1]),
    "steep": (250, 8 * NORMAL - 6, [8 * NORMAL - 6]),
    "long-tailed": (1000, NORMAL - 2, [np.sinh(1.2 * NORMAL).clip(-30, 30) / 2 - 2]),
    "five risks": (200, NORMAL - 2, [NORMAL.round().clip(-2, 2) - 2]),
    "nearly equal": (250, NORMAL - 2, [NORMAL - 2, NORMAL - 2 + 0.02 * OTHER]),
    "coarse and fine": (250, NORMAL - 2, [NORMAL - 2, NORMAL.round(1) - 2]),
}


def count_below(scores, members):
    """Count for each record its study's `members` below it, and those tied with it."""
    order = scores.argsort(axis=1)
    ranked, passed = (np.take_along_axis(v, order, 1) for v in (scores, members))
    through, rises = passed.cumsum(axis=1), np.diff(ranked, prepend=-np.inf, append=np.inf) > 0
    low = np.maximum.accumulate((through - passed) * rises[:, :-1], axis=1)
    high = np.minimum.accumulate(np.where(rises[:, 1:], through, 1 << 30)[:, ::-1], axis=1)[:, ::-1]
    found = np.empty((2, *scores.shape))
    for side, counts in zip(found, (low, high - low), strict=True):
        np.put_along_axis(side, order, counts, 1)
    return found


def measure(scores, y, risks, cut, truths):
    """Each row is a study. `risks` are the values given as a best threshold."""
    cases, controls = y.sum(axis=1, keepdims=True), (~y).sum(axis=1, keepdims=True)
    size, areas, influences = np.where(y, cases, controls), [], []
    for score in scores[::-1]:
        (ill, ill_ties), (well, well_ties) = count_below(score, y), count_below(score, ~y)
        placed = np.where(y, (well + well_ties / 2) / controls, 1 - (ill + ill_ties / 2) / cases)
        areas.insert(0, (placed * y).sum(axis=1) / cases[:, 0])
        influences.insert(0, (placed - areas[0][:, None]) / np.sqrt(size * (size - 1)))
    has_test = np.where(size.min(axis=1) > 1, 1, np.nan)
    error = np.sqrt((influences[0] ** 2).sum(axis=1)) * has_test
    found = {"auc": areas[0], "auc_se": error}
    found["wald_coverage"] = (abs(areas[0] - truths[0]) <= Z * error) * has_test
    if len(scores) > 1:
        error = np.sqrt(((influences[0] - influences[1]) ** 2).sum(axis=1)) * has_test
        gap = areas[0] - areas[1]
        found |= {"difference": gap, "difference_se": error, "power": abs(gap) > Z * error + 1e-12}
        return found | {
            "difference_coverage": (abs(gap - np.subtract(*truths)) <= Z * error) * has_test
        }
    low, high = area_limits(areas[0], error**2, size.min(axis=1), Z)
    found |= {
        "auc_width": high - low,
        "coverage": ((low <= truths[0]) & (truths[0] <= high)) * has_test,
    }
    tp, fp = cases - ill, controls - well
    gains = np.where(y, tp - RUD * fp, -1)
    best = np.arange(len(y)), gains.argmax(axis=1)
    pays = np.where(gains[best] > 0, 1, np.nan)
    for name, values in (("threshold", risks), ("tpf", tp / cases), ("fpf", fp / controls)):
        found[f"best_{name}"] = values[best] * pays
    flagged = scores[0] >= cut
    found |= {"tpf": (flagged & y).sum(axis=1) / cases[:, 0]}
    return found | {"fpf": (flagged & ~y).sum(axis=1) / controls[:, 0]}


def calibration(x, y):
    overlaps = [np.where(c, x, np.inf).min(1) < np.where(c, -np.inf, x).max(1) for c in (y, ~y)]
    level, slope = np.zeros((2, len(x), 1))
    for _ in range(14):
        fitted = expit(level + slope * x)
        weights, residuals = fitted * (1 - fitted), y - fitted
        terms = weights, weights * x, weights * x * x, residuals, residuals * x
        h, hx, hxx, g, gx = (term.sum(axis=1, keepdims=True) for term in terms)
        determinant = h * hxx - hx * hx
        level += (hxx * g - hx * gx) / determinant
        slope += (h * gx - hx * g) / determinant
    has_slope = np.where(overlaps[0] & overlaps[1] & (abs(slope[:, 0]) <= 30), 1, np.nan)
    return {
        "slope": slope[:, 0] * has_slope,
        "slope_width": 2 * Z * np.sqrt(h / determinant)[:, 0] * has_slope,
        "observed_over_expected": y.sum(axis=1) / expit(x).sum(axis=1),
    }


def binormal(records, cases, curves, correlation=0):
    grid = {"records": records, "true_prevalences": cases / records, "fixed_cases": True}
    grid["classifiers"] = {str(n): {"a": a, "b": b} for n, (a, b) in enumerate(curves)}
    grid["pairs"] = [{"first": "0", "second": "1", "correlation": correlation}][: len(curves) - 1]

    def draw(generator, count, row):
        y, (a, b) = np.tile(np.arange(records) < cases, (count, 1)), curves[0]
        one, other = generator.normal(size=(2, count, records))
        deviates = one, correlation * one + (1 - correlation**2) ** 0.5 * other
        scores = [np.where(y, (a + z) / b, z) for (a, b), z in zip(curves, deviates, strict=False)]
        ratios = np.log(b) + (scores[0] ** 2 - (b * scores[0] - a) ** 2) / 2
        risks, cut = expit(ratios + logit(cases / records)), -ndtri(row["fpf_exact"] or 0)
        return measure(scores, y, risks, cut, [ndtr(a / np.hypot(1, b)) for a, b in curves])

    return grid, draw


def pooled(records, truth, models):
    def model(column):
        return oddsmill.Model(intercept=0, terms=[{"column": column, "slope": 1}])

    frame = pl.DataFrame({str(n): x for n, x in enumerate(models)} | {"truth": truth})
    own = {"records": frame, "truth": model("truth")}
    grid = {"records": records, "pairs": [{"first": "0", "second": "1"}][: len(models) - 1]}
    grid["classifiers"] = {name: own | {"model": model(name)} for name in frame.columns[:-1]}

    def draw(generator, count, row):
        chosen = generator.integers(len(truth), size=(count, records))
        y, scores = (
            generator.random(chosen.shape) < expit(truth)[chosen],
            [x[chosen] for x in models],
        )
        truths = row["auc_exact"], row["second_auc_exact"]
        found = measure(scores, y, expit(scores[0]), logit(RUD / (1 + RUD)), truths)
        return found | (calibration(scores[0], y) if len(models) == 1 else {})

    return grid, draw


def plain_studies(name, draw, row, total):
    generator, count = np.random.default_rng(0), 50_000 // row["records"]
    with np.errstate(all="ignore"):
        parts = [pl.DataFrame(draw(generator, count, row)) for _ in range(total // 50_000)]
    return pl.concat(parts).cast(pl.Float64).fill_nan(None)


def compare(name, grid, draw, total):
    grid |= {"rud": RUD, "replicates": min(2 * total // grid["records"], 100_000)}
    row = oddsmill.simulate_sweep(grid, quiet=True).scenarios.to_pylist()[-1]
    plain, strays = plain_studies(name, draw, row, total), []
    for column in (column for column in plain if column.count() > 100):
        values = column.drop_nulls().to_numpy()
        found = {column.name: (values.mean(), values.std())}
        if f"{column.name}_sd" in row:
            squares = (values - values.mean()) ** 2
            found[f"{column.name}_sd"] = values.std(), squares.std() / (2 * values.std())
        for key, (value, spread) in found.items():
            error = np.hypot(spread / len(values) ** 0.5, row[f"{key}_mcse"])
            if abs(row[key] - value) > 3 * error + 1e-12:
                strays.append(f"{key} is {row[key]:.4g}, not {value:.4g} ({error:.1g})")
    print(f"{name}, {len(plain):,} studies:", "; ".join(strays) or "all agree", flush=True)


def main(total=4_000_000):
    for scenario in BINORMAL:
        compare(str(scenario), *binormal(*scenario), int(total))
    for name, scenario in POOLS.items():
        compare(name, *pooled(*scenario), int(total))


if __name__ == "__main__":
    main(*sys.argv[1:])
