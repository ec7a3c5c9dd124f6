"""`oddsmill.explain`."""

import functools
import io
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from oddsmill.engine.account import Reason
from oddsmill.errors import InputError, UsageError
from oddsmill.explaining.record import descriptors, find_record
from oddsmill.explaining.record_scaling import ExplainedScore, Keywords, settle_scaling
from oddsmill.kernels.probabilities import flag_disagreements
from oddsmill.options.checks import check_distinct, load_model
from oddsmill.options.declaring import takes
from oddsmill.options.scoring import DISAGREEMENT_FLOOR, USUAL_OUTCOME, ExplainOptions
from oddsmill.options.shared import Prepares, Selects
from oddsmill.prepare.opening import open_records
from oddsmill.results import drawings
from oddsmill.results.result import Result
from oddsmill.scoring.verb import score
from oddsmill.sources.needs import Needs
from oddsmill.sources.places import as_places
from oddsmill.sources.text.options import TextOptions
from oddsmill.stats.estimates import critical_value
from oddsmill.system.extras import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RISKS = [kind + end for kind in ("risk", "scaled_risk") for end in ("", "_low", "_high")]
PLACES = ("cases", "controls", "cases_below", "controls_below")
RISK_ROWS: dict[str, Any] = {"score": pl.String} | dict.fromkeys([*RISKS, *PLACES], pl.Float64)
RISK_ROWS |= {"cases": pl.Int64, "controls": pl.Int64}
DESCRIPTORS = dict.fromkeys(("score", "column", "value", "reference"), pl.String)
RATIOS = dict.fromkeys(("odds_ratio", "low", "high"), pl.Float64)
PAIRS = {"score": pl.String, "against": pl.String, "odds_ratio": pl.Float64, "disagree": pl.Boolean}


class Explanation(Result):
    @functools.cached_property
    def figure(self) -> "Figure":
        """The record on the histograms of known cancers and benign findings."""
        require_extra("report", "A figure")
        from oddsmill.figures import drawing, wording
        from oddsmill.figures.histograms import draw_histograms

        if "histograms" not in self:
            raise UsageError(
                "The figure needs known outcomes. Give `outcome=COL`, and `known=RECORDS`."
            )
        bins, prevalence, strips = pl.DataFrame(self["histograms"]), self.summary["prevalence"], []
        for row in self["risks"].to_pylist():
            risk = row["scaled_risk" if prevalence else "risk"]
            title = wording.score_name(row["score"])
            title += f", at a prevalence of {wording.percent(prevalence)}" if prevalence else ""
            mark = risk, f"this record: {wording.percent(risk)}"
            strips.append((title, bins.filter(score=row["score"]), mark))
        with drawing.styled():
            return draw_histograms(strips, height=1.7)


@takes(ExplainOptions)
def explain(options: ExplainOptions) -> Explanation:
    """Show one record's risk under each model or outside classifier, and what lies behind it.

    Returns:
        A `Result` with `risks`, `descriptors`, `disagreements` and `histograms`, and a `figure`.

    Example:
        >>> terms = [{"column": "shape", "levels": {"round": 0, "irregular": 1}}]
        >>> model = oddsmill.Model(intercept=-1, terms=terms)
        >>> records = pl.DataFrame({"id": [7, 8], "shape": ["round", "irregular"]})
        >>> oddsmill.explain(records, model=model, where={"id": 8})["risks"]["risk"].to_pylist()
        [0.5]
    """
    records, figure = options.records, options.figure
    prevalence, confidence, scores = options.prevalence, options.confidence, _scores(options)
    if figure is not None:
        drawings.check_replaceable(figure)
    if as_places(records) is None and hasattr(records, "read_all"):
        records = options.records = records.read_all()
    terms = [term for explained in scores for term in explained.terms]
    store = open_records(
        options,
        Needs.of_terms(terms, kept=tuple(options.where), optional=(USUAL_OUTCOME,)),
        None,
        TextOptions.of_terms(terms),
    )
    record = find_record(store, options.where, options.workers)
    frame = pl.DataFrame(record.read(store.needs.required))
    labels = {"outcome": options.outcome or USUAL_OUTCOME, **options.pick("positive", "negative")}
    sweeping = {"prevalences": prevalence, **options.pick("workers", "quiet", *Prepares.declared)}
    reading = options.pick(*Selects.declared)
    if prevalence:
        scores = [
            settle_scaling(s, records, labels, scaling=options.scaling, **sweeping, **reading)
            for s in scores
        ]
    rows = [_risks(explained, frame, prevalence, confidence) for explained in scores]
    effects = [
        (explained.name, *row)
        for explained in scores
        if explained.model
        for row in descriptors(explained.model, record, critical_value(confidence))
    ]
    histograms, notes = [], list[str]()
    is_asked = options.gives("known", "outcome", "figure")
    if is_asked or all(USUAL_OUTCOME in source.types for source in store.sources):
        try:
            known = records if options.known is None else options.known
            sweeping |= reading if options.known is None else {}
            for row, explained in zip(rows, scores, strict=True):
                histograms.append(_place(row, explained, known, labels | sweeping, notes))
        except InputError:
            if is_asked:
                raise
            histograms = []
            notes.append("These records have no usable outcomes to place it among. See `known=`.")
    pairs = [_compare(*pair, options.disagreement) for pair in itertools.combinations(rows, 2)]
    frames = {
        "risks": pl.DataFrame(rows, RISK_ROWS),
        "descriptors": pl.DataFrame(effects, DESCRIPTORS | RATIOS, orient="row").fill_nan(None),
        "disagreements": pl.DataFrame(pairs, PAIRS, orient="row").fill_nan(None),
        **({"histograms": pl.concat(histograms)} if histograms else {}),
    }
    summary = {
        "verb": "explain",
        "prevalence": prevalence,
        "confidence": confidence,
        "notes": notes,
        "warnings": [],
    }
    found = Explanation({name: table.to_arrow() for name, table in frames.items()}, summary, {})
    if figure is not None:
        image, suffix = io.BytesIO(), figure.suffix.lower()
        found.figure.savefig(image, format=suffix[1:], dpi=200)
        drawings.write(figure, drawings.sealed(image.getvalue(), suffix), store.files)
    return found


def _place(
    row: dict[str, Any], explained: ExplainedScore, known: Any, keywords: Keywords, notes: list[str]
) -> pl.DataFrame:
    """Add to a score's row where it stands among the known records. Return their histograms."""
    swept = explained.sweep(known, **keywords, thresholds=_final(row), scaling="formula")
    [at] = swept["sweep"].to_pylist()
    places = at["tp"] + at["fn"], at["fp"] + at["tn"], 1 - at["tpf"], 1 - at["fpf"]
    row |= zip(PLACES, places, strict=True)
    if unused := swept.summary["set_aside"]:
        notes.append(f"{unused:,} known records have no outcome or no risk under {row['score']!r}.")
    return pl.DataFrame(swept["histograms"])


def _scores(options: ExplainOptions) -> list[ExplainedScore]:
    needs_training = bool(options.prevalence) and options.scaling != "mean"
    models = [load_model(model, needs_training) for model in options.model]
    check_distinct([*(model.name for model in models), *options.risk])
    built_in = zip(options.risk, itertools.cycle(options.from_prevalence or [None]), strict=False)
    columns = [ExplainedScore(column, None, prevalence) for column, prevalence in built_in]
    return [ExplainedScore(model.name, model) for model in models] + columns


def _risks(
    explained: ExplainedScore, frame: pl.DataFrame, prevalence: float | None, confidence: float
) -> dict[str, Any]:
    name, keywords = explained.name, explained.keywords("risk")
    if explained.model and explained.model.covariance:
        keywords |= {"intervals": True, "confidence": confidence}
    run = score(frame, **keywords, prevalence=prevalence, max_rejected=1, quiet=True, details=True)
    for reason in run.summary.reasons:
        cause = str(Reason(**reason)).removeprefix("1 ")
        raise InputError(f"The record has no risk under {name!r}: {cause}.")
    [row] = run.table.to_pylist()
    return {"score": name} | {column: row.get(column) for column in (*RISKS, *PLACES)}


def _final(row: dict[str, Any]) -> float:
    return float(row["risk"] if row["scaled_risk"] is None else row["scaled_risk"])


def _compare(first: dict[str, Any], second: dict[str, Any], least: float) -> tuple[Any, ...]:
    one, other = (np.array([_final(row)]) for row in (first, second))
    with np.errstate(all="ignore"):
        [ratio] = one * (1 - other) / (other * (1 - one))
    apart = flag_disagreements(one, other, float(least), DISAGREEMENT_FLOOR, np.empty(1, np.uint8))
    return first["score"], second["score"], float(ratio), bool(apart)
