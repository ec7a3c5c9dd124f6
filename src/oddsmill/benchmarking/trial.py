"""Check and time the ways to score one sample."""

import contextlib
import functools
import pickle
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from oddsmill.benchmarking.query import Query, prepared, to_risk
from oddsmill.benchmarking.sample import Sample
from oddsmill.benchmarking.timing import Race, Way, difference, read_scores, time_process
from oddsmill.benchmarking.ways import floor, needed_extents, with_polars
from oddsmill.engine.progress import progress
from oddsmill.engine.reducer import Reducer
from oddsmill.engine.runs import start_run
from oddsmill.errors import OddsmillError
from oddsmill.model.model import Model
from oddsmill.options.benchmarking import READING, BenchmarkOptions
from oddsmill.options.scoring import SITE, ScoreOptions
from oddsmill.prepare.opening import open_records, select_rows
from oddsmill.prepare.preparation import Preparation
from oddsmill.prepare.stores import recipe_of
from oddsmill.scoring.batches import score_batch
from oddsmill.scoring.job import Job
from oddsmill.scoring.planning import make_job
from oddsmill.scoring.verb import score
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.source import reader_errors
from oddsmill.sources.text.options import TextOptions
from oddsmill.system.stages import timing_stages

ROUNDS = 3
# Below this, the fixed cost of a run weighs more than its rows do.
FEW_ROWS = 500_000
CALL = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
FROM_TEXT = "It is parsed from text in each run. Turn the files into Parquet once, with ingest."
NO_RIVAL = (
    "There is no ratio to Polars: a plain query cannot read these records, or does not give the "
    "same risks for them. That is usual with workbooks, databases, untidy CSV and files whose "
    "columns differ."
)


class SlowColumns(Reducer[dict[str, str]]):
    """Scores each batch, since only reading a column shows whether the page decoder takes it."""

    label = None

    def __init__(self, job: Job, types: Mapping[str, pl.DataType]) -> None:
        self._job, self._types, self.terms = job, types, job.terms

    def reduce(self, batch: Batch) -> dict[str, str]:
        score_batch(self._job, self._types, batch)
        return batch.slow_columns()

    def merge(self, earlier: dict[str, str], later: dict[str, str]) -> dict[str, str]:
        return later | earlier


class Trial:
    def __init__(
        self, sample: Sample, model: Model, needs: Needs, options: BenchmarkOptions, out: Path
    ) -> None:
        self._sample, self._model, self._needs, self._out = sample, model, needs, out
        workers, self._recipe = options.workers, recipe_of(options)
        self._keywords = {"model": model, "keep": needs.kept, **options.pick("workers", *READING)}
        self._score = functools.partial(score, sample, **self._keywords, max_rejected=1, quiet=True)
        self._counts = sorted({workers, *(1 << power for power in range(workers.bit_length()))})
        self._ways: dict[str, Way] = {str(n): self._way(workers=n) for n in self._counts}
        self._race = Race(self._ways, out)
        self.notes: list[str] = []

    def run(self, quiet: bool) -> tuple[dict[str, pl.DataFrame], dict[str, Any]]:
        """Return the tables, and the facts for the summary."""
        race, rows, workers = self._race, sum(self._sample.rows), self._counts[-1]
        with progress("Timing", (ROUNDS + 2) * rows, quiet) as advance:
            summary = race.run(str(workers)).summary
            written = sum(part.stat().st_size for part in self._out.glob("*.arrow"))
            rivals = self._check()
            columns = self._stored_columns()
            files = zip(self._sample.files, self._sample.rows, strict=False)
            extents = {
                file.local_path: needed_extents(file, columns, count) for file, count in files
            }
            self._ways["floor"] = floor(extents, written, workers)
            race.run("floor")
            for _ in range(ROUNDS):
                advance(rows)
                race.repeat([*map(str, self._counts), *rivals, "floor"], 1)
            advance(rows)
            tables = {"stages": self._stages(), "slow_columns": self._slow_columns()}
            race.clear()
            call = pickle.dumps(functools.partial(self._score, out=self._out))
            _, peak = time_process([sys.executable, "-P", "-c", CALL], call)
            advance(rows)
        read = sum(len(extent) for listed in extents.values() for extent in listed)
        seconds = {"oddsmill": race.median(str(workers))}
        seconds |= {"Polars": min(map(race.median, rivals))} if rivals else {}
        seconds |= {"floor": race.median("floor")}
        ways = pl.DataFrame({"way": list(seconds), "seconds": list(seconds.values())}).with_columns(
            rows_per_second=rows / pl.col("seconds"),
            bytes_per_second=read / pl.col("seconds"),
            ratio=pl.col("seconds") / seconds["oddsmill"],
        )
        if summary.set_aside:
            self.notes.append(
                f"{summary.set_aside:,} of {rows:,} rows got no risk, and listing them takes time. "
                "They count in the rows a second here. `score()` says why they were set aside."
            )
        if rows < FEW_ROWS:
            self.notes.append("With so few rows, the times are mostly the fixed cost of a run.")
        facts = {"rows": rows, "bytes_read": read, "bytes_written": written, "peak_mib": peak}
        return {"ways": ways, "workers": self._gains(), **tables}, facts

    def _stored_columns(self) -> set[str]:
        steps, needed = Preparation(self._recipe, self._needs.required), self._needs.required
        names = {*needed, *steps.inputs(needed), SITE}
        return names | {old for old, new in self._recipe.rename.items() if new in names}

    def _way(self, **options: Any) -> Way:
        return lambda out: self._score(out=out, **options)

    def _check(self) -> list[str]:
        """Compare each way with the result that is in `out`. Return the rivals that agree."""
        race, expected = self._race, read_scores(self._out)
        self._ways["decoder"] = self._way(decoder="polars")
        for way in ["decoder", *map(str, self._counts[:-1])]:
            race.run(way)
            if found := difference(expected, read_scores(self._out), tolerance=0):
                option = '`decoder="polars"`' if way == "decoder" else f"`workers={way}`"
                raise OddsmillError(
                    f"The result of `score()` changes with {option}: {found}. Please report this "
                    "fault in oddsmill."
                )
        # Polars' own messages can quote the records.
        with contextlib.suppress(*reader_errors(IndexError, TypeError)):
            rivals = self._rivals()
            self._ways |= rivals
            for way in rivals:
                race.run(way)
            if not difference(expected, read_scores(self._out).drop("(row)", strict=False)):
                return list(rivals)
        self.notes.append(NO_RIVAL)
        return []

    def _rivals(self) -> dict[str, Way]:
        def scan() -> pl.LazyFrame:
            return prepared(self._sample.scan(self._needs), self._recipe)

        kept = self._needs.kept
        query = Query(lambda column: scan().select(column).unique().collect().to_series())
        risk = to_risk(query.log_odds(self._model))

        def plan() -> pl.LazyFrame:
            records = query.prepare(scan() if kept else scan().with_row_index("(row)"))
            return records.select(kept or "(row)", risk=risk)

        return with_polars(plan)

    def _gains(self) -> pl.DataFrame:
        seconds = [self._race.median(str(count)) for count in self._counts]
        speed_up = seconds[0] / pl.col("seconds")
        return pl.DataFrame({"workers": self._counts, "seconds": seconds}).with_columns(
            speed_up=speed_up, gain=speed_up.diff() / pl.col("workers").diff()
        )

    def _stages(self) -> pl.DataFrame:
        self._race.clear()
        start = time.process_time()
        with timing_stages() as stages:
            self._score(out=self._out)
        stages["other"] = max(time.process_time() - start - sum(stages.values()), 0)
        table = pl.DataFrame({"stage": list(stages), "seconds": list(stages.values())})
        return table.with_columns(share=pl.col("seconds") / pl.col("seconds").sum())

    def _slow_columns(self) -> pl.DataFrame:
        options = ScoreOptions(self._sample, **self._keywords)
        job = make_job(options, profiled=True)
        store = open_records(options, job.needs, self._out, TextOptions.of_terms(job.terms))
        with start_run(options) as run:
            select_rows(engine := run.engine(store))
            found = engine.run(SlowColumns(job, kept_types(engine.store)))
        if any(file.format in ("csv", "excel") for file in self._sample.files):
            found = dict.fromkeys(self._needs.required, FROM_TEXT) | found
        schema = {"column": pl.String, "advice": pl.String}
        return pl.DataFrame(list(found.items()), schema, orient="row")
