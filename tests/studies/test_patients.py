"""Text ids, against a plain reading of the rules."""

import itertools
import re

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmill import InputError
from oddsmill.studies.patients import NO_ID, hashed_ids, plain_ids

MARKERS = st.sampled_from(sorted(NO_ID)).flatmap(lambda m: st.sampled_from([m, m.upper(), f" {m}"]))
IDS = st.none() | MARKERS | st.text("AZaz@[019. \tÉ-", max_size=15)


def plain(text):
    key = re.sub(r"^([0-9]+)\.0*$", r"\1", (text or "").strip().lower())
    return None if key in NO_ID else key


@given(st.lists(IDS), st.integers(0, 3))
def test_ids_lose_their_case_padding_and_markers(texts, skipped):
    ids = pl.concat([pl.Series("id", texts, pl.String)] * 2, rechunk=False)[skipped:]
    assert plain_ids(ids).to_list() == list(map(plain, ids))


def hashed(ids):
    return hashed_ids("id", pa.chunked_array([ids], pa.large_string()))


@given(st.lists(IDS | st.text("aA01", min_size=7, max_size=26), min_size=1), st.integers(0, 3))
def test_hashes_are_equal_where_plain_ids_are(texts, skipped):
    texts = [*texts, *(text and f"{text.upper()} " for text in texts), *texts, *texts]
    hashes = hashed(pa.array(texts, pa.large_string())[skipped:]).to_list()
    keys = list(map(plain, texts[skipped:]))
    assert [own is None for own in hashes] == [key is None for key in keys]
    assert len(set(zip(keys, hashes, strict=True))) == len(set(keys)) == len(set(hashes))


@pytest.mark.parametrize("form", ["{}", "P{:07}", "mrn-{:012}", "a long name of a clinic/{:016}"])
def test_serial_ids_have_hashes_as_far_apart_as_their_numbers(form):
    numbers = [1_000_000 + 3_001 * row for row in range(2_000)]
    hashes = hashed([form.format(number) for number in numbers])
    assert (hashes - hashes[0]).to_list() == [number - numbers[0] for number in numbers]


@pytest.mark.parametrize("size", [1, 7, 8, 9, 16, 17, 24, 25, 41])
def test_every_character_of_an_id_counts(size):
    texts = {"5" * at + new + "5" * (size - at - 1) for at in range(size) for new in "059/:xé"}
    texts |= {"0" + text for text in texts}
    assert hashed(list(texts)).n_unique() == len(texts)


@pytest.mark.parametrize("after", range(16))
def test_a_letter_is_never_taken_for_a_digit(after):
    pairs = itertools.product("0123456789:;<=>?/_abcjkpqyz", repeat=2)
    texts = ["p" * 9 + "".join(pair) + "7" * after for pair in pairs]
    assert hashed(texts).n_unique() == len(texts)


def test_a_null_is_blank_whatever_bytes_lie_under_it():
    ids = pa.array(["P1", "P2", "P3"], pa.large_string())
    masked = pa.Array.from_buffers(ids.type, 3, [pa.py_buffer(b"\x05"), *ids.buffers()[1:]])
    assert hashed(masked).is_null().to_list() == [False, True, False]


@pytest.mark.parametrize("read", [hashed, lambda ids: plain_ids(pl.Series("id", ids))])
@pytest.mark.parametrize(
    "rounded",
    [
        *(["P1", one, "1E11"] for one in ("1.23457E+11", "1,2E11", "1E+11")),
        *([f"{10**14 + n}00{end}" for n in range(9)] + ["P1"] for end in ("", ".0")),
    ],
)
def test_rounded_ids_are_refused(read, rounded):
    with pytest.raises(InputError, match="rounded"):
        read(rounded)
