"""`oddsmill.audit`."""

import contextlib
from collections.abc import Mapping, Sequence

from oddsmill.engine.runs import Run, start_run, warn_of_set_aside
from oddsmill.errors import InputError, OutputError, UsageError
from oddsmill.options.declaring import takes
from oddsmill.options.registry import AuditOptions
from oddsmill.prepare.opening import open_records, select_rows
from oddsmill.registry import benchmarks, measures, verdicts
from oddsmill.registry.audit_counts import AuditCounts, count_audit
from oddsmill.registry.episodes import shows_work_up
from oddsmill.registry.exams import (
    DIAGNOSED,
    NUMBERS,
    OPTIONAL,
    OUTCOME,
    TUMOURS,
    YEAR,
    PackFindings,
    Share,
    to_exams,
)
from oddsmill.registry.linking import USUAL_MONTHS
from oddsmill.results import manifest
from oddsmill.results.result import Result
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import Store
from oddsmill.sources.text.options import TextOptions
from oddsmill.studies.groups import Names, check_not_ids


@takes(AuditOptions)
def audit(options: AuditOptions) -> Result:
    """Audit a practice by exam, beside published benchmarks.

    The records are the result of `match`, or other findings with a column `cancer_in_window`.

    Returns:
        A `Result` with the tables `audit`, `benchmarks` and `population`. `verdicts` sets the
        practice and each group against the acceptable `ranges`, and `funnel` marks the outliers.

    Example:
        >>> drawn = oddsmill.simulate_registry(5000, sites=1)
        >>> matched = oddsmill.match(
        ...     drawn["records"],
        ...     registry=drawn["registry"],
        ...     complete_through=drawn.summary["complete_through"],
        ... )
        >>> audited = oddsmill.audit(matched["records"], by="reader")
        >>> "cancer_detection_rate" in audited["audit"]["measure"].to_pylist()
        True
    """
    groups, definition = tuple(dict.fromkeys(options.by)), options.definition
    if {options.patient, options.exam_date, "exam_id", DIAGNOSED, TUMOURS} & set(groups):
        raise UsageError("`by=` names ids or dates, which a result must not hold as groups.")
    labels = (options.birads, OUTCOME, *(name for name in groups if name != YEAR))
    needs = Needs(kept=(options.patient, options.exam_date), labels=labels, optional=OPTIONAL)
    store = open_records(options, needs, options.out, TextOptions(numbers=tuple(NUMBERS)))
    with start_run(options, store.files) as run:
        select_rows(engine := run.engine(store))
        store = engine.store
        reducer = PackFindings(engine, options.birads, groups, options.date_order)
        # Partitions as small as the shares keep the reading from taking more memory than those.
        count = max(engine.workers.count, reducer.shares)
        engine.partitions = plan_partitions(store, count, taper=False)
        findings = engine.run(reducer)
        run.parts["rejected"] = engine.account.rejected
        months = {*_months_of_results(store), *map(int, findings.months)} or {USUAL_MONTHS}

        def count_share(share: Share) -> AuditCounts:
            exams = to_exams(share, options.unknown_type)
            return count_audit(exams, definition, groups, months)

        totals = AuditCounts.total(list(run.executor.map(count_share, findings.shares)))
        counts = totals.counts
        if not counts["audited"]:
            raise InputError("No exam has complete follow-up and a category from 0 to 5.")
        _check_groups(findings.groups, groups, counts)
        run.warnings += [
            f"{rows:,} values of {column!r} are not understood, and are taken as blanks. "
            "Recode them with oddsmill ingest."
            for column, rows in findings.unread.items()
        ]
        run.notes += store.notes
        _check_reviewed(run, counts["women_awaiting_review"], counts["women_with_cancer"])
        _explain_gaps(run, totals)
        names = {column: findings.groups[column] for column in groups}
        measurer = measures.Measurer(
            names, options.confidence, options.independent, _withheld(counts)
        )
        tables = benchmarks.compare(measurer, totals, definition)
        densities = findings.groups.get("breast_density", {})
        tables["population"] = measures.population_table(totals.population, densities)
        chosen = {"by": groups} | options.pick(
            "definition", "unknown_type", "independent", "confidence"
        )
        facts = {
            **engine.account.describe(),
            "exams": counts["audited"],
            "exams_without_follow_up": counts["unfollowed"],
            "exams_of_known_cancers": counts["exams"] - counts["unfollowed"] - counts["eligible"],
            "screens_too_early": counts["eligible"] - counts["audited"],
            "positive_categories": {
                "screening": measures.POSITIVE[definition],
                "diagnostic": ("4", "5"),
            },
            "benchmarks": benchmarks.SOURCES,
            "acceptable_ranges": verdicts.SOURCE,
        }
        result = run.finish(tables, chosen, facts | store.describe())
    return warn_of_set_aside(result)


def _months_of_results(store: Store) -> set[int]:
    """Return the windows of the runs of `match` that wrote the records."""
    months = set()
    for file in {str(s.path).rpartition("/")[0]: s.path for s in store.sources if s.path}.values():
        with contextlib.suppress(OutputError):
            made = manifest.load(file.with_name(manifest.NAME))
            if made and made.verb == "match":
                months.add(made.summary["options"]["months"])
    return months


def _check_groups(
    names: dict[str, Names], groups: Sequence[str], counts: Mapping[str, int]
) -> None:
    for column, levels in names.items():
        check_not_ids(column, levels, counts["eligible"])
        if (
            column in groups
            and 1 < len(levels) == counts["women"]
            and not counts[f"changes of {column}"]
        ):
            raise InputError(f"`by={column!r}` gives each patient a group, so it could hold ids.")


def _check_reviewed(run: Run, left_out: int, women: int) -> None:
    """Exams with an unknown outcome are left out, and here only those of women with a cancer."""
    words = (
        f"{left_out:,} of {women:,} women with a cancer have exams that await review, as the "
        "tumour has no date or its id is in doubt. Leaving those out lowers the rates of cancer. "
        "Correct the registry or fill in the review list, and run oddsmill match again"
    )
    if left_out > run.settings.max_rejected * women:
        raise InputError(f"{words}, or raise `max_rejected=`.")
    if left_out:
        run.notes.append(f"{words}.")


def _withheld(counts: Mapping[str, int]) -> tuple[str, ...]:
    """With no work-up, a PPV of the few screens read as 4 or 5 outright would be far too high."""
    if not shows_work_up(counts):
        return "ppv2", "ppv3"
    return () if counts["biopsies_recorded"] else ("ppv3",)


def _explain_gaps(run: Run, totals: AuditCounts) -> None:
    """Say why a figure or a benchmark is withheld, and how to get it."""
    if unknown := totals.counts["of_unknown_type"]:
        run.notes.append(
            f"{unknown:,} exams have no 'exam_type', so no benchmark stands beside them. If all "
            "are screens, give `unknown_type='screening'`."
        )
    if totals.counts["screens"] and not shows_work_up(totals.counts):
        run.notes.append(
            "The screens have no PPV2 or PPV3, as the records lack the work-up of category 0. Add "
            "the diagnostic exams, or its outcome as 'biopsy_recommended' and 'biopsy_done'."
        )
    if in_doubt := totals.in_doubt("bcsc"):
        run.warnings.append(
            f"For {in_doubt:,} screens the records do not show whether a cancer came within "
            f"{USUAL_MONTHS} months and before the next screen, so benchmarks that need this are "
            f"withheld. Run `match(months={USUAL_MONTHS})` again: it gives "
            f"{DIAGNOSED!r}."
        )
