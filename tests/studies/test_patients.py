"""Text ids, against a plain reading of the rules."""

import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmill import InputError
from oddsmill.studies.patients import NO_ID, plain_ids

MARKERS = st.sampled_from(sorted(NO_ID)).flatmap(lambda m: st.sampled_from([m, m.upper(), f" {m}"]))
IDS = st.none() | MARKERS | st.text("AZaz@[019. \tÉ-", max_size=15)


def plain(text):
    key = re.sub(r"^([0-9]+)\.0*$", r"\1", (text or "").strip().lower())
    return None if key in NO_ID else key


@given(st.lists(IDS), st.integers(0, 3))
def test_ids_lose_their_case_padding_and_markers(texts, skipped):
    ids = pl.concat([pl.Series("id", texts, pl.String)] * 2, rechunk=False)[skipped:]
    assert plain_ids(ids).to_list() == list(map(plain, ids))


@pytest.mark.parametrize("rounded", ["1.23457E+11", "1,2E11", "1E+11"])
def test_one_rounded_id_among_plain_ones_is_refused(rounded):
    with pytest.raises(InputError, match="rounded"):
        plain_ids(pl.Series("id", ["P1", rounded, "1E11"]))
