"""The last pass of `match`, which gives each finding its status and writes it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.cells.levels import ABSENT
from oddsmill.engine.reducer import Accounting
from oddsmill.kernels.arrays import Integers
from oddsmill.registry import review
from oddsmill.registry.candidates import Links
from oddsmill.registry.fields import KNOWN_CANCER, NO_CATEGORY, look_up, rank_of
from oddsmill.registry.linking import USUAL_MONTHS, Window
from oddsmill.registry.match_reader import Columns, MatchReader, dictionary, rows_of, to_arrow
from oddsmill.results.parts import write_records
from oddsmill.sources.batch import Batch
from oddsmill.sources.values import Coded
from oddsmill.studies import statuses
from oddsmill.studies.birads import RANKS
from oddsmill.studies.statuses import CODES
from oddsmill.system.classes import dataclass

ADDED_COLUMNS = (
    *("status", "cancer", "cancer_in_window", "cancer_date", "cancer_stage", "cancer_size_mm"),
    *("cancer_in_situ", "cancer_tumours", "window_months"),
)


@dataclass(frozen=True)
class Labelled:
    """One partition of the result."""

    part: Any
    counts: Integers  # by status
    review: list[pl.DataFrame]


@dataclass(frozen=True)
class LabelFindings(Accounting[list[Labelled]]):
    reader: MatchReader
    links: Links
    window: Window
    decisions: dict[str, str]
    details: Sequence[str]  # the columns of the links to write
    drafts: Path | None

    label = "Labelling"
    use = "labelled"

    def rows_used(self, state: list[Labelled]) -> int:
        return sum(int(labelled.counts.sum()) for labelled in state)

    def reduce(self, batch: Batch) -> list[Labelled]:
        start, stop = batch.partition.first_row, batch.partition.first_row + batch.partition.rows
        columns = self.reader.whole(batch)
        links = self.links.tumours
        links = links[slice(*np.searchsorted(links["row"].to_numpy(), (start, stop)))]
        linked = links["row"].to_numpy() - start
        status = np.full(stop - start, CODES[statuses.BENIGN], np.uint8)
        status[linked] = links["status"].to_numpy()
        diagnosed = _within(self.links.after_diagnosis, start, stop)
        unknown = self._leave_unlabelled(status, batch, columns, diagnosed)
        self.reader.release(batch)
        repeats = _within(self.links.repeats, start, stop)
        repeats = repeats[status[repeats] != CODES[statuses.INCOMPLETE]]
        status[repeats] = CODES[statuses.DUPLICATE]

        in_window = np.zeros(len(status), np.bool_)
        in_window[linked] = links["certain"].to_numpy()
        unknown[linked] |= ~in_window[linked]
        is_doubtful = status == CODES[statuses.AMBIGUOUS]
        is_doubtful |= status == CODES[statuses.UNMATCHABLE]
        listed = []
        if len(rows := np.flatnonzero(is_doubtful)):
            tumours = pl.DataFrame({"row": rows + start}).join(
                links, "row", "left", maintain_order="left"
            )
            listed = [
                review.list_rows(rows_of(columns, rows), status[rows], tumours, self.decisions)
            ]
            decided = listed[0][review.DECISION].replace_strict(CODES, default=-1).to_numpy()
            status[rows[decided >= 0]] = decided[decided >= 0]
            # A person's word on a tumour with no date, or a doubtful id, settles the window too.
            confirmed = rows[(decided == CODES[statuses.CANCER]) & unknown[rows]]
            in_window[confirmed], unknown[confirmed] = True, False

        added = {
            "status": dictionary(status.view(np.int8), statuses.STATUSES),
            "cancer": _flags(status == CODES[statuses.CANCER], status < CODES[statuses.CANCER]),
            "cancer_in_window": _flags(in_window, unknown),
        }
        for name in self.details:
            empty = pl.repeat(None, len(status), dtype=links[name].dtype, eager=True)
            added[name] = empty.scatter(linked, links[name]).to_arrow()
        if self.window.months != USUAL_MONTHS:
            added["window_months"] = np.full(len(status), self.window.months, np.int16)
        table = pa.table(
            {input_name(name): to_arrow(cells) for name, cells in columns.items()} | added
        )
        counts = np.array([np.count_nonzero(status == code) for code in range(len(CODES))])
        is_filtered = any(piece.source.has_deleted_rows for piece in batch.partition.pieces)
        return [Labelled(write_records(table, self.drafts, is_filtered), counts, listed)]

    def _leave_unlabelled(
        self, status: NDArray[np.uint8], batch: Batch, columns: Columns, diagnosed: Integers
    ) -> NDArray[np.bool_]:
        """Mark the rows that can have no label, repeats aside. Return those with no window."""
        names, ranks = self.reader.names, np.full(len(status), NO_CATEGORY, np.int8)
        coded = {name: cells for name, cells in columns.items() if isinstance(cells, Coded)}
        if names.birads:
            categories = coded.get(names.birads) or self.reader.coded(batch, names.birads)
            ranks = look_up(categories, rank_of, np.int8, NO_CATEGORY, NO_CATEGORY)
        # Category 6 is a cancer that was diagnosed before its window, and so may be a finding with
        # no category.
        ranks[diagnosed[ranks[diagnosed] == NO_CATEGORY]] = KNOWN_CANCER
        known = np.flatnonzero(ranks == KNOWN_CANCER)
        status[known[status[known] == CODES[statuses.BENIGN]]] = CODES[statuses.UNMATCHABLE]
        is_bare = (ranks >= RANKS["3"]) & (ranks < KNOWN_CANCER)
        for name in names.descriptors:
            cells = coded.get(name) or batch.coded(name)
            is_bare &= look_up(cells, ABSENT.__contains__, np.bool_, True, True)
        bare = np.flatnonzero(is_bare) if names.descriptors else known[:0]
        bare = bare[status[bare] != CODES[statuses.UNMATCHABLE]]
        status[bare] = CODES[statuses.NO_DESCRIPTORS]
        kept = {name: cells for name, cells in columns.items() if isinstance(cells, pl.Series)}
        patients, dates = self.reader.keys(batch, kept)
        unknown = (dates.is_null() | patients.is_null()).to_numpy()
        status[unknown] = CODES[statuses.UNMATCHABLE]
        incomplete = (dates > self.window.last_complete_exam).fill_null(False).to_numpy()
        status[incomplete] = CODES[statuses.INCOMPLETE]
        return np.asarray(unknown | incomplete)


def input_name(column: str) -> str:
    return f"input_{column}" if column in ADDED_COLUMNS else column


def _within(rows: Integers, start: int, stop: int) -> Integers:
    """Return those of the sorted rows that lie in a partition, counted from its start."""
    return rows[slice(*np.searchsorted(rows, (start, stop)))] - start


def _flags(values: NDArray[np.bool_], is_null: NDArray[np.bool_]) -> pa.Array:
    bitmaps = [pa.py_buffer(np.packbits(bits, bitorder="little")) for bits in (~is_null, values)]
    return pa.Array.from_buffers(pa.bool_(), len(values), bitmaps)
