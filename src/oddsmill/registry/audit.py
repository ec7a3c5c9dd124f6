"""`oddsmill.audit`."""

import collections
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, Literal

import polars as pl

from oddsmill.errors import InputError, UsageError
from oddsmill.execution.running import threads
from oddsmill.model.estimates import check_confidence
from oddsmill.records.kept import kept_types
from oddsmill.records.shards import plan_shards
from oddsmill.records.store import open_store
from oddsmill.registry import measures
from oddsmill.registry.cells import EXAM_TYPES, Dates
from oddsmill.registry.exams import KNOWN_CANCER, ExamReader, to_exams
from oddsmill.results.parts import write_draft
from oddsmill.results.result import Result
from oddsmill.scoring.checks import listed
from oddsmill.scoring.rejection import list_reasons, too_many_rejected
from oddsmill.scoring.tally import Tally
from oddsmill.studies.groups import Names, add_names, check_not_ids
from oddsmill.studies.runs import Settings, start_run, warn_of_set_aside


def audit(
    records: Any,
    *,
    by: str | Sequence[str] | None = None,
    definition: Literal["paper", "bcsc"] = "paper",
    patient: str = "patient_id",
    exam_date: str = "exam_date",
    birads: str = "birads",
    date_order: Literal["dmy", "mdy"] | None = None,
    confidence: float = 0.95,
    max_rejected: float = 0.1,
    out: str | os.PathLike[str] | None = None,
    format: Literal["arrow", "parquet"] = "arrow",
    workers: int | None = None,
    quiet: bool = False,
) -> Result:
    """Audit a practice by exam, beside published benchmarks.

    Args:
        records: The result of `match`, or other findings with a column `cancer_in_window`.
        by: Columns such as the reader or the site, or "year", to audit each group of.
        definition: A screen is positive at category 0, 4 or 5 ("paper"), or also at 3 ("bcsc").
        patient, exam_date, birads: The names of the columns.
        date_order, confidence, max_rejected, out, format, workers, quiet: As for the other verbs.

    Returns:
        A `Result` with the tables `audit` and `population`.
    """
    settings = Settings.checked("audit", out, format, max_rejected, workers, quiet)
    confidence, groups = check_confidence(confidence), tuple(dict.fromkeys(listed(by)))
    if definition not in measures.POSITIVE:
        raise UsageError("--definition must be paper or bcsc.")
    if {patient, exam_date, "exam_id"} & set(groups):
        raise UsageError("--by names ids or dates, which a result must not hold as groups.")
    reader = ExamReader(patient, exam_date, birads, groups)
    store = open_store(records, reader.needs, settings.out)
    present = [
        name
        for name in reader.needs.optional
        if any(name in source.types or name in source.partition for source in store.sources)
    ]
    work = functools.partial(
        reader.read, kept_types(store), Dates(store, exam_date, date_order), present
    )
    tally, frames = Tally(0, [], collections.Counter()), list[pl.DataFrame]()
    unread = collections.Counter[str]()
    names = collections.defaultdict[str, Names](dict)
    with start_run(settings) as run, threads(settings.workers) as executor:
        run.parts["rejected"] = []
        for frame, found, own, rejected, odd in executor.map(
            work, plan_shards(store, settings.workers)
        ):
            tally.add(own)
            if tally.reasons.total() / store.rows > settings.max_rejected:
                raise too_many_rejected(tally, store.rows, settings.max_rejected, "used")
            if len(rejected) or not frames:
                run.parts["rejected"].append(write_draft(rejected, run.drafts, "arrow"))
            for column, more in found.items():
                add_names(column, names[column], more)
            frames.append(frame)
            unread += odd
        for source in store.sources:
            source.check_unchanged()
        every = to_exams(pl.concat(frames))
        followed = every.filter(pl.col("cancer") >= 0)
        exams = followed.filter(pl.col("rank") != KNOWN_CANCER)
        if exams.is_empty():
            raise InputError("No exam has complete follow-up and a category from 0 to 5.")
        for column, own_names in names.items():
            check_not_ids(column, own_names, exams.height)
            if column in groups and 1 < len(own_names) == exams[
                "patient"
            ].n_unique() == exams.n_unique(["patient", f"by {column}"]):
                raise InputError(f"--by {column} gives each patient a group, so it could hold ids.")
        run.warnings += [
            (
                f"{rows:,} values of {column!r} are not understood, and are taken as blanks. "
                "Recode them with oddsmill ingest."
            )
            for column, rows in unread.items()
        ]
        run.notes += store.notes + _notes(exams, definition)
        tables = {
            "audit": measures.audit_table(
                exams, {g: names[g] for g in groups}, definition, confidence
            ),
            "population": measures.population_table(exams, names["breast_density"]),
        }
        options = {"by": groups, "definition": definition, "confidence": confidence}
        facts = {
            "rows": store.rows,
            "set_aside": tally.reasons.total(),
            "reasons": list(map(dataclasses.asdict, list_reasons(tally))),
            "exams": exams.height,
            "exams_without_follow_up": every.height - followed.height,
            "exams_of_known_cancers": followed.height - exams.height,
            "positive_categories": {
                "screening": measures.POSITIVE[definition],
                "diagnostic": ("4", "5"),
            },
            "benchmarks": measures.SOURCES,
        }
        result = run.finish(tables, options, facts | store.describe())
    return warn_of_set_aside(result)


def _notes(exams: pl.DataFrame, definition: str) -> list[str]:
    notes = []
    if unknown := int((exams["type"] == EXAM_TYPES.index("unknown")).sum()):
        notes.append(
            f"{unknown:,} exams have no 'exam_type', and are judged as screens. Diagnostic ones "
            "among them raise the rates above the benchmarks, which are for screening."
        )
    if definition == "paper":
        notes.append(
            "The BCSC counts category 3 as a positive screen. To do so: --definition bcsc."
        )
    return notes
