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
from oddsmill.system.imports import compute

# More of the earlier keys than this are compared in several passes.
MOST_KEYS = 1 << 22
Span = tuple[int, int]  # the first row of a part, and its length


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
        fresh, gone = _placed(now, shared), _placed(before, shared)
        found = [np.zeros(0, np.int64)]
        spans = [span for span in fresh if span in gone]
        pairs = [(fresh[span], gone[span]) for span in spans]
        for span, rows in zip(spans, workers.map(self._row_by_row, pairs), strict=True):
            if rows is not None:
                found.append(rows + span[0])
                del fresh[span], gone[span]
        passes = min(before.score["flagged"], sum(size for _, size in gone)) // MOST_KEYS + 1

        def flagged(scores: StoredScores, turn: int, part: Part) -> tuple[Integers, Any]:
            table = scores.read(part) if scores is now else scores.run.read_part(part)
            rows = flagged_rows(table[scores.flag])
            words = key_words(take(table[self._key], rows))
            own = np.flatnonzero((words[0] >> 16) % passes == turn)
            return rows[own], words[:, own]

        def unknown(known: KeySet, turn: int, span: Span) -> Integers:
            rows, words = flagged(now, turn, fresh[span])
            return rows[~known.has(words)] + span[0]

        for turn in range(passes if fresh else 0):
            earlier = workers.map(functools.partial(flagged, before, turn), list(gone.values()))
            known = KeySet(words for _, words in earlier)
            found += workers.map(functools.partial(unknown, known, turn), list(fresh))
        return np.sort(np.concatenate(found))

    def _row_by_row(self, parts: tuple[Part, Part]) -> Integers | None:
        """Return the new flags if both parts score the same keys in one order."""
        now, before = self._now.read(parts[0]), self._before.run.read_part(parts[1])
        flags = now[self._now.flag], before[self._before.flag]
        blanks = [compute.call_function("is_null", [each]) for each in flags]
        if not (blanks[0].equals(blanks[1]) and now[self._key].equals(before[self._key])):
            return None
        return flagged_rows(compute.call_function("and_not", list(flags)))

    def were_set_aside(self, rejected: pa.Table) -> Any:
        return self._set_aside.has(key_words(rejected[self._key]))

    @functools.cached_property
    def _set_aside(self) -> KeySet:
        run, key = self._before.run, str(self._key)
        parts = run.parts("rejected") if self._before.key == key else []
        tables = map(run.read_part, parts)
        return KeySet(key_words(table[key])[:, is_at_fault(table)] for table in tables)


def _placed(scores: StoredScores, skipped: set[str]) -> dict[Span, Part]:
    starts = np.cumsum([0, *(part["rows"] for part in scores.parts)]).tolist()
    pairs = zip(starts, scores.parts, strict=False)
    return {(start, part["rows"]): part for start, part in pairs if part["digest"] not in skipped}
