"""Synthetic tables, and the stores that are written from them."""

import datetime
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from oddsmill import Model
from oddsmill.benchmarking.synthetic import MixedTable
from oddsmill.system.classes import dataclass

MILLION = 1_000_000
LEVELS = ("not present", "round", "indistinct", "coarse heterogeneous", "obscured", "fine linear")
FINDING_SHARE = 0.3

# For each descriptor: its number of levels, and the share of findings that have it. None means
# that every record has one of its levels, as with age band or density.
DESCRIPTORS = [
    *((count, None) for count in (6, 3, 2, 3, 2, 4)),
    *((count, 0.3) for count in (5, 4, 5, 5, 3, 6)),
    *[(2, 0.03)] * 24,
]


@dataclass(frozen=True)
class ReferenceTable:
    """36 descriptors and an integer id.

    In the sparse mix most records have no finding, and an absent descriptor is a null.
    """

    mix: str = "sparse"
    has_codes: bool = False  # in place of text
    kept = ("record_id",)

    def model(self) -> Model:
        generator, terms = np.random.default_rng(2008), []
        for number, (count, _) in enumerate(DESCRIPTORS):
            names = [str(code) for code in range(count)] if self.has_codes else LEVELS[:count]
            effects = [0.0, *generator.normal(0.45, 0.6, count - 1).tolist()]
            levels = dict(zip(names, effects, strict=True))
            terms.append(
                {"column": f"descriptor_{number:02d}", "levels": levels, "missing": names[0]}
            )
        return Model(name="reference", intercept=-7, terms=terms)

    def frame(self, first: int, rows: int) -> pl.DataFrame:
        generator = np.random.default_rng(first)
        ids = pl.int_range(first, first + rows, eager=True)
        sites = pl.Series([f"{site:03d}" for site in range(40)])
        columns = {"record_id": ids, "patient_id": ids // 3}
        columns["site"] = sites.gather(generator.integers(len(sites), size=rows))
        findings = generator.random(rows) < (FINDING_SHARE if self.mix == "sparse" else 1)
        for term, (count, share) in zip(self.model().terms, DESCRIPTORS, strict=True):
            codes = generator.integers(share is not None, count, rows)
            levels = pl.Series(term.labels()).cast(pl.Int64 if self.has_codes else pl.String)
            if share is not None:
                codes *= findings & (generator.random(rows) < share)
                levels = levels.scatter(0, None) if self.mix == "sparse" else levels
            columns[term.column] = levels.gather(codes)
        return pl.DataFrame(columns)

    def labelled(self, rows: int) -> Iterator[pl.DataFrame]:
        """Yield the records, with about 1% cancers that depend on every third descriptor."""
        generator = np.random.default_rng(2008)
        for first in range(0, rows, MILLION):
            frame = self.frame(first, min(MILLION, rows - first))
            effects = [term.effect_query(frame[term.column]) for term in self.model().terms[::3]]
            odds = frame.select(pl.sum_horizontal(effects).exp()).to_series().to_numpy()
            is_case = generator.random(frame.height) < odds / (odds + 100 * odds.mean())
            yield frame.with_columns(cancer=is_case)


@dataclass(frozen=True)
class VariedTable(MixedTable):
    """The mixed table with other types."""

    ids: str = "text"  # or integer, short or uuid
    floats: str = "Float64"
    integers: str = "Int64"
    coded: int = 0  # so many of the factors are stored as integers
    booleans: int = 0  # and so many more as Booleans
    banded: int = 0  # so many of the numbers are cut into bands
    has_times: bool = False  # in place of dates
    unused: int = 0  # further columns

    def model(self) -> Model:
        model = super().model()
        terms = list(model.terms)
        for number, term in enumerate(terms[: self.coded + self.booleans]):
            names = map(str, itertools.count()) if number < self.coded else ("false", "true")
            levels = dict(zip(names, term.coefficients, strict=False))
            terms[number] = term.replace(levels=levels, missing=next(iter(levels)))
        for number in range(len(terms) - self.banded, len(terms)):
            cuts, effects = (2, 20, 30, 40), (0, 0.1, 0.3, 0.2, 0.5)
            terms[number] = {"column": terms[number].column, "cuts": cuts, "effects": effects}
        return Model(**dict(model) | {"terms": terms})

    def frame(self, first: int, rows: int) -> pl.DataFrame:
        frame, generator = super().frame(first, rows), np.random.default_rng(first)
        changed = {f"unused_{n}": generator.integers(1000, size=rows) for n in range(self.unused)}
        for number, term in enumerate(super().model().terms[: self.coded + self.booleans]):
            codes = frame[term.column].cast(pl.Enum(term.labels())).to_physical().cast(pl.Int64)
            changed[term.column] = codes if number < self.coded else codes > 0
        if self.has_times:
            seconds = pl.Series(generator.integers(86_400, size=rows))
            changed["exam_date"] = pl.col("exam_date").cast(pl.Datetime) + seconds * (
                pl.lit(datetime.timedelta(seconds=1))
            )
        serials = pl.int_range(first, first + rows)
        if self.ids == "uuid":
            noise = pa.FixedSizeBinaryArray.from_buffers(
                pa.binary(16), rows, [None, pa.py_buffer(generator.bytes(16 * rows))]
            )
            changed["record_id"] = pl.Series(noise).bin.encode("hex")
        elif self.ids != "text":
            changed["record_id"] = serials if self.ids == "integer" else serials.cast(pl.String)
        return frame.with_columns(**changed).with_columns(
            pl.col("^measurement_.*$").cast(getattr(pl, self.floats)),
            pl.col("^count_.*$").cast(getattr(pl, self.integers)),
        )


@dataclass(frozen=True)
class Store:
    """A table's files. What is not set is the writer's default."""

    table: MixedTable | ReferenceTable
    rows: int
    writer: str = "pyarrow"  # of Parquet, as are polars and duckdb; or arrow, polars-arrow or csv
    codec: str | None = None
    file_rows: int = MILLION
    group_rows: int | None = None
    copies: int = 1  # of each file, which is quicker than to draw a very large store

    @property
    def suffix(self) -> str:
        return {"arrow": "arrow", "polars-arrow": "arrow", "csv": "csv"}.get(self.writer, "parquet")

    def build(self, data: Path) -> Path:
        """Return the folder that has `records` and `model.json`. It is written only once."""
        digest = xxhash.xxh32_hexdigest(repr(self).encode())
        folder = data / f"{self.writer}-{self.rows * self.copies}-rows-{digest}"
        with filelock.FileLock(data / f".{folder.name}.lock"):
            if not (folder / "model.json").exists():
                shutil.rmtree(folder, ignore_errors=True)
                self._write_records(folder / "records")
                self.table.model().save(folder / "model.json")
        return folder

    def _write_records(self, records: Path) -> None:
        records.mkdir(parents=True)
        for number, frame in enumerate(self._files()):
            names = (f"part-{copy}-{number:05d}.{self.suffix}" for copy in range(self.copies))
            first, *others = (records / name for name in names)
            self._write(frame, first)
            for other in others:
                shutil.copyfile(first, other)

    def _files(self) -> Iterator[pl.DataFrame]:
        step = max(MILLION // self.file_rows, 1) * self.file_rows
        for first in range(0, self.rows, step):
            frame = self.table.frame(first, min(step, self.rows - first))
            yield from frame.iter_slices(self.file_rows)

    def _write(self, frame: pl.DataFrame, path: Path) -> None:
        given = {"compression": self.codec, "row_group_size": self.group_rows}
        options = {name: value for name, value in given.items() if value}
        if self.writer == "csv":
            frame.write_csv(path)
        elif self.writer == "arrow":
            table = frame.to_arrow()
            with pa.ipc.new_file(path, table.schema) as file:
                file.write_table(table, self.group_rows or 1 << 16)
        elif self.writer == "polars-arrow":
            frame.write_ipc(path, compression="uncompressed")
        elif self.writer == "polars":
            frame.write_parquet(path, **options)
        elif self.writer == "duckdb":
            import duckdb

            duckdb.connect().from_arrow(frame.to_arrow()).to_parquet(str(path), **options)
        else:
            options |= {"compression": "none"} if self.codec == "uncompressed" else {}
            pq.write_table(frame.to_arrow(), path, store_schema=False, **options)
