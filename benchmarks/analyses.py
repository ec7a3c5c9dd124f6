"""The suites beyond scoring."""

import functools
import os
import shutil
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path

import benchmarks.evaluation
import benchmarks.fitting
import benchmarks.follow_up
import benchmarks.nightly
import benchmarks.objects
import benchmarks.refitting
import benchmarks.simulation
import benchmarks.tables
import oddsmill
from benchmarks import auditing, matching, preparing, processes
from benchmarks.comparisons import Comparison, compare, print_target
from oddsmill.benchmarking.timing import time_process

MOST_MEMORY_MIB, FRESH_TABLES = 2048, 4


def evaluation(data: Path, rows: int | None, repeats: int) -> None:
    _compare_all(benchmarks.evaluation.comparisons(rows), data, repeats)
    benchmarks.evaluation.intervals(data / "out", (rows or 10_000_000) // 10, repeats)
    for size in ((rows or 10_000_000) // 10, rows or 10_000_000):
        _stored_evaluation(data, size, repeats)


def bootstrap(data: Path, rows: int | None, repeats: int) -> None:
    _compare_all(benchmarks.evaluation.bootstraps(rows), data, repeats)


def _stored_evaluation(data: Path, rows: int, repeats: int) -> list[object]:
    """Time whole processes in turn. Return the words that name the records and the score."""
    store, out = data / f"patients-{rows}-rows", data / "out"
    benchmarks.evaluation.build_store(store, rows)
    job = [store, "--outcome", "cancer", "--score", "risk"]
    by_patient = [f"--patient {ids}" for ids in ("adjacent", "scattered", "text", "random")]
    found = {way: [] for way in ("--bootstrap 0", "", *by_patient, f"{by_patient[1]} --by month")}
    for way in list(found) * repeats:
        shutil.rmtree(out, ignore_errors=True)
        words = ["evaluate", *job, *way.split(), "--out", out, "--quiet"]
        found[way].append(time_process([sys.executable, "-m", "oddsmill", *map(str, words)]))
    seconds = {way: statistics.median(s for s, _ in runs) for way, runs in found.items()}
    peaks = {way: max(peak for _, peak in runs) for way, runs in found.items()}
    print(
        f"\n### evaluate on {rows:,} stored records\n\n| way | seconds | peak MiB |\n|---|---|---|"
    )
    for way in found:
        print(f"| {way or 'the default'} | {seconds[way]:.2f} | {peaks[way]:.0f} |")
    print()
    print_target("the default over --bootstrap 0", seconds[""] / seconds["--bootstrap 0"], most=2)
    for way in by_patient:
        print_target(f"{way} over the default", seconds[way] / seconds[""], most=1.5)
    print_target("peak MiB", max(peaks.values()), most=MOST_MEMORY_MIB)
    benchmarks.evaluation.check_store(store, out)
    return job


def groups(data: Path, rows: int | None, repeats: int) -> None:
    benchmarks.evaluation.groups(data / "out", rows or 1_000_000, repeats)


def evaluation_large(data: Path, rows: int | None, repeats: int) -> None:
    rows = rows or 100_000_000
    job, out, swept = _stored_evaluation(data, rows, repeats), data / "out", data / "swept"
    grid = ["--thresholds", "0:1:1001", "--prevalences", "0.001:0.1:100", "--from-prevalence", 0.01]
    _time_command(f"sweep of {rows:,} stored records", ["sweep", *job, *grid], swept, repeats)
    page = data / "report.html"
    time_process(
        [sys.executable, "-m", "oddsmill", "report", str(out), str(swept), "--out", str(page)]
    )
    print_target("MB in the report of both", page.stat().st_size / 1e6, most=3)


def fitting(data: Path, rows: int | None, repeats: int) -> None:
    _compare_all(benchmarks.fitting.comparisons(rows), data, repeats)


def fitting_tables(data: Path, rows: int | None, repeats: int) -> None:
    _compare_all(benchmarks.fitting.table_comparisons(rows, range(FRESH_TABLES)), data, repeats)


def fitting_folds(data: Path, rows: int | None, repeats: int) -> None:
    rows = rows or 2_000_000
    store, out = data / f"registry-{rows}-rows", data / "out"
    if not (store / "_run.json").exists():
        oddsmill.simulate_registry(rows, out=store, quiet=True)
    job = ["fit", store, "--outcome", "cancer", "--spec", "model2", "--folds", 5, "--quiet"]
    before = sum(os.times()[2:4])
    _time_command(f"model2 with five folds on {rows:,} stored records", job, out, repeats)
    print_target("mean processor seconds", (sum(os.times()[2:4]) - before) / repeats, most=25)


def fitting_large(data: Path, rows: int | None, repeats: int) -> None:
    rows = rows or 30_000_000
    store, out = data / f"labelled-{rows}-rows", data / "out"
    benchmarks.fitting.build_store(store, rows)
    job = ["fit", store, "--outcome", "cancer", "--spec", store / "_spec.toml"]
    _time_command(f"fit on {rows:,} stored records, by patient", job, out, repeats)
    _time_command(f"fit on {rows:,} independent records", [*job, "--independent"], out, repeats)


def nightly(data: Path, rows: int | None, repeats: int) -> None:
    benchmarks.nightly.nights(data, rows, repeats)
    benchmarks.nightly.unchanged(data, rows, repeats)


def match(data: Path, rows: int | None, repeats: int) -> None:
    rows = rows or 30_000_000
    folders = {size: data / f"findings-{size}-rows" for size in (rows // 10, rows)}
    for size, folder in folders.items():
        matching.build(folder, size)
    matching.report(folders, data / "out", repeats)


def audit(data: Path, rows: int | None, repeats: int) -> None:
    rows = rows or 8_000_000
    for ids in ("integer", "text"):
        folders = {size: data / f"exams-{ids}-{size}-rows" for size in (rows // 4, rows)}
        for size, folder in folders.items():
            auditing.build(folder, size, ids)
        auditing.report(ids, folders, data / "out", repeats)


def simulation(data: Path, rows: int | None, repeats: int) -> None:
    _compare_all(benchmarks.simulation.comparisons(None), data, repeats)
    benchmarks.simulation.registry(data / "out", rows or 10_000_000, repeats)
    peaks = []
    for replicates in (10_000, 1_000_000):
        scenario = f"true_prevalences = 0.008\nrecords = 62219\nreplicates = {replicates}\n"
        (data / "grid.toml").write_text(scenario + "classifiers.x.a = 2.087\n")
        job = ["simulate", "sweep", data / "grid.toml", "--quiet"]
        peaks.append(_time_command(f"{replicates:,} replicates", job, data / "out", 1))
    print_target("growth of the peak", peaks[1] / peaks[0], most=1.1)


def refitting(data: Path, rows: int | None, repeats: int) -> None:
    _compare_all(benchmarks.refitting.comparisons(), data, repeats)


ANALYSES = {
    "start-up": processes.start_up,
    "simulation": simulation,
    "refitting": refitting,
    "match": match,
    "audit": audit,
    "nightly": nightly,
    "history": benchmarks.nightly.kept_nights,
    "history-random": functools.partial(benchmarks.nightly.kept_nights, ids="uuid"),
    "prepare": preparing.prepare,
    "objects": benchmarks.objects.objects,
    "dask": benchmarks.nightly.dask,
    "delta": benchmarks.tables.delta,
    "worklist": benchmarks.follow_up.worklist,
    "monitor": benchmarks.follow_up.monitor,
    "evaluation": evaluation,
    "bootstrap": bootstrap,
    "groups": groups,
    "evaluation-large": evaluation_large,
    "fitting": fitting,
    "fitting-tables": fitting_tables,
    "fitting-folds": fitting_folds,
    "fitting-large": fitting_large,
}


def _compare_all(comparisons: Iterable[Comparison], data: Path, repeats: int) -> None:
    for comparison in comparisons:
        compare(comparison, data / "out", repeats)


def _time_command(name: str, words: list[object], out: Path, repeats: int) -> float:
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "oddsmill", *map(str, words), "--out", str(out)]
    seconds, peaks = zip(*(time_process(command) for _ in range(repeats)), strict=True)
    print(f"\n### {name}\n\n- seconds for the whole process: {statistics.median(seconds):.1f}")
    print_target("peak MiB", max(peaks), most=MOST_MEMORY_MIB)
    return max(peaks)
