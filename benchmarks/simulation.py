"""Simulated studies against NumPy loops, and the speed of the synthetic registry.

The loops draw every record, and leave out the intervals that oddsmill also makes.
"""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import oddsmill
from benchmarks.comparisons import Comparison, print_target
from oddsmill.benchmarking.timing import Race

A, B, SECOND_A, CORRELATION, RUD, CUT = 2.087, 1.0, 2.326, 0.5, 1 / 49, 1.5
# The records in a study, and how many studies are run.
SIZES, PREVALENCES = {2_000: 200_000, 62_219: 50_000}, (0.01, 0.5)
POOL = 200_000
LEAST_RECORDS_PER_SECOND = 1_000_000


def with_oddsmill(keys: dict, measures: tuple, *study: float, workers: int = 1) -> list[float]:
    """A grid with a pair also simulates each of the two alone, and that time counts."""
    grid = keys | dict(zip(("records", "true_prevalences", "replicates"), study, strict=True))
    row = oddsmill.simulate_sweep(grid, workers=workers, quiet=True).scenarios.to_pylist()[-1]
    return comparable(*(row[name] for name in measures))


def comparable(mean: float, positive: float = 1) -> list[float]:
    """An error can be smaller than the tolerance of 0.01, so the second must agree within 4%."""
    return [mean, np.log(positive) / 4]


def delong(cases: np.ndarray, controls: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Sorting both classes, and searching the controls for the cases, is the fastest form found."""
    cases.sort()
    controls.sort()
    size, others, below = len(cases), len(controls), controls.searchsorted(cases)
    area, above = below.mean() / others, np.arange(size, -1, -1)
    between = np.diff(below, prepend=0, append=others)
    variance = below.var(ddof=1) / others**2 / size
    variance += between @ (above / size - area) ** 2 / (others - 1) / others
    return area, variance**0.5, cases[np.argmax(above[:-1] - RUD * (others - below))]


def single_in_numpy(records: int, prevalence: float, replicates: int) -> list[float]:
    generator, found = np.random.Generator(np.random.SFC64(0)), []
    for _ in range(replicates):
        size = generator.binomial(records, prevalence)
        cases = (A + generator.standard_normal(size)) / B
        controls = generator.standard_normal(records - size)
        found.append(
            (*delong(cases, controls), cases.searchsorted(CUT), controls.searchsorted(CUT))
        )
    return comparable(*np.mean(found, axis=0)[:2])


def paired_in_numpy(records: int, prevalence: float, replicates: int) -> list[float]:
    """An argsort of each class beats searching one for each unsorted member of the other."""
    generator, found = np.random.Generator(np.random.SFC64(0)), []
    for _ in range(replicates):
        size = generator.binomial(records, prevalence)
        others, scores = records - size, generator.standard_normal((2, records))
        scores[1] *= (1 - CORRELATION**2) ** 0.5
        scores[1] += CORRELATION * scores[0]
        placed = []
        for score, a in zip(scores, (A, SECOND_A), strict=True):
            of_cases, of_controls = score[:size].argsort(), score[size:].argsort()
            ranks = score[size:][of_controls].searchsorted((a + score[of_cases]) / B)
            below, above = np.empty(size), np.empty(others)
            between = np.diff(ranks, prepend=0, append=others)
            below[of_cases], above[of_controls] = ranks, np.arange(size, -1, -1.0).repeat(between)
            placed.append((below, above))
        cases, controls = (one - other for one, other in zip(*placed, strict=True))
        variance = cases.var(ddof=1) / others**2 / size + controls.var(ddof=1) / size**2 / others
        found.append((cases.mean() / others, variance**0.5))
    return comparable(*np.mean(found, axis=0))


def records_in_numpy(pool: np.ndarray, records: int, _: float, replicates: int) -> list[float]:
    """It is given the log-odds, whose mean risk is the prevalence. Newton starts at the truth."""
    generator, found, risks = np.random.Generator(np.random.SFC64(0)), [], 1 / (1 + np.exp(-pool))
    for _ in range(replicates):
        rows = generator.integers(len(pool), size=records)
        x, fitted = pool.take(rows), risks.take(rows)
        is_case = generator.random(records) < fitted
        cases, controls = x.compress(is_case), x.compress(~is_case)
        area, error, _ = delong(cases, controls)
        size, expected, totals = len(cases), fitted.sum(), np.array([len(cases), cases.sum()])
        of_ratio = (1 - 2 * (fitted @ is_case) / expected) / size + fitted @ fitted / expected**2
        line = np.array([0.0, 1.0])
        for _ in range(25):
            weights = fitted * (1 - fitted)
            across, score = weights @ x, totals - (fitted.sum(), fitted @ x)
            inverse = np.linalg.inv([[weights.sum(), across], [across, (weights * x) @ x]])
            line += (step := inverse @ score)
            if step @ score < 1e-6:
                break
            fitted = 1 / (1 + np.exp(-line[0] - line[1] * x))
        flagged = cases.searchsorted(np.log(RUD)), controls.searchsorted(np.log(RUD))
        found.append((area, line[1], error, size / expected, of_ratio, inverse[1, 1], *flagged))
    return comparable(*np.mean(found, axis=0)[:2])


def pool_at(prevalence: float) -> tuple[dict, np.ndarray]:
    """Return a classifier with synthetic records, and their log-odds."""
    generator = np.random.default_rng(0)
    x = A * (generator.standard_normal(POOL) + A * (np.arange(POOL) < POOL * prevalence) - A / 2)
    intercept = float(np.log(prevalence / (1 - prevalence)))
    terms = [{"column": "x", "slope": 1.0}]
    model = oddsmill.Model(intercept=intercept, prevalence=prevalence, terms=terms)
    return {"model": model, "records": pl.DataFrame({"x": x})}, x + intercept


def comparisons(replicates: int | None) -> Iterator[Comparison]:
    one = {"classifiers": {"x": {"a": A, "b": B}}}
    pair = {"classifiers": one["classifiers"] | {"y": {"a": SECOND_A, "b": B}}}
    pair["pairs"] = [{"first": "x", "second": "y", "correlation": CORRELATION}]
    for (records, usual), prevalence in itertools.product(SIZES.items(), PREVALENCES):
        count, (model, pool) = replicates or usual, pool_at(prevalence)
        from_records = {"classifiers": {"m": model}}, functools.partial(records_in_numpy, pool)
        part = 50 if records < 10_000 else 250
        for name, keys, loop, measures, least in (
            ("studies of one classifier", one, single_in_numpy, ("auc", "auc_se"), 40),
            ("paired studies", pair, paired_in_numpy, ("difference", "difference_se"), 15),
            ("studies from records", *from_records, ("auc", "slope"), 20),
        ):
            ways = {
                "oddsmill": functools.partial(
                    with_oddsmill, keys, measures, records, prevalence, count
                ),
                "NumPy": functools.partial(loop, records, prevalence, count // part),
            }
            title = f"{count:,} {name}, of {records:,} records with {prevalence:.0%} cases"
            yield Comparison(title, ways, 0.01, {("NumPy",): least}, parts={"NumPy": part})
    many = functools.partial(with_oddsmill, one, ("auc",), 62_219, 0.01, count := 10 * count)
    ways = {"oddsmill": functools.partial(many, workers=2), "one worker": many}
    yield Comparison(f"{count:,} studies on two workers", ways, 0, {("one worker",): 1.8})


def registry(out: Path, rows: int, repeats: int) -> None:
    race = Race({"": lambda out: oddsmill.simulate_registry(rows, out=out, quiet=True)}, out)
    race.repeat([""], 1 + repeats)
    print(f"\n### simulate registry, {rows:,} records, warm\n")
    print_target("records a second", rows / race.median(""), LEAST_RECORDS_PER_SECOND)
