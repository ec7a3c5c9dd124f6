"""Count some of tonight's rows apart from the others that share their parts."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Reducer
from oddsmill.engine.reuse import Spans
from oddsmill.scoring.baseline import Counts
from oddsmill.scoring.batches import count_batch
from oddsmill.scoring.job import Job
from oddsmill.scoring.ledger import Entry
from oddsmill.scoring.profile import Profile
from oddsmill.sources.batch import Batch
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Piece


class _Recount(Reducer[dict[str, Any]]):
    label = "Counting"

    def __init__(self, job: Job) -> None:
        self._job, self.terms, self.uses_pages = job, job.terms, job.use_pages

    def reduce(self, batch: Batch) -> dict[str, Any]:
        return count_batch(self._job, batch).to_json()


class Tonight:
    """The `entries` cover the store in order, and `whole` is the sum of their profiles."""

    def __init__(self, job: Job, engine: Engine, entries: Sequence[Entry], whole: Profile) -> None:
        self._job, self._engine, self.entries, self._whole = job, engine, entries, whole

    def all_counts(self) -> Counts:
        return Counts.of([entry.tally for entry in self.entries], self._whole)

    def counts(self, spans: Spans, ratios: Sequence[Sequence[float]] = ()) -> Counts:
        """A part that is wanted whole has its counts. The rows of any other are read again.

        With the odds `ratios` of an earlier night, all are read, and flagged as they were then.
        """
        job = self._job.with_ratios(ratios) if ratios else self._job
        wanted = collections.defaultdict[str | None, list[range]](list)
        for file, start, stop in spans:
            own = wanted[file]
            start = own.pop().start if own and own[-1].stop == start else start
            own.append(range(start, stop))
        tallies, partitions, needs = [], list[Partition](), self._engine.store.needs
        for entry, pieces in self._within(wanted) if wanted else ():
            if not ratios and sum(piece.rows for piece in pieces) == entry.scores["rows"]:
                tallies.append(entry.tally)
            else:
                partitions += (Partition(run, needs) for run in _readable_runs(pieces))
        if partitions:
            tallies += (part.state for part in self._engine.each(_Recount(job), partitions))
        return Counts.of(tallies)

    def _within(self, wanted: dict[str | None, list[range]]) -> Iterator[tuple[Entry, list[Piece]]]:
        sources = (source for source in self._engine.store.sources if source.rows)
        for entry in self.entries:
            pieces = []
            for file, start, stop in entry.pieces:
                if not start:
                    source = next(sources)
                for rows in wanted.get(file, ()):
                    if rows.start < stop and start < rows.stop:
                        pieces.append(Piece(source, max(start, rows.start), min(stop, rows.stop)))
            yield entry, pieces


def _readable_runs(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """A partition may cut a file only at its own two ends."""
    runs: list[list[Piece]] = []
    for piece in pieces:
        if piece.start or not runs or runs[-1][-1].stop < runs[-1][-1].source.rows:
            runs.append([])
        runs[-1].append(piece)
    return runs
