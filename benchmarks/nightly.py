"""Incremental runs and Dask, against full runs on threads."""

import functools
import shutil
import statistics
import sys
from pathlib import Path

import polars as pl

import oddsmill
from benchmarks.comparisons import print_target
from benchmarks.stores import MILLION, ReferenceTable, Store, VariedTable
from oddsmill.benchmarking.synthetic import MixedTable
from oddsmill.benchmarking.timing import Race, difference, read_scores, time_process

NIGHT_SHARE, UNCHANGED_SECONDS, DASK_SHARE = 0.1, 3, 0.8
ID, KEPT_NIGHTS = "record_id", 7


def nights(data: Path, rows: int | None, repeats: int) -> None:
    rows = rows or 100 * MILLION
    store = Store(ReferenceTable(), rows, file_rows=rows // 100).build(data)
    files = sorted((store / "records").iterdir())
    ways = {"all": files, "all but one": files[:-1]}
    race = Race(
        {name: functools.partial(_score, store, way) for name, way in ways.items()}, data / "out"
    )
    race.run("all")
    expected, night = read_scores(race.out), []
    for _ in range(repeats):
        race.repeat(list(ways), 1)
        night.append(_score(store, files, race.out).summary.seconds)
    assert not difference(expected, read_scores(race.out), 0)
    full_time, night_time = race.median("all"), statistics.median(night)
    print(f"\n### One new file among 100, {rows:,} records, warm\n")
    print(f"- seconds: {full_time:.2f} for a full run, {night_time:.3f} for the night")
    print_target("the night's share of a full run", night_time / full_time, most=NIGHT_SHARE)


def kept_nights(data: Path, rows: int | None, repeats: int, ids: str = "text") -> None:
    """Each night adds 1% of the records, checks their keys, and prunes a night."""
    rows = rows or 100 * MILLION
    table = MixedTable() if ids == "text" else VariedTable(ids=ids)
    store = Store(table, rows, file_rows=rows // 100).build(data)
    files = sorted((store / "records").iterdir())
    score = functools.partial(_score, store, keep=table.kept, key=ID)
    race = Race({"all": functools.partial(score, files)}, data / "out")
    race.repeat(["all"], 1 + repeats)
    expected = _fingerprint(race.out)
    race.clear()
    runs = [
        score(files[: len(files) - left], race.out, history=KEPT_NIGHTS).summary
        for left in reversed(range(KEPT_NIGHTS + repeats))
    ][-repeats:]
    assert _fingerprint(race.out) == expected
    assert {run.work.scored_rows for run in runs} == {rows // 100}
    assert sum(oddsmill.history(race.out).runs["kept"].to_pylist()) == KEPT_NIGHTS
    sizes = {(status := path.stat()).st_ino: status.st_size for path in race.out.rglob("*.*")}
    scores = sum(path.stat().st_size for path in race.out.glob("*/*.arrow"))
    scores += sum(path.stat().st_size for path in race.out.glob("*.arrow"))
    race.clear()
    full_time, night_time = race.median("all"), statistics.median(run.seconds for run in runs)
    print(f"\n### A 1% night of {rows:,} mixed records, with {ids} keys and history, warm\n")
    print(f"- seconds: {full_time:.2f} for a full run, {night_time:.3f} for the night")
    print(f"- {KEPT_NIGHTS} nights take {sum(sizes.values()) / scores:.3f} times the space of one")
    print_target("the night's share of a full run", night_time / full_time, most=NIGHT_SHARE)


def _fingerprint(out: Path) -> tuple[int, int]:
    """Sum a hash of each row, a part at a time, so that memory stays small."""
    parts = map(pl.read_ipc, out.glob("*.arrow"))
    sums = [(len(part), int(part.hash_rows().to_numpy().sum())) for part in parts]
    return sum(rows for rows, _ in sums), sum(total for _, total in sums) % 2**64


def unchanged(data: Path, rows: int | None, repeats: int) -> None:
    store = Store(ReferenceTable(), rows or 10 * MILLION, file_rows=1000).build(data)
    out = data / "out"
    shutil.rmtree(out, ignore_errors=True)
    _, *runs = (_score(store, store / "records", out).summary for _ in range(1 + repeats))
    job = ["score", store / "records", "--model", store / "model.json", "--keep", ID, "--out", out]
    command = [sys.executable, "-m", "oddsmill", *job]
    whole = statistics.median(time_process(command)[0] for _ in range(repeats))
    print(
        f"\n### {runs[-1].work.files:,} unchanged files, {runs[-1].work.scored_rows} rows scored\n"
    )
    print(f"- warm seconds: {statistics.median(run.seconds for run in runs):.2f}")
    print_target("seconds for the whole process", whole, most=UNCHANGED_SECONDS)


def dask(data: Path, rows: int | None, repeats: int) -> None:
    import distributed

    rows = rows or 100 * MILLION
    store = Store(ReferenceTable(), rows).build(data)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"POLARS_MAX_THREADS": "1"},
    )
    score = functools.partial(_score, store, store / "records")
    ways = {
        "threads": functools.partial(score, workers=2),
        "dask": functools.partial(score, scheduler=cluster.scheduler_address),
    }
    with cluster:
        race = Race(ways, data / "out")
        assert not difference(*(read_scores(race.run(way).out) for way in ways), 0)
        race.repeat(list(ways), repeats)
    threads, workers = map(race.median, ways)
    print(f"\n### Two Dask workers, {rows:,} records, warm\n")
    print(f"- seconds: {threads:.2f} on two threads, {workers:.2f} on Dask")
    print_target("Dask's share of the threads' speed", threads / workers, least=DASK_SHARE)


def _score(store: Path, records: object, out: Path, **options: object) -> oddsmill.Result:
    model = store / "model.json"
    return oddsmill.score(records, model=model, out=out, quiet=True, **{"keep": ID, **options})
