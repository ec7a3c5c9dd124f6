"""Scoring inside a Polars query: `oddsmill.risk` is an expression, and `oddsmill.scan` a source."""

import collections
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from oddsmill.engine.executors import threads
from oddsmill.errors import UsageError
from oddsmill.model.model import Model
from oddsmill.options.checks import load_model
from oddsmill.options.kinds import COLUMN, Several
from oddsmill.risks.log_odds import LogOdds, model_risks
from oddsmill.sources.batch import Batch
from oddsmill.sources.frames import FrameSource
from oddsmill.sources.kept import cast_kept, kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import Partition, plan_partitions
from oddsmill.sources.source import Piece
from oddsmill.sources.store import Store, check_columns, check_names, open_store
from oddsmill.sources.text.options import TextOptions
from oddsmill.system.cores import available_cores

RESULT = pl.Struct({"risk": pl.Float64, "reason": pl.String})
# A streaming query hands over fewer rows at a time, and keeps the cores busy itself.
STREAMED_ROWS = 1 << 18


def risk(model: Model | str | os.PathLike[str]) -> pl.Expr:
    """Return a Polars expression that scores each row with the kernels of `score`.

    It gives a struct, named `risk`, of the `risk` and of the `reason` why a row has none.

    Args:
        model: A model file, or a `Model`.

    Example:
        >>> model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
        >>> records = pl.LazyFrame({"age": [50, None]})
        >>> records.select(oddsmill.risk(model)).unnest("risk").collect().rows()
        [(0.5, None), (None, 'blank')]
    """
    log_odds = LogOdds(load_model(model))
    check_names(needs := Needs.of_terms(log_odds.terms))

    def score_partition(partition: Partition) -> pl.Series:
        return pl.DataFrame(_risks(log_odds, Batch(partition, log_odds.terms, False))).to_struct()

    def score(columns: Sequence[pl.Series]) -> pl.Series:
        source = FrameSource(pl.DataFrame(columns), needs, None)
        check_columns(source, needs)
        if not source.rows:
            return pl.Series(dtype=RESULT)
        if source.rows <= STREAMED_ROWS:
            return score_partition(Partition([Piece(source, 0, source.rows)], needs))
        with threads(workers := available_cores()) as executor:
            partitions = plan_partitions(Store([source], needs, ()), workers, taper=False)
            return pl.concat(executor.map(score_partition, partitions))

    # A model with no terms still needs the number of rows.
    columns = [*map(pl.col, needs.columns)] or [pl.first()]
    return pl.map_batches(columns, score, RESULT, is_elementwise=True).alias("risk")


def scan(
    records: Any, *, model: Model | str | os.PathLike[str], keep: str | Sequence[str] = ()
) -> pl.LazyFrame:
    """Return a lazy Polars frame of the columns to `keep`, the `risk`, and the `reason` for none.

    It reads the records as `score` does, which from Parquet is faster than Polars.

    Args:
        records: What `score` takes. Its files are listed now, and read when the query runs.
        model: A model file, or a `Model`.
        keep: Columns to pass on to the query.

    Example:
        >>> model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
        >>> records = pl.DataFrame({"id": [7, 8], "age": [50, None]})
        >>> oddsmill.scan(records, model=model, keep="id").collect().rows()
        [(7, 0.5, None), (8, None, 'blank')]
    """
    log_odds, kept = (
        LogOdds(load_model(model)),
        tuple(dict.fromkeys(Several(COLUMN).check(keep, "keep"))),
    )
    for name in RESULT.to_schema().keys() & kept:
        raise UsageError(f"`keep={name!r}` clashes with the result's own column of that name.")
    needs, text = Needs.of_terms(log_odds.terms, kept=kept), TextOptions.of_terms(log_odds.terms)
    store = open_store(records, needs, may_be_empty=True, text=text)
    for source in store.sources:
        if isinstance(source, FrameSource):
            source.detach()
    types = dict(kept_types(store))
    schema = types | dict(RESULT.to_schema())

    def read(
        columns: list[str] | None, test: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        """Polars asks for some columns, of the first `rows`, where those pass a test."""
        columns, workers = columns or list(schema), available_cores()
        rows = store.rows if rows is None else rows
        wanted = {*columns, *(() if test is None else test.meta.root_names())}
        names = [name for name in kept if name in wanted]

        def score(partition: Partition) -> pl.DataFrame:
            batch = Batch.of(partition, log_odds.terms, use_pages=True)
            found = _risks(log_odds, batch)
            if partition.pieces[0].source.lends_memory:
                copies = batch.kept_arrays({name: types[name] for name in names})
                kept_columns = {name: pl.Series(name, copy) for name, copy in copies.items()}
            else:
                kept_columns = batch.kept(*names) if names else {}
            found += [cast_kept(values, types[n], partition) for n, values in kept_columns.items()]
            frame = pl.DataFrame(found).head(rows - partition.first_row)
            return (frame if test is None else frame.filter(test)).select(columns)

        partitions = [each for each in plan_partitions(store, workers) if each.first_row < rows]
        with store.mask.errors(), threads(workers) as executor:
            started = collections.deque[Future[pl.DataFrame]]()
            for partition in partitions:
                started.append(executor.submit(score, partition))
                if len(started) > workers:
                    yield started.popleft().result()
            last = [future.result() for future in started]
            for source in store.sources:
                source.check_unchanged()
            yield from last

    return register_io_source(read, schema=schema)


def _risks(log_odds: LogOdds, batch: Batch) -> list[pl.Series]:
    risks = pl.Series("risk", model_risks(log_odds, batch)[0])
    reasons = pl.Series("reason", [None], pl.String).new_from_index(0, batch.partition.rows)
    if batch.faults:
        found = batch.faults.frame()
        risks.scatter(found["row"], None)
        reasons.scatter(found["row"], found["reason"])
    return [risks, reasons]
