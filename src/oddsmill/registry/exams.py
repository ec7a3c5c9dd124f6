"""From findings to exams, each with its highest-ranked category."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.model.levels import NO, YES
from oddsmill.records import faults
from oddsmill.records.columns import ShardColumns
from oddsmill.records.kept import cast_kept
from oddsmill.records.shards import Shard
from oddsmill.records.source import Needs
from oddsmill.records.values import to_numbers
from oddsmill.registry.cells import Dates, ids_of, look_up, stage_of
from oddsmill.scoring.rejection import list_rejected
from oddsmill.scoring.tally import Tally
from oddsmill.studies.birads import RANKS, category_of
from oddsmill.studies.groups import Names, read_groups
from oddsmill.studies.statuses import INCOMPLETE, STATUS

OUTCOME, YEAR = "cancer_in_window", "year"
KNOWN_CANCER = 7
EXAM_TYPES = ("screening", "diagnostic", "unknown")
TYPE_WORDS = dict.fromkeys(("screening", "screen", "scr", "s"), 0) | dict.fromkeys(
    ("diagnostic", "diag", "dx", "d", "work-up", "workup"), 1
)
FLAGS = dict.fromkeys(YES, 1) | dict.fromkeys(NO, 0)
OPTIONAL_FLAGS = ("biopsy_recommended", "biopsy_done")
OPTIONAL_LEVELS = (STATUS, "exam_type", "breast_density", "cancer_stage", *OPTIONAL_FLAGS)
OPTIONAL = (*OPTIONAL_LEVELS, "exam_id", "age", "cancer_size_mm")


@dataclass(frozen=True)
class ExamReader:
    patient: str
    date: str
    birads: str
    by: tuple[str, ...]

    @property
    def needs(self) -> Needs:
        labels = (self.birads, OUTCOME, *(name for name in self.by if name != YEAR))
        return Needs(kept=(self.patient, self.date), labels=labels, optional=(*OPTIONAL, YEAR))

    def read(
        self, types: dict[str, pl.DataType], dates: Dates, present: Sequence[str], shard: Shard
    ) -> tuple[pl.DataFrame, dict[str, Names], Tally, pa.Table]:
        """Return a shard's usable findings, the names of its groups, and its rows set aside."""
        columns = ShardColumns(shard, [], use_pages=True)
        found = columns.faults
        kept = {n: cast_kept(own, types[n], shard) for n, own in columns.kept().items()}
        patients, days = ids_of(kept[self.patient]), dates.of(kept[self.date])
        # An outcome is blank where the follow-up is incomplete, which is no fault.
        cancer = self._levels(columns, OUTCOME, FLAGS.get, blank=-1)
        if STATUS in present:
            cancer[look_up(columns.coded(STATUS), INCOMPLETE.__eq__, np.bool_, False, False)] = -1
        for name, own in ((self.patient, patients), (self.date, days)):
            found.add(name, own.is_null().to_numpy(), faults.because(faults.BLANK))
        rank = self._levels(columns, self.birads, _rank_of, blank=None)
        frame = pl.DataFrame({"patient": patients, "date": days, "cancer": cancer, "rank": rank})
        more: dict[str, pl.Series] = {"type": pl.repeat(2, shard.rows, dtype=pl.Int8, eager=True)}
        if "exam_type" in present:
            more["type"] = pl.Series(self._levels(columns, "exam_type", TYPE_WORDS.get, blank=2))
        if "exam_id" in present:
            more["exam"] = ids_of(columns.kept("exam_id")["exam_id"].cast(pl.String))
        for name in set(OPTIONAL_FLAGS).intersection(present):
            more[name] = pl.Series(self._levels(columns, name, FLAGS.get, blank=0))
        if "cancer_stage" in present:
            stages = look_up(columns.coded("cancer_stage"), stage_of, np.float32, np.nan, np.nan)
            more["stage"] = pl.Series(stages, nan_to_null=True)
        for name in {"age", "cancer_size_mm"}.intersection(present):
            more[name] = to_numbers(columns.kept(name)[name]).floats.fill_nan(None).cast(pl.Float32)
        names = {}
        for name in dict.fromkeys([*self.by, *{"breast_density"}.intersection(present)]):
            if name == YEAR and YEAR not in present:
                more[f"by {name}"] = days.dt.year().cast(pl.String).cast(pl.Categorical)
                continue
            groups = read_groups(name, columns.coded(name))
            keys = pl.Series([key or None for key in groups.names], dtype=pl.Categorical)
            names[name], more[f"by {name}"] = groups.names, keys.gather(groups.codes)
        tally = Tally(shard.rows, [], collections.Counter())
        rejected = list_rejected(shard, found, tally)
        return frame.with_columns(**more).filter(~found.mask), names, tally, rejected

    def _levels(
        self, columns: ShardColumns, name: str, read: Callable[[str], int | None], blank: int | None
    ) -> NDArray[np.int8]:
        """Read small codes, and set aside the rows that have none."""
        coded = columns.coded(name)
        values = look_up(coded, read, np.int8, -3 if blank is None else blank, -2)
        for mark, reason in ((-2, faults.UNKNOWN_LEVEL), (-3, faults.BLANK)):
            columns.faults.add(name, values == mark, coded.explained(reason))
        return values


def to_exams(findings: pl.DataFrame) -> pl.DataFrame:
    """An exam is a patient's findings of one day, type and exam id."""
    keys = [name for name in ("patient", "date", "type", "exam") if name in findings.columns]
    groups = [name for name in findings.columns if name.startswith("by ")]
    others = [name for name in findings.columns if name not in (*keys, *groups)]
    return findings.group_by(keys).agg(
        pl.col(others).max(), *(pl.col(g).first(ignore_nulls=True) for g in groups)
    )


def _rank_of(key: str) -> int | None:
    category = category_of(key)
    return KNOWN_CANCER if category == "6" else int(RANKS[category]) if category else None
