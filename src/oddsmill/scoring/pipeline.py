"""Run a scoring job over a store: plan the shards, score them, reconcile, publish."""

import concurrent.futures
import contextlib
import dataclasses
import datetime
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oddsmill.errors import OddsmillError
from oddsmill.execution.progress import progress
from oddsmill.execution.running import run_shards, threads
from oddsmill.records.kept import kept_types
from oddsmill.records.shards import Shard, plan_shards
from oddsmill.records.store import Store, open_store
from oddsmill.results.parts import join_parts
from oddsmill.results.publishing import Publication, publication
from oddsmill.scoring import matching
from oddsmill.scoring.options import Job, Options
from oddsmill.scoring.rejection import too_many_rejected
from oddsmill.scoring.run import ScoreRun, summarise
from oddsmill.scoring.shard import Destination, ShardResult, score_shard
from oddsmill.scoring.tally import Tally


def run_job(
    records: Any, options: Options, out: Path | None, workers: int, quiet: bool
) -> ScoreRun:
    started, clock = datetime.datetime.now(datetime.UTC), time.perf_counter()
    job = options.to_job()
    store = open_store(records, job.needs, out)
    types, shards = kept_types(store), plan_shards(store, workers)
    planned = time.perf_counter() - clock
    with publication(out, "score") if out else contextlib.nullcontext() as result:
        destination = Destination(result.staging, result.run, options.format) if result else None
        with threads(workers) as executor:
            if options.scaling == "mean":
                job = _match_means(job, shards, executor, quiet)
            work = functools.partial(score_shard, job, types, destination)
            scored = run_shards(executor, work, shards)
            tally, tables = _gather(scored, store.rows, options.max_rejected, result, quiet)
        _reconcile(store, tally)
        summary = summarise(job, tally, store.notes, time.perf_counter() - clock)
        if result is None:
            return ScoreRun(summary, None, {n: join_parts(t) for n, t in tables.items()})
        result.publish(
            {
                "verb": "score",
                "started": started.isoformat(timespec="seconds"),
                "options": {**options.describe(job), "workers": workers},
                **dataclasses.asdict(summary),
                "planning_seconds": planned,
                **store.describe(),
                "tables": tables,
            }
        )
    seconds = time.perf_counter() - clock
    summary = dataclasses.replace(summary, seconds=seconds, rows_per_second=summary.rows / seconds)
    return ScoreRun(summary, result.folder)


def _match_means(
    job: Job, shards: list[Shard], executor: concurrent.futures.Executor, quiet: bool
) -> Job:
    """Make a first pass for the odds ratios that give each site its prevalence as mean risk."""
    assert job.prevalences is not None
    work = functools.partial(matching.summarise_shard, dataclasses.replace(job, keep=()))
    merged = None
    with progress("Matching", sum(shard.rows for shard in shards), quiet) as advance:
        for shard, summaries in zip(shards, run_shards(executor, work, shards), strict=True):
            merged = list(map(matching.merge, merged, summaries)) if merged else summaries
            advance(shard.rows)
    scores = tuple(
        dataclasses.replace(score, odds_ratios=matching.solve(summary, job.prevalences, score.name))
        for score, summary in zip(job.scores, merged or [], strict=True)
    )
    return dataclasses.replace(job, scores=scores)


def _gather(
    scored: Iterator[ShardResult],
    rows: int,
    max_rejected: float,
    staged: Publication | None,
    quiet: bool,
) -> tuple[Tally, dict[str, list[Any]]]:
    tables: dict[str, list[Any]] = {"scores": [], "rejected": []}
    tally = None
    with progress("Scoring", rows, quiet) as advance:
        for result in scored:
            if tally is None:
                tally = result.tally
            else:
                tally.add(result.tally)
            if tally.reasons.total() / rows > max_rejected:
                raise too_many_rejected(tally, rows, max_rejected, "scored")
            tables["scores"].append(result.scores)
            if result.rejected is not None:
                tables["rejected"].append(result.rejected)
            if staged:
                staged.settle(result.scores["file"])
            advance(result.tally.rows)
    assert tally is not None
    return tally, tables


def _reconcile(store: Store, tally: Tally) -> None:
    """Show that the input stood still, and that every row got a risk or a reason."""
    for source in store.sources:
        source.check_unchanged()
    for score in tally.scores:
        accounted = score.risks[:, 0].sum() + tally.reasons.total()
        if accounted != store.rows:
            raise OddsmillError(
                f"The input declares {store.rows:,} rows, but {accounted:,} were scored or set "
                "aside, so nothing was published. This is a fault in oddsmill: please report it."
            )
