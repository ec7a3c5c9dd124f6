"""Arrow parts whose large buffers start on blocks read alike in every reader."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from oddsmill.kernels.arrays import filled
from oddsmill.results import disk, parts

ROWS = 270_001
NUMBERS = np.arange(ROWS)
TEXTS = pa.array([f"record {n}" if n % 9 else None for n in range(ROWS)], pa.large_string())
COLUMNS = {
    "flag": pa.array(NUMBERS % 3 == 0),
    "id": TEXTS,
    "empty": pa.array([""] * ROWS, pa.large_string()),
    "nothing": pa.nulls(ROWS),
    "file": pa.DictionaryArray.from_arrays((NUMBERS % 2).astype(np.int32), ["a", "b"]),
    "views": pa.LargeListArray.from_arrays(np.arange(ROWS + 1), NUMBERS),
    "risk": pa.array(NUMBERS / 7, mask=NUMBERS % 5 == 0),
    "small": pa.array(NUMBERS.astype(np.int8)),
}
TABLES = {
    "one batch": pa.table(COLUMNS),
    "sliced": pa.table(COLUMNS)[3:-2],
    "two batches": pa.concat_tables([pa.table(COLUMNS)] * 2),
    "long dictionary": pa.table({"id": TEXTS.dictionary_encode(), "risk": COLUMNS["risk"]}),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_part_reads_back_as_a_file_and_as_a_stream(tmp_path, name):
    table, writer = TABLES[name], disk.Disk(1)
    part = parts.write_part(table, tmp_path, "part.arrow", writer)
    writer.wait()
    writer.close()
    assert parts.is_intact(tmp_path, part)
    stored = (tmp_path / "part.arrow").read_bytes()
    assert len(stored) == part["bytes"]
    for read in (pa.ipc.open_file(stored).read_all(), pa.ipc.open_stream(stored[8:]).read_all()):
        read.validate(full=True)
        assert read.equals(table)
    assert pl.read_ipc(tmp_path / "part.arrow").equals(pl.DataFrame(table))


def test_large_buffers_are_written_from_where_they_lie(tmp_path, monkeypatch):
    risks, written, write = filled(200_001, 0.5), [], disk._write_all
    risks = risks[-risks.ctypes.data % disk.BLOCK // 8 :]
    monkeypatch.setattr(
        disk, "_write_all", lambda *given: written.append(given[1]) or write(*given)
    )
    table, writer = pa.table({"flag": risks > 0, "risk": risks}), disk.Disk(1)
    parts.write_part(table, tmp_path, "part.arrow", writer)
    writer.wait()
    writer.close()
    uncopied = sum(len(each) for each in written if np.shares_memory(each, risks))
    assert uncopied > risks.nbytes - disk.BLOCK
    assert pl.read_ipc(tmp_path / "part.arrow").equals(pl.DataFrame(table))
