"""`oddsmill.score`."""

import os
from collections.abc import Callable
from typing import Any, Literal, Protocol, cast, overload

import pyarrow as pa

from oddsmill.engine.account import faults_of, rows_at_fault
from oddsmill.errors import SetAsideWarning, warn_caller
from oddsmill.options.declaring import Keywords, takes
from oddsmill.options.kinds import FileName
from oddsmill.options.scoring import ScoreOptions
from oddsmill.results.result import Result
from oddsmill.scoring.pipeline import score_records
from oddsmill.system.imports import deferred

small_frames = deferred("oddsmill.scoring.small_frames")


class ScoreFunction(Protocol[Keywords]):
    """The type of `score`, whose keywords decide what it returns."""

    @overload
    def __call__(self, records: Any, *, out: FileName, **others: Any) -> Result: ...
    @overload
    def __call__(self, records: Any, *, details: Literal[True], **others: Any) -> Result: ...
    @overload
    def __call__(self, *arguments: Keywords.args, **keywords: Keywords.kwargs) -> pa.Table: ...


def _overloaded(function: Callable[Keywords, Any]) -> ScoreFunction[Keywords]:
    return cast(ScoreFunction[Keywords], function)


@_overloaded
@takes(ScoreOptions)
def score(options: ScoreOptions) -> pa.Table | Result:
    """Give each record its risk, in input order.

    A later run into the same `out=` scores only the files that are new or changed.

    Returns:
        A `pyarrow.Table`, or with `out=` or `details=True` a `Result`. When only the table is
        returned, rows set aside raise a `SetAsideWarning` that lists them.

    Example:
        >>> model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
        >>> records = pl.DataFrame({"id": [7], "age": [50]})
        >>> oddsmill.score(records, model=model, keep="id", threshold=0.2).to_pylist()
        [{'id': 7, 'risk': 0.5, 'flagged': True}]
    """
    is_place = options.out or isinstance(options.records, str | os.PathLike | list | tuple)
    if not is_place and (table := small_frames.score_small_frame(options)) is not None:
        return table
    run = score_records(options)
    if options.out or options.details or not isinstance(run, Result):
        return run
    reasons = "; ".join(map(str, faults_of(run.summary)[:3]))
    warning = SetAsideWarning(
        f"{rows_at_fault(run.summary):,} of {run.summary.rows:,} rows got no risk: {reasons}. "
        "With `details=True` they are listed."
    )
    warning.rejected = run.rejected
    warn_caller(warning)
    return run.table
