"""From findings to exams, each with its highest-ranked category."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.cells.levels import BLANK_MARKERS, NO, YES
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Accounting
from oddsmill.registry.fields import (
    EXAM_TYPES,
    NOT_UNDERSTOOD,
    Dates,
    KeyReader,
    Unread,
    exam_type_of,
    ids_of,
    look_up,
    one_exam_if_unclear,
    rank_of,
    read_codes,
)
from oddsmill.registry.pathology import (
    LAST_SIZE_CODE,
    TUMOUR_SEPARATOR,
    from_text,
    millimetres,
    stage_of,
)
from oddsmill.sources import faults
from oddsmill.sources.batch import Batch
from oddsmill.sources.values import to_numbers
from oddsmill.studies.groups import Names, add_names, read_groups
from oddsmill.studies.statuses import INCOMPLETE, STATUS, UNMATCHABLE
from oddsmill.system.classes import dataclass

OUTCOME, DIAGNOSED, WINDOW, YEAR = "cancer_in_window", "cancer_date", "window_months", "year"
TUMOURS = "cancer_tumours"
MISSING = -3
FLAGS = dict.fromkeys(YES, 1) | dict.fromkeys(NO, 0)
BIOPSIES = ("biopsy_recommended", "biopsy_done")
# Optional columns of codes, and how each is read.
CODED: dict[str, Callable[[str], int | None]] = {
    "exam_type": exam_type_of,
    "cancer_stage": stage_of,
    **dict.fromkeys((*BIOPSIES, "cancer_in_situ"), FLAGS.get),
}
# With the highest value that each can have.
NUMBERS = {"age": 120, "cancer_size_mm": LAST_SIZE_CODE, WINDOW: 1200}
OPTIONAL = (STATUS, "breast_density", *CODED, "exam_id", DIAGNOSED, TUMOURS, *NUMBERS, YEAR)
# Exams take several times the memory of packed findings, so they are made for one share of the
# patients at a time. Each share of each batch has a fixed cost, which limits their number.
FINDINGS_PER_SHARE, MOST_SHARES = 1 << 18, 128
# So few take less memory than their exams do meanwhile, and are not worth compressing.
FEW_FINDINGS = 1 << 20

Share = list[pl.DataFrame | bytes]


@dataclass
class PackedFindings:
    """Usable findings, compressed if they are many. All those of a patient are in one share."""

    shares: list[Share]
    rows: int
    groups: dict[str, Names]
    unread: Unread
    months: set[float]  # the windows that they were given


class PackFindings(Accounting[PackedFindings]):
    def __init__(
        self, engine: Engine, birads: str, by: Sequence[str], date_order: str | None
    ) -> None:
        store = engine.store
        patient, date = store.needs.kept
        self._reader, self._birads = KeyReader(engine, patient, date, date_order), birads
        held = {name for source in store.sources for name in (*source.types, *source.folder_values)}
        self._present = held.intersection(OPTIONAL)
        self._by = list(dict.fromkeys([*by, *{"breast_density"} & held]))
        self._diagnosed = Dates(engine, DIAGNOSED, date_order) if DIAGNOSED in held else None
        self.shares = min(-(-store.rows // FINDINGS_PER_SHARE), MOST_SHARES)
        self._compresses = store.rows > FEW_FINDINGS

    def reduce(self, batch: Batch) -> PackedFindings:
        keys, unread = self._reader.keys(batch), Unread()
        # An outcome is blank where the follow-up is incomplete, which is no fault.
        cancer = _required(batch, OUTCOME, FLAGS.get, blank=-1)
        awaits_review = np.zeros(len(cancer), np.bool_)
        if STATUS in self._present:
            statuses = batch.coded(STATUS)
            cancer[look_up(statuses, INCOMPLETE.__eq__, np.bool_, False, False)] = -1
            awaits_review = look_up(statuses, UNMATCHABLE.__eq__, np.bool_, False, False)
        for name, cells in zip((self._reader.patient, self._reader.date), keys, strict=True):
            batch.faults.add(name, cells.is_null().to_numpy(), faults.because(faults.BLANK))
        rank = _required(batch, self._birads, rank_of)
        columns, names = self._details(batch, unread), dict[str, Names]()
        for name in self._by:
            if name == YEAR and YEAR not in self._present:
                years = keys["date"].dt.year()
                columns[f"by {name}"], names[name] = years.cast(pl.String).cast(pl.Categorical), {}
                continue
            groups = read_groups(name, batch.coded(name))
            levels = [None if key in BLANK_MARKERS else key for key in groups.names]
            columns[f"by {name}"] = pl.Series(levels, dtype=pl.Categorical).gather(groups.codes)
            names[name] = groups.names
        findings = keys.with_columns(
            cancer=cancer, rank=rank, awaits_review=awaits_review, **columns
        )
        findings = findings.filter(~batch.faults.mask)
        months = set(findings[WINDOW].drop_nulls().unique() if WINDOW in findings else ())
        findings = findings.drop(WINDOW, strict=False)
        return PackedFindings(self._pack(findings), findings.height, names, +unread, months)

    def merge(self, earlier: PackedFindings, later: PackedFindings) -> PackedFindings:
        for share, more in zip(earlier.shares, later.shares, strict=True):
            share.extend(more)
        for column, names in later.groups.items():
            add_names(column, earlier.groups[column], names)
        earlier.rows += later.rows
        earlier.unread += later.unread
        earlier.months |= later.months
        return earlier

    def rows_used(self, state: PackedFindings) -> int:
        return state.rows

    def _pack(self, findings: pl.DataFrame) -> list[Share]:
        if findings["patient"].dtype == pl.String:
            # Two hashes tell patients apart as surely as text does, in 16 bytes for any id.
            high, low = (pl.col("patient").hash(seed).cast(pl.UInt128) for seed in (1, 2))
            findings = findings.with_columns(high * (1 << 64) + low)
        numbers, shares = findings["patient"].hash() % self.shares, list[Share]()
        parts = findings.with_columns(share=numbers).partition_by(
            "share", as_dict=True, include_key=False
        )
        for number in range(self.shares):
            part = parts.pop((number,), findings.clear())
            shares.append([_compressed(part) if self._compresses else part])
        return shares

    def _details(self, batch: Batch, unread: Unread) -> dict[str, pl.Series]:
        """Read the optional columns. A fault in one never costs an exam its category."""
        found = {}
        for name in filter(self._present.__contains__, CODED):
            codes = pl.Series(read_codes(batch.coded(name), name, CODED[name], -1, unread))
            found[name] = codes.set(codes < 0, None)
        if "exam_id" in self._present:
            # An id only tells apart the exams of one patient's day, which its hash does too.
            ids = ids_of(batch.kept("exam_id")["exam_id"].cast(pl.String))
            found["exam_id"] = ids.hash().set(ids.is_null(), None)
        if TUMOURS in self._present:
            texts = batch.kept(TUMOURS)[TUMOURS].cast(pl.String).replace("", None)
            undated = texts.str.split(TUMOUR_SEPARATOR).list.eval(
                from_text(pl.element())[0].is_null()
            )
            is_odd = undated.list.any().fill_null(False)
            found[TUMOURS], unread[TUMOURS] = texts.set(is_odd, None), int(is_odd.sum())
        for name in filter(self._present.__contains__, NUMBERS):
            cells = batch.kept(name)[name]
            values = to_numbers(cells).floats
            is_sound = values.is_between(0, NUMBERS[name]).fill_null(False)
            found[name] = values.set(~is_sound, None).cast(pl.Float32)
            unread[name] = cells.count() - int(is_sound.sum())
        if "cancer_size_mm" in found:
            found["cancer_size_mm"] = millimetres(found["cancer_size_mm"])
        if self._diagnosed:
            found[DIAGNOSED] = self._diagnosed.of(batch.kept(DIAGNOSED)[DIAGNOSED], batch.partition)
        return found


def _compressed(findings: pl.DataFrame) -> bytes:
    return findings.write_ipc_stream(None, compression="lz4").getvalue()


def _required(
    batch: Batch, name: str, read: Callable[[str], int | None], blank: int = MISSING
) -> NDArray[np.int8]:
    """Read small codes, and set aside the rows that have none."""
    coded = batch.coded(name)
    codes = look_up(coded, read, np.int8, blank, NOT_UNDERSTOOD)
    for mark, reason in ((NOT_UNDERSTOOD, faults.UNKNOWN_LEVEL), (MISSING, faults.BLANK)):
        batch.faults.add(name, codes == mark, coded.explained(reason))
    return codes


def to_exams(share: Share, unknown_type: str | None) -> pl.DataFrame:
    """Return exams in order, with numbers for patients. A day's highest-ranked screen leads it.

    An exam is one patient, day, type and id. Its worst finding gives its groups.
    """
    parts = (pl.read_ipc_stream(part) if isinstance(part, bytes) else part for part in share)
    findings = pl.concat(parts, rechunk=True)
    needed = dict.fromkeys(("exam_type", *BIOPSIES), pl.Int8()) | {DIAGNOSED: pl.Date()}
    findings = findings.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in needed.items() if name not in findings
    )
    marks = [name for name in ("exam_type", "exam_id") if name in findings]
    findings = (
        one_exam_if_unclear(findings, marks, "patient", "date")
        .with_columns(pl.col("exam_type").fill_null(EXAM_TYPES.index(unknown_type or "unknown")))
        .rename({"exam_type": "type"})
    )
    # One number for the day, the type and the falling rank sorts quicker than three.
    place = pl.col("date").cast(pl.Int32) * 32 + (pl.col("type") * 8 - pl.col("rank"))
    findings = findings.sort("patient", place, maintain_order=True)
    findings = findings.with_columns(pl.col("patient").rle_id())
    return _merged(findings).drop("exam_id", strict=False)


def _merged(findings: pl.DataFrame) -> pl.DataFrame:
    """Put each exam in the place of its first finding. Most have no other, and need no merging."""
    keys, groups = ["patient", "date", "type"], pl.selectors.starts_with("by ")
    continues = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in keys)
    is_alone = findings.select(~(continues | continues.shift(-1, fill_value=False))).to_series()
    findings = findings.with_row_index("row")
    merged = (
        findings.filter(~is_alone)
        .group_by(*keys, *{"exam_id"}.intersection(findings.columns), maintain_order=True)
        .agg(
            pl.first("row"),
            (~groups - pl.selectors.by_name("row")).max(),
            groups.first(ignore_nulls=True),
        )
    )
    # One gather of both kinds is quicker than merging them by their rows.
    rows = np.where(is_alone, np.arange(findings.height), -1)
    rows[merged["row"]] = findings.height + np.arange(merged.height)
    both = pl.concat([findings, merged.select(findings.columns)], rechunk=True)
    return both.drop("row")[rows[rows >= 0]]
