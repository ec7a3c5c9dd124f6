"""`oddsmill.monitor`."""

import collections
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import polars as pl

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.cells.levels import level_key
from oddsmill.engine.executors import Workers
from oddsmill.engine.runs import Run, start_run
from oddsmill.errors import InputError, ResultWarning, SetAsideWarning, UsageError
from oddsmill.evaluation.evaluate import evaluation
from oddsmill.follow_up.given import first_risks
from oddsmill.follow_up.joining import AWAITED, GROUP, PENDING, PERIOD, RISK, Joiner
from oddsmill.follow_up.stored import StoredScores
from oddsmill.options.declaring import takes
from oddsmill.options.evaluation import EvaluateOptions
from oddsmill.options.follow_up import MonitorOptions
from oddsmill.results.nights import kept_runs, read_log
from oddsmill.results.result import Result
from oddsmill.sources.privacy import could_be_ids
from oddsmill.studies.groups import FEW_GROUPS, MOST_GROUPS, SMALLEST_MEAN_GROUP

# Cancers are often confirmed sooner than their absence, so with more pending the rate may be high.
MOST_PENDING = 0.1
DOUBTS = {
    "provisional": pl.col(PENDING) > MOST_PENDING * pl.col("scored"),
    # What the ratio will come to if no pending outcome is a cancer.
    "least_observed_over_expected": pl.col("cases") / (pl.col("expected") + pl.col(AWAITED)),
}
# The changes in the log of nights that give every record another risk, as a new model does.
RESCORING = ("preparation", "prevalence", "from_prevalence", "scaling")
BY_GROUP = {"by_group": [GROUP], "over_time_by_group": [PERIOD, GROUP]}
AREAS = {"cases": "cases", "auc": "auc", "low": "auc_low", "high": "auc_high"}
ESTIMATES = ("observed_over_expected", "intercept", "slope")
CALIBRATION = [
    *("records", "expected"),
    *(name + end for name in ESTIMATES for end in ("", "_low", "_high")),
    "brier",
]


@takes(MonitorOptions)
def monitor(options: MonitorOptions) -> Result:
    """Join the risks that a folder gave to their outcomes, and evaluate them by month and site.

    Returns:
        A `Result` with `overall`, `over_time`, and with sites `by_group` and `over_time_by_group`.

    Example:
        >>> records = pl.DataFrame({"id": range(4), "p": [0.1, 0.2, 0.3, 0.4]})
        >>> _ = oddsmill.score(records, risk="p", key="id", out="scores")
        >>> known = pl.DataFrame({"id": range(4), "exam_date": "2026-01-31", "y": [0, 1, 0, 1]})
        >>> found = oddsmill.monitor("scores", outcomes=known, outcome="y")
        >>> found["overall"].select(["records", "pending", "auc"]).to_pylist()
        [{'records': 4, 'pending': 0, 'auc': 0.75}]
    """
    *earlier, last = kept_runs(options.folder)
    latest = StoredScores(last, options.score)
    if not (key := latest.key):
        raise UsageError(
            f"The scores in {options.folder} have no key by which to find their outcomes. Score "
            "with a key."
        )
    if options.by and is_named_like_ids(options.by):
        raise UsageError(f"`by={options.by!r}` would write ids into the result. Name the site.")
    runs = [latest.of_run(run) for run in earlier if key in run.summary["options"]["keep"]]
    runs.append(latest)
    joiner = Joiner(options, key, latest.kept)
    files = [str(last.folder.resolve() / part["file"]) for part in latest.parts]
    with start_run(options, [*files, *joiner.lookup.files]) as run:
        known, counts, facts = _join(joiner, runs, key, run)
        run.warnings += _rescored(read_log(options.folder), runs[0])
        whole = _evaluate(known, [PERIOD], joiner, options)
        tables = {"over_time": _by_group(counts, [PERIOD], whole)}
        for name, by in BY_GROUP.items() if joiner.by else ():
            sizes = counts.group_by(by).agg((pl.col("scored") - pl.col(PENDING)).sum())["scored"]
            if (count := (sizes > 0).sum()) > min(
                MOST_GROUPS, max(FEW_GROUPS, sizes.sum() / SMALLEST_MEAN_GROUP)
            ):
                run.notes.append(
                    f"The table {name!r} is left out: its {count:,} groups are too many, or too "
                    "small. A longer `period=` gives fewer."
                )
            else:
                tables[name] = _by_group(counts, by, _evaluate(known, by, joiner, options))
        overall = _figures(counts, [], whole["auc"], whole["calibration"])
        run.warnings += whole.summary["warnings"]
        run.warnings += _unsettled(overall, tables["over_time"])
        if undated := tables["over_time"].filter(pl.col(PERIOD).is_null())["scored"].sum():
            run.notes.append(
                f"{undated:,} records have no date in {options.date!r}, and so no period."
            )
        chosen = options.pick("outcome", "date", "period", "confidence")
        chosen |= {"by": joiner.by, "key": key, "patient": whole.summary["options"]["patient"]}
        facts |= {name: overall[name].item() for name in ("scored", PENDING, "records", "cases")}
        facts |= {name: latest.summary[name] for name in ("synthetic",) if name in latest.summary}
        facts |= {"patients": whole.summary["patients"], "runs": [s.run.run for s in runs]}
        facts |= {"inputs": joiner.lookup.inputs["inputs"]}
        return run.finish({"overall": overall, **tables}, chosen, facts)


def _join(
    joiner: Joiner, runs: Sequence[StoredScores], key: str, run: Run
) -> tuple[Any, pl.DataFrame, dict[str, Any]]:
    """Return the records that have outcomes, the counts of all, and facts for the summary."""
    workers, work = (
        Workers(run.executor, run.settings.workers),
        functools.partial(joiner.join, run.drafts),
    )
    parts, models = [], collections.Counter[tuple[str, str | None]]()
    for scores, fresh in zip(runs, first_risks(runs, key), strict=True):
        for part in filter(lambda part: len(part.counts), workers.map(work, fresh)):
            parts.append(part)
            models[scores.score["name"], scores.score["model_digest"]] += int(
                part.counts["scored"].sum()
            )
    joiner.outcome.check({value for part in parts for value in part.values})
    matched, name = sum(part.matched for part in parts), joiner.lookup.name
    if not (known := [part.known for part in parts if part.known is not None]):
        raise InputError(
            f"Every outcome is still pending: the {matched:,} of {name} are blank."
            if matched
            else f"No {key!r} of {name} is among the scores. Check that both spell it alike."
        )
    counts = pl.concat(part.counts.cast({PERIOD: pl.String}) for part in parts)
    if could_be_ids(counts.group_by(GROUP).agg(pl.sum("scored"))["scored"].to_list()):
        raise InputError(f"`by={joiner.by!r}` could hold ids. Name a column such as the site.")
    if unscored := len(joiner.lookup) - matched:
        run.notes.append(f"{unscored:,} outcomes are of records that no kept run gave a risk.")
    given = [
        {"name": n, "model_digest": digest, "scored": size} for (n, digest), size in models.items()
    ]
    facts = {"scores": given, "outcomes_without_risk": unscored}
    if run.drafts:
        return [run.drafts / draft["file"] for draft in known], counts, facts
    frames = (pl.DataFrame(table).cast({PERIOD: pl.String}) for table in known)
    return pl.concat(frames, how="vertical_relaxed"), counts, facts


def _evaluate(known: Any, by: list[str], joiner: Joiner, options: MonitorOptions) -> Result:
    shared = options.pick("outcome", "confidence", "patient", "independent", "workers", "quiet")
    shared |= options.pick("scheduler", "executor")
    with warnings.catch_warnings():
        # The result raises them, once.
        warnings.simplefilter("ignore", ResultWarning)
        warnings.simplefilter("ignore", SetAsideWarning)
        asked = EvaluateOptions(known, scores=RISK, by=by, bootstrap=0, max_rejected=1, **shared)
        found = evaluation(asked, is_brief=True)
    if lost := found.summary["set_aside"]:
        raise InputError(
            f"{lost:,} records with an outcome have no {joiner.patient!r}. Fill it in."
        )
    return found


def _by_group(counts: pl.DataFrame, by: list[str], found: Result) -> pl.DataFrame:
    return _figures(counts, by, found["groups"], found["calibration_by_group"])


def _figures(counts: pl.DataFrame, by: list[str], areas: Any, calibration: Any) -> pl.DataFrame:
    """Put `evaluate`'s figures beside the counts. A group whose outcomes are all pending stays."""
    areas, calibration = pl.DataFrame(areas), pl.DataFrame(calibration)
    if "by_group" in areas.columns:  # `evaluate` has a column of that name too.
        areas = areas.with_columns(pl.col("by_group").alias(GROUP))
    reasons = (
        each.get_column("reason", default=pl.Series([None], dtype=pl.String))
        for each in (areas, calibration)
    )
    found = areas.select(*by, *(pl.col(old).alias(new) for old, new in AREAS.items()))
    found = found.hstack(calibration.select(CALIBRATION)).with_columns(reason=pl.coalesce(*reasons))
    found = found.select(
        *by, "records", "cases", "expected", pl.exclude(*by, "records", "cases", "expected")
    )
    sums = pl.sum("scored", PENDING, AWAITED)
    if not by:
        return counts.select(sums).hstack(found).drop("reason").with_columns(**DOUBTS)

    def keyed(frame: pl.DataFrame) -> pl.DataFrame:
        """Names match as levels do."""
        rows = (" ".join(level_key(name or "") for name in row) for row in frame[by].iter_rows())
        return frame.with_columns(key=pl.Series(rows, dtype=pl.String))

    counts = keyed(counts.group_by(by).agg(sums))
    counts = counts.group_by("key").agg(pl.col(by).str.strip_chars().replace("", None).min(), sums)
    table = counts.join(keyed(found).drop(by), "key", "left").drop("key").sort(by, nulls_last=True)
    reason = pl.when(pl.col("records").is_null()).then(pl.lit("all pending")).otherwise("reason")
    return table.with_columns(pl.col("records", "cases").fill_null(0), reason=reason, **DOUBTS)


def _rescored(log: list[dict[str, Any]], oldest: StoredScores) -> list[str]:
    """Say if runs that are no longer kept gave their risks in another way."""
    log = [night for night in log if night["status"] in ("published", "accepted")]
    ages = [night["run"] for night in log]
    upto = ages.index(oldest.run.run) + 1 if oldest.run.run in ages else 0
    if not any(
        change.startswith(RESCORING) for night in log[:upto] for change in night["changes"]
    ) and all(
        oldest.score["model_digest"] in (score["model_digest"] for score in night["scores"])
        for night in log[:upto]
    ):
        return []
    return [
        "The model, its scaling or the preparation had changed by "
        f"{oldest.summary['started'][:10]}, the date of the oldest run that is kept. So older "
        "records have the risks of a rescoring here, and not those that they were given. Keep a "
        "longer history when you score."
    ]


def _unsettled(overall: pl.DataFrame, periods: pl.DataFrame) -> list[str]:
    """Warn if figures rest on so few of their records' outcomes that they may be far off."""
    whole, begun = overall.row(0, named=True), periods.filter(pl.col("records") > 0)
    # A period that has not begun favours no outcome, but records with no date may be of any.
    undated = periods.filter(pl.col(PERIOD).is_null())[PENDING].sum()
    if not begun["provisional"].any() and undated <= MOST_PENDING * whole["scored"]:
        return []
    return [
        f"Calibration is provisional: {whole[PENDING]:,} of {whole['scored']:,} outcomes are "
        "pending. If cancers are confirmed sooner than their absence, the risks only seem too low. "
        f"Observed over expected is {whole['observed_over_expected'] or 0:.2f} among the known, "
        f"and would be {whole['least_observed_over_expected'] or 0:.2f} with no further cancer."
    ]
