"""`match` on a large synthetic registry, against a bare join in Polars."""

import datetime
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.comparisons import print_target
from oddsmill.benchmarking.timing import time_process

MOST_MIB, MOST_RATIO, MOST_GROWTH = 4096, 1.2, 1.25
FILE_ROWS, FINDINGS_PER_TUMOUR = 1_000_000, 100
THROUGH = "2021-12-31"
# It joins on the patient alone, with no window, place, status or check, and imports only Polars.
BARE_JOIN = """
import sys, polars as pl
findings, registry = map(pl.scan_parquet, sys.argv[1:3])
joined = findings.join(registry, on="patient_id", how="left", maintain_order="left")
joined.sink_parquet(sys.argv[3], compression="snappy", mkdir=True, sync_on_close="all")
"""
QUADRANTS = ("UOQ", "UIQ", "LOQ", "LIQ", "central")


def build(folder: Path, rows: int) -> None:
    """A woman has about four findings, at yearly exams, and one in a thousand is repeated."""
    import numpy as np
    import polars as pl

    if (folder / "registry.parquet").exists():
        return
    (folder / "findings").mkdir(parents=True, exist_ok=True)
    generator, tumours = np.random.default_rng(2009), []
    for first in range(0, rows, FILE_ROWS):
        size = min(FILE_ROWS, rows - first)

        def pick(*levels: object) -> pl.Series:
            return pl.Series(levels).gather(generator.integers(len(levels), size=size))  # noqa: B023

        patients = generator.integers(rows // 4, size=size)
        days = patients % 365 + 365 * generator.integers(8, size=size)
        frame = pl.DataFrame(
            {
                "patient_id": patients,
                "exam_date": pl.Series(days).cast(pl.Int32)
                + (datetime.date(2014, 1, 1) - datetime.date(1970, 1, 1)).days,
                "side": pick("L", "R"),
                "quadrant": pick(*QUADRANTS * 20, None),
                "birads": pick(1, 1, 1, 2, 2, 3, 0, 4, 5),
                "age": 40 + patients % 40,
                "mass_shape": pick(None, None, "oval", "round", "irregular"),
                "mass_margins": pick(None, None, "circumscribed", "spiculated"),
            }
        ).cast({"exam_date": pl.Date})
        places = np.arange(size)
        places[::1000] = generator.integers(size, size=len(places[::1000]))
        frame = frame[places]
        frame.write_parquet(folder / "findings" / f"part-{first:010d}.parquet")
        diagnosis = pl.col("exam_date").dt.offset_by("40d").alias("diagnosis_date")
        tumours.append(
            frame[7::FINDINGS_PER_TUMOUR].select("patient_id", diagnosis, "side", "quadrant")
        )
    pl.concat(tumours).write_parquet(folder / "registry.parquet")


def report(folders: dict[int, Path], out: Path, repeats: int) -> None:
    seconds = {}
    for rows, folder in folders.items():
        job = [folder / "findings", "--registry", folder / "registry.parquet", "--out", out]
        job += [
            "--complete-through",
            THROUGH,
            "--descriptor",
            "mass_shape",
            "--descriptor",
            "mass_margins",
        ]
        ways = {
            "oddsmill": ["-m", "oddsmill", "match", *job, "--quiet"],
            "Polars join, written to Parquet": [
                "-c",
                BARE_JOIN,
                job[0],
                job[2],
                out / "joined.parquet",
            ],
        }
        found = {way: [] for way in ways}
        for _ in range(1 + repeats):
            for way, words in ways.items():
                shutil.rmtree(out, ignore_errors=True)
                found[way].append(time_process([sys.executable, *map(str, words)]))
        ours, written = times = [
            statistics.median(s for s, _ in runs[1:]) for runs in found.values()
        ]
        peaks = [max(peak for _, peak in runs[1:]) for runs in found.values()]
        print(f"\n### match, {rows:,} findings\n\n| way | seconds | peak MiB |\n|---|---|---|")
        for way, time, peak in zip(ways, times, peaks, strict=True):
            print(f"| {way} | {time:.2f} | {peak:.0f} |")
        seconds[rows] = ours
        print()
        print_target("time over the join's", ours / written, most=MOST_RATIO)
    print_target("peak MiB", peaks[0], most=MOST_MIB)
    small, large = (time / rows for rows, time in seconds.items())
    print_target("growth of the time per finding", large / small, most=MOST_GROWTH)
