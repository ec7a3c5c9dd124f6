"""The page decoder equals Polars, and pyarrow, on what real writers produce."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oddsmill.sources import partitions as partitions
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.parquet import categories, decoder, listing
from oddsmill.sources.store import open_store
from tests import samples, twins
from tests.random_tables import assert_as_the_twin, random_table

CODECS = ["none", "snappy", "zstd", "gzip", "lz4"]


def write(table, path, writer, codec, generator):
    group = int(generator.choice([len(table), len(table) // 3 + 1]))
    if writer == "pyarrow":
        pq.write_table(
            table,
            path,
            compression=codec,
            row_group_size=group,
            data_page_version=generator.choice(["1.0", "2.0"]),
            max_rows_per_page=generator.choice([50, 777, 20_000]),
            dictionary_pagesize_limit=generator.choice([100, 1 << 20, 1 << 20]),
            write_page_checksum=generator.random() < 0.5,
            store_schema=generator.random() < 0.5,
        )
        return
    codec = codec.replace("none", "uncompressed")
    if writer == "polars":
        size = int(generator.choice([500, 1 << 20]))
        frame = pl.DataFrame(table)
        frame.write_parquet(path, compression=codec, row_group_size=group, data_page_size=size)
    else:
        options = f"COMPRESSION {codec}, PARQUET_VERSION V{generator.integers(1, 3)}"
        duckdb.sql(f"""COPY "table" TO '{path}' ({options}, ROW_GROUP_SIZE {max(group, 2048)})""")


def assert_decoders_agree(records, model, **options):
    pages, polars = (
        samples.run(records, model=model, decoder=d, **options) for d in ("pages", "polars")
    )
    assert pages.table.equals(polars.table)
    assert pages.rejected.equals(polars.rejected)
    assert polars.summary.column_chunks["pages"] == 0
    assert sum(pages.summary.column_chunks.values()) == polars.summary.column_chunks["polars"]
    return pages


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("writer", ["pyarrow", "polars", "duckdb"])
def test_random_tables_give_the_same_bits_and_rejects(tmp_path, monkeypatch, writer, codec):
    monkeypatch.setattr(partitions, "FEWEST_ROWS", 900)
    monkeypatch.setattr(listing, "NARROWED_CHUNK", 500)
    on_pages = chunks = 0
    for seed in range(10):
        generator = np.random.default_rng([seed, len(writer), CODECS.index(codec)])
        rows = generator.choice([1, 9, 700, 5000, 5000, 40_000])
        table, terms, keep = random_table(generator, rows)
        write(table, tmp_path / "a.parquet", writer, codec, generator)
        workers = int(generator.choice([1, 1, 5]))
        monkeypatch.setattr(decoder, "STREAMED_CHUNK", (0, 1000, 1 << 30)[seed % 3])
        monkeypatch.setattr(categories, "FEWEST_ROWS", (1, 1 << 16)[seed % 2])
        run = assert_decoders_agree(tmp_path, samples.model(*terms), workers=workers, keep=keep)
        assert_as_the_twin(run, table, terms, keep)
        on_pages += run.summary.column_chunks["pages"]
        chunks += sum(run.summary.column_chunks.values())
    assert on_pages > chunks / 3


def levels_model(count):
    return samples.model({"column": "x", "levels": {f"v{n}": n / count for n in range(count)}})


@pytest.mark.parametrize("limit", [1 << 22, 1 << 10], ids=["17 bits", "switch to plain"])
def test_wide_and_overflowing_dictionaries_stay_on_the_page_decoder(tmp_path, limit):
    table = pa.table({"x": [f"v{n * 7 % 70_001}" if n % 9 else None for n in range(90_000)]})
    pq.write_table(table, tmp_path / "a.parquet", dictionary_pagesize_limit=limit)
    run = assert_decoders_agree(tmp_path, levels_model(70_000), workers=1)
    assert run.summary.column_chunks == {"pages": 1, "polars": 0}


def test_a_column_with_an_unhandled_chunk_goes_to_polars_in_the_models_order(tmp_path):
    frame = samples.records(500)
    for number, part in enumerate(frame.iter_slices(100)):
        delta = {"use_dictionary": False, "column_encoding": {"age": "DELTA_BINARY_PACKED"}}
        options = [{}, delta, {"compression": {"margins": "brotli"}}][number % 3]
        pq.write_table(part.to_arrow(), tmp_path / f"{number}.parquet", **options)
    run = assert_decoders_agree(tmp_path, samples.model())
    assert run.table["risk"].to_pylist() == samples.risks(frame)
    assert run.summary.column_chunks == {"pages": 10, "polars": 10}


def test_columns_may_differ_in_codec(tmp_path):
    codecs = {"margins": "lz4", "density": "zstd", "age": "snappy"}
    pq.write_table(samples.records(5000).to_arrow(), tmp_path / "a.parquet", compression=codecs)
    assert assert_decoders_agree(tmp_path, samples.model()).summary.column_chunks["pages"] == 4


def test_a_column_past_the_limit_goes_to_polars(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "MOST_BYTES", 1500)
    table = pa.table({"x": [f"v{n}" for n in range(300)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    run = assert_decoders_agree(tmp_path, levels_model(290))
    assert run.summary.column_chunks == {"pages": 0, "polars": 3}


def test_cells_and_codes_of_the_parquet_projects_files_agree_with_pyarrow(public_data):
    decoded = 0
    for path in sorted((public_data / "parquet-testing").glob("*.parquet")):
        table = pq.read_table(path)
        store = open_store(path, Needs(kept=tuple(table.column_names)))
        [partition] = partitions.plan_partitions(store, workers=1)
        batch = Batch(partition, (), use_pages=True)
        for column in filter(batch.pages.takes, table.column_names):
            kept = batch.kept_arrays({column: partition.types[column]})[column]
            assert str(kept.to_pylist()) == str(table[column].to_pylist()), (path.name, column)
            if pa.types.is_integer(kept.type) or kept.type == pa.large_string():
                coded, expected = batch.coded(column), table[column].cast(pa.string()).to_pylist()
                assert [coded.values[code] for code in coded.codes] == expected, (path.name, column)
            decoded += column not in batch.slow_columns()
    assert decoded >= 20


@pytest.mark.parametrize("name", ["pages", "polars"])
def test_every_usable_column_of_those_files_scores_as_pyarrow_reads_it(public_data, name):
    for path in sorted((public_data / "parquet-testing").glob("*.parquet")):
        table = pq.read_table(path)
        for field in table.schema:
            if pa.types.is_temporal(field.type) or pa.types.is_fixed_size_binary(field.type):
                continue
            try:
                values = table[field.name].cast(pa.string()).to_pylist()
            except pa.ArrowInvalid:
                continue
            if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type):
                values = [v if v is None else float(v) for v in table[field.name].to_pylist()]
                term = {"column": field.name, "slope": 1e-3}
            else:
                known = list(dict.fromkeys(v.strip().lower() for v in values if v and v.strip()))
                levels = {level: 1 / (1 + n) for n, level in enumerate(known[:50] or ["none"])}
                term = {"column": field.name, "levels": levels}
            expected = twins.risks(
                {"intercept": 0, "terms": [term]}, ({field.name: v} for v in values)
            )
            found = samples.risks(path, model=samples.model(term), decoder=name)
            assert found == samples.close(expected), (path.name, field.name)


@pytest.mark.parametrize("entries", [70_000, 140_000, 1_100_000])
def test_indices_of_over_sixteen_bits_lead_to_their_values(tmp_path, entries):
    numbers = np.random.default_rng(0).integers(entries, size=2 * entries)
    numbers[:entries] = np.arange(entries)
    table = pa.table({"x": numbers.astype(np.float32)})
    options = {"dictionary_pagesize_limit": 1 << 24, "row_group_size": len(table)}
    pq.write_table(table, tmp_path / "a.parquet", **options)
    run = samples.run(tmp_path, model=samples.model({"column": "x", "slope": 1e-6}), keep="x")
    assert run.summary.column_chunks["polars"] == 0
    assert run.table["x"].equals(table["x"])
