"""Worklists against DuckDB's queries, and the time of `monitor`."""

import functools
import itertools
import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
import polars as pl

import oddsmill
from benchmarks.comparisons import print_target
from benchmarks.stores import MILLION, ReferenceTable, Store
from oddsmill.benchmarking.timing import time_process

ID, TOP, THRESHOLD, MOST_MIB = "record_id", 100, 0.2, 512
FORMATS = ("arrow", "parquet")
# DuckDB reads the Parquet result. By site, `QUALIFY row_number()` takes it many times as long.
LISTS = {
    "top 100": ([], f"FROM scores ORDER BY risk DESC, {ID} LIMIT {TOP}"),
    "top 100 by site": (
        ["--by", "site"],
        f"SELECT unnest(max_by({{'{ID}': {ID}, 'risk': risk}}, risk, {TOP}), recursive := true), "
        "site FROM scores GROUP BY site",
    ),
    "top 100 new": (
        ["--new"],
        "FROM (FROM scores WHERE flagged) ANTI JOIN (FROM earlier WHERE flagged) "
        f"USING ({ID}) ORDER BY risk DESC, {ID} LIMIT {TOP}",
    ),
}
# For terms it only fetches the records' values, and ranks none of them.
WITH_VALUES = f"FROM ({{}}) JOIN (SELECT * EXCLUDE site FROM records) USING ({ID})"
SCRIPT = """
import sys, duckdb
folder, records, query = sys.argv[1:]
places = {"scores": f"{folder}/parquet", "earlier": f"{folder}/earlier", "records": records}
tables = [f"{name} AS NOT MATERIALIZED (FROM '{at}/*.parquet')" for name, at in places.items()]
duckdb.connect().execute(f"COPY (WITH {', '.join(tables)} {query}) TO '{folder}/theirs.csv'")
"""


def worklist(data: Path, rows: int | None, repeats: int) -> None:
    rows, folder = rows or 100 * MILLION, data / "worklist"
    store = Store(ReferenceTable(), rows, file_rows=rows // 100).build(data)
    files = sorted((store / "records").iterdir())
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "earlier").mkdir(parents=True)
    for format in FORMATS:
        job = {"key": ID, "keep": "site", "threshold": THRESHOLD, "drift": False, "quiet": True}
        score = functools.partial(oddsmill.score, model=store / "model.json", format=format, **job)
        score(files[:-1], out=folder / format)
        for part in (folder / format).glob("*.parquet"):
            (folder / "earlier" / part.name).hardlink_to(part)
        score(files, out=folder / format)
    print(f"\n### Worklists from {rows:,} scores, whole processes\n")
    print("| list | scores | terms | seconds | peak MiB | DuckDB, s | its MiB | ratio |")
    print("|---" * 8 + "|")
    ratios, peaks = [], []
    for (name, (flags, query)), terms in itertools.product(LISTS.items(), (0, 3)):
        query = WITH_VALUES.format(query) if terms else query
        rival = [sys.executable, "-c", SCRIPT, folder, store / "records", query]
        theirs, their_peak = _time(rival, repeats)
        expected = pl.read_csv(folder / "theirs.csv")["risk"].sort()
        for format in FORMATS:
            job = ["worklist", folder / format, "--top", TOP, "--terms", terms, *flags]
            command = [sys.executable, "-m", "oddsmill", *job, "--out", folder / "ours.csv"]
            ours, peak = _time([*command, "--quiet"], repeats)
            listed = pl.read_csv(folder / "ours.csv")
            assert listed["risk"].sort().equals(expected)
            assert not terms or listed["term_1"].null_count() == 0
            ratios.append(theirs / ours)
            peaks.append(peak)
            figures = f"{ours:.2f} | {peak:.0f} | {theirs:.2f} | {their_peak:.0f}"
            print(f"| {name} | {format} | {terms} | {figures} | {ratios[-1]:.1f} |", flush=True)
    print()
    print_target("least speed-up over DuckDB", min(ratios), least=1)
    print_target("peak MiB", max(peaks), most=MOST_MIB)
    shutil.rmtree(folder)


def monitor(data: Path, rows: int | None, repeats: int) -> None:
    """Text keys, three years and 40 sites. Four outcomes in five are known, in no order."""
    rows, folder, generator = rows or 10 * MILLION, data / "monitor", np.random.default_rng(2009)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    frame = pl.select(
        exam=pl.format("ACC-{}", pl.int_range(rows) + 10**9),
        exam_date=(19_723 + pl.int_range(rows) * 1095 // rows).cast(pl.Date),
        site=pl.Series(generator.integers(40, size=rows)).cast(pl.String),
        p=pl.Series(generator.beta(0.5, 49.5, rows)),
    )
    job = {"risk": "p", "key": "exam", "keep": ["exam_date", "site"], "quiet": True}
    oddsmill.score(frame, out=folder / "scores", **job)
    known = frame.select("exam", cancer=pl.Series(generator.random(rows)) < pl.col("p"))
    known.head(rows * 4 // 5).sample(fraction=1, shuffle=True, seed=1).write_parquet(
        folder / "known.parquet"
    )
    job = [
        "monitor",
        folder / "scores",
        "--outcomes",
        folder / "known.parquet",
        "--outcome",
        "cancer",
    ]
    seconds, peak = _time(
        [sys.executable, "-m", "oddsmill", *job, "--out", folder / "out"], repeats
    )
    print(f"\n### monitor, {rows:,} scores\n\n- seconds: {seconds:.1f}\n- peak MiB: {peak:.0f}")
    shutil.rmtree(folder)


def _time(command: list[object], repeats: int) -> tuple[float, float]:
    """The first run warms the caches."""
    _, *runs = (time_process(command) for _ in range(1 + repeats))
    return statistics.median(time for time, _ in runs), max(peak for _, peak in runs)
