"""Logistic fits on synthetic tables. Every way starts from the same frame of text and numbers."""

import random
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy import sparse

import oddsmill
from benchmarks.comparisons import Comparison
from benchmarks.stores import DESCRIPTORS, LEVELS, MILLION, ReferenceTable
from oddsmill.benchmarking.synthetic import MixedTable

COLUMNS = [f"descriptor_{number:02d}" for number in range(len(DESCRIPTORS))]
COUNTS = {column: count for column, (count, _) in zip(COLUMNS, DESCRIPTORS, strict=True)}
NAMED = [(column, level) for column in COLUMNS for level in LEVELS[1 : COUNTS[column]]]
OPTIONS = {"outcome": "cancer", "predictors": COLUMNS, "not_present": COLUMNS, "quiet": True}
PAPER_ROWS, FOLDS, ENTRY = 62_219, 10, 0.001
TARGET, SPLINE_TARGET = 12, 8
KNOT_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)
TABLES = {
    "14 factors and 8 numbers": MixedTable(),
    "20 numbers": MixedTable(levels=(), counts=0, decimals=(None,) * 20),
    "50 numbers": MixedTable(levels=(), counts=0, decimals=(None,) * 50),
    "one factor and one number": MixedTable(levels=(4,), counts=0, decimals=(1,)),
    "4 counts and 8 rounded numbers": MixedTable(levels=(), decimals=(0, 1, 2, 1) * 2),
}


def comparisons(rows: int | None) -> Iterator[Comparison]:
    for mix in ("sparse", "dense"):
        yield _fits(rows or MILLION, mix)
    yield _selections(rows or PAPER_ROWS)


def table_comparisons(rows: int | None, seeds: Iterable[int]) -> Iterator[Comparison]:
    """Fit some tables, and one of a new shape for each seed: with slopes, and with splines."""
    for name, table in (TABLES | dict(map(_fresh_table, seeds))).items():
        frame = _labelled(table, rows or MILLION)
        yield _table_fits(name, frame, [])
        yield _table_fits(name, frame, frame.select("^measurement_[0-3]$").columns)


def _fresh_table(seed: int) -> tuple[str, MixedTable]:
    draw = random.Random(seed)
    most, factors = draw.choice([3, 8, 20, 45]), draw.choice([3, 6, 12, 24])
    levels = tuple(round(2 * (most / 2) ** draw.random()) for _ in range(factors))
    decimals = tuple(draw.choice([0, 1, 2, None]) for _ in range(draw.choice([1, 3, 6, 10])))
    table = MixedTable(levels, draw.choice([0, 2, 4]), decimals)
    numbers = table.counts + len(decimals)
    return (
        f"shape {seed}: {factors} factors of up to {max(levels)} levels, {numbers} numbers",
        table,
    )


def _labelled(table: MixedTable, rows: int) -> pl.DataFrame:
    """Return the predictors, and about 8% cancers that depend on all of them."""
    frame, terms = table.frame(0, rows), table.model().terms
    effects = pl.sum_horizontal(term.effect_query(frame[term.column]) for term in terms)
    log_odds = frame.select(1.2 * (effects - effects.mean()) / effects.std() - 3).to_series()
    is_case = np.random.default_rng(2008).logistic(size=rows) < log_odds.to_numpy()
    return frame.select(term.column for term in terms).with_columns(cancer=is_case)


def _restricted_cubics(values: pl.Series) -> list[pl.Expr]:
    *inner, before, last = knots = np.quantile(values.to_numpy(), KNOT_QUANTILES).tolist()
    cubes = {knot: (pl.col(values.name) - knot).clip(0) ** 3 for knot in knots}
    tails = (
        (cubes[last] * (before - k) - cubes[before] * (last - k)) / (last - before) for k in inner
    )
    return [
        ((cubes[knot] + tail) / (last - knots[0]) ** 2).alias(f"{values.name} {knot}")
        for knot, tail in zip(inner, tails, strict=True)
    ]


def _table_fits(name: str, frame: pl.DataFrame, curved: list[str]) -> Comparison:
    """Each way gives the log-odds of the first records. A rival has each form that may suit it."""
    import glum
    import tabmat
    from sklearn.linear_model import LogisticRegression

    y, shown = frame["cancer"].to_numpy().astype(np.float64), frame.head(100)
    factors, numbers = frame.select(pl.col(pl.String)).columns, frame.select(cs.numeric()).columns
    levels = {c: frame[c].value_counts(sort=True)[c] for c in factors}

    def with_oddsmill() -> object:
        options = {"continuous": numbers, "spline": dict.fromkeys(curved, len(KNOT_QUANTILES))}
        return oddsmill.fit(
            frame, outcome="cancer", predictors=factors + numbers, quiet=True, **options
        )

    def log_odds(fit: Any) -> object:
        effects = (term.effect_query(shown[term.column]) for term in fit.model.terms)
        return shown.select(fit.model.intercept + pl.sum_horizontal(effects)).to_series().to_numpy()

    def columns() -> np.ndarray:
        bends = (bend for column in curved for bend in _restricted_cubics(frame[column]))
        return frame.lazy().select(pl.col(numbers).cast(pl.Float64), *bends).collect().to_numpy()

    def codes() -> pl.DataFrame:
        return frame.select(pl.col(c).cast(pl.Enum(levels[c])).to_physical() for c in factors)

    def one_hot() -> sparse.csr_matrix:
        """Each factor's commonest level is its reference."""
        found, edges = (
            codes().to_numpy(order="c"),
            np.cumsum([0, *(len(v) - 1 for v in levels.values())]),
        )
        has_entry = found > 0
        places = (found + (edges[:-1] - 1).astype(np.int32))[has_entry]
        starts = np.append(0, has_entry.sum(axis=1).cumsum()).astype(np.int32)
        return sparse.csr_matrix((np.ones(len(places)), places, starts), (len(y), edges[-1]))

    def with_glum(parts: list[object]) -> object:
        design = tabmat.SplitMatrix([tabmat.DenseMatrix(columns()), *parts]) if parts else columns()
        regression = glum.GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
        return regression.fit(design, y).linear_predictor(design[: len(shown), :])

    def as_categories() -> list[object]:
        return [
            tabmat.CategoricalMatrix(
                c.to_numpy().astype(np.int32), levels[c.name].to_numpy(), drop_first=True
            )
            for c in codes()
        ]

    def with_scikit_learn(design: Any) -> object:
        regression = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
        return regression.fit(design, y).decision_function(design[: len(shown)])

    rivals = {"glum": lambda: with_glum([]), "scikit-learn": lambda: with_scikit_learn(columns())}
    if factors:
        rivals = {
            "glum, categories": lambda: with_glum(as_categories()),
            "glum, sparse": lambda: with_glum([tabmat.SparseMatrix(one_hot().tocsc())]),
            "scikit-learn, sparse": lambda: with_scikit_learn(
                sparse.hstack([sparse.csr_matrix(columns()), one_hot()], "csr")
            ),
        }
    if sum(map(len, levels.values())) in range(1, 100):
        rivals["scikit-learn, dense"] = lambda: with_scikit_learn(
            np.hstack([columns(), one_hot().toarray()])
        )
    title = f"Fit of {len(y):,} records, {name}" + f", {len(curved)} as splines" * bool(curved)
    targets = {tuple(rivals): SPLINE_TARGET if curved else TARGET}
    ways = {"oddsmill": with_oddsmill, **rivals}
    return Comparison(title, ways, 1e-4, targets, waits=True, read=log_odds)


def build_store(folder: Path, rows: int) -> None:
    """Write the records and, last, their specification, unless that is there."""
    if not (folder / "_spec.toml").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for number, frame in enumerate(ReferenceTable().labelled(rows)):
            frame.write_parquet(folder / f"part-{number}.parquet")
        tables = [f'[predictors.{column}]\nmissing = "{LEVELS[0]}"' for column in COLUMNS]
        (folder / "_spec.toml").write_text("\n".join(['name = "large"', *tables]))


def _one_hot(frame: pl.DataFrame) -> np.ndarray:
    """Polars builds this several times faster than scikit-learn's encoder."""
    dummies = (pl.col(column).eq_missing(level).alias(column + level) for column, level in NAMED)
    return frame.select(dummies).to_numpy().astype(np.float64, order="C")


def _sparse_one_hot(frame: pl.DataFrame) -> sparse.csc_matrix:
    """List the rows of each level, so that no dense matrix is ever made."""
    found = ((pl.col(c) == level).arg_true().implode().alias(c + level) for c, level in NAMED)
    rows = [column[0].to_numpy().view(np.int32) for column in frame.select(found)]
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    entries = np.ones(starts[-1]), np.concatenate(rows), starts
    return sparse.csc_matrix(entries, shape=(frame.height, len(NAMED)))


def _fits(rows: int, mix: str) -> Comparison:
    import glum
    import statsmodels.api as sm
    from sklearn.linear_model import LogisticRegression

    frame = pl.concat(ReferenceTable(mix).labelled(rows))
    y = frame["cancer"].to_numpy().astype(np.float64)

    def with_oddsmill(independent: bool = True) -> object:
        """The rivals give no errors clustered by patient, so that work is timed apart."""
        model = oddsmill.fit(frame, **OPTIONS, independent=independent).model
        effects = {term.column: term.levels for term in model.terms}
        return [model.intercept, *(effects[column][level] for column, level in NAMED)]

    def with_scikit_learn() -> object:
        regression = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
        regression.fit(_sparse_one_hot(frame).tocsr(), y)
        return [*regression.intercept_, *regression.coef_[0]]

    def with_glum() -> object:
        # On these records glum is faster on a sparse matrix than on categorical columns.
        regression = glum.GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
        regression.fit(_sparse_one_hot(frame), y)
        return [regression.intercept_, *regression.coef_]

    def with_statsmodels() -> object:
        design = np.hstack([np.ones((len(y), 1)), _one_hot(frame)])
        start = np.append(np.log(y.mean()), np.zeros(len(NAMED)))
        return sm.Logit(y, design, check_rank=False, hasconst=True).fit(start, disp=False).params

    rivals = {"scikit-learn": with_scikit_learn, "glum": with_glum, "statsmodels": with_statsmodels}
    name = f"Fit of {rows:,} records, {mix} mix"
    ours = {"oddsmill": with_oddsmill, "oddsmill, by patient": lambda: with_oddsmill(False)}
    return Comparison(name, ours | rivals, 1e-6, {tuple(rivals): TARGET}, waits=True)


def _selections(rows: int) -> Comparison:
    """Both select on all records and again in each of the same folds, and give held-out risks."""
    import statsmodels.api as sm
    from scipy.stats import chi2

    frame = pl.concat(ReferenceTable().labelled(rows))
    y = frame["cancer"].to_numpy().astype(np.float64)
    # The rival's tests are not clustered by patient, and a p near ENTRY could go the other way.
    options = {"select": "forward", "entry": ENTRY, "folds": FOLDS, "independent": True}
    folds = oddsmill.fit(frame, **OPTIONS, **options).heldout["fold"].to_numpy()
    places = {c: [1 + at for at, (column, _) in enumerate(NAMED) if column == c] for c in COLUMNS}

    def select(design: np.ndarray, outcomes: np.ndarray) -> tuple[list[int], np.ndarray]:
        def climb(columns: list[int], start: np.ndarray) -> object:
            model = sm.Logit(outcomes, design[:, columns], check_rank=False, hasconst=True)
            start = np.pad(start, (0, len(columns) - len(start)))
            return model.fit(start, disp=False, warn_convergence=False, skip_hessian=True)

        chosen, left, fit = [0], dict(places), climb([0], np.log([outcomes.mean()]))
        while left:
            fits = {name: climb(chosen + added, fit.params) for name, added in left.items()}
            p, name = min((chi2.sf(2 * (fits[c].llf - fit.llf), len(left[c])), c) for c in left)
            if p >= ENTRY:
                break
            chosen, fit = chosen + left.pop(name), fits[name]
        return chosen, fit.params

    def with_statsmodels() -> object:
        design, risks = np.hstack([np.ones((len(y), 1)), _one_hot(frame)]), np.empty(len(y))
        for fold in range(FOLDS + 1):
            chosen, effects = select(np.asfortranarray(design[folds != fold]), y[folds != fold])
            risks[folds == fold] = 1 / (1 + np.exp(-design[folds == fold][:, chosen] @ effects))
        return risks

    ways = {
        "oddsmill": lambda: oddsmill.fit(frame, **OPTIONS, **options).heldout["risk"].to_numpy(),
        "statsmodels": with_statsmodels,
    }
    name = f"Forward selection on {rows:,} records, with {FOLDS} folds"
    return Comparison(name, ways, 1e-8, {("statsmodels",): 50}, once=("statsmodels",))
