"""Join the risks that were given to their outcomes, once, for `evaluate` to read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from oddsmill.errors import InputError, UsageError
from oddsmill.follow_up.given import Given
from oddsmill.follow_up.key_sets import as_keys
from oddsmill.options.follow_up import USUAL_SITE, MonitorOptions
from oddsmill.prepare.casts import MismatchError, Value
from oddsmill.prepare.lookups import Lookup
from oddsmill.prepare.recipe import Join, Recipe
from oddsmill.results.parts import write_draft
from oddsmill.sources.batch import to_coded
from oddsmill.sources.faults import Faults
from oddsmill.sources.values import Coded
from oddsmill.studies.opening import PATIENT_COLUMNS
from oddsmill.studies.outcomes import Outcome

RISK, PERIOD, GROUP, PENDING = "risk", "period", "group", "pending"
AWAITED = "expected_pending"
SPELLINGS = {"month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}


class Joined(NamedTuple):
    known: Any  # the records that have an outcome: a table, its draft, or None
    counts: pl.DataFrame  # of all records, by period and group
    matched: int  # the records that the outcomes have a row for
    values: set[str]  # of the outcome, which are checked across parts


class Joiner:
    """The date, the site and the patient are the scores' own, or else those of the outcomes."""

    def __init__(self, options: MonitorOptions, key: str, kept: Sequence[str]) -> None:
        self._options, self._key = options, key
        self.outcome = Outcome.named(options.outcome, options.positive, options.negative)
        patients = () if options.independent else [options.patient or "", *PATIENT_COLUMNS]
        patients = [name for name in patients if name and options.patient in (None, name)]
        own = [name for name in patients if name in kept]
        wanted = [options.date, options.by or USUAL_SITE, *(own or patients[::-1])]
        join = Join(records=options.outcomes, on=(key,), query=options.query, unmatched="blank")
        recipe = Recipe(rename=options.rename, date_order=options.date_order)
        names = [options.outcome, *(name for name in wanted if name not in kept)]
        self.lookup = Lookup(join, recipe, names, as_keys)
        if options.outcome not in self.lookup.columns:
            raise InputError(f"{self.lookup.name} has no column {options.outcome!r}.")
        held = [*kept, *self.lookup.columns]
        for name in ("date", "by", "patient"):
            if (column := getattr(options, name)) is not None and column not in held:
                raise UsageError(
                    f"Neither the scores nor the outcomes have {column!r}. Name a column that "
                    f"they have with `{name}=`. The scores keep {list(kept)}."
                )
        self.by = options.by or (USUAL_SITE if USUAL_SITE in held else None)
        self.patient = next((name for name in patients if name in held), None)
        if self.by in (key, self.patient) and self.by:
            raise UsageError(f"`by={self.by!r}` would write ids into the result. Name the site.")
        if options.outcome in (RISK, PERIOD, GROUP, self.patient):
            raise UsageError(f"Give the outcome {options.outcome!r} another name, with `rename=`.")

    def join(self, drafts: Path | None, given: Given) -> Joined:
        options = self._options
        names = [name for name in (options.date, self.by, self.patient) if name]
        frame, risks = given.read(self._key, names)
        if not len(risks):
            return Joined(None, pl.DataFrame(), 0, set())
        rows = self.lookup.find(Value.of(as_keys(frame[self._key])))

        def cells(name: str) -> pl.Series:
            if name in frame.columns:
                return frame[name]
            if name in self.lookup.columns:
                return self.lookup.take(name, rows).cells
            raise InputError(
                f"Run {given.scores.run.run} did not keep {name!r}, which later runs do. Leave it "
                "out, or give it as a column of the outcomes."
            )

        coded, unknown = to_coded(self.lookup.take(options.outcome, rows).cells), Faults(len(risks))
        values = [None if (v or "").strip().lower() == PENDING else v for v in coded.values]
        is_case, seen = self.outcome.read(Coded(values, coded.codes, coded.from_floats), unknown)
        columns = {
            RISK: risks,
            options.outcome: pl.Series(is_case),
            PERIOD: self._periods(cells(options.date)),
            **({GROUP: cells(self.by).cast(pl.String)} if self.by else {}),
            **({self.patient: cells(self.patient)} if self.patient else {}),
        }
        joined, is_pending = pl.DataFrame(columns), pl.Series(PENDING, unknown.mask)
        counts = (
            joined.select(RISK, PERIOD, GROUP if self.by else pl.lit(None, pl.String).alias(GROUP))
            .with_columns(is_pending)
            .group_by(PERIOD, GROUP)
            .agg(
                pl.len().cast(pl.Int64).alias("scored"),
                pl.col(PENDING).sum().cast(pl.Int64),
                pl.col(RISK).filter(PENDING).sum().alias(AWAITED),
            )
        )
        known = joined.filter(~is_pending)
        table = write_draft(known.to_arrow(), drafts, "arrow") if len(known) else None
        return Joined(table, counts, rows.cells.count(), seen)

    def _periods(self, cells: pl.Series) -> pl.Series:
        """Each distinct date is read once. One that is no date has no period."""
        options = self._options
        try:
            value = Value.of(cells)
            value = value if value.kind == "text" else value.to("date", None)
            distinct = value.cells.unique()
            days = Value(distinct).to("date", options.date_order).cells
        except MismatchError:
            raise InputError(f"`date={options.date!r}` holds {cells.dtype}, not dates.") from None
        except InputError:
            raise InputError(
                f"{options.date!r} has dates like 03/04/2020. Say whether the day or the month "
                "comes first, with `date_order=`."
            ) from None
        names = days.dt.to_string(SPELLINGS[options.period])
        kind = pl.Enum(names.drop_nulls().unique().sort())
        return value.cells.replace_strict(distinct, names.cast(kind), return_dtype=kind)
