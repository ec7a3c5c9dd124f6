"""The risk that each record was given at the time: its first, among the runs that are kept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from oddsmill.follow_up.key_sets import KeySet, key_words
from oddsmill.follow_up.stored import StoredScores
from oddsmill.results.parts import Part


class Given(NamedTuple):
    """A part of some run, and the keys that runs before it had scored."""

    scores: StoredScores
    part: Part
    earlier: Sequence[KeySet]

    def read(self, key: str, columns: Sequence[str]) -> tuple[pl.DataFrame, pl.Series]:
        """Return the key and those `columns` that it has, and the risks, of its new records."""
        table, risk = self.scores.run.read_part(self.part), self.scores.risk
        names = [name for name in dict.fromkeys([key, *columns]) if name in table.column_names]
        frame = pl.DataFrame(table.select([*names, risk])).drop_nulls(risk)
        if self.earlier:
            words = key_words(frame.select(key).to_arrow()[0])
            for keys in self.earlier:
                is_new = ~keys.has(words)
                frame, words = frame.filter(is_new), words[:, is_new]
        return frame.drop(risk), frame[risk]


def first_risks(runs: Sequence[StoredScores], key: str) -> Iterator[list[Given]]:
    """Yield, for each run in turn, the parts that no earlier one had.

    A key is scored once in a run. So a new part can repeat a key only of a part that has left, and
    nights that merely add records hold no keys in memory.
    """
    seen, live = set[str](), dict[str, Given]()
    left: list[KeySet] = []
    for scores in runs:
        parts = {part["digest"]: part for part in scores.parts}
        if gone := [live.pop(digest) for digest in list(live) if digest not in parts]:
            frames = (given._replace(earlier=left).read(key, ())[0] for given in gone)
            keys = KeySet(key_words(frame.select(key).to_arrow()[0]) for frame in frames)
            # Sets of like size are joined, so that there are few to search.
            while left and len(left[-1]) <= 2 * len(keys):
                keys = KeySet([left.pop().words, keys.words])
            left += [keys] if len(keys) else []
        fresh = {d: Given(scores, part, tuple(left)) for d, part in parts.items() if d not in seen}
        seen |= fresh.keys()
        live |= {digest: given._replace(earlier=()) for digest, given in fresh.items()}
        yield list(fresh.values())
