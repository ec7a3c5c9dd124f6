"""Find one record, and take a model's log-odds for it apart."""

import collections
import contextlib
import datetime
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from oddsmill.cells.dates import read_dates
from oddsmill.cells.levels import level_key
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers, threads
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Floats
from oddsmill.model.basis import Basis, NumberBasis, of_numbers
from oddsmill.model.model import Model
from oddsmill.prepare.opening import select_rows
from oddsmill.risks.adding import as_stored
from oddsmill.risks.design import Feature
from oddsmill.risks.features import read_features
from oddsmill.risks.references import baseline_of, term_rows, without_blanks
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Use
from oddsmill.sources.partitions import Partition
from oddsmill.sources.store import Store

# A number for each feature, by its term and its place there.
Amounts = dict[tuple[int, int], float]


def find_record(store: Store, where: Mapping[str, Any], workers: int) -> Partition:
    """Return the one row whose columns have these values, which match as levels do."""
    with threads(workers) as executor, store.mask.errors():
        engine = Engine(store, Workers(executor, workers))
        select_rows(engine)
        found = engine.run(Gather(functools.partial(_matches, where)))
    if (count := sum(count for count, _ in found)) != 1:
        names = " and ".join(map(repr, where))
        raise InputError(
            f"{count:,} records have that {names}. Add another `where=`, to leave one."
            if count
            else f"No record has that {names}."
        )
    record = next(record for _, record in found if record)
    for column, reason in Batch.of(record, (), False).faults.frame()["column", "reason"].rows():
        what = repr(column) if column else "the filter"
        raise InputError(f"That record cannot be prepared: {reason} in {what}.")
    return record


def _matches(where: Mapping[str, Any], batch: Batch) -> tuple[int, Partition | None]:
    """Return how many of the batch's rows match, and the first of them."""
    cells = batch.kept(*where)
    matches = pl.all_horizontal(pl.lit(_equals(cells[name], where[name])) for name in where)
    rows = pl.select(matches).to_series().arg_true()
    return len(rows), batch.partition.slice(rows[0], rows[0] + 1) if len(rows) else None


def descriptors(model: Model, record: Partition, z: float) -> Iterator[tuple[Any, ...]]:
    """Yield each term's column, value, reference, odds ratio and interval; then interactions.

    Each ratio is that of changing one column from its reference, with the others at theirs. The
    terms that make one curve of a column share a row, since none means anything alone.
    """
    batch = Batch.of(record, model.terms, use_pages=False)
    row_of = term_rows(model)
    shared = collections.defaultdict[Any, dict[int, Basis]](dict)
    for number, term in enumerate(model.terms):
        shared[row_of[number]][number] = term
    # Each feature at its reference, and the record's change from that.
    base, change = (collections.defaultdict[tuple[int, int], float](float) for _ in range(2))
    names = {row: _read(terms, batch, base, change) for row, terms in shared.items()}
    effects: list[tuple[Feature, float]] = [
        *((((n, at),), model.terms[n].coefficients[at]) for n, at in change),
        *((tuple(sorted(map(model.locate, e.of))), e.effect) for e in model.interactions),
    ]
    weights, totals = {row: dict[Feature, float]() for row in names}, dict.fromkeys(names, 0.0)
    rest = 0.0
    for feature, effect in effects:
        rows = {row_of[number] for number, _ in feature}
        for row in rows:
            moved = math.prod(base[p] + change[p] * (row_of[p[0]] == row) for p in feature)
            weights[row][feature] = moved - math.prod(base[p] for p in feature)
            totals[row] += effect * weights[row][feature]
        rest += effect * math.prod(change[p] for p in feature) if len(rows) > 1 else 0
    for row, total in totals.items():
        reach = z * _error(model, {f: x for f, x in weights[row].items() if x or len(f) == 1})
        yield *names[row], *_ratios(total, total - reach, total + reach)
    if model.interactions:
        yield "(interactions)", None, None, *_ratios(rest, math.nan, math.nan)


def _read(
    terms: Mapping[int, Basis], batch: Batch, base: Amounts, change: Amounts
) -> tuple[str, str, str | None]:
    """Note the features of one column's terms. Return the column, its value and its reference."""
    (number, first), *others = terms.items()
    if first.is_categorical and not others:
        [place] = read_features(first, batch)
        if first.reference is not None:
            origin = number, first.labels().index(first.reference)
            base[origin], change[origin] = 1, -1
        change[number, int(place)] += 1
        return first.column, first.labels()[place], first.reference
    numbers = of_numbers(terms.values())
    baseline = baseline_of(numbers)
    for number, term in terms.items():
        own = _spread(term, read_features(term, batch))
        start = (
            0 * own if baseline is None else _spread(term, without_blanks(term).encode(baseline))
        )
        for place in range(len(own)):
            base[number, place], change[number, place] = start[place], own[place] - start[place]
    reference = None if baseline is None else f"{baseline[0]:.15g}"
    return first.column, _number(numbers[0], batch), reference


def _spread(term: Basis, encoded: Any) -> Floats:
    """Return every feature of one value."""
    if term.is_categorical:
        return np.asarray(np.arange(len(term.labels())) == encoded[0], np.float64)
    return np.ravel(encoded)


def _number(term: NumberBasis, batch: Batch) -> str:
    numbers = batch.encoded(Use(term.column, False)).floats(term.column)
    stored = as_stored(term, batch.partition.kinds.get(term.column))
    is_blank = term.missing is not None and stored.is_blank(numbers)[0]
    return f"blank, taken as {term.missing:.6g}" if is_blank else f"{numbers[0]:.6g}"


def _error(model: Model, weights: Mapping[Feature, float]) -> float:
    """Return the standard error of a sum of effects, or NaN if the covariance omits them."""
    if not model.covariance:
        return math.nan
    located = (tuple(sorted(map(model.locate, of))) for of in model.covariance.of)
    listed = [(at, weights[of]) for at, of in enumerate(located) if of in weights]
    # Dividing by the largest keeps the squares from overflowing.
    size, matrix = max(map(abs, weights.values())) or 1, model.covariance.matrix
    variance = sum(x / size * (y / size) * matrix[i][j] for i, x in listed for j, y in listed)
    return size * math.sqrt(max(variance, 0)) if listed else math.nan


def _ratios(*effects: float) -> list[float]:
    return [math.exp(min(effect, 700)) for effect in effects]


def _equals(cells: pl.Series, value: Any) -> pl.Series:
    key = level_key(str(value))
    if cells.dtype.is_numeric():
        number = pl.Series([key]).cast(cells.dtype, strict=False)
        return (cells == number).fill_null(False)
    if cells.dtype == pl.Binary:
        forms = [value if isinstance(value, bytes) else str(value).encode()]
        with contextlib.suppress(ValueError):
            forms.append(bytes.fromhex(str(value).replace("-", "")))
        return cells.is_in(forms).fill_null(False)
    if cells.dtype == pl.Datetime:
        [[day, other, time, _]] = read_dates(pl.Series([str(value)])).rows()
        moment = (
            datetime.datetime.combine(day, datetime.time()) + time if day and day == other else None
        )
        return cells.dt.replace_time_zone(None).is_in([moment]).fill_null(False)
    if cells.dtype.is_nested() or cells.dtype == pl.Duration:
        raise InputError(
            f"The column {cells.name!r} holds {cells.dtype.base_type()} values. Pick by another."
        )
    texts = cells.cast(pl.String).str.strip_chars().str.to_lowercase()
    return texts.is_in([key, str(value).strip().lower(), f"{key}.0"]).fill_null(False)
