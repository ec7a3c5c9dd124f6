"""Print what `score` did."""

import shlex
from collections.abc import Iterator
from typing import Any

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import facts_of, warn_of_set_aside
from oddsmill.engine.account import rows_at_fault
from oddsmill.figures.wording import plural
from oddsmill.results.result import Facts, Result

SHOWN_SITES = 12
SHOWN_ALERTS = 20


def show(run: Result, output: Output) -> int:
    summary = run.summary

    def facts() -> dict[str, Any]:
        levels = [] if run.levels is None else run.levels.to_pylist()
        return facts_of(run, output) | {"out": str(output.path), "levels": levels}

    output.summarise(facts, lambda: _describe(summary, output))
    drifting = {change.kind for change in summary.drift}
    for alert in summary.alerts[:SHOWN_ALERTS]:
        output.tell("Drift" if alert.kind in drifting else "Alert", alert.message)
    if more := summary.alerts[SHOWN_ALERTS:]:
        output.tell("Alert", f"{len(more):,} more are left out here. --json lists them all.")
    warn_of_set_aside(run, output, "got no risk")
    for note in summary.notes:
        output.tell("Note", note)
    if summary.held:
        folder = shlex.quote(str(output.path))
        stands = "the earlier result stands" if summary.previous else "there is no result yet"
        accept = f"oddsmill accept {folder} --run {summary.run}"
        output.tell("Held", f"Nothing was published, and {stands}. If all is right: {accept}")
    return 4 if summary.held else 3 if rows_at_fault(summary) else 0


def _describe(summary: Facts, output: Output) -> None:
    lines = [("Rows", f"{summary.rows:,}"), ("Set aside", f"{summary.set_aside:,}")]
    lines += [("  as superseded", f"{summary.superseded:,}")] if summary.get("superseded") else []
    lines += [("Filtered out", f"{summary.filtered:,}")] if summary.filtered else []
    work = summary.work
    if work and (work.new_files < work.files or work.gone_files or work.resumed_rows):
        lines += _work_lines(work)
    for score in summary.scores:
        block = list(_score_lines(score, summary.scored))
        if len(summary.scores) > 1:
            block = [(score.name, ""), *((f"  {label}", text) for label, text in block)]
        lines += block
    if summary.disagreements is not None:
        lines.append(("Disagreements", f"{summary.disagreements:,}"))
    if summary.get("challenger"):
        lines += _challenger_lines(summary.challenger)
    speed = f"{summary.rows_per_second:,.0f} rows per second ({summary.seconds:.2f} s)"
    for label, text in [
        *lines,
        ("Speed", speed),
        ("Held in" if summary.held else "Result", str(output.path)),
    ]:
        print(f"{label:<19} {text}".rstrip())


def _work_lines(work: Facts) -> list[tuple[str, str]]:
    files = f"{work.new_files:,} new, {work.changed_files:,} changed, {work.gone_files:,} gone"
    rows = f"{plural(work.scored_rows, 'row')} of {plural(work.scored_files, 'file')}; "
    rows += f"{work.reused_rows:,} reused"
    resumed = f", {work.resumed_rows:,} resumed" * bool(work.resumed_rows)
    return [("Files", f"{work.files:,}: {files}"), ("Scored now", rows + resumed)]


def _score_lines(score: Facts, scored: int) -> Iterator[tuple[str, str]]:
    if score.flagged is not None:
        share = score.flagged / max(scored, 1)
        yield "Flagged", f"{score.flagged:,} ({share:.2%}) at threshold {score.threshold:.6g}"
    yield "Mean risk", _risk(score.mean_risk)
    if score.prevalence is not None:
        yield "Mean scaled risk", _beside(score.mean_scaled_risk, score.prevalence)
    sites = [site for site in score.sites if site.scored]
    # The widest gaps come first, since not every site is shown.
    sites.sort(key=lambda site: -round(abs((site.mean_scaled_risk or 0) / site.prevalence - 1), 9))
    for site in sites[:SHOWN_SITES]:
        yield f"  at {site.site!r}", _beside(site.mean_scaled_risk, site.prevalence)
    if len(sites) > SHOWN_SITES:
        yield "", f"and {len(sites) - SHOWN_SITES:,} more sites in _run.json"


def _challenger_lines(own: Facts) -> Iterator[tuple[str, str]]:
    yield "Challenger", f"{own.name}: {own.scored:,} scored, mean risk {_risk(own.mean_risk)}"
    if own.flagged is not None:
        changes = f"{own.flags_gained:,} would gain a flag, {own.flags_lost:,} would lose theirs"
        unscored = f", {own.flags_unscored:,} flagged have no risk" * bool(own.flags_unscored)
        yield "  Flagged", f"{own.flagged:,}: {changes}{unscored}"


def _beside(mean: float | None, prevalence: float) -> str:
    return f"{_risk(mean)} (prevalence asked for: {prevalence:.4g})"


def _risk(value: float | None) -> str:
    return "none" if value is None else f"{value:.4g}"
