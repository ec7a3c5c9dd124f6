"""Whole processes of the installed package, against a Polars script and against Polars' import."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

import oddsmill
from benchmarks.rivals import Job, PolarsRival
from benchmarks.scoring import SAMPLE_ROWS
from benchmarks.stores import MILLION, ReferenceTable, Store
from oddsmill.benchmarking.timing import Race, difference, read_scores
from oddsmill.version import code_version

SPARSE, DENSE = ReferenceTable("sparse"), ReferenceTable("dense")
# Each store, and the least that the script's time over oddsmill's should be.
STORES = {
    "10 million, sparse": (SPARSE, 10 * MILLION, 3),
    "10 million, dense": (DENSE, 10 * MILLION, 2),
    "A million": (SPARSE, MILLION, 1.3),
    "1,000 rows": (SPARSE, 1000, 0.9),
}
FIRST_RUN, FIRST_LEAST = next(iter(STORES)), 2.5
UNCHANGED_SECONDS, MOST_IMPORTS, LEAST_ROUNDS = 1.35, 2, 11
# It is given its query ready made, so it imports nothing but Polars.
SCRIPT = """
import os, sys, polars
plan, out = sys.argv[1:]
os.mkdir(out)
polars.LazyFrame.deserialize(plan).sink_ipc(f"{out}/scores.arrow", compression="uncompressed")
for path in (f"{out}/scores.arrow", out):
    os.fsync(os.open(path, os.O_RDONLY))
"""
# Each verb on the files of `write_small_inputs`.
SMALL_JOBS = {
    "score": "score records --model model.json --keep record_id --threshold 0.02 --out OUT",
    "explain": "explain records --model model.json --where record_id=17",
    "worklist": "worklist scores --out OUT.csv",
    "history": "history scores --where record_id=17",
    "monitor": "monitor scores --outcomes records --outcome cancer --out OUT",
    "export": "export scores --to OUT",
    "verify": "verify records",
    "fit": "fit records --outcome cancer --predictor age --predictor mass_shape "
    "--not-present mass_shape --out OUT",
    "import": "import table.csv --prevalence 0.1 --out OUT.json",
    "evaluate": "evaluate records --outcome cancer --model model.json --out OUT",
    "sweep": "sweep records --outcome cancer --model model.json --thresholds 0:1:11 --out OUT",
    "ingest": "ingest records.csv --out OUT",
    "match": "match records --registry records/_registry.csv --complete-through 2030-01-01 "
    "--out OUT",
    "audit": "audit matched --out OUT",
    "simulate registry": "simulate registry --records 1000 --out OUT",
    "simulate sweep": "simulate sweep grid.toml --out OUT",
    "compile": "compile --this-machine",
    "--help": "--help",
}


def write_small_inputs(folder: Path) -> None:
    drawn = oddsmill.simulate_registry(1000, prevalence=0.1, out=folder / "records", quiet=True)
    pl.read_parquet(drawn.out / "*.parquet").write_csv(folder / "records.csv")
    registry = {"registry": drawn.out / "_registry.csv", "complete_through": "2030-01-01"}
    oddsmill.match(drawn.out, out=folder / "matched", quiet=True, **registry)
    terms = [{"column": "age", "slope": 0.03}]
    oddsmill.Model(intercept=-4, prevalence=0.1, terms=terms).save(folder / "model.json")
    job = {"model": folder / "model.json", "key": "record_id", "quiet": True}
    oddsmill.score(drawn.out, out=folder / "scores", **job)
    (folder / "table.csv").write_text("term,coefficient\nintercept,-4\nage,0.03\n")
    grid = "true_prevalences = 0.1\nrecords = 1000\nreplicates = 100\nclassifiers.x.a = 2\n"
    (folder / "grid.toml").write_text(grid)


def start_up(data: Path, rows: int | None, repeats: int) -> None:
    installed, rounds = _install(data), max(repeats, LEAST_ROUNDS)
    print(
        "\n| whole process | oddsmill | Polars script | speed-up | target | |\n" + "|---" * 6 + "|"
    )
    for name, (table, size, target) in STORES.items():
        store = Store(table, min(size, rows or size)).build(data)
        with tempfile.TemporaryDirectory(dir=data) as scratch:
            race = _against_script(Python(installed, Path(scratch)), store, rounds)
        ours, theirs = race.median("oddsmill"), race.median("script")
        _print_row(name, ours, theirs, theirs / ours, target, theirs / ours >= target)
        if name == FIRST_RUN:
            ours = race.times["oddsmill"][0]
            name = "The same: the first run after `pip install`"
            _print_row(name, ours, theirs, theirs / ours, FIRST_LEAST, theirs / ours >= FIRST_LEAST)
    store = Store(SPARSE, min(10 * MILLION, rows or 10 * MILLION), file_rows=1000).build(data)
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        python = Python(installed, Path(scratch))
        # The race's own folder is cleared for each run, and this one is not.
        race = Race({"night": lambda _: python.score(store, Path("kept"))}, Path(scratch, "out"))
        race.repeat(["night"], 1 + rounds)
        night = race.median("night")
        is_met = night <= UNCHANGED_SECONDS
        _print_row("10,000 unchanged files", night, None, None, f"{UNCHANGED_SECONDS} s", is_met)
        _every_verb(python, rounds)


class Python:
    """Runs the installed package in a folder. Each process has a new, empty home."""

    def __init__(self, installed: Path, folder: Path) -> None:
        self.installed, self.folder = installed, folder

    def run(self, *words: object) -> None:
        with tempfile.TemporaryDirectory() as home:
            variables = {"HOME": home, "PYTHONPATH": str(self.installed)}
            command = [sys.executable, *map(str, words)]
            done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True)
            assert done.returncode in (0, 3), done.stderr.decode()
            assert not Path(home, ".cache/oddsmill").exists(), "a kernel had to be compiled"

    def score(self, store: Path, out: Path) -> None:
        job = [store / "records", "--model", store / "model.json", "--keep", "record_id"]
        self.run("-m", "oddsmill", "score", *job, "--out", out)

    def small_job(self, verb: str, out: Path) -> None:
        self.run("-m", "oddsmill", *SMALL_JOBS[verb].replace("OUT", out.name).split())


def _install(data: Path) -> Path:
    """Install this checkout as a user does, with its kernels and bytecode, beside the stores."""
    target = data / f"installed-{code_version()}"
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
        subprocess.run([*pip, Path(__file__).parents[1]], check=True)
    return target


def _against_script(python: Python, store: Path, rounds: int) -> Race:
    records, plan = pl.scan_parquet(store / "records/*.parquet"), python.folder / "plan"
    job = Job([oddsmill.Model.load(store / "model.json")])
    rival = PolarsRival(job, records.head(SAMPLE_ROWS).collect())
    rival.plan(records, ("record_id",)).serialize(plan)
    ways = {
        "oddsmill": functools.partial(python.score, store),
        "script": functools.partial(python.run, "-c", SCRIPT, plan),
    }
    race = Race(ways, python.folder / "out")
    results = {}
    # The script goes first, and leaves the store in the page cache.
    for way in reversed(ways):
        race.run(way)
        results[way] = read_scores(race.out)
    assert not difference(results["oddsmill"], results["script"])
    race.repeat(list(ways), rounds)
    return race


def _every_verb(python: Python, rounds: int) -> None:
    write_small_inputs(python.folder)
    ways = {verb: functools.partial(python.small_job, verb) for verb in SMALL_JOBS}
    ways["polars"] = lambda _: python.run("-c", "import polars")
    race = Race(ways, python.folder / "out")
    race.repeat(list(ways), 1 + rounds)
    print(
        "\n| 1,000 rows | seconds | `import polars` | times as long | target | |\n"
        + "|---" * 6
        + "|"
    )
    for verb in SMALL_JOBS:
        ours, theirs = race.median(verb), race.median("polars")
        _print_row(
            f"`{verb}`", ours, theirs, ours / theirs, MOST_IMPORTS, ours <= MOST_IMPORTS * theirs
        )


def _print_row(
    name: str, ours: float, theirs: float | None, ratio: float | None, target: object, is_met: bool
) -> None:
    figures = ("" if each is None else f"{each:.2f}" for each in (ours, theirs, ratio))
    verdict = "met" if is_met else "MISSED"
    print(f"| {name} | {' | '.join(figures)} | {target} | {verdict} |", flush=True)
