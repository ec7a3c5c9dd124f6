"""Three other libraries, and the page decoder, read back what was written."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oddsmill.results import flat_parquet
from oddsmill.results.parts import write_draft, write_records
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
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
    add("near date", generator.integers(-9, 30, rows, np.int32) * 2, pa.date32())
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
    monkeypatch.setattr(flat_parquet, "SAMPLED_CELLS", 50)
    table, twin = every_kind(rows + 3, blank)[3:], tmp_path / "twin"
    path = tmp_path / write_records(table, tmp_path)["file"]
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
    path = tmp_path / write_records(table, tmp_path)["file"]
    chunk = pq.read_metadata(path).row_group(0).column(0)
    assert not chunk.statistics.has_min_max
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(data)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(path, page_checksum_verification=True)


def test_a_stored_schema_brings_back_times_and_categories(tmp_path):
    moments = np.random.default_rng(0).integers(-(10**12), 10**12, 50)
    kinds = [pa.timestamp(u, zone) for u in ("ms", "us", "ns") for zone in (None, "Asia/Tokyo")]
    columns = {str(kind): pa.array(moments, kind, mask=moments % 5 == 0) for kind in kinds}
    columns["file"] = pa.array(["b", None] * 25, pa.large_string()).dictionary_encode()
    table = pa.table(columns | {"text": ["a", ""] * 25})
    table = pa.concat_tables([table[:7], table[7:]])
    path = tmp_path / write_draft(table, tmp_path, "parquet")["file"]
    pq.write_table(table, twin := tmp_path / "twin")
    assert pq.read_metadata(path).created_by == "oddsmill"
    assert pq.read_table(path).equals(pq.read_table(twin))
    assert pl.read_parquet(path).schema == pl.read_parquet(twin).schema
    found, wanted = (duckdb.read_parquet(str(file)).to_arrow_table() for file in (path, twin))
    assert found.equals(wanted)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1], None]),
        pa.array([1, 2], pa.duration("s")),
        pa.array([1, 2], pa.decimal128(5, 2)),
        pa.array([b"\xff", None]),
        pa.nulls(2),
    ],
)
def test_other_types_are_left_to_pyarrow(tmp_path, column):
    table = pa.table({"x": column, "y": [1, 2]})
    assert pq.read_table(tmp_path / write_draft(table, tmp_path, "parquet")["file"]).equals(table)


def test_equal_numbers_with_other_bits_keep_them(tmp_path):
    bits = np.tile(np.array([0.0, -0.0, np.nan, -np.nan]), 20).view(np.int64)
    part = write_draft(pa.table({"x": bits.view(np.float64)}), tmp_path, "parquet")
    assert (pq.read_table(tmp_path / part["file"])["x"].to_numpy().view(np.int64) == bits).all()


@pytest.mark.parametrize("longest", [3, 30, 100, 3000])
@pytest.mark.parametrize("changes", [0, 0.02, 0.3, 1])
def test_the_library_expands_cells_that_copy_their_neighbours(longest, changes):
    generator = np.random.default_rng(longest)
    letters = np.where(
        generator.random((60, longest)) < changes, generator.integers(97, 123, (60, longest)), 65
    )
    lengths = generator.integers(longest + 1, size=20).repeat(3)
    texts = [row[:n].astype(np.uint8).tobytes() for row, n in zip(letters, lengths, strict=True)]
    plain = b"head" + b"".join(len(text).to_bytes(4, "little") + text for text in texts)
    page = flat_parquet._plain(b"head", pa.array(texts).cast(pa.string()))
    packed = flat_parquet._compress_cells(0, page, 4)
    assert pa.decompress(packed, len(plain), "snappy", asbytes=True) == plain


@pytest.mark.parametrize("kind", ["serial", "text", "words"])
def test_a_file_is_about_as_small_as_pyarrows(tmp_path, kind):
    generator, rows = np.random.default_rng(1), np.arange(20_000)
    words = generator.choice(["spiculated", "round", "mass", "left breast", "no"], (len(rows), 9))
    columns = {
        "serial": rows + 10**9,
        "text": [f"EXAM-2026-{row:09d}" for row in rows],
        "words": list(map(" ".join, words.tolist())),
    }
    table = pa.table({"id": columns[kind]})
    pq.write_table(table, twin := tmp_path / "twin", use_dictionary=False)
    assert write_draft(table, tmp_path, "parquet")["bytes"] < 1.3 * twin.stat().st_size
