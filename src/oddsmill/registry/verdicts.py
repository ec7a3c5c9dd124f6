"""Whether a practice and its readers perform acceptably, and who differs from the others."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.registry.measures import DETECTED, EFFECTIVE, PER_1000, RECALLS
from oddsmill.stats import funnel

SOURCE = "Miglioretti and others 2015, PMC4369798"
Span = tuple[float, float]
ANY, EVERY = (0, 1), (0, 1000)
# For each set of criteria, its measures. Performance is acceptable if it meets any one row.
# The paper's whole percentages leave a gap from 79% to 80%, which is closed here.
ACCEPTABLE: dict[str, tuple[tuple[str, ...], list[tuple[Span, ...]]]] = {
    "detection": (
        (DETECTED, RECALLS, "ppv1"),
        [
            ((6, 1000), (0.03, 0.20), ANY),
            ((4, 6), (0.03, 0.15), (0.03, 1)),
            ((2.5, 4), (0.05, 0.12), (0.03, 0.08)),
        ],
    ),
    "accuracy": (
        ("sensitivity", "specificity"),
        [((0.80, 1), (0.85, 1)), ((0.75, 0.80), (0.88, 0.97))],
    ),
}
JUDGED = [measure for measures, _ in ACCEPTABLE.values() for measure in measures]
COMPARED = (RECALLS, DETECTED)
VERDICTS = {
    **dict.fromkeys(("by", "group", "criteria", "verdict"), pl.String),
    "estimate_inside": pl.Boolean,
    **dict.fromkeys(("too_low", "too_high"), pl.String),
}
FUNNEL = {
    **dict.fromkeys(("by", "group", "exam_type", "definition", "measure"), pl.String),
    **dict.fromkeys(("value", "effective_exams", "usual", "low", "high", "tail"), pl.Float64),
    "outlier": pl.String,
}


def range_table() -> pl.DataFrame:
    rows = [
        (criteria, number, measure, *map(float, span))
        for criteria, (measures, ranges) in ACCEPTABLE.items()
        for number, spans in enumerate(ranges, 1)
        for measure, span in zip(measures, spans, strict=True)
    ]
    return pl.DataFrame(rows, ["criteria", "range", "measure", "low", "high"], orient="row")


def verdict_table(screens: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """Judge rows of `Measurer.table`. All verdicts on one column's groups hold together."""
    rows = []
    judged = screens.filter(pl.col("measure").is_in(JUDGED))
    for (by,), own in judged.group_by("by", maintain_order=True):
        tail = funnel.tail_for(confidence, own["group"].n_unique() * len(JUDGED))
        share, count, scale = _shares(own)
        low, high = (scale * end for end in funnel.exact_interval(share, count, tail))
        found: dict[str | None, dict[str, Any]] = {}
        for group, measure, *figures in zip(
            own["group"], own["measure"], own["value"], low, high, strict=True
        ):
            found.setdefault(group, {})[measure] = figures
        for (group, known), criteria in itertools.product(found.items(), ACCEPTABLE):
            if known.keys() & ACCEPTABLE[criteria][0]:
                rows.append((by, group, criteria, *_judge(criteria, known)))
    return pl.DataFrame(rows, VERDICTS, orient="row")


def _judge(criteria: str, known: Mapping[str, Any]) -> tuple[Any, ...]:
    """Inside means that all which the intervals allow is acceptable, and outside that none is."""
    measures, ranges = ACCEPTABLE[criteria]
    # The rows of `ranges` that are still met: by the figures, and by each choice in the intervals.
    met = frozenset(range(len(ranges)))
    choices, is_known, beyond = {met}, True, {"low": list[str](), "high": list[str]()}
    for measure, spans in zip(measures, zip(*ranges, strict=True), strict=True):
        # A measure that is withheld could be anything.
        value, low, high = known.get(measure, (math.nan, *(EVERY if measure in PER_1000 else ANY)))
        ends = sorted(itertools.chain(*spans))
        # Nothing changes between the ends of ranges, so one point between each two stands for all.
        cuts = sorted({low, high, *(end for end in ends if low < end < high)})
        cells = {_holding(spans, (a + b) / 2) for a, b in itertools.pairwise(cuts)}
        choices = {rows & cell for rows in choices for cell in cells}
        met, is_known = met & _holding(spans, value), is_known and not math.isnan(value)
        if high < ends[0] or low > ends[-1]:
            beyond["low" if high < ends[0] else "high"].append(measure)
    verdict = "inside" if all(choices) else "uncertain" if any(choices) else "outside"
    is_inside = bool(met) if is_known else None
    return verdict, is_inside, *(", ".join(names) or None for names in beyond.values())


def _holding(spans: Sequence[Span], value: float) -> frozenset[int]:
    return frozenset(row for row, (low, high) in enumerate(spans) if low <= value <= high)


def funnel_table(figures: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """Compare each group with the others of its column. `figures` also has a `definition`."""
    compared = figures.filter(pl.col("by").is_not_null(), pl.col("measure").is_in(COMPARED))
    parts = [pl.DataFrame(schema=FUNNEL)]
    for (by, *_), own in compared.group_by("by", "exam_type", "measure", maintain_order=True):
        tail = funnel.tail_for(confidence, compared.filter(by=by).height)
        share, count, scale = _shares(own)
        usual = funnel.usual_share(share, count, tail)
        low, high = (scale * limit for limit in funnel.limits(usual, count, tail))
        own = own.with_columns(
            effective_exams=count, usual=scale * usual, low=low, high=high, tail=tail
        )
        value = pl.col("value")
        above = pl.when(value > pl.col("high")).then(pl.lit("high"))
        side = above.when(value < pl.col("low")).then(pl.lit("low"))
        parts.append(own.with_columns(outlier=side).select(list(FUNNEL)))
    return pl.concat(parts)


def _shares(rows: pl.DataFrame) -> tuple[Any, Any, Any]:
    """Return the shares, their effective counts, and what each is multiplied by in a table."""
    share = (rows["numerator"] / rows["denominator"]).fill_nan(0).to_numpy()
    return share, rows[EFFECTIVE].to_numpy(), np.where(rows["measure"].is_in(PER_1000), 1000, 1)
