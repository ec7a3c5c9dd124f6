"""`oddsmill.match`."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oddsmill.cells.dates import read_dates
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers
from oddsmill.engine.runs import Run, start_run
from oddsmill.errors import InputError, UsageError
from oddsmill.model.documents import read_toml
from oddsmill.options.declaring import takes
from oddsmill.options.registry import MatchOptions
from oddsmill.options.shared import Reads
from oddsmill.prepare.opening import refuse_failures, select_rows
from oddsmill.registry import review
from oddsmill.registry.candidates import link_findings
from oddsmill.registry.entries import Cancers, read_cancers
from oddsmill.registry.fields import Unread
from oddsmill.registry.inputs import Opener
from oddsmill.registry.labelling import LabelFindings, Labelled, input_name
from oddsmill.registry.linking import Window
from oddsmill.registry.match_reader import MatchColumns, MatchReader
from oddsmill.results import manifest
from oddsmill.results.result import Result
from oddsmill.sources.databases.addresses import address_in, database_at
from oddsmill.sources.finding import find_files
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.places import as_places, table_of
from oddsmill.sources.store import Store, open_store
from oddsmill.studies.statuses import AMBIGUOUS, STATUSES
from oddsmill.system.paths import DATA

# A registry of text that has no more entries is not worth writing as a draft.
HELD_ENTRIES = 100_000
EXAM_COLUMNS = ("exam_id", "exam_type")
# With this many on both sides and no patient in common, the ids are of two kinds.
MANY_TUMOURS, MANY_FINDINGS = 20, 1000
# With this many tumours in the other breast, and thrice those that match, the sides are swapped.
MANY_ACROSS = 10


@takes(MatchOptions)
def match(options: MatchOptions) -> Result:
    """Label each finding by a cancer registry.

    Returns:
        A `Result` with the labelled `records`, the `flow` of findings and the `review` list.

    Example:
        >>> place = {"side": "left", "quadrant": "upper outer"}
        >>> findings = pl.DataFrame({"patient_id": [1, 2], "exam_date": "2020-03-01", **place})
        >>> tumours = pl.DataFrame({"patient_id": [2], "diagnosis_date": "2020-04-15", **place})
        >>> matched = oddsmill.match(findings, registry=tumours, complete_through="2021-12-31")
        >>> matched["records"]["cancer"].to_pylist()
        [False, True]
    """
    window = Window(options.months, _day(options.complete_through, options.date_order))
    names = _columns(options)
    with start_run(options, _input_files(options), takes_in=[review.FILE]) as run:
        # A review list is small, and lies where a person edits it, which a cluster may not see.
        local, is_reviewed = Workers(run.executor, options.workers), options.reviewed is not None
        decisions = review.read_decisions(options.reviewed, local) if is_reviewed else {}
        if run.staged:
            review.protect_edits(run.staged, decisions, is_reviewed, local)
        store, names, inputs = _open_findings(run, options, names)
        # With no result folder, files of text have been converted into this process's memory.
        is_converted = as_places(options.findings) and not store.sources[0].path
        engine = Engine(store, local, quiet=options.quiet) if is_converted else run.engine(store)
        select_rows(engine)
        store = engine.store
        engine.partitions = plan_partitions(store, engine.workers.count, taper=False)
        refuse_failures(engine)
        reader = MatchReader(engine, names, options.date_order)
        cancers, entries = _read_registry(run, options, local)

        links, counts, unread = link_findings(engine, reader, cancers.tumours, window, run.executor)
        run.warnings += _doubts(counts, store.rows, unread, cancers.unread)
        _check_added_columns(run, store.needs.kept)
        details = [f"cancer_{name}" for name in ("date", *cancers.details)]
        details += ["cancer_tumours"] if cancers.details else []
        labelled = engine.run(LabelFindings(reader, links, window, decisions, details, run.drafts))
        run.parts["records"] = [piece.part for piece in labelled]
        flow, listing = _summarise(run, labelled, decisions)
        if run.staged and (kept := review.keep_edited(run.staged)):
            run.notes.append(f"The edited {review.FILE} is kept as {kept}, with any remarks in it.")
        chosen = {"complete_through": str(window.complete_through), "months": window.months}
        facts = {
            "rows": store.rows + store.filtered,
            "filtered": store.filtered,
            "statuses": dict(flow.select("status", "findings").rows()),
            "reviewed": listing[review.DECISION].count(),
            "to_review": listing[review.DECISION].null_count(),
            "registry": entries | counts,
        }
        return run.finish(
            {"flow": flow, "review": listing}, chosen | vars(reader.names), facts | inputs
        )


def _columns(options: MatchOptions) -> MatchColumns:
    lexicon = _lexicon() if options.lexicon else []
    described = tuple(dict.fromkeys([*options.descriptors, *lexicon]))
    birads = options.birads or "birads"
    roles = (options.patient, options.exam_date, options.side, options.quadrant, birads)
    if len({*roles, *described}) < len(roles) + len(described):
        raise UsageError(
            "The patient, date, side, quadrant, BI-RADS and descriptors need a column each."
        )
    return MatchColumns(*roles, EXAM_COLUMNS, described)


def _input_files(options: MatchOptions) -> list[str]:
    """Only the review list may lie in the result folder."""
    findings, registry = (
        _files(options.findings, options.out),
        _files(options.registry, options.out),
    )
    _check_whole(registry)
    return [str(path.absolute()) for path in findings + registry + _files(options.reviewed, None)]


def _files(records: Any, out: Path | None) -> list[Any]:
    if table_of(records):
        sources = open_store(records, Needs(), out, may_be_empty=True).sources
        return [source.path for source in sources if source.path]
    if (address := address_in(records)) and (path := database_at(address).path):
        return [path]
    return [file.path for file in find_files(as_places(records) or (), out).files]


def _open_findings(
    run: Run, options: MatchOptions, names: MatchColumns
) -> tuple[Store, MatchColumns, dict[str, Any]]:
    """Return the findings, those of `names` that they have, and the facts for `_run.json`."""
    assessed = [str(names.birads), *names.descriptors]
    required = [*names.keys, *(assessed if names.descriptors or options.birads else ())]
    known = [*names.keys, *assessed, *names.exam]
    store, inputs = Opener(run, options.date_order).open(
        options.findings, required, known, names.texts, options
    )
    if not store.rows:
        raise InputError(f"{store.sources[0].name} holds no records.")
    names = replace(names, exam=tuple(name for name in names.exam if name in store.needs.kept))
    if names.birads not in store.needs.kept:
        names = replace(names, birads=None)
        run.notes.append(
            "The findings have no 'birads', so one at a tumour that was diagnosed in the year "
            "before is unmatchable. See `birads=`."
        )
    return store, names, inputs


def _read_registry(
    run: Run, options: MatchOptions, local: Workers
) -> tuple[Cancers, dict[str, Any]]:
    """Return the cancers, and the facts for `_run.json`. A frame is read where it is."""
    if bool(address_in(options.registry)) != bool(options.registry_query):
        raise UsageError("`registry_query=` and a database as `registry=` need each other.")
    names = MatchColumns(options.patient, options.diagnosis_date, options.side, options.quadrant)
    known = [*names.keys, "stage", "size_mm"]
    store, inputs = Opener(run, options.date_order, HELD_ENTRIES).open(
        options.registry,
        names.keys,
        known,
        names.texts,
        Reads(query=options.registry_query, prepare=options.registry_prepare),
    )
    engine = run.engine(store) if store.files else Engine(store, local)
    select_rows(engine)
    refuse_failures(engine)
    cancers = read_cancers(engine, MatchReader(engine, names, options.date_order))
    facts = {
        "entries": engine.store.rows,
        "not_cancers": cancers.excluded,
        "inputs": inputs["inputs"],
    }
    facts |= {"table": inputs["table"]} if "table" in inputs else {}
    return cancers, facts


def _check_added_columns(run: Run, held: Sequence[str]) -> None:
    if renamed := [name for name in held if input_name(name) != name]:
        if clash := set(map(input_name, renamed)).intersection(held):
            raise InputError(
                f"The findings were matched before: they have {min(clash)!r}. Drop it."
            )
        run.notes.append(f"The findings' own {renamed[0]!r} is kept as {input_name(renamed[0])!r}.")


def _summarise(
    run: Run, labelled: list[Labelled], decisions: dict[str, str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the flow of findings and the review list, which is written too."""
    counts = np.sum([piece.counts for piece in labelled], axis=0)
    listing = pl.concat([rows for piece in labelled for rows in piece.review] or [review.EMPTY])
    run.add_text(review.FILE, review.to_csv(review.with_unused(listing, decisions)))
    if stale := len(decisions.keys() - set(listing[review.KEY])):
        run.warnings.append(
            f"{stale:,} reviewed findings have changed, are gone or are no longer in doubt, so "
            "their decisions were not used. They stay at the end of the list."
        )
    if left := counts[STATUSES.index(AMBIGUOUS)]:
        run.notes.append(
            f"{left:,} findings are ambiguous. Fill in the column {review.DECISION!r} of "
            f"{review.FILE} with cancer or benign, and run again with `reviewed=`."
        )
    flow = {"status": STATUSES, "findings": counts, "remaining": counts.sum() - counts.cumsum()}
    return pl.DataFrame(flow), listing


def _doubts(counts: dict[str, int], findings: int, *unread: Unread) -> Iterator[str]:
    if not (counts["of_known_patients"] or counts["differing_in_zeros"]):
        words = "No patient of the registry is among the findings, so none would be a cancer."
        if not 0 < counts["tumours"] < MANY_TUMOURS and findings >= MANY_FINDINGS:
            raise InputError(f"{words} Check that both use the same ids.")
        yield words
    if counts["in_other_breast"] >= max(MANY_ACROSS, 3 * counts["matched"]):
        raise InputError(
            f"{counts['in_other_breast']:,} tumours lie in a finding's quadrant of the other "
            f"breast, and only {counts['matched']:,} match a finding, so the sides seem swapped. "
            "A registry's 1 is read as right and its 2 as left. Recode them with oddsmill ingest."
        )
    if counts["differing_in_zeros"]:
        yield (
            f"{counts['differing_in_zeros']:,} tumours have an id that agrees with the findings' "
            "only but for leading zeros. Their findings are unmatchable until the ids are alike."
        )
    for where, columns in zip(("findings", "registry entries"), unread, strict=True):
        for column, rows in columns.items():
            yield (
                f"{rows:,} {where} have a {column!r} that is not understood, and is taken as "
                "missing. Recode it with oddsmill ingest."
            )


def _check_whole(files: list[Any]) -> None:
    """A tumour that `ingest` set aside would leave its finding benign."""
    for file in {str(file).rpartition("/")[0]: file for file in files}.values():
        made = manifest.load(file.with_name(manifest.NAME))
        reasons = made.summary.get("reasons", ()) if made else ()
        if lost := sum(reason["rows"] for reason in reasons if reason["column"]):
            raise InputError(
                f"{lost:,} entries of the registry were set aside, as "
                f"{file.with_name('_rejected')} lists. Correct them, or make their faulty cells "
                "blank, and ingest it again."
            )


def _day(given: Any, order: str | None) -> datetime.date:
    [[first, second, *_]] = read_dates(pl.Series([str(given)])).rows()
    days = {"dmy": {first}, "mdy": {second}}.get(order or "", {first, second}) - {None}
    if len(days) != 1:
        raise UsageError(
            f"`complete_through=` takes a date such as 2020-03-31, not {str(given)!r}."
        )
    return days.pop()  # type: ignore[no-any-return]


def _lexicon() -> list[str]:
    return list(read_toml(DATA / "mammography.toml")["predictors"])
