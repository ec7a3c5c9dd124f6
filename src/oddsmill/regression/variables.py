"""The predictors as the first pass found them, and the features that they give."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.cells.levels import NOT_PRESENT, check_not_pooled, level_key
from oddsmill.errors import InputError, UsageError
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.model.basis import Basis
from oddsmill.model.terms import Factor
from oddsmill.regression.column_summaries import PERCENTILES, ColumnSummary
from oddsmill.regression.knots import FEWEST_KNOTS
from oddsmill.regression.predictor import Predictor
from oddsmill.regression.readers import MOST_LEVELS, Cells, NumberReader, too_many_levels
from oddsmill.risks.design import Categories, Encoding, Feature, Values, as_categories
from oddsmill.sources.finding import natural_order
from oddsmill.system.classes import dataclass

MOST_COEFFICIENTS = 1000
# A factor with more levels than this, most of them on one or two records, may hold ids.
FEW_LEVELS = 20
MOST_UNDECLARED_LEVELS = 50
# So may one whose levels all hold a long number, with fewer records each than this.
SERIAL_NUMBER, FEW_RECORDS = re.compile(r"[0-9]{5}|[a-z].?[0-9]{4}", re.IGNORECASE), 200
WIDEST = 1e100

# The variables of a term that enters a model whole: one, or two for an interaction.
Group = tuple[int, ...]


@dataclass
class Level:
    """The features of a categorical basis that share a coefficient, as `Basis.parts` names them."""

    name: str
    members: list[Any]
    records: int = 0
    cases: int = 0


@dataclass(frozen=True)
class Variable:
    """A predictor's basis, and how it is fitted.

    A categorical one has levels. In any other, each feature is fitted as (x - centre) / scale,
    which lies within about [-1, 1].
    """

    basis: Basis
    predictor: Predictor
    levels: list[Level] = field(default_factory=list)
    reference: int | None = None
    places: dict[str, int] = field(default_factory=dict)  # each spelling's level
    scalings: Sequence[tuple[float, float]] = ()  # each feature's centre and scale
    outline: Sequence[float] = ()  # a curve's numbers, all along it
    reader: int = 0  # the place of its column among the study's predictors
    percentiles: dict[int, float] = field(default_factory=dict)  # exact only for a curve
    preferred: Sequence[int] = ()  # the levels that come before the commonest as the reference
    bends: range = range(0)  # the features that a curve adds to its first, if that is straight

    @property
    def column(self) -> str:
        return self.basis.column

    @functools.cached_property
    def labels(self) -> list[str]:
        return [level.name for level in self.levels] or self.basis.labels()

    @property
    def reference_share(self) -> float:
        records = [level.records for level in self.levels]
        return 0 if self.reference is None else records[self.reference] / max(sum(records), 1)

    def reference_among(self, records: Sequence[int]) -> int:
        """Return the reference level, where each has so many records."""
        present = (place for place in self.preferred if records[place])
        return next(present, max(range(len(records)), key=records.__getitem__))

    def referenced(self) -> "Variable":
        records = [level.records for level in self.levels]
        return dataclasses.replace(self, reference=self.reference_among(records))

    def members(self, place: int) -> Sequence[Any]:
        """Return the parts of the basis that have the coefficient at this place."""
        return self.levels[place].members if self.levels else [self.basis.parts()[place]]

    def as_fitted(self, numbers: Sequence[float]) -> Floats:
        """Return each feature of some numbers, centred and scaled."""
        centres, scales = np.transpose(self.scalings)[..., None]
        return np.asarray((np.array(self.basis.encode(np.array(numbers))) - centres) / scales)

    def values(self, read: Any) -> Values:
        if isinstance(read, Cells):
            levels = [self.places.get(spelling, 0) for spelling in read.spellings]
            return Categories(read.codes, np.array(levels, np.int64)[read.places])
        encoded = self.basis.encode(read)
        return as_categories(encoded, len(self.levels)) if self.levels else encoded


def unmet_merges(variables: Sequence[Variable]) -> Iterator[str]:
    """Warn of each merged value that no record has, unless the levels are declared."""
    for variable in variables:
        if variable.predictor.levels is None:
            present = set(map(level_key, variable.places))
            for value in itertools.chain(*variable.predictor.merge.values()):
                if level_key(value) not in present:
                    yield f"No record has {value!r}, which is merged in {variable.column!r}."


def unmet_knots(variables: Sequence[Variable]) -> Iterator[str]:
    for variable in variables:
        if (asked := variable.predictor.knot_count) not in (0, knots := len(variable.labels) + 1):
            yield f"{variable.column!r} has few or tied values, so {knots} knots, not {asked}."


def describe_variables(summaries: Sequence[ColumnSummary], is_pool: bool = False) -> list[Variable]:
    """A pool that studies are drawn from is never fitted whole, so it may hold extreme numbers."""
    return [
        dataclasses.replace(_describe(one, is_pool), reader=at) for at, one in enumerate(summaries)
    ]


class Vocabulary:
    """Numbers the features of some groups. A reference level has none."""

    def __init__(self, variables: list[Variable], groups: Sequence[Group]) -> None:
        self.variables, self.features = variables, list[Feature]([()])
        self.of_group: dict[Group, Integers] = {}
        for group in dict.fromkeys(groups):
            parts = [
                [(v, at) for at in range(len(variables[v].labels)) if at != variables[v].reference]
                for v in group
            ]
            if math.prod(map(len, parts)) > MOST_COEFFICIENTS:
                raise self.too_many_coefficients()
            self.of_group[group] = len(self.features) + np.arange(math.prod(map(len, parts)))
            self.features += itertools.product(*parts)
            if len(self.features) > 4 * MOST_COEFFICIENTS:
                raise self.too_many_coefficients()
        counts = {number: len(v.levels) for number, v in enumerate(variables) if v.levels}
        self.scalings = {
            (n, at): s for n, v in enumerate(variables) for at, s in enumerate(v.scalings)
        }
        self.encoding = Encoding(self.features, counts, self.scalings)
        self.has_number = np.array(
            [any(v not in counts for v, _ in each) for each in self.features]
        )
        sizes = [1, *map(len, self.of_group.values())]
        # The same number for the levels of one term, which exclude each other. Otherwise 0.
        self.factor_of = np.repeat(np.arange(len(sizes)), sizes) * ~self.has_number

    @functools.cached_property
    def outlines(self) -> list[tuple[Integers, Floats]]:
        """The features of each curve, with their values all along it."""
        curves = (
            (n, v) for n, v in enumerate(self.variables) if v.outline and (n,) in self.of_group
        )
        return [(self.of_group[n,], curve.as_fitted(curve.outline)) for n, curve in curves]

    def of_groups(self, groups: Sequence[Group]) -> Integers:
        return np.concatenate([[0], *(self.of_group[group] for group in groups)])

    def spread(self, features: Integers, coefficients: Floats) -> Floats:
        """Return an effect for every feature, with 0 for all but these."""
        return np.bincount(features, coefficients, len(self.features))  # type: ignore[return-value]

    def group_name(self, group: Group) -> str:
        return ":".join(self.variables[variable].column for variable in group)

    def level_name(self, feature: Feature) -> str | None:
        return ":".join(filter(None, (self.variables[v].labels[at] for v, at in feature))) or None

    def describe(self, feature: Feature) -> str:
        """Name a feature in a message."""
        words = []
        for variable, at in ((self.variables[number], at) for number, at in feature):
            noun, label = "level" if variable.levels else "feature", variable.labels[at]
            words.append((f"{noun} {label!r} of " if label else "") + repr(variable.column))
        return " with ".join(words) or "the intercept"

    def too_many_coefficients(self) -> InputError:
        return InputError(
            f"A model may have {MOST_COEFFICIENTS:,} coefficients, and one here would have more. "
            "Merge levels, or leave out a predictor or an interaction."
        )


def _describe(summary: ColumnSummary, is_pool: bool) -> Variable:
    reader = summary.reader
    column, predictor = reader.column, reader.predictor
    if reader.labels:
        _check_not_ids(column, len(set(map(level_key, summary.records))))
        check_not_pooled(column, summary.records)
        return _factor(column, predictor, summary)
    _check_not_ids(column, math.inf)
    least, most = summary.spans.ends
    _check_size(column, max(-least, most), most - least)
    if isinstance(reader, NumberReader):
        summary.spans.check_for_codes(column, predictor.range)
    return describe_number(summary, is_pool)


def describe_number(summary: ColumnSummary, is_pool: bool = False) -> Variable:
    column, predictor, spans = summary.reader.column, summary.reader.predictor, summary.spans
    least, most = spans.ends
    if predictor.knot_count and len(summary.knots) < FEWEST_KNOTS:
        raise InputError(
            f"{column!r} has too few distinct values, or too many ties, to place {FEWEST_KNOTS} "
            f"knots. Take it as a slope or a factor, or give the knots with `spline=`."
        )
    basis, values = predictor.number_basis(column, summary.knots), spans.values
    basis = basis.learn(values if basis.missing is None else np.append(values, basis.missing))
    if basis.is_categorical:
        return _banded(basis, predictor, summary)
    if not (is_pool or predictor.transform):
        spans.check_for_extremes(column)
    mean = min(max(spans.mean, least), most)
    with np.errstate(all="ignore"):
        centres = np.array(basis.encode(np.array([mean])))
        scales = np.abs(basis.encode(values) - centres).max(axis=1)
    for scale in scales:
        _check_size(column, scale / 2, scale * 2)
    pairs = zip(centres.ravel().tolist(), scales.tolist(), strict=True)
    # Hinges hold a straight line only if no value lies below the first knot.
    is_bent = predictor.is_smooth or (predictor.hinges and predictor.hinges[0] <= least)
    return Variable(
        basis,
        predictor,
        scalings=[(centre, scale or 1) for centre, scale in pairs],
        outline=values.tolist() if len(scales) > 1 else (),
        percentiles=summary.percentiles or spans.near(PERCENTILES),
        bends=range(1, len(scales) if is_bent else 0),
    )


def _check_size(column: str, largest: float, spread: float) -> None:
    if not largest <= WIDEST or 0 < spread < 1 / WIDEST:
        raise InputError(
            f"The numbers in {column!r} are too large or too small. Change their unit."
        )


def _check_not_ids(column: str, values: float) -> None:
    """Two values under such a name are more likely kinds of patient, such as in and out."""
    if values > 2 and is_named_like_ids(column):
        raise UsageError(
            f"{column!r} is named like ids, which a model must not list. Leave it out. To allow "
            "for a patient's several records, give `patient=`."
        )


def _factor(column: str, predictor: Predictor, summary: ColumnSummary) -> Variable:
    # Declared levels come first. Of a level's other spellings, the one that sorts first names it.
    levels: dict[str, Level] = {}
    for spelling, key in predictor.declared.values():
        levels.setdefault(key, Level(predictor.declared[key][0], [])).members.append(spelling)
    declared = list(levels)
    keys = {spelling: predictor.level_of(spelling) or "" for spelling in sorted(summary.records)}
    for spelling, key in keys.items():
        level = levels.setdefault(key, Level(spelling, [spelling]))
        if spelling and level_key(spelling) not in map(level_key, level.members):
            level.members.append(spelling)  # a marker that stands for a blank
        level.records += summary.records[spelling]
        level.cases += summary.cases[spelling]
    order = declared + sorted(set(levels) - set(declared), key=natural_order)
    order = [key for key in order if levels[key].records]
    found = [levels[key] for key in order]
    records = sum(level.records for level in found)
    lonely = sum(level.records <= 2 for level in found)
    looks_like_ids = len(found) > FEW_LEVELS and 2 * lonely > records / 2
    if len(found) > MOST_LEVELS or (looks_like_ids and predictor.levels is None):
        raise too_many_levels(column)
    are_serial = len(found) > max(FEW_LEVELS, records / FEW_RECORDS)
    are_serial &= all(SERIAL_NUMBER.search(level.name) for level in found)
    if (are_serial or len(found) > MOST_UNDECLARED_LEVELS) and not predictor.is_factor:
        raise InputError(
            f"The column {column!r} has {len(found):,} levels, which the model file would list. If "
            "they are no patient ids, name it with `categorical=`."
        )
    wanted = predictor.level_of(predictor.reference or "") if predictor.reference else None
    if wanted and wanted not in order and predictor.levels is None:
        raise InputError(
            f"No usable record has {predictor.reference!r}, the reference of {column!r}."
        )
    choices = [wanted, predictor.level_of(""), level_key(NOT_PRESENT)]
    preferred = [order.index(key) for key in choices if key in order]
    places = {spelling: order.index(key) for spelling, key in keys.items()}
    members = [member for level in found for member in level.members]
    basis = Factor.declare(column, missing=predictor.missing).learn(members)
    return Variable(basis, predictor, found, places=places, preferred=preferred).referenced()


def _banded(basis: Basis, predictor: Predictor, summary: ColumnSummary) -> Variable:
    levels = [
        Level(name, [part], summary.records[str(at)], summary.cases[str(at)])
        for at, (name, part) in enumerate(zip(basis.labels(), basis.parts(), strict=True))
    ]
    preferred = []
    if predictor.reference is not None:
        try:
            value = float(predictor.reference)
        except ValueError:
            value = math.nan
        if (wanted := int(basis.encode(np.array([value]))[0])) < 0:
            raise InputError(
                f"The reference of {basis.column!r}, which is in bands, must be a number in its "
                "band."
            )
        preferred.append(wanted)
    places = {str(at): at for at in range(len(levels))}
    return Variable(basis, predictor, levels, places=places, preferred=preferred).referenced()
