"""Many small Arrow files give what a plain twin makes of their records."""

import itertools
import pickle
import random
import warnings

import polars as pl
import pyarrow as pa
import pytest

import oddsmill
from oddsmill import InputError
from oddsmill.sources.arrow import IpcSource
from oddsmill.sources.source import Needs, Piece
from oddsmill.sources.store import open_store
from oddsmill.system.flatbuffers import FOOTER_BATCHES, blocks
from tests import samples, twins

RECORDS = samples.records(600).with_columns(note=pl.format("a long enough note {}", "id"))
EXPECTED = samples.close(twins.risks(samples.MODEL, RECORDS.to_dicts()))
MODEL = oddsmill.Model.checked(samples.MODEL, "The sample")
EDGES = [0, 61, 62, 199, 203, 203, 400, 517, 600]


def with_pyarrow(codec=None, rows=None):
    def write(frame, path):
        table, options = frame.to_arrow(), pa.ipc.IpcWriteOptions(compression=codec)
        with pa.ipc.new_file(path, table.schema, options=options) as writer:
            writer.write_table(table, rows)

    return write


def with_categories(frame, path):
    frame.cast({pl.String: pl.Categorical}).write_ipc(path)


WRITERS = {
    "pyarrow": [with_pyarrow()],
    "batches": [with_pyarrow(rows=30)],
    "lz4": [with_pyarrow("lz4")],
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
