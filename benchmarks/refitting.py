"""Refits against loops of scikit-learn and glum, on one core. Every way judges each model too."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

import oddsmill
from benchmarks.comparisons import Comparison

TARGET = 20
MEASURES = ("auc", "net_benefit", "mean_absolute_error", "calibration_slope")


@dataclass(frozen=True)
class Case:
    """Synthetic records: `numbers` correlated normal columns, and factors of four levels."""

    records: int = 2000
    prevalence: float = 0.1
    numbers: int = 20
    factors: int = 0
    ridge: float = 0
    population: int = 100_000
    replicates: int = 2000

    @property
    def name(self) -> str:
        return (
            f"{self.replicates:,} refits of {self.records:,} records, {self.prevalence:.0%} cases, "
            f"{self.numbers} numbers"
            + f", {self.factors} factors" * bool(self.factors)
            + f", ridge {self.ridge}" * bool(self.ridge)
            + f", judged on {self.population:,}"
        )

    @functools.cached_property
    def inputs(self) -> tuple[pl.DataFrame, oddsmill.Model]:
        draw, size = np.random.default_rng(20), self.population
        numbers = draw.normal(size=(self.numbers, size)) + 0.5 * draw.normal(size=size)
        frame = pl.DataFrame({f"x{n}": column for n, column in enumerate(numbers)})
        terms: list[Any] = [{"column": c, "slope": draw.normal(0, 0.25)} for c in frame.columns]
        for column in (f"f{n}" for n in range(self.factors)):
            levels = draw.choice([*"abcd"], size, p=[0.4, 0.3, 0.2, 0.1])
            frame = frame.with_columns(pl.Series(column, levels))
            effects = dict(zip("abcd", [0, *draw.normal(0, 0.3, 3).tolist()], strict=True))
            terms.append({"column": column, "levels": effects})
        content = {"name": "truth", "intercept": float(logit(self.prevalence)), "terms": terms}
        return frame, oddsmill.Model.model_validate(content)


CASES = (
    Case(),
    Case(prevalence=0.01),
    Case(prevalence=0.5),
    Case(numbers=8, factors=4),
    Case(numbers=8, factors=4, prevalence=0.01, ridge=0.01),
    Case(population=10_000),
    Case(records=200, prevalence=0.5, numbers=5, population=10_000, replicates=5000),
    Case(records=50_000, numbers=40, replicates=200),
)


def with_oddsmill(case: Case) -> np.ndarray:
    frame, truth = case.inputs
    refit = {"records": frame, "truth": truth, "predictors": frame.columns, "ridge": case.ridge}
    grid = {"records": case.records, "replicates": case.replicates, "refits": {"model": refit}}
    grid |= dict.fromkeys(("true_prevalences", "thresholds"), case.prevalence)
    [row] = oddsmill.simulate_sweep(grid, workers=1, quiet=True)["refits"].to_pylist()
    return _comparable([row[name] for name in MEASURES])


def _comparable(means: Any) -> np.ndarray:
    """The ways draw differently, and the slope's mean has ten times the error of the others."""
    return np.asarray(means) / [1, 1, 1, 10]


class Loop:
    """All that does not change between replicates is made beforehand, and is not timed."""

    def __init__(self, case: Case) -> None:
        frame, truth = case.inputs
        effects = pl.sum_horizontal(term.effect_query(frame[term.column]) for term in truth.terms)
        risks = expit(truth.intercept + frame.select(effects).to_series().to_numpy())
        dummies = [pl.col(c) == level for c in frame.columns[case.numbers :] for level in "bcd"]
        columns = [
            *frame.columns[: case.numbers],
            *(d.alias(str(n)) for n, d in enumerate(dummies)),
        ]
        self.rows = frame.select(columns).cast(pl.Float64).to_numpy(order="c")
        self.columns, self.case = np.asfortranarray(self.rows), case
        self.cases = risks * case.prevalence / risks.sum()
        self.controls = (1 - risks) * (1 - case.prevalence) / (1 - risks).sum()
        self.weights = self.cases + self.controls
        self.risks, self.totals = self.cases / self.weights, self.weights.cumsum()

    def run(self, fit: Callable[..., Any], replicates: int) -> np.ndarray:
        draw, found, case = np.random.default_rng(0), [], self.case
        with threadpool_limits(1):
            for _ in range(replicates):
                rows = self.totals[:-1].searchsorted(np.sort(draw.random(case.records)))
                x, y = self.rows[rows], (draw.random(case.records) < self.risks[rows]) * 1.0
                scales = x.std(axis=0) if case.ridge else 1
                fitted = fit(case).fit(x / scales if case.ridge else x, y)
                slopes = np.ravel(fitted.coef_) / scales
                found.append(self.judge(self.columns @ slopes + fitted.intercept_))
        return _comparable(np.mean(found, axis=0))

    def judge(self, log_odds: np.ndarray) -> tuple[float, ...]:
        weights, cases, prevalence = self.weights, self.cases, self.case.prevalence
        order = log_odds.argsort()
        controls = self.controls[order]
        area = cases[order] @ (controls.cumsum() - controls / 2) / (prevalence * (1 - prevalence))
        risks = 1 / (1 + np.exp(-log_odds))
        benefit = (cases - self.controls * prevalence / (1 - prevalence)) @ (risks >= prevalence)
        error, line = weights @ np.abs(risks - self.risks), np.array([0.0, 1.0])
        for _ in range(25):
            expected = weights * risks
            residuals, spreads = cases - expected, expected * (1 - risks)
            moments = spreads * log_odds
            information = [[spreads.sum(), cross := moments.sum()], [cross, moments @ log_odds]]
            step = np.linalg.solve(information, [residuals.sum(), residuals @ log_odds])
            line += step / max(1, 2 * abs(step[1]) / line[1])
            if abs(step[1]) < 1e-3:
                break
            risks = 1 / (1 + np.exp(-line[0] - line[1] * log_odds))
        return area, benefit, error, line[1]


def _scikit_learn(solver: str, case: Case) -> Any:
    from sklearn.linear_model import LogisticRegression

    strength = 1 / (case.ridge * case.records) if case.ridge else np.inf
    return LogisticRegression(C=strength, solver=solver, tol=1e-6, max_iter=1000)


def _glum(case: Case) -> Any:
    import glum

    return glum.GeneralizedLinearRegressor(family="binomial", alpha=case.ridge, gradient_tol=1e-6)


def comparisons() -> Iterator[Comparison]:
    fits = {
        f"scikit-learn, {s}": functools.partial(_scikit_learn, s)
        for s in ("newton-cholesky", "lbfgs")
    }
    fits["glum"] = _glum
    for case in CASES:
        loop, part = Loop(case), 40
        ways = {n: functools.partial(loop.run, f, case.replicates // part) for n, f in fits.items()}
        ways = {"oddsmill": functools.partial(with_oddsmill, case), **ways}
        yield Comparison(case.name, ways, 0.015, {tuple(fits): TARGET}, dict.fromkeys(fits, part))
