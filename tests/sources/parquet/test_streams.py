"""Pages that are unusual or damaged."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmill import InputError
from tests import handmade, samples, twins
from tests.handmade import Long, data_page, dictionary_page, packed, repeated

EFFECTS = {"a": 0, "b": 0.5, "c": -1.25}
MODEL = samples.model({"column": "x", "levels": EFFECTS, "missing": "a"})
AB, ABC = dictionary_page(b"a", b"b"), dictionary_page(b"a", b"b", b"c")
FUZZER = Path(__file__).parents[3] / "scripts" / "fuzz_decoder.py"


def assert_decodes_to(path, letters):
    run = samples.run(path, model=MODEL)
    risks = {letter: twins.logistic(effect) for letter, effect in EFFECTS.items()}
    assert run.summary.column_chunks["pages"] == 1
    np.testing.assert_allclose(run.table["risk"], [risks[letter] for letter in letters], rtol=1e-15)


def runs(largest):
    """Draw runs as (is packed, values)."""
    value = st.integers(0, largest)
    repeats = st.builds(lambda v, n: (False, [v] * n), value, st.sampled_from([1, 9, 70, 9000]))
    groups = st.integers(1, 6).flatmap(lambda n: st.lists(value, min_size=8 * n, max_size=8 * n))
    return st.lists(repeats | groups.map(lambda values: (True, values)), min_size=1, max_size=12)


def encode(drawn, width):
    parts = (
        packed(v, width) if is_packed else repeated(v[0], len(v), width) for is_packed, v in drawn
    )
    return b"".join(parts), [value for _, values in drawn for value in values]


@given(st.data(), st.sampled_from([1, 1, 1, 2, 3, 4, 5, 8, 9, 17, 31, 32]), st.booleans())
def test_any_runs_of_any_width_decode(tmp_path_factory, data, width, flipped):
    letters = ("ab" if width == 1 else "abc")[:: -1 if flipped else 1]
    stream, indices = encode(data.draw(runs(len(letters) - 1)), width)
    pages = [dictionary_page(*map(str.encode, letters)), data_page(len(indices), width, stream)]
    path = handmade.write(tmp_path_factory.mktemp("runs") / "a.parquet", len(indices), pages)
    assert_decodes_to(path, [letters[index] for index in indices])


@given(runs(1))
def test_any_runs_of_levels_decode(tmp_path_factory, drawn):
    stream, levels = encode(drawn, 1)
    pages = [AB, data_page(len(levels), 1, repeated(1, sum(levels), 1), stream)]
    path = handmade.write(tmp_path_factory.mktemp("runs") / "a.parquet", len(levels), pages, True)
    assert_decodes_to(path, ["ab"[level] for level in levels])


@pytest.mark.parametrize(
    ("page", "letters"),
    [
        (data_page(3, 0, repeated(0, 3, 0)), "aaa"),
        (data_page(3, 0, b""), "aaa"),
        (data_page(3, 2, packed([1, 2, 0, 3, 3, 3, 3, 3], 2)), "bca"),
        (data_page(3, 2, packed([1, 2, 0], 2, cut_short=True)), "bca"),
        (data_page(3, 2, repeated(1, 3, 2), changes={40: {1: [b"new"], 2: [{1: 5}]}}), "bbb"),
    ],
    ids=["width 0", "width 0 without runs", "padded", "cut short", "unknown field"],
)
def test_unusual_pages_decode(tmp_path, page, letters):
    assert_decodes_to(handmade.write(tmp_path / "a.parquet", 3, [ABC, page]), letters)


SOUND = data_page(800, 2, repeated(1, 800, 2))


@pytest.mark.parametrize(
    ("pages", "changes", "cause"),
    [
        ([ABC, data_page(800, 2, repeated(3, 800, 2))], None, "cannot be decoded"),
        ([ABC, data_page(800, 2, packed([0] * 799 + [3], 2))], None, "cannot be decoded"),
        ([ABC, data_page(800, 9, packed([0] * 799 + [3], 9))], None, "cannot be decoded"),
        ([ABC, data_page(800, 2, repeated(1, 799, 2))], None, "cannot be decoded"),
        ([ABC, data_page(800, 2, packed([0] * 800, 2)[:-1])], None, "cannot be decoded"),
        ([ABC, data_page(800, 33, repeated(1, 800, 33))], None, "cannot be decoded"),
        ([dictionary_page(b"a", b"b", count=3), SOUND], None, "cannot be decoded"),
        ([dictionary_page(b"a", count=2**31 - 1), SOUND], None, "impossible size"),
        ([ABC, data_page(800, 2, b"", changes={2: 2**31 - 1})], None, "impossible size"),
        ([ABC, data_page(800, 2, b"", changes={3: -5})], None, "impossible size"),
        ([ABC, data_page(2**31 - 1, 2, b"")], None, "number of values"),
        ([ABC, ABC, SOUND], None, "header"),
        ([ABC, SOUND], {7: Long(2**60)}, "footer"),
        ([ABC, SOUND], {5: Long(801)}, "footer"),
    ],
)
def test_damage_is_named(tmp_path, pages, changes, cause):
    path = handmade.write(tmp_path / "a.parquet", 800, pages, changes=changes)
    with pytest.raises(InputError, match=rf"a\.parquet is damaged: in the column 'x'.*{cause}"):
        samples.run(path, model=MODEL)


@pytest.mark.parametrize("decoder", ["pages", "polars"])
@pytest.mark.parametrize(
    ("outer", "inner"),
    [({4: b"sum"}, {}), ({}, {4: b"rle"}), ({}, {5: 1}), ({}, {5: {3: b"nulls"}})],
    ids=["checksum", "encoding", "statistics", "count of nulls"],
)
def test_a_header_with_a_field_of_another_form_is_refused(tmp_path, decoder, outer, inner):
    page = handmade.page(0, {1: 3, 2: 8, 3: 3, 4: 3} | inner, b"\2" + repeated(1, 3, 2), outer)
    with pytest.raises(InputError, match=r"a\.parquet is damaged.*header"):
        samples.run(
            handmade.write(tmp_path / "a.parquet", 3, [ABC, page]), model=MODEL, decoder=decoder
        )


def test_wrong_size_statistics_do_not_end_the_process(tmp_path):
    path = handmade.write(
        tmp_path / "a.parquet", 800, [ABC, SOUND], changes={16: {3: [Long(1)] * 5}}
    )
    assert_decodes_to(path, "b" * 800)


def test_pages_that_claim_more_than_the_footer_are_not_expanded_together(tmp_path):
    claim = 100 << 20
    page = handmade.page(0, {1: 8, 2: 8, 3: 3, 4: 3}, bytes(4000), {2: claim})
    first = handmade.page(2, {1: 1, 2: 0}, pa.compress(b"\1\0\0\0a", "zstd", asbytes=True), {2: 5})
    path = handmade.write(
        tmp_path / "a.parquet", 400, [first, *[page] * 50], changes={4: 6, 6: Long(claim)}
    )
    with pytest.raises(InputError, match="damaged"):
        samples.run(path, model=MODEL)
    assert pa.default_memory_pool().max_memory() < 20 * claim


def test_a_kept_page_is_not_sampled_at_the_size_that_it_claims(tmp_path):
    claim = (1 << 31) - 1
    first = handmade.page(2, {1: 1, 2: 0}, pa.compress(b"\1\0\0\0a", "snappy", True), {2: claim})
    path = handmade.write(tmp_path / "a.parquet", 800, [first, SOUND], changes={4: 1})
    with pytest.raises(InputError, match="impossible size"):
        samples.run(path, model=MODEL, keep="x")
    assert pa.default_memory_pool().max_memory() < claim


def test_long_headers_of_a_kept_column_are_read(tmp_path):
    notes = [f"{number:03d}" * 1000 for number in range(99)]
    table = pa.table({"x": ["b"] * 99, "note": notes})
    pq.write_table(table, tmp_path / "a.parquet", compression="none", max_rows_per_page=10)
    assert samples.run(tmp_path, model=MODEL, keep="note").table["note"].to_pylist() == notes


@pytest.mark.parametrize("change", [None, "members", "checksum", "short"])
def test_a_gzip_page_gives_all_its_bytes_or_an_error(tmp_path, change):
    body, indices = handmade.dictionary_body([b"a", b"b"]), b"\2\0\0\0\x12\1\1\x12\1"
    stored = {
        None: (whole := gzip.compress(indices)),
        "members": gzip.compress(indices[:4]) + gzip.compress(indices[4:]),
        "checksum": whole[:-8] + bytes(4) + whole[-4:],
        "short": gzip.compress(indices[:4]) + whole[-4:],
    }[change]
    first = handmade.page(2, {1: 2, 2: 0}, gzip.compress(body), {2: len(body)})
    second = handmade.page(0, {1: 9, 2: 8, 3: 3, 4: 3}, stored, {2: len(indices)})
    path = handmade.write(tmp_path / "a.parquet", 9, [first, second], changes={4: 2})
    if change in ("checksum", "short"):
        with pytest.raises(InputError, match="cannot be decompressed"):
            samples.run(path, model=MODEL)
    else:
        assert samples.risks(path, model=MODEL) == samples.close([twins.logistic(0.5)] * 9)


def test_a_snappy_page_cannot_borrow_bytes_from_the_page_before(tmp_path):
    body = handmade.dictionary_body([b"a"])
    first = handmade.page(
        2, {1: 1, 2: 0}, pa.compress(body, "snappy", asbytes=True), {2: len(body)}
    )
    # Four bytes, copied from four bytes before the page's start.
    second = handmade.page(0, {1: 9, 2: 8, 3: 3, 4: 3}, bytes([4, 0b001, 4]), {2: 4})
    path = handmade.write(tmp_path / "a.parquet", 9, [first, second], changes={4: 1})
    with pytest.raises(InputError, match="cannot be decompressed"):
        samples.run(path, model=MODEL)


@pytest.mark.parametrize("decoder", ["pages", "polars"])
@pytest.mark.parametrize("column", ["id", "margins", "size"])
def test_checksums_are_verified_for_every_column_that_is_read(tmp_path, decoder, column):
    table = samples.records(70_000).to_arrow()
    for name in "abc":
        pq.write_table(
            table, tmp_path / f"{name}.parquet", write_page_checksum=True, compression="none"
        )
    assert samples.run(tmp_path, keep="id", decoder=decoder).summary.scored == 210_000
    path = tmp_path / "b.parquet"
    chunk = pq.read_metadata(path).row_group(0).column(table.column_names.index(column))
    data = bytearray(path.read_bytes())
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 20] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=rf"b\.parquet.*'{column}', a page fails its checksum"):
        samples.run(tmp_path, keep="id", decoder=decoder)


@pytest.mark.parametrize(
    ("codec", "magic"), [("zstd", b"\x28\xb5\x2f\xfd"), ("gzip", b"\x1f\x8b\x08")]
)
def test_a_page_that_the_codec_refuses_is_traced_to_its_file(tmp_path, codec, magic):
    for name in "abc":
        pq.write_table(
            samples.records(900).to_arrow(), tmp_path / f"{name}.parquet", compression=codec
        )
    path = tmp_path / "b.parquet"
    path.write_bytes(path.read_bytes().replace(magic, b"\x29" + magic[1:]))
    with pytest.raises(InputError, match=r"b\.parquet.*cannot be decompressed"):
        samples.run(tmp_path)


def test_a_sample_of_mutants_fails_cleanly_under_bounds_checks():
    command = [sys.executable, FUZZER, "--mutants", "1500", "--jobs", "1"]
    fuzzed = subprocess.run(command, capture_output=True, text=True)
    assert fuzzed.returncode == 0, fuzzed.stdout + fuzzed.stderr
    assert "refused" in fuzzed.stdout
    assert "changed alike" in fuzzed.stdout
