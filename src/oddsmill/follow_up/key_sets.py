"""Tell which keys an earlier run had."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.prepare.lookups import plain_key
from oddsmill.studies.patients import plain_ids


def as_keys(cells: pl.Series) -> pl.Series:
    """Spell keys so that those of one record are equal, as `score` takes them."""
    return plain_ids(cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells)


def key_words(keys: Any) -> NDArray[np.uint64]:
    """Return a column of two words for each key: an integer and 0, or the 128-bit hash of a text.

    Keys match as they do in a run, and 7 matches "7". So a change of type makes none new.
    """
    cells = as_keys(pl.Series(keys))
    if cells.dtype.is_integer():
        numbers = cells.cast(pl.Int64, strict=False)
    else:
        numbers = plain_key(cells := cells.cast(pl.String), False)
    words = np.zeros((2, len(cells)), np.uint64)
    words[0] = numbers.fill_null(0).to_numpy().view(np.uint64)
    if len(others := numbers.is_null().arg_true()):
        texts = plain_key(cells.gather(others).cast(pl.String), True)
        words[:, others.to_numpy()] = texts.hash(1).to_numpy(), texts.hash(2).to_numpy() | 1
    return words


class KeySet:
    def __init__(self, parts: Iterable[NDArray[np.uint64]]) -> None:
        words = np.hstack([np.zeros((2, 0), np.uint64), *parts])
        if words[1].any():
            words = words[:, words[0].argsort()]
        else:
            words[0].sort()
        self.words = words

    def __len__(self) -> int:
        return int(self.words.shape[1])

    def has(self, words: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found, (first, second) = np.zeros(words.shape[1], np.bool_), self.words
        if len(first):
            order = words[0].argsort()  # In order, the searches stay in the cache.
            places = first.searchsorted(words[0, order]).clip(None, len(first) - 1)
            found[order] = (first[places] == words[0, order]) & (second[places] == words[1, order])
        return found
