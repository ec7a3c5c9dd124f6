"""The table of scoring cases with their targets, and cases drawn at random."""

import itertools
import random
from dataclasses import dataclass, replace

from benchmarks.stores import MILLION, ReferenceTable, Store, VariedTable
from oddsmill.benchmarking.synthetic import MixedTable


@dataclass(frozen=True)
class Case:
    """`target` is the least speed-up over the fastest rival."""

    name: str
    store: Store
    target: float | None = 1
    # score, expression, scan, no-drift, key, workers, memory, scale, ingest; or for `Job.named`
    job: str = "score"
    frame: str | None = None  # polars, pyarrow or pandas, if the store is first read into memory
    has_categories: bool = False  # the frame's factors, in place of text
    format: str = "arrow"
    decoder: str = "pages"
    has_floor: bool = False


MIXED, WITH_NULLS = MixedTable(), MixedTable(nulls=0.1)
ROUNDED = VariedTable(levels=(), counts=0, decimals=(1,) * 30, ids="integer", kept=("record_id",))
PRECISE = replace(ROUNDED, decimals=(None,) * 30)
SPARSE, DENSE = ReferenceTable("sparse"), ReferenceTable("dense")
ONE, THOUSAND = Store(MIXED, 1), Store(MIXED, 1000)
SMALL, MEDIUM, LARGE = (Store(MIXED, millions * MILLION) for millions in (1, 4, 10))
WRITERS, FRAMES = ("pyarrow", "polars", "duckdb"), ("polars", "pyarrow", "pandas")
DEFAULT_CODECS = {"pyarrow": "snappy", "polars": "zstd", "duckdb": "snappy"}


def _mixed(writer: str, codec: str, table: MixedTable) -> Case:
    name = f"mixed/{writer}-{codec}" + ("-nulls" if table.nulls else "")
    chosen = None if codec == DEFAULT_CODECS[writer] else codec
    return Case(name, Store(table, MEDIUM.rows, writer, chosen), 2)


CASES = [
    Case("mixed/10-million", LARGE, 2, has_floor=True),
    Case("mixed/1-million", SMALL, 2),
    Case("mixed/1000", THOUSAND),
    *itertools.starmap(_mixed, itertools.product(WRITERS, ("snappy", "zstd"), (MIXED, WITH_NULLS))),
    Case("mixed/to-parquet", MEDIUM, 1.6, format="parquet"),
    Case("mixed/from-arrow", replace(MEDIUM, writer="arrow"), 1.6),
    Case("mixed/from-polars-arrow", replace(SMALL, writer="polars-arrow"), 1.6),
    Case("mixed/from-csv", replace(SMALL, writer="csv"), 1),
    *(Case(f"options/{job}", MEDIUM, job=job) for job in ("interactions", "sites", "models")),
    Case("options/intervals", SMALL, job="intervals"),
    *(
        Case(
            f"numbers/{name}-{floats.lower()}", Store(replace(table, floats=floats), 4 * MILLION), 2
        )
        for name, table in (("rounded", ROUNDED), ("precise", PRECISE))
        for floats in ("Float64", "Float32")
    ),
    Case("curves/mixed", MEDIUM, 2.5, "curves"),
    Case("curves/rounded", Store(ROUNDED, 4 * MILLION), 2.5, "curves"),
    Case("curves/precise", Store(PRECISE, 4 * MILLION), 2.5, "curves"),
    Case("curves/frame", Store(PRECISE, MILLION), 2.5, "curves", frame="polars"),
    Case("reference/sparse", Store(SPARSE, 10 * MILLION), 6, has_floor=True),
    Case("reference/sparse-polars", Store(SPARSE, 10 * MILLION, "polars"), 6),
    Case("reference/dense", Store(DENSE, 10 * MILLION), 3.5, has_floor=True),
    Case("reference/dense-polars", Store(DENSE, 10 * MILLION, "polars"), 3.5),
    Case("reference/integer-codes", Store(replace(SPARSE, has_codes=True), 4 * MILLION), 2),
    Case("reference/1-million", Store(SPARSE, MILLION)),
    Case("reference/1000", Store(SPARSE, 1000)),
    Case("reference/10000-files", Store(SPARSE, 10 * MILLION, file_rows=1000), 2.5),
    *(Case(f"frames/{kind}-text", SMALL, 4, frame=kind) for kind in FRAMES),
    *(
        Case(f"frames/{kind}-categories", SMALL, 2, frame=kind, has_categories=True)
        for kind in FRAMES
    ),
    *(Case(f"frames/{kind}-numbers", Store(PRECISE, MILLION), 1.3, frame=kind) for kind in FRAMES),
    Case("frames/10-million", LARGE, 2, frame="polars", has_categories=True),
    Case("frames/1000", THOUSAND, 2, frame="polars"),
    Case("frames/1", ONE, 2, frame="polars"),
    Case("expression/parquet", MEDIUM, 1.5, "expression", has_floor=True),
    Case("expression/frame", MEDIUM, 1.5, "expression", frame="polars"),
    Case("expression/scan", MEDIUM, 1.5, "scan"),
    Case("scale/10-million", LARGE, 2, job="scale"),
    Case("ingest/1-million", replace(SMALL, writer="csv"), 0.7, job="ingest"),
    Case("ingest/100-files", Store(MIXED, 100_000, "csv", file_rows=1000), 0.7, job="ingest"),
    Case("polars-decoder/mixed", MEDIUM, 0.9, decoder="polars"),
    Case("polars-decoder/reference", Store(SPARSE, 4 * MILLION), 0.9, decoder="polars"),
    Case("no-drift/reference", Store(SPARSE, 10 * MILLION), None, job="no-drift"),
    # A key may cost a third more time. Random ids leave no file out of the search for repeats.
    Case("key/serial", LARGE, 0.75, job="key"),
    Case("key/random", Store(VariedTable(ids="uuid"), 2 * MILLION), 0.75, job="key"),
    Case("workers/mixed", LARGE, 1.7, job="workers"),
    Case("memory/100-million", replace(LARGE, copies=10), None, job="memory"),
]


def fresh_case(seed: int) -> Case:
    """Draw a shape that nothing was tuned to. It has about 40 million cells."""
    draw = random.Random(seed)
    pick = draw.choice
    most_levels, precision = pick([3, 10, 40, 300, 2000]), pick([(1, 2), (None,), (0, 1, 3, None)])
    levels = [
        round(2 * (most_levels / 2) ** draw.random())
        for _ in range(pick([0, 3, 6, 10, 16, 25, 60]))
    ]
    counts, measurements = pick([0, 2, 8]), pick([0, 1, 5, 20] if levels else [2, 10, 50])
    table = VariedTable(
        levels=tuple(levels),
        counts=counts,
        decimals=tuple(pick(precision) for _ in range(measurements)),
        nulls=pick([0, 0, 0.01, 0.1, 0.15]),
        kept=pick([("record_id",), ("record_id", "exam_date"), ("record_id", "exam_date", "site")]),
        ids=pick(["text", "integer", "short", "uuid"]),
        floats=pick(["Float64", "Float64", "Float32"]),
        integers=pick(["Int64", "Int32", "Int16", "UInt8"]),
        coded=pick([0, 0, len(levels) // 2]),
        booleans=pick([0, len(levels) // 3]),
        banded=pick([0, (counts + measurements) // 2]),
        has_times=draw.random() < 0.3,
        unused=pick([0, 0, 10]),
    )
    rows = int(round(40 * MILLION / (len(levels) + counts + measurements + 8), -5))
    source = pick([*WRITERS, *WRITERS, "arrow", "frame", "frame"])
    if source == "frame":
        kind, has_categories = pick(FRAMES), draw.random() < 0.5
        return Case(f"fresh/{seed}", Store(table, rows), frame=kind, has_categories=has_categories)
    codec = None if source == "arrow" else pick(["snappy", "zstd", "gzip", "lz4", "uncompressed"])
    file_rows, group_rows = (
        pick([5000, 100_000, MILLION, rows]),
        pick([None, None, 10_000, 250_000]),
    )
    store = Store(table, rows, source, codec, file_rows, group_rows)
    return Case(f"fresh/{seed}", store, format=pick(["arrow", "arrow", "parquet"]))


def describe(case: Case) -> str:
    """Say what a fresh case is."""
    store, table = case.store, case.store.table
    factors = f"{len(table.levels)} factors of up to {max(table.levels, default=0)} levels"
    words = [
        f"{factors} ({table.coded} coded, {table.booleans} Boolean)",
        f"{table.counts} {table.integers}",
        f"{len(table.decimals)} {table.floats} ({table.decimals.count(None)} precise)",
        f"{table.banded} banded, {table.nulls:.0%} null, {table.ids} id, {len(table.kept)} kept",
    ]
    if case.frame:
        source = f"{case.frame} frame of {'categories' if case.has_categories else 'text'}"
    else:
        groups = f"groups of {store.group_rows:,}" if store.group_rows else "default groups"
        source = f"{store.writer}, {store.codec}, files of {store.file_rows:,}, {groups}"
    return f"{', '.join(words)}; {source}; to {'memory' if case.frame else case.format}"
