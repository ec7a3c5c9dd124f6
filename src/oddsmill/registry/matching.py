"""The passes of `match` over the findings: their keys, their repeats, and their statuses."""

import collections
import concurrent.futures
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Integers
from oddsmill.model.levels import ABSENT
from oddsmill.records.columns import ShardColumns
from oddsmill.records.faults import BLANK
from oddsmill.records.kept import cast_kept, kept_types
from oddsmill.records.shards import plan_shards
from oddsmill.records.store import Store
from oddsmill.records.values import Coded
from oddsmill.registry import places, review
from oddsmill.registry.cells import Dates, ids_of, look_up, stage_of
from oddsmill.registry.linking import CODES, DETAILS, Window, join_key, link
from oddsmill.results.parts import write_records
from oddsmill.studies import statuses
from oddsmill.studies.birads import category_of

OWN_COLUMNS = ("status", "cancer", "cancer_in_window", "cancer_stage", "cancer_size_mm")
PLAIN, NEEDS_DESCRIPTORS, KNOWN_CANCER = range(3)
CATEGORIES = dict.fromkeys("0345", NEEDS_DESCRIPTORS) | {"6": KNOWN_CANCER}
UNREAD = 0


@dataclass(frozen=True)
class Columns:
    """The names of one file's columns."""

    patient: str
    date: str
    side: str
    quadrant: str
    birads: str | None = None
    exam: tuple[str, ...] = ()
    descriptors: tuple[str, ...] = ()


class Table:
    """The findings or the registry, read shard by shard."""

    def __init__(self, store: Store, names: Columns, date_order: str | None, workers: int) -> None:
        self.store, self.names, self.types = store, names, kept_types(store)
        self.shards = plan_shards(store, workers, taper=False)
        self.starts = [0, *itertools.accumulate(shard.rows for shard in self.shards)]
        self._dates = Dates(store, names.date, date_order)

    def kept(self, columns: ShardColumns, *names: str) -> dict[str, pl.Series]:
        found = columns.kept(*names) if names else {}
        return {n: cast_kept(own, self.types[n], columns.shard) for n, own in found.items()}

    def keys(self, columns: ShardColumns) -> tuple[pl.DataFrame, collections.Counter[str]]:
        """Return `patient, date, side, quadrant`, and count the places that are not understood."""
        names, unread = self.names, collections.Counter[str]()
        kept = self.kept(columns, names.patient, names.date)
        found: dict[str, Any] = {
            "patient": ids_of(kept[names.patient]),
            "date": self._dates.of(kept[names.date]),
        }
        for role, read, anywhere in (
            ("side", places.side_of, places.ANY_SIDE),
            ("quadrant", places.quadrant_of, places.ANY_QUADRANT),
        ):
            column = getattr(names, role)
            bits = found[role] = look_up(columns.coded(column), read, np.uint8, anywhere, UNREAD)
            if missed := len(bits) - int(np.count_nonzero(bits)):
                unread[column], bits[bits == UNREAD] = missed, anywhere
        return pl.DataFrame(found), unread

    def whole(self, columns: ShardColumns) -> tuple[dict[str, Any], dict[str, Coded]]:
        """Return every column as Arrow, and the codes of those that were read as such."""
        coded = {
            name: columns.coded(name)
            for name in self.store.needs.optional
            if self.types[name] == columns.shard.types.get(name) == pl.String
        }
        plain = self.kept(columns, *(name for name in self.types if name not in coded))
        arrays = {n: _to_arrow(coded[n]) if n in coded else plain[n].to_arrow() for n in self.types}
        return arrays, coded

    def date(self, cells: Any) -> pl.Series:
        return self._dates.of(pl.Series(cells))


def read_tumours(registry: Table) -> tuple[pl.DataFrame, collections.Counter[str]]:
    """Return each tumour once, with its `stage` and `size_mm` where the registry has them."""
    frames, unread = [], collections.Counter[str]()
    for shard in registry.shards:
        columns = ShardColumns(shard, [], use_pages=True)
        frame, own = registry.keys(columns)
        stages, sizes = (np.full(shard.rows, np.nan) for _ in DETAILS)
        if "stage" in registry.types:
            stages = look_up(columns.coded("stage"), stage_of, np.float64, np.nan, -1)
            own["stage"], stages[stages < 0] = int((stages < 0).sum()), np.nan
        if "size_mm" in registry.types:
            sizes = columns.numbers(["size_mm"])["size_mm"]
            sizes = np.where(np.isfinite(sizes), sizes, np.nan)
            own["size_mm"] = int((columns.faults.frame()["reason"] != BLANK).sum())
        frames.append(frame.with_columns(stage=stages, size_mm=sizes).fill_nan(None))
        unread += own
    types = {"patient": pl.String, "date": pl.Date, "side": pl.UInt8, "quadrant": pl.UInt8}
    empty = pl.DataFrame(schema=types | dict.fromkeys(DETAILS, pl.Float64))
    entries = pl.concat(frames or [empty])
    if nameless := entries["patient"].null_count():
        raise InputError(
            f"{nameless:,} entries of the registry have no {registry.names.patient!r}, so any "
            "finding could be their cancer. Complete them, or remove them."
        )
    return entries.group_by(*types, maintain_order=True).max(), unread


@dataclass(frozen=True)
class Labelled:
    """One shard of the result."""

    part: Any
    counts: Integers  # by status
    review: pl.DataFrame | None


class Matching:
    def __init__(
        self,
        findings: Table,
        tumours: pl.DataFrame,
        window: Window,
        executor: concurrent.futures.Executor,
    ) -> None:
        self._findings, self._window, self._executor = findings, window, executor
        patients = findings.types[findings.names.patient]
        self._as_integers = ids_of(pl.Series([], dtype=patients)).dtype == pl.Int64
        self._tumours = tumours.with_columns(join_key(tumours["patient"], self._as_integers))
        self._registered = self._tumours["key"].unique().drop_nulls().implode()
        self._last_complete = window.last_complete_exam
        self.unread = collections.Counter[str]()

    def judge(self) -> dict[str, int]:
        """Find the repeats and link the rest. Return the counts of tumours."""
        numbers = range(len(self._findings.shards))
        hashes, candidates, unread = zip(*self._executor.map(self._read_keys, numbers), strict=True)
        self.unread = sum(unread, self.unread)
        self._repeats = self._find_repeats(hashes)
        findings = pl.concat(candidates).with_columns(
            repeat=pl.col("row").is_in(pl.Series(self._repeats).implode())
        )
        exam = [name for name in findings.columns if name.startswith("exam")]
        self._links, counts = link(findings, self._tumours, exam, self._window)
        return counts

    def label(
        self, decisions: dict[str, str], details: Sequence[str], drafts: Path | None
    ) -> Iterator[Labelled]:
        def work(number: int) -> Labelled:
            return self._label(number, decisions, details, drafts)

        return self._executor.map(work, range(len(self._findings.shards)))

    def _columns(self, number: int) -> ShardColumns:
        return ShardColumns(self._findings.shards[number], [], use_pages=True)

    def _read_keys(self, number: int) -> tuple[NDArray[np.uint64], pl.DataFrame, Any]:
        """Return a hash of each row's keys, and the rows of patients in the registry."""
        findings, columns = self._findings, self._columns(number)
        keys, unread = findings.keys(columns)
        joined = join_key(keys["patient"], self._as_integers)
        rows = joined.is_in(self._registered).arg_true()
        exam = findings.kept(columns, *findings.names.exam).values()
        candidates = keys[rows].with_columns(
            joined.gather(rows),
            *(ids_of(own.gather(rows)).alias(f"exam{n}") for n, own in enumerate(exam)),
            row=rows.cast(pl.Int64) + findings.starts[number],
        )
        return keys.hash_rows().to_numpy(), candidates, unread

    def _find_repeats(self, hashes: Sequence[NDArray[np.uint64]]) -> Integers:
        """Return the rows that equal an earlier one. Only rows with equal keys are compared."""
        ordered = np.concatenate(hashes)
        ordered.sort()
        shared = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).unique().implode()
        del ordered

        def digest(number: int) -> pl.DataFrame:
            rows = pl.Series(hashes[number]).is_in(shared).arg_true().cast(pl.Int64)
            frame = pl.DataFrame({"key": hashes[number][rows.to_numpy()]})
            if len(rows):
                frame = _rows_of(self._findings.whole(self._columns(number))[0], rows.to_numpy())
            # Two hashes make a chance agreement rarer than a fault in the memory.
            content = {f"hash{seed}": frame.hash_rows(seed) for seed in (1, 2)}
            return pl.DataFrame({"row": rows + self._findings.starts[number], **content})

        suspects = pl.concat(self._executor.map(digest, range(len(hashes))))
        repeats = suspects.filter(~pl.struct("hash1", "hash2").is_first_distinct())
        return repeats["row"].to_numpy()

    def _label(
        self, number: int, decisions: dict[str, str], details: Sequence[str], drafts: Path | None
    ) -> Labelled:
        findings, columns = self._findings, self._columns(number)
        start, stop = findings.starts[number : number + 2]
        arrays, coded = findings.whole(columns)
        links = self._links.filter(pl.col("row").is_between(start, stop - 1))
        linked = links["row"].to_numpy() - start
        status, unknown = self._statuses(columns, arrays, coded, linked, links["status"].to_numpy())
        repeats = self._repeats[slice(*np.searchsorted(self._repeats, (start, stop)))] - start
        repeats = repeats[status[repeats] != CODES[statuses.INCOMPLETE]]
        status[repeats] = CODES[statuses.DUPLICATE]

        in_doubt = np.isin(status[linked], [CODES[statuses.AMBIGUOUS], CODES[statuses.UNMATCHABLE]])
        listed = None
        if in_doubt.any():
            rows = linked[in_doubt]
            listed = review.list_rows(
                _rows_of(arrays, rows), status[rows], links.filter(in_doubt), decisions
            )
            decided = listed[review.DECISION].replace_strict(CODES, default=-1).to_numpy()
            status[rows[decided >= 0]] = decided[decided >= 0]

        in_window = np.zeros(len(status), np.bool_)
        in_window[linked] = links["certain"].to_numpy()
        unknown[linked] |= ~in_window[linked]
        own = {
            "status": pa.DictionaryArray.from_arrays(status.view(np.int8), statuses.STATUSES),
            "cancer": _flags(status == CODES[statuses.CANCER], status < CODES[statuses.CANCER]),
            "cancer_in_window": _flags(in_window, unknown),
        }
        for name in details:
            empty = pl.repeat(None, len(status), dtype=links[name].dtype, eager=True)
            own[name] = empty.scatter(linked, links[name]).to_arrow()
        table = pa.table({input_name(name): array for name, array in arrays.items()} | own)
        return Labelled(
            write_records(table, drafts), np.bincount(status, minlength=len(CODES)), listed
        )

    def _statuses(
        self,
        columns: ShardColumns,
        arrays: dict[str, Any],
        coded: dict[str, Coded],
        linked: Integers,
        found: NDArray[np.uint8],
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """Return each row's status, repeats aside, and whether its window cannot be judged."""
        names, status = (
            self._findings.names,
            np.full(columns.shard.rows, CODES[statuses.BENIGN], np.uint8),
        )
        status[linked] = found

        def read(name: str, meaning: Any, dtype: Any) -> NDArray[Any]:
            return look_up(coded.get(name) or columns.coded(name), meaning, dtype, 0, 0)

        if names.birads:
            kinds = read(
                names.birads, lambda key: CATEGORIES.get((category_of(key) or " ")[0]), np.uint8
            )
            # Category 6 is a cancer that was diagnosed before its window.
            known = np.flatnonzero(kinds == KNOWN_CANCER)
            status[known[status[known] == CODES[statuses.BENIGN]]] = CODES[statuses.UNMATCHABLE]
            bare = np.flatnonzero(kinds == NEEDS_DESCRIPTORS) if names.descriptors else known[:0]
            for name in names.descriptors:
                own = (coded.get(name) or columns.coded(name)).take(bare)
                bare = bare[~look_up(own, lambda key: key not in ABSENT, np.bool_, False, False)]
            bare = bare[status[bare] != CODES[statuses.UNMATCHABLE]]
            status[bare] = CODES[statuses.NO_DESCRIPTORS]
        dates = self._findings.date(arrays[names.date])
        unknown = (dates.is_null() | ids_of(pl.Series(arrays[names.patient])).is_null()).to_numpy()
        status[unknown] = CODES[statuses.UNMATCHABLE]
        incomplete = (dates > self._last_complete).fill_null(False).to_numpy()
        status[incomplete] = CODES[statuses.INCOMPLETE]
        return status, unknown | incomplete


def input_name(column: str) -> str:
    return f"input_{column}" if column in OWN_COLUMNS else column


def _flags(values: NDArray[np.bool_], is_null: NDArray[np.bool_]) -> pa.Array:
    bitmaps = [pa.py_buffer(np.packbits(own, bitorder="little")) for own in (~is_null, values)]
    return pa.Array.from_buffers(pa.bool_(), len(values), bitmaps)


def _to_arrow(coded: Coded) -> pa.DictionaryArray:
    """Parquet's writer takes a dictionary as it is only if no value repeats, and none is null."""
    places = {value: None for value in coded.values if value is not None}
    numbers = {value: number for number, value in enumerate(places)}
    codes = coded.recode(np.array([numbers.get(v, -1) for v in coded.values], np.int32))  # type: ignore[arg-type]
    buffers = [pa.py_buffer(np.packbits(codes >= 0, bitorder="little")), pa.py_buffer(codes)]
    indices = pa.Array.from_buffers(pa.int32(), len(codes), buffers)
    return pa.DictionaryArray.from_arrays(indices, pa.array(places, pa.string()), safe=False)


def _rows_of(arrays: dict[str, Any], rows: Integers) -> pl.DataFrame:
    taken = {name: array.take(rows) for name, array in arrays.items()}
    return pl.DataFrame(
        {
            name: own.dictionary_decode() if isinstance(own, pa.DictionaryArray) else own
            for name, own in taken.items()
        }
    )
