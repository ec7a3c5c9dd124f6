"""Many small Arrow files give what a plain twin makes of their records."""

import itertools
import pickle
import random
import warnings

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import oddsmill
from oddsmill import InputError
from oddsmill.sources.arrow import IpcSource
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import PARTITION_BYTES, plan_partitions
from oddsmill.sources.source import Piece
from oddsmill.sources.store import open_store
from oddsmill.system.flatbuffers import FOOTER_BATCHES, FOOTER_SCHEMA, blocks, follow, number
from tests import samples, twins

RECORDS = samples.records(600).with_columns(note=pl.format("a long enough note {}", "id"))
EXPECTED = samples.close(twins.risks(samples.MODEL, RECORDS.to_dicts()))
MODEL = oddsmill.Model.checked(samples.MODEL, "The sample")
EDGES = [0, 61, 62, 199, 203, 203, 400, 517, 600]


def with_pyarrow(codec=None, rows=None, **others):
    def write(frame, path):
        table, options = frame.to_arrow(), pa.ipc.IpcWriteOptions(compression=codec, **others)
        with pa.ipc.new_file(path, table.schema, options=options) as writer:
            writer.write_table(table, rows)

    return write


def with_categories(frame, path):
    frame.cast({pl.String: pl.Categorical}).write_ipc(path)


WRITERS = {
    "pyarrow": [with_pyarrow()],
    "batches": [with_pyarrow(rows=30)],
    "lz4": [with_pyarrow("lz4")],
    "legacy": [with_pyarrow(use_legacy_format=True)],
    "polars": [pl.DataFrame.write_ipc],
    "categories": [with_categories],
    "in turn": [
        *[with_pyarrow()] * 2,
        *[with_pyarrow("zstd"), pl.DataFrame.write_ipc_stream],
        lambda frame, path: frame.select(reversed(frame.columns)).write_ipc(path),
    ],
}


def write_store(folder, writers):
    folder.mkdir()
    for (start, stop), write in zip(itertools.pairwise(EDGES), itertools.cycle(writers)):
        write(RECORDS[start:stop], folder / f"{start}-{stop}.arrow")
    return folder


@pytest.mark.parametrize("joined_bytes", [1 << 22, 20_000])
@pytest.mark.parametrize("writers", WRITERS)
def test_small_files_are_scored_in_order(writers, joined_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("oddsmill.sources.small_arrow.JOINED_BYTES", joined_bytes)
    store = write_store(tmp_path / "store", WRITERS[writers])
    scores = oddsmill.score(store, model=MODEL, keep=["id", "note"])
    assert scores["risk"].to_pylist() == EXPECTED
    assert scores["note"].to_pylist() == RECORDS["note"].to_list()


@pytest.mark.parametrize("writers", ["pyarrow", "batches", "lz4", "polars"])
def test_parts_of_files_are_read_as_one_stream_on_any_worker(writers, tmp_path, monkeypatch):
    RECORDS[:100].pipe(WRITERS[writers][0], tmp_path / "a.arrow")
    RECORDS[100:210].pipe(WRITERS[writers][0], tmp_path / "b.arrow")
    sources = open_store(tmp_path, Needs(kept=("note", "id"))).sources
    first, second = pickle.loads(pickle.dumps(sources))
    monkeypatch.delattr(IpcSource, "read_arrow")
    found = first.read_arrow_pieces([Piece(first, 67, 100), Piece(second, 0, 35)], ["note", "id"])
    for name, [chunk] in found.items():
        assert chunk.to_pylist() == RECORDS[name][67:135].to_list()


@pytest.mark.parametrize("writers", ["pyarrow", "lz4", "polars"])
def test_a_damaged_file_among_its_like_is_named_and_loses_no_row(writers, tmp_path):
    store, draw = write_store(tmp_path / "store", WRITERS[writers]), random.Random(0)
    sound, errors = (path := store / "203-400.arrow").read_bytes(), []
    header = sound.index(b"\xff" * 4, 16)
    for _ in range(60):
        at = draw.choice([header + draw.randrange(600), len(sound) - 1 - draw.randrange(600)])
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << draw.randrange(8)]) + sound[at + 1 :])
        with warnings.catch_warnings(action="ignore"):
            try:
                scores = oddsmill.score(store, model=MODEL, keep="id", max_rejected=1)
            except InputError as error:
                errors.append(str(error))
                continue
            risks = scores["risk"].to_pylist()
            assert len(risks) == len(RECORDS)
            sound_rows = pl.concat([RECORDS[:203], RECORDS[400:]]).to_dicts()
            assert risks[:203] + risks[400:] == samples.close(
                twins.risks(samples.MODEL, sound_rows)
            )
    assert len(errors) > 5
    assert [error for error in errors if path.name not in error] == []


@pytest.mark.parametrize("writers", ["pyarrow", "batches", "lz4", "polars", "categories"])
def test_a_footer_that_counts_too_few_batches_is_refused(writers, tmp_path):
    [write] = WRITERS[writers]
    write(RECORDS[:0], tmp_path / "empty.arrow")
    write(RECORDS, path := tmp_path / "full.arrow")
    assert oddsmill.score(tmp_path, model=MODEL)["risk"].to_pylist() == EXPECTED
    content, batches = bytearray(path.read_bytes()), pa.ipc.open_file(path).num_record_batches
    footer = len(content) - 10 - int.from_bytes(content[-10:-6], "little")
    content[footer + blocks(content[footer:], FOOTER_BATCHES)[0].start - 4] -= 1
    path.write_bytes(content)
    assert pa.ipc.open_file(path).num_record_batches == batches - 1
    with pytest.raises(InputError, match=r"full\.arrow is damaged: its footer leaves out"):
        oddsmill.score(tmp_path, model=MODEL)


def test_an_empty_file_may_have_any_bytes_in_its_schema(tmp_path):
    RECORDS.write_ipc(tmp_path / "full.arrow")
    schema = RECORDS.to_arrow().schema.with_metadata({"mask": b"\xff" * 40})
    pa.ipc.new_file(tmp_path / "empty.arrow", schema).close()
    assert oddsmill.score(tmp_path, model=MODEL)["risk"].to_pylist() == EXPECTED


def test_big_endian_files_keep_their_numbers(tmp_path):
    numbers = np.linspace(-2, 2, 9)
    with_pyarrow()(pl.DataFrame({"x": numbers.byteswap()}), path := tmp_path / "a.arrow")
    content = bytearray(path.read_bytes())
    footer = memoryview(content)[-10 - number(content, len(content) - 10) :]
    schema = follow(footer, number(footer, 0), FOOTER_SCHEMA)
    # pyarrow leaves the byte order out. It gets the next field's place, where there is no zero.
    places = schema - number(footer, schema) + 4
    footer[places : places + 2] = footer[places + 2 : places + 4]
    for name in "abc":
        path.with_stem(name).write_bytes(content)
    assert pa.ipc.open_file(path).read_all()["x"].to_pylist() == list(numbers)
    scores = oddsmill.score(tmp_path, model=samples.model({"column": "x", "slope": 1}))
    assert scores["risk"].to_pylist() == samples.close(np.tile(1 / (1 + np.exp(-numbers)), 3))


@pytest.mark.parametrize(
    ("writers", "rows"), [("lz4", 1000), ("polars", 1000), ("polars", 200), ("pyarrow", 200)]
)
def test_long_texts_in_later_files_make_partitions_short(writers, rows, tmp_path):
    [write], text = WRITERS[writers], "no finding " * 800
    write(pl.DataFrame({"note": ["none"] * 9}), tmp_path / "0.arrow")
    for name in range(1, 20):
        write(
            pl.DataFrame({"note": text}).select(pl.all().gather([0] * rows)),
            tmp_path / f"{name}.arrow",
        )
    partitions = plan_partitions(open_store(tmp_path, Needs(kept=("note",))), 1)
    assert max(partition.rows - 9 for partition in partitions) * len(text) <= PARTITION_BYTES


def test_views_hold_few_wide_files_in_memory(tmp_path):
    wide = RECORDS.with_columns(**{f"unused_{n}": pl.col("size") for n in range(300)})
    for name in range(30):
        wide.write_ipc(tmp_path / f"{name}.arrow")
    for partition in plan_partitions(open_store(tmp_path, Needs(levels=("margins",))), 1):
        assert sum(piece.source.size for piece in partition.pieces) <= PARTITION_BYTES
