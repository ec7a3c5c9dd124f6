"""Memory follows a partition's bytes. The limits are made small here, and tried in benchmarks."""

import contextlib
import os
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import oddsmill
from oddsmill import InputError, UsageError
from oddsmill.sources import frames, partitions, spool
from oddsmill.sources.needs import Needs
from oddsmill.sources.parquet import cursors
from oddsmill.sources.store import open_store
from tests import samples, twins

RECORDS = samples.records(3000)
RISKS = samples.close(twins.risks(samples.MODEL, RECORDS.to_dicts()))
ID = pl.col("id")
NOTES = {
    "repeated": (ID % 3).cast(pl.String).str.pad_end(1000, "n"),
    "distinct": ID.cast(pl.String).str.pad_end(1000, "n"),
    "categories": (ID % 3).cast(pl.String).str.pad_end(1000, "n").cast(pl.Categorical),
    "lists": pl.int_ranges(ID * 0, 125),
}
WRITERS = {
    "pyarrow.parquet": lambda frame, path: pq.write_table(frame.to_arrow(), path),
    "polars.parquet": pl.DataFrame.write_parquet,
    "a.arrow": pl.DataFrame.write_ipc,
    "frame": None,
}


def plan(records, out=None):
    return partitions.plan_partitions(open_store(records, Needs(kept=("note",)), out), workers=1)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kind", NOTES)
def test_long_kept_cells_make_short_partitions(tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 400_000)
    monkeypatch.setattr(frames, "BLOCK_ROWS", 2000)
    records = frame = RECORDS.with_columns(note=NOTES[kind])
    if write := WRITERS[name]:
        write(frame, records := tmp_path / name)
    assert all(200 < partition.rows <= 400 for partition in plan(records, tmp_path / "out"))
    table = samples.run(records, keep="note").table
    assert table["note"].to_pylist() == frame["note"].to_list()
    assert table["risk"].to_pylist() == RISKS


@pytest.mark.parametrize(
    ("kind", "options", "is_sampled"),
    [
        ("distinct", {"use_dictionary": False}, False),
        ("distinct", {"dictionary_pagesize_limit": 1 << 23}, False),
        ("distinct", {}, False),
        ("repeated", {}, True),
        ("repeated", {"max_rows_per_page": 1, "write_statistics": False}, True),
        ("repeated", {"use_dictionary": False}, False),
        ("repeated", {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}, True),
    ],
)
def test_text_is_sampled_only_if_its_pages_may_repeat_it(
    tmp_path, monkeypatch, kind, options, is_sampled
):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 400_000)
    opened, open_file = [], cursors.open_file
    monkeypatch.setattr(
        cursors, "open_file", lambda *a, **k: opened.append(1) or open_file(*a, **k)
    )
    notes = RECORDS.select(note=NOTES[kind] if kind == "distinct" else pl.repeat("n" * 1000, 3000))
    pq.write_table(notes.to_arrow(), tmp_path / "a.parquet", **options)
    assert all(200 < partition.rows <= 400 for partition in plan(tmp_path))
    assert bool(opened) == is_sampled


def test_long_text_counts_in_a_dictionary_with_more_texts_than_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 400_000)
    notes = pa.DictionaryArray.from_arrays([0] * 3000, ["n" * 1000, *map(str, range(3000))])
    pq.write_table(pa.table({"note": notes}), tmp_path / "a.parquet", store_schema=False)
    assert all(200 < partition.rows <= 400 for partition in plan(tmp_path))


def test_long_text_late_in_a_row_group_or_a_store_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 400_000)
    for number, note in enumerate([pl.lit("a"), pl.when(ID > 999).then(NOTES["repeated"])]):
        pq.write_table(RECORDS.with_columns(note=note).to_arrow(), tmp_path / f"{number}.parquet")
    first, *later = (partition.rows for partition in plan(tmp_path))
    assert first == 3000
    assert max(later) <= 400


@pytest.mark.parametrize(("rows", "lengths"), [(700, [700]), (900, [300, 300, 300])])
def test_a_file_stays_whole_up_to_twice_the_size(tmp_path, monkeypatch, rows, lengths):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 400_000)
    notes = RECORDS.head(rows).select(note=NOTES["distinct"])
    pq.write_table(notes.to_arrow(), tmp_path / "a.parquet", 100, use_dictionary=False)
    assert [partition.rows for partition in plan(tmp_path)] == lengths


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("codec", [None, "lz4"])
@pytest.mark.parametrize("coded", [[], ["site"], ["site", "margins"]])
def test_arrow_batches_are_cut_unless_they_are_compressed(tmp_path, monkeypatch, new, codec, coded):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 300_000)
    frame = RECORDS.with_columns(pl.col(coded).cast(pl.Categorical), note=NOTES["distinct"])
    table, options = frame.to_arrow(), pa.ipc.IpcWriteOptions(compression=codec)
    with new(tmp_path / "a.arrow", table.schema, options=options) as writer:
        writer.write_table(table, 1000)
    assert {partition.rows for partition in plan(tmp_path)} == {1000 if codec else 250}
    assert samples.risks(tmp_path, keep="note") == RISKS


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_each_arrow_batch_is_cut_by_its_own_text(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 300_000)
    notes = ["a"] * 2000 + ["n" * 1000] * 1000
    table = RECORDS.to_arrow().append_column("note", pa.array(notes, kind))
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, 1000)
    assert [partition.rows for partition in plan(tmp_path)][-3:] == [250] * 3
    assert plan(tmp_path)[0].rows >= 2000
    assert samples.run(tmp_path, keep="note").table["note"].to_pylist() == notes


@pytest.fixture
def long_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 100_000)
    monkeypatch.setattr("oddsmill.sources.parquet.listing.LONGEST_CHUNK", 1 << 20)
    frame, path = RECORDS.with_columns(note=NOTES["distinct"]), tmp_path / "a.parquet"
    options = {"compression": None, "write_page_checksum": True, "data_page_size": 1 << 14}
    pq.write_table(frame.to_arrow(), path, 1600, write_batch_size=50, **options)
    return frame, path


def test_no_file_stays_open_in_the_calling_thread(long_chunks, monkeypatch):
    opened, open_file = [], pa.OSFile

    def open_and_note(*given):
        opened.append((file := open_file(*given)).fileno())
        return file

    monkeypatch.setattr(pa, "OSFile", open_and_note)
    samples.run(long_chunks[1], keep="note", decoder="polars", workers=1)
    assert opened
    for descriptor in opened:
        with contextlib.suppress(OSError):  # It is closed.
            assert not os.path.samestat(os.fstat(descriptor), long_chunks[1].stat())


@pytest.mark.parametrize("workers", [1, 3])
def test_a_long_chunk_is_decoded_once_for_each_thread(monkeypatch, long_chunks, workers):
    (frame, path), made, cursor = long_chunks, [], cursors.Cursor
    monkeypatch.setattr(cursors, "Cursor", lambda *given: made.append(1) or cursor(*given))
    table = samples.run(path, keep="note", workers=workers, decoder="polars").table
    assert table["note"].to_pylist() == frame["note"].to_list()
    assert 1 <= len(made) <= 2 * workers


@pytest.mark.parametrize("decoder", ["pages", "polars"])
def test_the_checksums_of_a_long_chunk_are_verified(long_chunks, decoder):
    _, path = long_chunks
    path.write_bytes(path.read_bytes().replace(b"1333nnn", b"1334nnn"))
    with pytest.raises(InputError, match=r"a\.parquet is damaged"):
        samples.run(path, keep="note", decoder=decoder)


MIXED = RECORDS.with_columns(
    pl.col("margins").cast(pl.Categorical), note=NOTES["categories"], cancer=ID % 5 == 0
)
STREAMS = {
    "lazy": MIXED.lazy,
    "arrow": lambda: MIXED.to_arrow().to_reader(max_chunksize=7),
}


@pytest.fixture
def spools(monkeypatch):
    made = []
    monkeypatch.setattr(frames, "HELD_BYTES", 1000)
    monkeypatch.setattr(frames, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(spool, "BLOCK_ROWS", 70)
    monkeypatch.setattr(partitions, "FEWEST_ROWS", 100)
    monkeypatch.setattr(
        frames, "Spool", lambda *given: made.append(spool.Spool(*given)) or made[-1]
    )
    return made


@pytest.mark.parametrize("kind", STREAMS)
def test_a_long_stream_waits_in_a_private_file_with_no_name(tmp_path, spools, kind):
    run = samples.run(STREAMS[kind](), keep=["id", "note"], out=tmp_path / "new" / "out")
    assert run.table["risk"].to_pylist() == RISKS
    assert pl.DataFrame(run.table).drop("risk").rows() == MIXED.select("id", "note").rows()
    status = os.fstat(spools[0]._file.fileno())
    assert (status.st_nlink, status.st_mode & 0o77) == (0, 0)
    with pytest.raises(UsageError, match="Write the stream to Parquet"):
        pickle.dumps(spools[0])


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_serves_several_passes(tmp_path, spools, kind):
    options = {"outcome": "cancer", "predictors": ["size", "site"]}
    model = oddsmill.fit(STREAMS[kind](), **options, out=tmp_path / "out").model
    assert model.intercept == pytest.approx(oddsmill.fit(MIXED, **options).model.intercept)
    assert len(spools) == 1


@pytest.mark.parametrize("kind", STREAMS)
def test_without_a_result_folder_no_record_reaches_the_disk(spools, kind):
    assert samples.risks(STREAMS[kind]()) == RISKS
    assert not spools


def test_a_stream_that_fails_or_is_empty_publishes_nothing(tmp_path, spools):
    def batches():
        yield from MIXED.to_arrow().to_batches(500)
        raise OSError("connection lost")

    stream = pa.RecordBatchReader.from_batches(MIXED.to_arrow().schema, batches())
    for records, words in (stream, "cannot be read"), (MIXED.lazy().filter(ID < 0), "no records"):
        with pytest.raises(InputError, match=words):
            samples.run(records, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def workbook(path, cells, inline=False):
    with xlsxwriter.Workbook(path, {"constant_memory": inline}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([RECORDS.columns, *RECORDS[:2].rows()]):
            sheet.write_row(number, 0, row)
        for place, value in cells.items():
            sheet.write(place, value, book.add_format({"bold": True}))
    return path


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    "cells", [{"T1048576": " "}, {"H9": "  "}, {"G4": None, "XFD999999": None}]
)
def test_a_stray_space_or_format_is_no_record(tmp_path, cells, inline):
    assert samples.risks(workbook(tmp_path / "a.xlsx", cells, inline)) == RISKS[:2]


@pytest.mark.parametrize(
    ("place", "words"),
    [("CV50000", "50,000 and to column 100"), ("XFD200", "200 and to column 16,384")],
)
def test_a_far_stray_value_is_refused_before_it_is_loaded(tmp_path, place, words):
    with pytest.raises(InputError, match=f"reach to row {words},"):
        samples.run(workbook(tmp_path / "a.xlsx", {place: 1}))


def test_a_long_shared_text_in_many_rows_is_refused_before_it_is_loaded(tmp_path):
    cells = {f"G{row}": "n" * 32_000 for row in range(1, 4500)}
    with pytest.raises(InputError, match="128 MiB of long text"):
        samples.run(workbook(tmp_path / "a.xlsx", cells))
