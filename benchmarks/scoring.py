"""Time each case against its rivals in a warm process, and print a row of Markdown for it."""

import contextlib
import functools
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

import oddsmill
from benchmarks.cases import Case, describe
from benchmarks.rivals import Job, PolarsRival, duckdb_query
from oddsmill.benchmarking.timing import Race, Way, difference, read_scores, time_process
from oddsmill.benchmarking.ways import floor, needed_extents, with_each_sync, with_polars
from oddsmill.sources.finding import find_files
from oddsmill.system.cores import available_cores

OURS, FLOOR = "oddsmill", "floor"
SAMPLE_ROWS = 200_000
MOST_MIB = 400
# A rival is dropped after its first run, and after its second, if it is so far behind the best.
FAR_BEHIND, BEHIND = 1.5, 1.15
# Quick cases get more rounds.
LEAST_SECONDS = 1
SCANS = {"parquet": pl.scan_parquet, "arrow": pl.scan_ipc, "csv": pl.scan_csv}


@dataclass(frozen=True)
class Settings:
    data: Path
    repeats: int
    clock: Callable[[], float]
    least_seconds: float = LEAST_SECONDS


def print_table(cases: Sequence[Case], settings: Settings) -> None:
    print("\n| case | rows | oddsmill | Polars | DuckDB | other | speed-up | target | |")
    print("|---" * 9 + "|", flush=True)
    for case in cases:
        rows = case.store.rows * case.store.copies
        cells = _memory(case, settings) if case.job == "memory" else _speeds(case, settings)
        shape = f". {describe(case)}" if case.name.startswith("fresh/") else ""
        print(f"| `{case.name}` | {rows:,} | {' | '.join(cells)}{shape} |", flush=True)


def _speeds(case: Case, settings: Settings) -> list[str]:
    seconds = measure(case, settings)
    rivals = [time for name, time in seconds.items() if name not in (OURS, FLOOR)]
    ratio = min(rivals) / seconds[OURS]
    cells = [_shown(seconds.pop(name, None)) for name in (OURS, "Polars", "DuckDB")]
    others = ", ".join(f"{name} {_shown(time)}" for name, time in seconds.items())
    judged = [str(case.target), _verdict(ratio >= case.target)] if case.target else ["", ""]
    return [*cells, others, f"{ratio:.2f}", *judged]


def _memory(case: Case, settings: Settings) -> list[str]:
    folder = case.store.build(settings.data)
    job = [folder / "records", "--model", folder / "model.json"]
    job += [word for column in case.store.table.kept for word in ("--keep", column)]
    with _scratch(settings) as out:
        seconds, peak = time_process(
            [sys.executable, "-m", "oddsmill", "score", *job, "--out", out]
        )
    limit = f"under {MOST_MIB} MiB"
    return [_shown(seconds), "", "", "", f"{peak:.0f} MiB", limit, _verdict(peak < MOST_MIB)]


def _shown(seconds: float | None) -> str:
    return "" if seconds is None else f"{1000 * seconds:,.{0 if seconds > 0.1 else 1}f}"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def measure(case: Case, settings: Settings) -> dict[str, float]:
    """Return the median seconds of each way. A rival has those of its fastest form."""
    with _scratch(settings) as out:
        ways = _ways(case, settings.data)
        race = Race(ways, out, settings.clock)
        expected = _as_frame(race.run(OURS), out)
        if case.has_floor and FLOOR not in ways:
            ways[FLOOR] = _floor(case, settings.data, out)
        rivals, first = [], {}
        for name in [name for name in ways if name not in (OURS, FLOOR)]:
            # If one form is far behind, so are the others.
            if first.get(_rival(name), 0) <= FAR_BEHIND * min(first.values(), default=0):
                if found := difference(expected, _as_frame(race.run(name), out)):
                    raise AssertionError(f"{name} disagrees on {case.name}: {found}")
                first.setdefault(_rival(name), race.times[name][0])
                rivals.append(name)
        del expected
        others = [OURS, *ways.keys() & {FLOOR}]
        for margin, rounds in ((FAR_BEHIND, 1), (BEHIND, settings.repeats - 1)):
            best = min(min(race.times[name]) for name in rivals)
            # What a first run spends on warming up says nothing of a quick case.
            slack = settings.least_seconds / 5 if margin == FAR_BEHIND else 0
            rivals = [name for name in rivals if min(race.times[name]) <= margin * best + slack]
            if margin == BEHIND and best > settings.least_seconds / 2:
                # In a long case, each rival goes on in only its fastest form.
                rivals.sort(key=lambda name: min(race.times[name]), reverse=True)
                rivals = list({_rival(name): name for name in rivals}.values())
            race.repeat(others + rivals, rounds, settings.least_seconds / 2)
    seconds: dict[str, float] = {}
    for name in race.times:
        seconds[_rival(name)] = min(race.median(name), seconds.get(_rival(name), np.inf))
    return seconds


def _rival(way: str) -> str:
    return way.partition(",")[0]


@contextlib.contextmanager
def _scratch(settings: Settings) -> Iterator[Path]:
    settings.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.data) as folder:
        yield Path(folder, "out")


def _as_frame(result: Any, out: Path) -> pl.DataFrame:
    return read_scores(out) if out.exists() else pl.DataFrame(result)


def _ways(case: Case, data: Path) -> dict[str, Way]:
    if case.job == "scale":
        return _scale_ways(case.store.rows)
    folder = case.store.build(data)
    files = sorted((folder / "records").iterdir())
    if case.job == "ingest":
        ours = {OURS: lambda out: oddsmill.ingest(folder / "records", out=out, quiet=True)}
        schema = pl.scan_csv(files, try_parse_dates=True).collect_schema()
        return ours | with_polars(lambda: pl.scan_csv(files, schema=schema), "parquet")
    job = Job.named(case.job, case.store.table.model())
    score = functools.partial(
        oddsmill.score, keep=case.store.table.kept, decoder=case.decoder, quiet=True, **job.options
    )
    if case.job in ("expression", "scan"):
        return _expression_ways(case, job, files)
    if case.frame:
        return _frame_ways(case, job, score, pl.read_parquet(files))

    def with_oddsmill(out: Path, **options: object) -> None:
        score(folder / "records", out=out, format=case.format, **options)

    if case.job == "no-drift":
        return {OURS: functools.partial(with_oddsmill, drift=False), "with drift": with_oddsmill}
    if case.job == "key":
        return {OURS: functools.partial(with_oddsmill, key="record_id"), "no key": with_oddsmill}
    if case.job == "workers":
        return {OURS: with_oddsmill, "one worker": functools.partial(with_oddsmill, workers=1)}
    return {OURS: with_oddsmill} | _file_rivals(case, job, files)


def _file_rivals(case: Case, job: Job, files: list[Path]) -> dict[str, Way]:
    suffix, kept = case.store.suffix, case.store.table.kept
    sample = SCANS[suffix](files).head(SAMPLE_ROWS).collect()
    rival = PolarsRival(job, sample)
    # An expert states the types of a CSV file.
    scan = functools.partial(SCANS[suffix], **{"schema": sample.schema} if suffix == "csv" else {})
    pattern = str(files[0].with_name(f"*.{suffix}")).replace("'", "''")
    types = {name: "DOUBLE" if t.is_numeric() else "VARCHAR" for name, t in sample.schema.items()}
    sources = {
        "parquet": f"read_parquet('{pattern}')",
        "csv": f"read_csv('{pattern}', columns = {types}, header = true, auto_detect = false)",
        "arrow": "records",
    }
    sql = duckdb_query(job, sample, sources[suffix], kept)

    def with_duckdb(path: Path) -> None:
        if suffix == "arrow":
            mapped = (pa.ipc.open_file(pa.memory_map(str(file))).read_all() for file in files)
            _duckdb().register("records", pa.concat_tables(mapped))
        if case.format == "parquet":
            _duckdb().sql(sql).to_parquet(str(path))
            return
        batches = _duckdb().sql(sql).to_arrow_reader(1 << 17)
        with pa.ipc.new_file(path, batches.schema) as file:
            for batch in batches:
                file.write_batch(batch)

    polars = with_polars(lambda: rival.plan(scan(files), kept), case.format)
    return polars | with_each_sync("DuckDB", with_duckdb, case.format)


def _frame_ways(case: Case, job: Job, score: Callable, frame: pl.DataFrame) -> dict[str, Way]:
    """The rivals only find the risks, since putting those beside a frame's ids costs nothing."""
    if case.has_categories:
        terms = [term for term in job.models[0].terms if frame[term.column].dtype == pl.String]
        enums = {term.column: pl.Enum(term.labels()) for term in terms}
        frame = frame.cast(enums | {"site": pl.Enum(frame["site"].unique().sort())})
    frame = frame.rechunk()
    records, convert = frame, lambda: frame
    if case.frame == "pyarrow":
        records = _without_metadata(frame.to_arrow())
        convert = lambda: pl.from_arrow(records.select(job.columns), rechunk=False)  # noqa: E731
    elif case.frame == "pandas":
        records = frame.to_pandas()
        convert = lambda: pl.from_pandas(records[job.columns], rechunk=False)  # noqa: E731
    sample = convert()
    rival, sql = PolarsRival(job, sample), duckdb_query(job, sample, "records", ())

    def with_polars(engine: str, out: Path) -> pl.DataFrame:
        return rival.plan(convert().lazy(), ()).collect(engine=engine)

    def with_duckdb(out: Path) -> pa.Table:
        return _duckdb().register("records", records).sql(sql).to_arrow_table()

    engines = {
        f"Polars, {e}": functools.partial(with_polars, e) for e in ("streaming", "in-memory")
    }
    return {OURS: lambda out: _without_warnings(score, records), **engines, "DuckDB": with_duckdb}


def _expression_ways(case: Case, job: Job, files: list[Path]) -> dict[str, Way]:
    """Each is one streaming query, over files or a frame, that ends in a column of risks."""
    records = pl.read_parquet(files).lazy() if case.frame else pl.scan_parquet(files)
    rival = PolarsRival(job, records.head(SAMPLE_ROWS).collect())
    ours = records.select(oddsmill.risk(job.models[0]).struct.field("risk"))
    if case.job == "scan":
        ours = oddsmill.scan(files, model=job.models[0]).select("risk")
    queries = {OURS: ours, "Polars": rival.plan(records, ())}
    if case.has_floor:
        # Polars hands the model's columns to a function that does nothing with them.
        last = pl.map_batches(
            job.columns, lambda columns: columns[-1], pl.Float64, is_elementwise=True
        )
        queries[FLOOR] = records.select(last)
    return {n: lambda out, query=q: query.collect(engine="streaming") for n, q in queries.items()}


def _without_warnings(score: Callable, records: Any) -> pa.Table:
    with warnings.catch_warnings(action="ignore", category=oddsmill.SetAsideWarning):
        return score(records)


def _without_metadata(table: pa.Table) -> pa.Table:
    """Return the table as pyarrow would have made it, with no trace of Polars' enums."""
    return table.cast(pa.schema(field.remove_metadata() for field in table.schema))


def _scale_ways(rows: int) -> dict[str, Way]:
    risks, ratio = np.random.default_rng(2008).random(rows), (0.01 / 0.99) / (0.2 / 0.8)

    def with_numpy(out: Path) -> dict[str, np.ndarray]:
        """One array is made, and the check of the risks is the cheapest that finds NaN."""
        assert 0 <= risks.min() <= risks.max() <= 1
        scaled = np.subtract(1, risks)
        scaled *= 1 / ratio
        scaled += risks
        return {"risk": np.divide(risks, scaled, out=scaled)}

    def with_oddsmill(out: Path) -> dict[str, np.ndarray]:
        return {"risk": oddsmill.scale(risks, from_prevalence=0.2, to_prevalence=0.01)}

    return {OURS: with_oddsmill, "NumPy": with_numpy}


def _floor(case: Case, data: Path, result: Path) -> Way:
    table, files = case.store.table, find_files([case.store.build(data) / "records"]).files
    columns = {"site", *table.kept, *(term.column for term in table.model().terms)}
    extents = {file.path: needed_extents(file, columns, case.store.rows) for file in files}
    return floor(
        extents, sum(part.stat().st_size for part in result.glob("*.arrow")), available_cores()
    )


@functools.cache
def _duckdb() -> duckdb.DuckDBPyConnection:
    """One connection serves every run, since a warm process would have it open."""
    return duckdb.connect().execute("SET enable_progress_bar = false")
