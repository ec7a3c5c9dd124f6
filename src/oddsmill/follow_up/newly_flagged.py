"""What has changed for a record since the previous run, by its key."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.engine.executors import Workers
from oddsmill.errors import UsageError
from oddsmill.follow_up.key_sets import KeySet, key_words
from oddsmill.follow_up.stored import StoredScores, flagged_rows, is_at_fault, take
from oddsmill.kernels.arrays import Integers
from oddsmill.results.parts import Part

# More of the earlier keys than this are compared in several passes.
MOST_KEYS = 1 << 22


class Changes:
    def __init__(self, now: StoredScores, before: StoredScores) -> None:
        if not (before.flag and now.key in before.columns):
            raise UsageError(
                f"The previous run had no {f'column {now.key!r}' if before.flag else 'threshold'}, "
                "so nothing tells which flags are new. Leave out `new=True` for this run."
            )
        self._now, self._before, self._key = now, before, now.key

    def newly_flagged(self, workers: Workers) -> Integers:
        """A key is scored once in a run, so a part that both runs have holds none of these."""
        now, before = self._now, self._before
        shared = {part["digest"] for part in now.parts} & {part["digest"] for part in before.parts}
        starts = np.cumsum([0, *(part["rows"] for part in now.parts)])
        fresh = [
            pair for pair in zip(now.parts, starts, strict=False) if pair[0]["digest"] not in shared
        ]
        gone = [part for part in before.parts if part["digest"] not in shared]
        passes = min(before.score["flagged"], sum(part["rows"] for part in gone)) // MOST_KEYS + 1

        def flagged(scores: StoredScores, turn: int, part: Part) -> tuple[Integers, Any]:
            table = scores.read(part) if scores is now else scores.run.read_part(part)
            rows = flagged_rows(table[scores.flag])
            words = key_words(take(table[self._key], rows))
            own = np.flatnonzero((words[0] >> 16) % passes == turn)
            return rows[own], words[:, own]

        def unknown(known: KeySet, turn: int, placed: tuple[Part, int]) -> Integers:
            rows, words = flagged(now, turn, placed[0])
            return rows[~known.has(words)] + placed[1]

        found = [np.zeros(0, np.int64)]
        for turn in range(passes):
            earlier = workers.map(functools.partial(flagged, before, turn), gone)
            known = KeySet(words for _, words in earlier)
            found += workers.map(functools.partial(unknown, known, turn), fresh)
        return np.sort(np.concatenate(found))

    def were_set_aside(self, rejected: pa.Table) -> Any:
        return self._set_aside.has(key_words(rejected[self._key]))

    @functools.cached_property
    def _set_aside(self) -> KeySet:
        run, key = self._before.run, str(self._key)
        parts = run.parts("rejected") if self._before.key == key else []
        tables = map(run.read_part, parts)
        return KeySet(key_words(table[key])[:, is_at_fault(table)] for table in tables)
