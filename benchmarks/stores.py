"""Synthetic stores to time: 36 descriptors or 30 numbers, with ids, a site and an outcome."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.suites import Case

LEVELS = ("not present", "round", "indistinct", "coarse heterogeneous", "obscured", "fine linear")
DRAWN_ROWS = 1_000_000
FINDING_SHARE = 0.3

# For each descriptor: its number of levels, and the share of findings that have it. None means
# that every record has one of its levels, as with age band or density.
DESCRIPTORS = [
    *((count, None) for count in (6, 3, 2, 3, 2, 4)),
    *((count, 0.3) for count in (5, 4, 5, 5, 3, 6)),
    *[(2, 0.03)] * 24,
]


def build(case: Case, folder: Path) -> None:
    """Write `folder/records` and, last, `folder/model.json`."""
    generator = np.random.default_rng(2008)
    model = {"format": 1, "name": "benchmark", "intercept": -7.0, "terms": _terms(case, generator)}
    shutil.rmtree(folder, ignore_errors=True)
    records = folder / "records"
    records.mkdir(parents=True)
    frames = _frames(case, model["terms"], generator)
    if case.rows_per_file > DRAWN_ROWS:
        _write_one_file(frames, records / "all.parquet", case.writer)
    else:
        parts = (part for frame in frames for part in frame.iter_slices(case.rows_per_file))
        for number, part in enumerate(parts):
            _write_one_file(iter([part]), records / f"part-{number:05d}.parquet", case.writer)
    (folder / "model.json").write_text(json.dumps(model))


def labelled_frames(case: Case) -> Iterator[pl.DataFrame]:
    """Yield the 36 descriptors, with about 1% cancers that depend on every third of them."""
    generator = np.random.default_rng(2008)
    terms = _terms(case, generator)
    for frame in _frames(case, terms, generator):
        effects = [
            pl.col(term["column"]).fill_null(term["missing"]).replace_strict(term["levels"])
            for term in terms[::3]
        ]
        odds = frame.select(pl.sum_horizontal(effects).exp()).to_series().to_numpy()
        yield frame.with_columns(
            cancer=generator.random(frame.height) < odds / (odds + 100 * odds.mean())
        )


def _terms(case: Case, generator: np.random.Generator) -> list[dict]:
    if case.values == "continuous":
        slopes = generator.normal(0, 0.3, 30).tolist()
        return [{"column": f"number_{n:02d}", "slope": slope} for n, slope in enumerate(slopes)]
    terms = []
    for number, (count, _) in enumerate(DESCRIPTORS):
        names = LEVELS[:count] if case.values == "text" else [str(code) for code in range(count)]
        effects = [0.0, *generator.normal(0.45, 0.6, count - 1).tolist()]
        levels = dict(zip(names, effects, strict=True))
        terms.append({"column": f"descriptor_{number:02d}", "levels": levels, "missing": names[0]})
    return terms


def _frames(
    case: Case, terms: list[dict], generator: np.random.Generator
) -> Iterator[pl.DataFrame]:
    sites = pl.Series([f"{site:03d}" for site in range(40)])
    for first in range(0, case.rows, DRAWN_ROWS):
        rows = min(DRAWN_ROWS, case.rows - first)
        ids = pl.int_range(first, first + rows, eager=True)
        frame = pl.DataFrame({"record_id": ids, "patient_id": ids // 3})
        frame = frame.with_columns(site=sites.gather(generator.integers(len(sites), size=rows)))
        if case.values == "continuous":
            columns = [pl.Series(term["column"], generator.normal(size=rows)) for term in terms]
        else:
            columns = list(_descriptors(case, terms, rows, generator))
        yield frame.with_columns(*columns, cancer=generator.random(rows) < 0.01)


def _descriptors(
    case: Case, terms: list[dict], rows: int, generator: np.random.Generator
) -> Iterator[pl.Series]:
    """In the sparse mix most records have no finding, and an absent descriptor is a null."""
    findings = generator.random(rows) < (FINDING_SHARE if case.mix == "sparse" else 1)
    for term, (count, share) in zip(terms, DESCRIPTORS, strict=True):
        codes = generator.integers(share is not None, count, rows)
        levels = pl.Series(term["column"], list(term["levels"]))
        if share is not None:
            codes *= findings & (generator.random(rows) < share)
            levels = levels.scatter(0, None) if case.mix == "sparse" else levels
        yield levels.cast(pl.String if case.values == "text" else pl.Int64).gather(codes)


def _write_one_file(frames: Iterator[pl.DataFrame], path: Path, writer: str) -> None:
    """Write with each library's default codec, pages and row groups."""
    if writer == "polars":
        pl.concat(frames).write_parquet(path)
        return
    first = next(frames).to_arrow()
    with pq.ParquetWriter(path, first.schema, store_schema=False) as file:
        file.write_table(first)
        for frame in frames:
            file.write_table(frame.to_arrow())
