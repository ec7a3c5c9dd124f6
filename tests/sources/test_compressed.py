import gzip

import pyarrow as pa
import pytest

import oddsmill
from oddsmill import InputError
from oddsmill.sources.text import delimited, streams
from tests import samples, twins

RECORDS = samples.records(300)
EXPECTED = samples.close(twins.risks(samples.MODEL, RECORDS.to_dicts()))
CSV = RECORDS.write_csv().encode()


def zstd(text):
    return pa.compress(text, "zstd", asbytes=True)


FILES = {
    "b.csv.gz": gzip.compress(CSV),
    "b.CSV.GZ": gzip.compress(b"\xef\xbb\xbf" + CSV.rstrip()),
    "b.tsv.zst": zstd(CSV.replace(b",", b"\t")),
    "members.csv.gz": gzip.compress(CSV[:999]) + gzip.compress(CSV[999:]),
    "frames.csv.zstd": b"P*M\x18\1\0\0\0\0" + zstd(CSV[:999]) + zstd(CSV[999:]),
    "wide.csv.gz": gzip.compress(CSV.decode().encode("utf-16")),
    "unpacked.csv.gz": CSV,
    "packed.csv": gzip.compress(CSV),
}


@pytest.mark.parametrize("block", [4 << 20, 500])
@pytest.mark.parametrize("name", FILES)
def test_compressed_text_is_read_with_the_rest(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr("oddsmill.sources.text.blocks.BLOCK_BYTES", block)
    monkeypatch.setattr(delimited.TextSource, "partition_rows", 50)
    (tmp_path / "a.csv").write_bytes(CSV)
    (tmp_path / name).write_bytes(FILES[name])
    assert samples.risks(tmp_path, workers=3) == EXPECTED * 2


def test_a_named_text_file_may_be_compressed_and_ingested(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(CSV))
    assert oddsmill.ingest(tmp_path / "a.txt.gz").records["age"].to_pylist() == list(RECORDS["age"])


@pytest.mark.parametrize(("name", "pack"), [("a.csv.gz", gzip.compress), ("a.csv.zst", zstd)])
def test_a_file_that_is_cut_anywhere_is_an_error(tmp_path, name, pack):
    packed = pack(RECORDS[:9].write_csv().encode())
    for content in [pack(b""), *(packed[:end] for end in range(len(packed))), packed + packed[:9]]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=name):
            samples.run(tmp_path)


def test_a_wrong_checksum_or_a_ragged_line_is_an_error(tmp_path):
    packed = gzip.compress(CSV)
    faults = {
        "damaged": packed[:-8] + bytes(4) + packed[-4:],
        "Line 302": packed + gzip.compress(b"1,2"),
    }
    for cause, content in faults.items():
        (tmp_path / "a.csv.gz").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            samples.run(tmp_path)


def test_a_file_beside_its_compressed_copy_is_not_read_twice(tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV)
    (tmp_path / "a.csv.zst").write_bytes(zstd(CSV))
    with pytest.raises(InputError, match=r"a\.csv and a\.csv\.zst"):
        samples.run(tmp_path)


def test_a_file_is_not_unpacked_again_for_each_partition(tmp_path, monkeypatch):
    opened, open_text = [], streams.open_text
    monkeypatch.setattr(streams, "open_text", lambda *given: opened.append(1) or open_text(*given))
    monkeypatch.setattr("oddsmill.sources.text.blocks.BLOCK_BYTES", 200)
    monkeypatch.setattr(delimited.TextSource, "partition_rows", 8)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV))
    assert samples.risks(tmp_path, workers=2) == EXPECTED
    assert len(opened) < 8
