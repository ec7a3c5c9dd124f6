"""Whether a predictor that declares nothing is a factor or a number."""

import functools
import re
from collections.abc import Mapping, Sequence

import polars as pl

from oddsmill.cells.inference import Evidence
from oddsmill.cells.levels import BLANK_MARKERS, DASHES, without_blanks
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError, UsageError
from oddsmill.regression.predictor import Predictor
from oddsmill.regression.readers import FactorReader, NumberReader, Reader
from oddsmill.sources.batch import Batch
from oddsmill.sources.source import Source

_QUALIFIER = (
    "(assess(ment)?|us|mri|value|asmt|acr|final|initial|overall|left|right|prior|radiologists?|reader"
    r"|mammo(graphy|gram)?|screen(ing)?|exam|cat(egory)?|code|score|class|[lrc]|\d|_)*"
)
ASSESSMENT = re.compile(f".*bi_?rads.*|(?=.*assess){_QUALIFIER}")
# Whether a column's type is numeric, in each source. None is for a source that has no types.
Numeric = set[bool | None]


def make_readers(engine: Engine, predictors: Sequence[tuple[str, Predictor]]) -> list[Reader]:
    """Go by each column's type. Where files have none or disagree, go by the values."""
    sources = engine.store.sources
    declared = {column for source in sources for column in source.categories}
    numeric = {column: _are_numeric(sources, column) for column, _ in predictors}
    unclear = {column: p for column, p in predictors if _needs_values(column, p, numeric[column])}
    evidence = _gather_evidence(engine, unclear)
    return [
        FactorReader(column, _with_dashes(predictor, evidence.get(column)))
        if _is_factor(column, predictor, numeric[column], column in declared, evidence.get(column))
        else NumberReader(column, predictor)
        for column, predictor in predictors
    ]


def _is_factor(
    column: str, predictor: Predictor, numeric: Numeric, declared: bool, evidence: Evidence | None
) -> bool:
    if predictor.is_factor or predictor.is_number:
        return predictor.is_factor
    if declared or evidence is None:
        are_categories, is_factor = declared and True in numeric, declared or numeric == {False}
    else:
        # An assessment with few values is a factor, since BI-RADS 0 does not rank below 1.
        are_categories = _is_assessment(column) and not evidence.has_many_numbers
        # Several spellings of yes would be several levels. As a number, they are all 1.
        is_flag = evidence.kind == "yes/no" and len(evidence.words) > 2 and numeric == {None}
        is_factor = are_categories or not (evidence.kind == "number" or is_flag)
        if evidence.kind == "text" and evidence.has_many_numbers and not predictor.range:
            raise InputError(
                f"The column {column!r} holds many numbers and some text. Name it with "
                "`continuous=`, which sets the text aside, or with `categorical=`."
            )
    if are_categories and predictor.range:
        raise UsageError(
            f"{column!r} holds categories, which have no range. Drop a value with `blank=`, or "
            "take the column as a number with `continuous=`."
        )
    return is_factor and not predictor.range


def _with_dashes(predictor: Predictor, evidence: Evidence | None) -> Predictor:
    """Return a factor for which a text file's dashes are blanks, unless they are levels."""
    if evidence is None or evidence.dash_is_level:
        return predictor
    dashes = sorted(evidence.markers & DASHES - {*predictor.declared, predictor.reference})
    return predictor.model_copy(update={"blank": (*(predictor.blank or ()), *dashes) or None})


def _needs_values(column: str, predictor: Predictor, numeric: Numeric) -> bool:
    if predictor.is_factor:
        return None in numeric and predictor.levels is None
    if predictor.is_number or numeric == {False}:
        return False
    return bool(numeric - {True}) or _is_assessment(column)


def _are_numeric(sources: Sequence[Source], column: str) -> Numeric:
    return {
        None if source.is_untyped and column in source.types else dtype.is_numeric()
        for source in sources
        if source.rows and (dtype := source.types.get(column, pl.String())) != pl.Null
    }


def _gather_evidence(engine: Engine, predictors: Mapping[str, Predictor]) -> dict[str, Evidence]:
    found = {column: Evidence(column) for column in predictors}
    look = Gather(functools.partial(_evidence_of, predictors), label=None)
    for part in engine.each(look) if predictors and engine.store.rows else ():
        for column, evidence in part.state[0].items():
            found[column].add(evidence)
    return found


def _evidence_of(predictors: Mapping[str, Predictor], batch: Batch) -> dict[str, Evidence]:
    found = {}
    for column, cells in batch.partition.read(list(predictors)).items():
        values = without_blanks(cells.unique().cast(pl.String), BLANK_MARKERS).drop_nulls()
        if predictors[column].blank:
            values = values.filter([not predictors[column].is_blank(text) for text in values])
        found[column] = Evidence.of(values)
    return found


def _is_assessment(column: str) -> bool:
    return len(column) < 50 and bool(ASSESSMENT.fullmatch(re.sub(r"\W", "_", column.casefold())))
