"""The kinds that are told from a footer are those that Polars gives, whoever wrote the file."""

import datetime
import os
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oddsmill.errors import InputError
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import open_store
from oddsmill.sources.types import CATEGORIES, IN_ARROW, Types, kind_of

NOON = datetime.datetime(2020, 1, 1, 12)
IN_DUCKDB = "TINYINT UINTEGER UBIGINT HUGEINT REAL BOOLEAN VARCHAR JSON BLOB DECIMAL ENUM('1')"
TIMES_IN_DUCKDB = "DATE TIME TIMESTAMP TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS TIMESTAMPTZ"


def of_many_types():
    numbers, times, texts = pa.array([1]), pa.array([NOON]), pa.array(["1"])
    names = "int8 uint16 int32 uint64 float16 float32 float64 bool duration[ms] time64[us]"
    columns = [numbers.cast(name) for name in names.split()]
    columns += [texts.cast(n) for n in ("string", "large_string", "string_view", "binary")]
    columns += [times.cast(kind) for kind in (pa.date32(), pa.date64())]
    for unit in ("s", "ms", "us", "ns"):
        columns += [times.cast(pa.timestamp(unit, z)) for z in (None, "UTC", "Europe/Paris")]
    columns += [column.dictionary_encode() for column in (numbers, texts)]
    return pa.table({f"c{number}": column for number, column in enumerate(columns)})


def count_agreements(path):
    told = 0
    for column in pq.read_schema(path).names:
        [source] = open_store(path, Needs(kept=(column,)), may_be_empty=True).sources
        if isinstance(source.types, Types):
            kinds = {source.kinds[column], kind_of(source.types[column])}
            assert len(kinds) == 1 or kinds == CATEGORIES, (path.name, column, kinds)
            told += 1
    return told


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"store_schema": False},
        {"use_deprecated_int96_timestamps": True},
        {"version": "1.0"},
        {"coerce_timestamps": "ms"},
    ],
)
def test_files_of_pyarrow(options, tmp_path):
    pq.write_table(of_many_types(), tmp_path / "a.parquet", **options)
    assert count_agreements(tmp_path / "a.parquet") >= 10


def test_files_of_polars(tmp_path):
    frame = pl.DataFrame(of_many_types()).with_columns(enum=pl.Series(["a"], dtype=pl.Enum(["a"])))
    frame.write_parquet(tmp_path / "a.parquet")
    assert count_agreements(tmp_path / "a.parquet") >= 20


def test_files_of_duckdb(tmp_path):
    casts = [f"'1'::{kind}" for kind in IN_DUCKDB.split()]
    casts += [f"'{NOON}'::{kind}" for kind in TIMES_IN_DUCKDB.split()]
    duckdb.sql(f"SELECT uuid(), {', '.join(casts)}").to_parquet(str(tmp_path / "a.parquet"))
    assert count_agreements(tmp_path / "a.parquet") >= 10


@pytest.mark.skipif("ODDSMILL_TEST_DATA" not in os.environ, reason="needs the public data")
def test_files_of_other_writers():
    paths = Path(os.environ["ODDSMILL_TEST_DATA"], "parquet-testing").glob("*.parquet")
    assert sum(map(count_agreements, paths)) >= 50


def test_a_result_keeps_each_plain_kind_as_polars_would_write_it():
    for kind, in_arrow in IN_ARROW.items():
        series = pl.Series(pa.nulls(0, in_arrow))
        assert series.to_arrow().type == in_arrow
        assert kind_of(series.dtype) == ("String" if kind in CATEGORIES else kind)


def test_a_type_that_pyarrow_lacks_is_not_just_called_damage(tmp_path):
    pl.DataFrame({"wide": pl.Series([1], dtype=pl.Int128)}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(
        InputError, match=r"a\.parquet has a type or an encoding that cannot be read"
    ):
        open_store(tmp_path / "a.parquet", Needs(kept=("wide",)))


def test_a_column_whose_nullability_pyarrow_would_pass_over_is_refused(tmp_path):
    """It would take the column as required, and its levels for its first values."""
    pq.write_table(pa.table({"flag": [False] * 20}), path := tmp_path / "a.parquet")
    optional = b"\x25\x02\x18\x04flag"
    path.write_bytes(path.read_bytes().replace(optional, b"\x24" + optional[1:]))
    assert pq.read_metadata(path).schema.column(0).max_definition_level == 0
    with pytest.raises(InputError, match=r"a\.parquet is damaged"):
        open_store(path, Needs(levels=("flag",)))
