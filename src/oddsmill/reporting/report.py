"""`oddsmill.report`."""

import html
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import field
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from oddsmill.engine.account import rows_at_fault
from oddsmill.errors import UsageError
from oddsmill.figures import drawing, wording
from oddsmill.model.model import Model
from oddsmill.options.declaring import takes
from oddsmill.options.results import ReportOptions
from oddsmill.reporting import (
    accuracy,
    monitoring,
    odds_ratios,
    practice,
    scores,
    simulated,
    thresholds,
    throughput,
)
from oddsmill.reporting.content import Section
from oddsmill.reporting.glossary import glossary
from oddsmill.reporting.provenance import (
    MODEL_FILE,
    have_same_patients,
    place_of,
    source_table,
    without_ids,
)
from oddsmill.results import drawings
from oddsmill.results.reading import read_result
from oddsmill.results.result import Result
from oddsmill.system.classes import dataclass
from oddsmill.version import __version__

# In the order of the page.
SECTIONS: dict[str, Callable[[Result, str], Section]] = {
    "sweep": thresholds.ThresholdSection,
    "evaluate": accuracy.AccuracySection,
    "monitor": monitoring.monitoring,
    "audit": practice.audit,
    "score": scores.scoring,
    "fit": odds_ratios.fitting,
    "match": practice.matching,
    "simulate sweep": simulated.simulation,
    "simulate registry": scores.store,
    "ingest": scores.store,
    "benchmark": throughput.throughput,
}
# These say how a model does on some records, so a reader must be told when the records change.
OF_A_MODEL = ("sweep", "evaluate", "score")
WITH_MODELS = ("fit", "score", MODEL_FILE)
MOST_NOTES = 12
PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("oddsmill.reporting", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
PAGES.filters["opening"] = wording.opening
PAGES.filters["between_braces"] = re.compile(r"\{(\w+)\}").split
PAGES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


@dataclass(frozen=True)
class Report:
    """The page, the sentences that open it, and its matplotlib `figures` by name.

    Example:
        >>> page = oddsmill.report(oddsmill.simulate_registry(100))
        >>> "synthetic" in page.html
        True
    """

    html: str = field(repr=False)
    headlines: list[str]
    figures: dict[str, Figure] = field(repr=False)

    def _repr_html_(self) -> str:
        style = "width:100%;height:80vh;border:0"
        return f'<iframe srcdoc="{html.escape(self.html)}" style="{style}"></iframe>'


@takes(ReportOptions)
def report(options: ReportOptions) -> Report:
    """Draw results as one HTML page, which needs no network and holds no record.

    Returns:
        A `Report`.

    Example:
        >>> swept = oddsmill.sweep(binormal=(1.5, 0.8), thresholds="0:0.2:21", prevalences=0.01)
        >>> page = oddsmill.report(swept, out="report.html", title="Screening")
        >>> "Screening" in page.html
        True
    """
    if options.out:
        drawings.check_replaceable(options.out)
    named = list(map(_named, options.results))
    with drawing.styled():
        sections = [*_sections(named, options.unit), *_model_sections(named)]
    figures = dict[str, Figure]()
    for number, section in enumerate(sections, 1):
        for chart in [*section.charts, *(section.control.charts if section.control else ())]:
            name = f"{chart.name}_{number}" if chart.name in figures else chart.name
            figures[name] = chart.figure
    topics = _topics(sections)
    headlines = [line for _, lines in topics for line in lines]
    sections = [section for section in sections if not section.is_empty]
    labels = dict.fromkeys(filter(None, (result.summary.get("synthetic") for _, result in named)))
    salts = map(str, itertools.count())
    page = PAGES.get_template("page.html").render(
        title=options.title,
        headlines=topics,
        caveats=list(_caveats([result for _, result in named])),
        glossary=glossary(headlines, sections, options.unit),
        sections=sections,
        synthetic=[a for a in labels if not any(a in b and a != b for b in labels)],
        sources=source_table(named),
        version=__version__,
        svg=lambda figure: drawing.to_svg(figure, next(salts)),
    )
    content = drawings.sealed(page.encode(), ".html")
    if options.out:
        drawings.write(options.out, content)
    return Report(content.decode(), headlines, figures)


def _sections(named: list[tuple[str, Result]], unit: str) -> Iterator[Section]:
    verbs, noted = [result.summary["verb"] for _, result in named], set[str]()
    results, first = [result for _, result in named], None
    for verb, (name, result) in itertools.product(SECTIONS, named):
        if result.summary["verb"] != verb:
            continue
        if verb == "sweep":
            section: Section = thresholds.ThresholdSection(result, unit, beside=results)
        else:
            section = SECTIONS[verb](result, unit)
        if verb == "evaluate" and "sweep" in verbs:
            # Two thresholds in the opening lines would confuse, and the sweep's is chosen.
            del section.headlines[0]
        if verb in OF_A_MODEL and section.headlines:
            first = first or result
            if not have_same_patients(first, result):
                place = place_of(result.summary)
                other = f"In other records{place and f' ({place})'}, such as another clinic's:"
                section.headlines[0] = f"{other} {section.headlines[0]}"
        if verbs.count(verb) > 1:
            for part in (section, *section.sequels):
                part.title += f": {wording.name(name)}"
            section.headlines = [f"{wording.name(name)}: {line}" for line in section.headlines]
        notes = [wording.name(note, 400) for note in [*_notes(result), *section.notes][:MOST_NOTES]]
        section.notes = [note for note in notes if note not in noted]
        noted.update(section.notes)
        yield from (section, *section.sequels)


def _topics(sections: list[Section]) -> list[tuple[str, list[str]]]:
    """Return the opening lines by section. With no headline, each gives up its first paragraph."""
    topics = [(s.title, list(map(wording.opening, s.headlines))) for s in sections if s.headlines]
    return topics or [(s.title, [s.paragraphs.pop(0)]) for s in sections if s.paragraphs]


def _model_sections(named: list[tuple[str, Result]]) -> Iterator[Section]:
    """Draw, once each, the models that were given or used and that no fit has drawn."""
    results = [result for _, result in named if result.summary["verb"] in WITH_MODELS]
    drawn = {m.digest for r in results if "coefficients" in r for m in r.models.values()}
    models = {m.digest: m for result in results for m in result.models.values()}
    return (odds_ratios.of_model(m) for digest, m in models.items() if digest not in drawn)


def _named(given: Any) -> tuple[str, Result]:
    if isinstance(given, Model):
        return given.name, Result({}, {"verb": MODEL_FILE, "options": {}}, {given.name: given})
    if isinstance(given, Result) and given.summary["verb"] in SECTIONS:
        return given.summary["verb"], given
    folder = getattr(given, "out", given)
    if not isinstance(folder, str | os.PathLike):
        raise UsageError(
            "A report is drawn from result folders, Results or models. Give score an out=."
        )
    path = Path(folder)
    if path.suffix.lower() == ".json" and not path.is_dir():
        return without_ids(path.name), _named(Model.load(path))[1]
    return without_ids(path.resolve().name), read_result(path, lazy=("heldout", "rejected"))


def _caveats(results: list[Result]) -> Iterator[str]:
    """Say where the opening sentences would invite a comparison that does not hold."""
    verbs = {result.summary["verb"] for result in results}
    if "audit" in verbs and verbs & {"sweep", "evaluate"}:
        yield (
            "The practice's figures count exams of one type, and the others count records, so "
            "the two do not compare directly."
        )
    runs = [result.summary for result in results]
    assessments = {run["options"].get("birads") for run in runs if run["verb"] == "evaluate"}
    fits = (result.models.items() for result in results if result.summary["verb"] == "fit")
    names = [
        wording.score_name(name)
        for name, model in itertools.chain(*fits)
        if any(term.column in assessments for term in model.terms)
    ]
    if names:
        yield f"The radiologists' own category is an input to {' and '.join(names)}."


def _notes(result: Result) -> Iterator[str]:
    """Yield what a reader must know before trusting any kind of section."""
    summary = result.summary
    for warning in summary.get("warnings", ()):
        # What follows the finding in backticked terms is advice for whoever ran the verb.
        finding, *rest = re.split(r"(?<=\.) (?=[A-Z`])", warning)
        yield wording.sentences(finding, *(sentence for sentence in rest if "`" not in sentence))
    if set_aside := rows_at_fault(summary):
        yield f"{set_aside:,} of {summary['rows']:,} rows could not be used, and were set aside."
    if left_out := summary.get("left_out", {}).get("ambiguous"):
        yield (
            f"{left_out:,} ambiguous findings were left out unreviewed. Many are cancers, so "
            "risks run low."
        )
