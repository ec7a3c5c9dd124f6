"""Tell which keys an earlier run had."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.cells.keys import plain_keys
from oddsmill.follow_up.stored import cast
from oddsmill.kernels.arrays import allocate
from oddsmill.kernels.keys import hash_texts
from oddsmill.kernels.second_hash import hash_again
from oddsmill.scoring.keys.hashing import EXTENT
from oddsmill.system.imports import pl


def as_keys(cells: pl.Series) -> pl.Series:
    """Spell keys so that those of one record are equal, as `score` takes them."""
    if cells.dtype.is_float():
        return cells.fill_nan(None)
    return plain_keys(cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells)


def key_words(keys: pa.ChunkedArray, is_plain: bool = False) -> NDArray[np.uint64]:
    """Return a column of two words for each key, which are hashes of its text.

    Keys match as they do in a run, and 7 matches "7". So a change of type makes none new.
    """
    words = allocate(3 * len(keys), np.int64).reshape(3, -1)
    if len(keys):
        whole = cast(keys, pa.int64()) if pa.types.is_floating(keys.type) else keys
        texts = pa.concat_arrays(cast(whole, pa.large_string()).chunks)
        _, starts, data = texts.buffers()
        spelled = np.frombuffer(starts, np.int64, len(keys) + 1), np.frombuffer(data or b"", "u1")
        if hash_texts(*spelled, words[0], np.array(EXTENT), words[2]) and not is_plain:
            return key_words(pa.chunked_array([plain_keys(pl.Series(texts)).to_arrow()]), True)
        hash_again(*spelled, words[1])
    return words[:2].view(np.uint64)


class KeySet:
    def __init__(self, parts: Iterable[NDArray[np.uint64]]) -> None:
        words = np.hstack([np.zeros((2, 0), np.uint64), *parts])
        self.words = words.take(words[0].argsort(), axis=1)

    def __len__(self) -> int:
        return int(self.words.shape[1])

    def has(self, words: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found, (first, second) = np.zeros(words.shape[1], np.bool_), self.words
        if len(first):
            order = words[0].argsort()  # In order, the searches stay in the cache.
            places = first.searchsorted(words[0, order]).clip(None, len(first) - 1)
            found[order] = (first[places] == words[0, order]) & (second[places] == words[1, order])
        return found
