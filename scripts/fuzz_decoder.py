"""Damage Parquet files at random, and check that scoring them fails cleanly or agrees with Polars.

    python scripts/fuzz_decoder.py --mutants 100000

Kernels are compiled with bounds checks. Mutants run in child processes, so that a crash or a hang
is reported with its number. Mutant N is always the same file: --first N --mutants 1 repeats it.
"""

import argparse
import collections
import concurrent.futures
import faulthandler
import functools
import itertools
import os
import random
import resource
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import oddsmill
from oddsmill.sources import partitions
from oddsmill.sources.parquet import categories, listing
from oddsmill.sources.parquet import decoder as page_decoder

ROWS = 700
HANG_SECONDS, COMPILING_SECONDS = 120, 600  # the first mutant also compiles the kernels
MOST_MEMORY = 1 << 30
LEVELS = [f"level {number}" for number in range(40)]
SIZES = {"rare": 2, "few": 3, "sparse": 6, "some": 12, "many": 40}
KEPT = ["id", "views", "name", "date", "some", "size"]
EDGE_BYTES = (0x00, 0x01, 0x03, 0x0F, 0x1C, 0x20, 0x21, 0x7F, 0x80, 0xFE, 0xFF)
SOUND = ("refused", "unchanged", "changed alike", "refused by pages only", "refused by Polars only")


def write_originals(folder: Path) -> None:
    """Write one table in many ways. A name says whether the file has checksums."""
    generator = np.random.default_rng(0)
    columns = {}
    for name, size in SIZES.items():
        codes = generator.integers(size, size=ROWS)
        codes *= generator.random(ROWS) < (0.04 if name == "rare" else 1)
        blank = generator.random(ROWS) < {"sparse": 0.93, "some": 0.2}.get(name, 0)
        columns[name] = pa.array(np.array(LEVELS)[codes], mask=blank)
    columns["age"] = pa.array(generator.integers(30, 90, ROWS, np.int32))
    columns["id"] = pa.array(range(ROWS))
    sizes, blank = generator.integers(90, size=ROWS) / 4, generator.random(ROWS) < 0.05
    columns["size"], columns["weight"] = pa.array(sizes, mask=blank), generator.random(ROWS, "f4")
    columns["flag"] = pa.array(sizes > 9, mask=blank)
    columns["name"] = pa.array([f"record é{row * row}" for row in range(ROWS)], mask=blank)
    columns["date"] = pa.array(generator.integers(9, size=ROWS).astype("datetime64[D]"))
    columns["views"] = pa.array([["left", "right"][: row % 3] for row in range(ROWS)])
    table = pa.table(columns)
    table = table.cast(table.schema.set(1, table.schema.field(1).with_nullable(False)))
    codecs = ("none", "snappy", "zstd", "gzip", "lz4")
    for codec, version, kind in itertools.product(codecs, "12", ("bare", "checked", "overflow")):
        pq.write_table(
            table,
            folder / f"pyarrow-{codec}-{version}-{kind}.parquet",
            compression=codec,
            data_page_version=f"{version}.0",
            write_page_checksum=kind == "checked",
            dictionary_pagesize_limit=64 if kind == "overflow" else None,
            write_batch_size=100,
            max_rows_per_page=300,
            row_group_size=600,
        )
    for codec in ("uncompressed", *codecs[1:]):
        pl.DataFrame(table).write_parquet(folder / f"polars-{codec}.parquet", compression=codec)
        path = folder / f"duckdb-{codec}.parquet"
        duckdb.from_arrow(table).write_parquet(str(path), compression=codec)


def mutate(original: bytes, generator: random.Random) -> tuple[bytes, bool]:
    """Return a damaged copy, and whether the damage is one flipped bit among the pages."""
    data = bytearray(original)
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    in_pages = generator.random() < 0.8
    kinds = [generator.randrange(6) for _ in range(generator.choice((1, 1, 1, 2, 4)))]
    for kind in kinds:
        start, end = (4, footer) if in_pages else (footer, len(data))
        at = generator.randrange(start, end)
        size = min(generator.randint(2, 12), end - at)
        if kind <= 1:
            data[at] ^= 1 << generator.randrange(8)
        elif kind == 2:
            data[at] = generator.choice(EDGE_BYTES)
        elif kind == 3:
            data[at : at + size] = generator.randbytes(size)
        elif kind == 4:
            data[at : at + min(size, 5)] = b"\xfe\xff\xff\xff\x07"[: min(size, 5)]
        else:
            source = generator.randrange(len(data) - size)
            data[at : at + size] = data[source : source + size]
    return bytes(data), in_pages and kinds in ([0], [1])


def build_model() -> oddsmill.Model:
    terms = [
        {
            "column": name,
            # The last of many levels is unknown, so that rejected rows are decoded too.
            "levels": {level: code / 7 for code, level in enumerate(LEVELS[: min(size, 39)])},
            "missing": LEVELS[name == "some"],
        }
        for name, size in SIZES.items()
    ]
    terms += [
        {"column": "age", "slope": 0.01},
        {"column": "size", "cuts": [5, 10], "effects": [0, 0.2, 0.5], "range": [0, 22]},
        {"column": "weight", "slope": 0.3},
        {"column": "weight", "knots": [0, 1, 4], "spline": [0.1, -0.2], "missing": 2},
        {"column": "size", "slope": 0.2, "log": True, "shift": 1},
        {"column": "flag", "levels": {"no": 0, "yes": 0.4}, "missing": "no"},
    ]
    return oddsmill.Model(intercept=-9, terms=terms)


def risks(path: Path, model: oddsmill.Model, decoder: str, number: int) -> pl.DataFrame | None:
    """Return the risks and the kept columns, or None for an error that names the file."""
    # Some mutants have their row groups cut between partitions, some have columns kept, some
    # are streamed, and Polars reads the levels of some as codes.
    partitions.FEWEST_ROWS = 250 if number % 5 == 0 else ROWS
    listing.SMALL_CHUNK = listing.NARROWED_CHUNK = 100 if number % 10 < 2 else listing.SMALL_GAP
    page_decoder.STREAMED_CHUNK = 0 if number % 10 in (1, 4, 7, 8) else 1 << 30
    categories.FEWEST_ROWS = 1 if number % 10 in (0, 1, 3, 6) else 1 << 30
    options = {"keep": KEPT * (number % 2), "workers": 3, "max_rejected": 1}
    try:
        run = oddsmill.score(path, model=model, decoder=decoder, details=True, **options)
    except oddsmill.InputError as error:
        if path.name not in str(error):
            raise
        return None
    return pl.DataFrame(run.table).drop("file", strict=False)


@functools.cache
def sound_risks(original: Path, number: int) -> pl.DataFrame | None:
    return risks(original, build_model(), "pages", number)


def fails_checksum(path: Path) -> bool:
    """Ask pyarrow. A checksum covers a page's body, so a flip in its header may pass."""
    try:
        pq.read_table(path, page_checksum_verification=True)
    except (OSError, pa.ArrowException) as error:
        return "CRC" in str(error)
    return False


def judge(number: int, originals: list[Path], model: oddsmill.Model, path: Path) -> str:
    generator = random.Random(number)
    original = generator.choice(originals)
    data, one_bit = mutate(original.read_bytes(), generator)
    path.write_bytes(data)
    found = [risks(path, model, decoder, number) for decoder in ("pages", "polars")]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1024 if sys.platform == "linux" else 1
    )
    if max(peak, pa.default_memory_pool().max_memory()) > MOST_MEMORY:
        return "TOO MUCH MEMORY"
    scored = [result for result in found if result is not None]
    if not scored:
        return "refused"
    if not scored[0].equals(scored[-1]):
        return "DECODERS DISAGREE"
    changed = not scored[0].equals(sound_risks(original, number % 10))
    if changed and one_bit and "checked" in original.name and fails_checksum(path):
        return "CHECKSUM MISSED"
    if len(scored) == 1:
        return "refused by pages only" if found[0] is None else "refused by Polars only"
    return "changed alike" if changed else "unchanged"


def run_child(folder: Path, first: int, stop: int) -> None:
    originals, model = sorted(folder.glob("*-*.parquet")), build_model()
    for number in range(first, stop):
        seconds = HANG_SECONDS + COMPILING_SECONDS * (number == first)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            verdict = judge(number, originals, model, folder / f"{os.getpid()}.parquet")
        except Exception:
            traceback.print_exc()
            verdict = "UNEXPECTED EXCEPTION"
        print(verdict, flush=True)
        if verdict == "TOO MUCH MEMORY":
            return


def run_range(folder: Path, numbers: range) -> list[str]:
    """Return a verdict for each mutant, starting a new child after each that ends one."""
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "POLARS_MAX_THREADS": "1"}
    verdicts: list[str] = []
    while len(verdicts) < len(numbers):
        first = numbers[len(verdicts)]
        command = [sys.executable, __file__, "--child", str(folder), "--first", str(first)]
        command += ["--mutants", str(numbers.stop - first)]
        child = subprocess.run(command, env=environment, capture_output=True, text=True)
        verdicts += child.stdout.splitlines() + ["CRASH OR HANG"] * bool(child.returncode)
        if len(numbers) == 1:
            print(child.stderr, end="", file=sys.stderr)
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mutants", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    numbers = range(arguments.first, arguments.first + arguments.mutants)
    if arguments.child:
        return run_child(arguments.child, numbers.start, numbers.stop)
    share = -(-len(numbers) // arguments.jobs)
    shares = [numbers[at : at + share] for at in range(0, len(numbers), share)]
    with tempfile.TemporaryDirectory() as name, concurrent.futures.ThreadPoolExecutor() as pool:
        write_originals(Path(name))
        verdicts = list(itertools.chain(*pool.map(run_range, [Path(name)] * len(shares), shares)))
    for verdict, count in collections.Counter(verdicts).most_common():
        examples = [n for n, found in zip(numbers, verdicts, strict=True) if found == verdict][:8]
        print(f"{count:>8,} {verdict}", "" if verdict in SOUND else examples)
    return sys.exit(not set(verdicts) <= set(SOUND))


if __name__ == "__main__":
    main()
