"""Check and time the ways on one store. Ways take turns, so drift in the machine hits them alike.

This process imports no large library: a child's peak memory starts from its parent's.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.suites import Case
from benchmarks.ways import ID, SAMPLED_FILES, WAYS

TOLERANCE = 1e-12
COMMAND_OPTIONS = {
    "oddsmill": [],
    "oddsmill-no-drift": ["--no-drift"],
    "oddsmill-one-worker": ["--workers", "1"],
    "oddsmill-polars-decoder": ["--decoder", "polars"],
}


@dataclass(frozen=True)
class Timing:
    """Medians in seconds, and the highest peak of resident memory in MiB."""

    warm: float
    whole: float
    memory: float


def measure(case: Case, data: Path, repeats: int) -> dict[str, Timing]:
    store, out, expected = data / case.name, data / "out", data / "expected"
    warm, whole = {way: [] for way in case.ways}, {way: [] for way in case.ways}
    with contextlib.ExitStack() as stack:
        checker = stack.enter_context(_process())
        processes = {way: stack.enter_context(_process(way)) for way in case.ways}
        if not (store / "model.json").exists():
            checker.submit(_build, case, store).result()
        _clear(expected)
        processes["oddsmill"].submit(_time, "oddsmill", store, expected).result()
        for way, process in processes.items():
            _clear(out)
            process.submit(_time, way, store, out).result()
            if way != "floor":
                rows = round(case.rows / _scale(case, way))
                checker.submit(check_agreement, expected, out, rows).result()
        _clear(expected)
        for _ in range(repeats):
            for way, process in processes.items():
                _clear(out)
                warm[way].append(process.submit(_time, way, store, out).result())
        if "scikit-learn" in processes:
            processes["scikit-learn"].submit(_end_joblib_workers).result()
    for _ in range(repeats):
        for way in case.ways:
            _clear(out)
            whole[way].append(time_process(_command(way, store, out)))
    _clear(out)
    timings = {}
    for way in case.ways:
        (seconds, peaks), part = zip(*whole[way], strict=True), statistics.median(warm[way])
        rest = part * (_scale(case, way) - 1)
        timings[way] = Timing(part + rest, statistics.median(seconds) + rest, max(peaks))
    return timings


def time_process(command: list[str]) -> tuple[float, float]:
    """Return a command's seconds and peak MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def check_agreement(expected: Path, found: Path, rows: int) -> None:
    """Raise unless `found` holds the first `rows` ids and risks of `expected`."""
    import polars as pl

    ours, theirs = (pl.read_ipc(sorted(folder.glob("*.arrow"))) for folder in (expected, found))
    ours = ours.head(rows)
    if theirs.height != rows or not ours[ID].equals(theirs[ID]):
        raise AssertionError(f"{found} has other rows than oddsmill's result")
    errors = ((ours["risk"] - theirs["risk"]) / ours["risk"]).abs().fill_nan(1).fill_null(1)
    if errors.max() > TOLERANCE:
        raise AssertionError(f"{found} differs from oddsmill's result by {errors.max():.1e}")


def _process(way: str = "") -> concurrent.futures.Executor:
    spawn = multiprocessing.get_context("spawn")
    return concurrent.futures.ProcessPoolExecutor(1, spawn, _limit_threads, (way,))


def _limit_threads(way: str) -> None:
    if way == "oddsmill-one-worker":
        os.environ["POLARS_MAX_THREADS"] = "1"  # as --workers 1 does


def _end_joblib_workers() -> None:
    """Left alone, they keep their parent from exiting for five minutes."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor().shutdown()


def _build(case: Case, store: Path) -> None:
    from benchmarks.stores import build

    build(case, store)


def _time(way: str, store: Path, out: Path) -> float:
    start = time.perf_counter()
    WAYS[way](store, out)
    return time.perf_counter() - start


def _scale(case: Case, way: str) -> float:
    sampled = min(SAMPLED_FILES * case.rows_per_file, case.rows)
    return case.rows / sampled if way == "scikit-learn" else 1


def _command(way: str, store: Path, out: Path) -> list[str]:
    if way not in COMMAND_OPTIONS:
        return [sys.executable, "-m", "benchmarks.ways", way, str(store), str(out)]
    job = [store / "records", "--model", store / "model.json", "--keep", ID, "--out", out]
    return [sys.executable, "-m", "oddsmill", "score", *map(str, job), *COMMAND_OPTIONS[way]]


def _clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.sync()
