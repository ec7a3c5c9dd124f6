"""Snappy and LZ4 blocks expand to what pyarrow compressed."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from oddsmill.kernels.pages import layouts, opening

CODECS = {"snappy": layouts.SNAPPY, "lz4_raw": layouts.LZ4}
# Repeats of short patterns give matches that overlap themselves.
repeats = st.builds(bytes.__mul__, st.binary(min_size=1, max_size=40), st.integers(1, 90))


def expand(block, codec, size):
    stored = np.frombuffer(block + bytes(layouts.MARGIN), np.uint8)
    pages, room = np.zeros(1, layouts.PAGE), np.zeros(size + layouts.MARGIN, np.uint8)
    pages["size"], pages["full_size"], pages["codec"] = len(block), size, CODECS[codec]
    pages["stored_size"] = len(block)
    chunks, none = np.zeros(1, layouts.CHUNK), stored[:0]
    verdict, _ = opening.open_pages(stored, chunks, pages, none, none, room)
    return room[:size].tobytes() if verdict == layouts.SOUND else None


@pytest.mark.parametrize("codec", CODECS)
@given(st.lists(repeats | st.binary(min_size=1, max_size=400), min_size=1).map(b"".join))
@example(np.random.default_rng(0).bytes(200_000))
@example(np.arange(-5000, 70_000, 7).tobytes())
def test_a_block_expands_to_its_bytes_and_to_no_other_size(codec, data):
    block = pa.compress(data, codec, asbytes=True)
    assert expand(block, codec, len(data)) == data
    assert expand(block, codec, len(data) + 1) is None
    assert expand(block, codec, len(data) - 1) is None
    assert expand(block[:-1], codec, len(data)) is None


def test_a_snappy_copy_may_have_four_bytes_of_distance():
    block = bytes([8, 1 << 2, *b"ab", 5 << 2 | 3, 2, 0, 0, 0])
    assert expand(block, "snappy", 8) == pa.decompress(block, 8, "snappy", asbytes=True)
