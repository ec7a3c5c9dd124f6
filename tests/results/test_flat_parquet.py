"""Three other libraries, and the page decoder, read back what was written."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oddsmill.results import flat_parquet
from oddsmill.results.parts import write_records
from oddsmill.sources.batch import Batch
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.source import Needs
from oddsmill.sources.store import open_store


def every_kind(rows, blank):
    generator, columns = np.random.default_rng(rows), {}

    def add(name, values, kind=None):
        columns[name] = pa.array(values, kind, mask=generator.random(rows) < blank)

    for kind in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
        low, high = np.iinfo(kind).min, np.iinfo(kind).max
        add(kind, generator.integers(low, high, rows, kind, endpoint=True))
        add(f"low {kind}", generator.choice(np.array([low, low + 2, low + 99], kind), rows))
        add(f"high {kind}", generator.choice(np.array([high - 1, high], kind), rows))
    for levels in (1, 2, 3, 5, 9, 17, 33, 65, 129, 257, 65537):
        add("codes", generator.integers(levels, size=rows, dtype=np.int32))
        texts = pa.array(np.char.add("é", np.arange(levels).astype(str)))
        columns[f"{levels} levels"] = pa.DictionaryArray.from_arrays(columns["codes"], texts)
    add("flag", generator.random(rows) < 0.5)
    add("date", generator.integers(-900, 900, rows, np.int32), pa.date32())
    add("single", generator.normal(size=rows).astype(np.float32))
    add("double", generator.choice([0.0, 1.5, np.inf], rows))
    add("id", ["ü" * (row % 4) + str(row or "") for row in range(rows)], pa.large_string())
    add("text", generator.choice(["", "a", "long"], rows).tolist(), pa.large_string())
    return pa.table(columns)


@pytest.mark.parametrize(
    ("rows", "blank"), [(1, 0), (9, 0.9), (700, 0), (700, 0.3), (700, 0.99), (200, 1)]
)
def test_every_reader_gets_what_pyarrow_would_write(tmp_path, monkeypatch, rows, blank):
    monkeypatch.setattr(flat_parquet, "PAGE_ROWS", 100)
    monkeypatch.setattr(flat_parquet, "GROUP_ROWS", 403)
    table, twin = every_kind(rows + 3, blank)[3:], tmp_path / "twin"
    path = tmp_path / write_records(table, tmp_path, is_coded=True)["file"]
    pq.write_table(table, twin, row_group_size=403, store_schema=False)
    ours, theirs = pq.read_metadata(path), pq.read_metadata(twin)
    assert ours.created_by == "oddsmill"
    assert pq.read_table(path, page_checksum_verification=True).equals(pq.read_table(twin))
    expected = pl.read_parquet(twin)
    assert pl.read_parquet(path).schema == expected.schema
    assert pl.read_parquet(path).equals(expected)
    found, wanted = (duckdb.read_parquet(str(file)) for file in (path, twin))
    assert (found.types, found.fetchall()) == (wanted.types, wanted.fetchall())
    store = open_store(path, Needs(kept=tuple(expected.columns)))
    batches = (Batch.of(partition, (), True) for partition in plan_partitions(store, 1))
    decoded = pa.concat_tables(pa.table(batch.kept_arrays(expected.schema)) for batch in batches)
    assert pl.DataFrame(decoded).equals(expected)
    for number, dtype in enumerate(expected.dtypes):
        mine, other = (each.row_group(0).column(number).statistics for each in (ours, theirs))
        assert mine.null_count == other.null_count
        if dtype not in (pl.String, pl.Boolean):
            assert repr((mine.min, mine.max)) == repr((other.min, other.max))


def test_a_nan_leaves_no_range_and_damage_is_seen(tmp_path):
    table = pa.table({"x": [1.0, np.nan, 2.0]})
    path = tmp_path / write_records(table, tmp_path, is_coded=True)["file"]
    chunk = pq.read_metadata(path).row_group(0).column(0)
    assert not chunk.statistics.has_min_max
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)
