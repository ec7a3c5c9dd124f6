"""Count the alerts that a store's ordinary upkeep raises. Run `python -m scripts.measure_upkeep`.

Each routine changes synthetic files as a night's jobs would, and returns what `score` then reads.
An argument gives the number of nights.
"""

import collections
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

import oddsmill
from scripts.measure_alerts import DESIGNS, NIGHTS_IN_A_FOLDER, draw, model_of

DESIGN, WINDOW = DESIGNS["three sites"], 5
Routine = Callable[[Path, int, pl.DataFrame], Path]


def append(store: Path, night: int, drop: pl.DataFrame) -> Path:
    drop.write_parquet(store / f"{night:03}.parquet")
    return store


def roll(store: Path, night: int, drop: pl.DataFrame) -> Path:
    (store / f"{night - WINDOW:03}.parquet").unlink(missing_ok=True)
    return append(store, night, drop)


def prune_weekly(store: Path, night: int, drop: pl.DataFrame) -> Path:
    for path in sorted(store.iterdir())[:-WINDOW] if night % 7 == 0 else ():
        path.unlink()
    return append(store, night, drop)


def _merge(paths: list[Path], name: Path) -> None:
    if paths:
        merged = pl.read_parquet(paths)
        for path in paths:
            path.unlink()
        merged.write_parquet(name)


def compact(store: Path, night: int, drop: pl.DataFrame) -> Path:
    if night % 4 == 0:
        _merge(sorted(store.glob("0*")), store / f"merged-{night:03}.parquet")
    return append(store, night, drop)


def archive(store: Path, night: int, drop: pl.DataFrame) -> Path:
    if night % 4 == 0:
        _merge(sorted(store.iterdir(), key=lambda p: (p.stem != "all", p)), store / "all.parquet")
    return append(store, night, drop)


def close_at_weekends(store: Path, night: int, drop: pl.DataFrame) -> Path:
    return append(store, night, drop.filter(pl.col("site") > 0) if night % 7 > 4 else drop)


def ingest(store: Path, night: int, drop: pl.DataFrame) -> Path:
    """An earlier file is exported again as well."""
    drop.write_csv(store / f"{night:03}.csv")
    (again := store / f"{night // 2:03}.csv").write_bytes(again.read_bytes())
    oddsmill.ingest(store, out=store.parent / "ingested", quiet=True)
    return store.parent / "ingested"


def rewrite_delta(store: Path, night: int, drop: pl.DataFrame) -> Path:
    import deltalake

    deltalake.write_deltalake(store, drop.to_arrow(), mode="append")
    if night % 4 == 2:
        deltalake.DeltaTable(store).update({"births": "births + 1"}, predicate="id % 500 = 0")
    elif night % 4 == 3:
        deltalake.DeltaTable(store).optimize.compact()
    return store


ROUTINES: dict[str, Routine] = {
    "A rolling window": roll,
    "Old files are deleted once a week": prune_weekly,
    "Compaction into a new file": compact,
    "Compaction into one growing file": archive,
    "A site is closed at weekends": close_at_weekends,
    "CSV files are exported and ingested again": ingest,
    "A Delta table is updated and optimised": rewrite_delta,
}


def alarms(routine: Routine, seed: int, nights: int) -> Iterator[tuple[int, str]]:
    """Yield the night and the kind of each alert in one folder."""
    generator = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        (store := Path(folder, "records")).mkdir()
        job = {"model": model_of(DESIGN), "keep": "id", "threshold": 0.02, "quiet": True}
        for night in range(nights):
            drop = draw(DESIGN, int(150 * 40 ** generator.random()), generator)
            drop = drop.with_columns(id=pl.int_range(pl.len()) + night * 10**6)
            run = oddsmill.score(routine(store, night, drop), out=Path(folder, "scores"), **job)
            yield from ((night, alert.kind) for alert in run.summary.alerts)


def main(nights: int) -> None:
    print("| routine | nights | alerts, by their folder's night |\n|---|---|---|")
    seeds = range(-(-nights // NIGHTS_IN_A_FOLDER))
    for name, routine in ROUTINES.items():
        found = collections.Counter(
            alarm for seed in seeds for alarm in alarms(routine, seed, NIGHTS_IN_A_FOLDER)
        )
        print(f"| {name} | {len(seeds) * NIGHTS_IN_A_FOLDER:,} | {dict(found) or 0} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
