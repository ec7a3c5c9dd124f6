"""How one column becomes features. A term is a basis and a coefficient for each feature.

A new kind of term is one subclass of `NumberBasis`. Defining it is enough for model files and
specifications to accept it, and every verb asks it through the methods here.
"""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oddsmill.cells.levels import LOOSE_MARKERS, level_key
from oddsmill.model.ranges import Ends, Range, limits, widened
from oddsmill.model.schema import BeforeValidator, Field, Frozen, Number, model_validator
from oddsmill.system.imports import pl

Doubles = NDArray[np.float64]
# Every kind of term, by the key that marks it in a model file.
KINDS: dict[str, type[Basis]] = {}


class Shape(NamedTuple):
    """A slope, an effect for each band between the cuts, or a transform followed by pieces."""

    slope: float = 0.0
    cuts: Sequence[float] = ()
    effects: Sequence[float] = ()
    curve: Sequence[float] = ()


class Basis(Frozen):
    """The fields of a subclass are the keys of its term in a model file.

    `values` are those of rows, or of a column's dictionary. They are float64, with NaN for a blank.
    If the basis `reads_levels` they are text, with '' for a blank and None for what is no level.
    """

    key: ClassVar[str]  # marks the kind in a model file
    kind: ClassVar[str | None] = None  # asks for it in a specification
    reads_levels: ClassVar[bool] = False
    # Each value has one feature that is 1, so `encode` gives only that feature's place.
    is_categorical: ClassVar[bool] = False

    column: str = Field(min_length=1)

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "key" in vars(cls):
            KINDS[cls.key] = cls

    @classmethod
    def declare(cls, column: str, **keys: Any) -> Self:
        """Return a basis without coefficients, from keys that are already checked."""
        return cls.model_construct(column=column, **keys)

    @abc.abstractmethod
    def learn(self, values: Any) -> Self:
        """Settle what the declaration left open, from distinct training values."""

    @abc.abstractmethod
    def labels(self) -> list[str]:
        """Name each feature. A lone one may be ''."""

    @abc.abstractmethod
    def encode(self, values: Any) -> Any:
        """Return an array for each feature; or if categorical, each value's place, -1 for none."""

    @property
    @abc.abstractmethod
    def coefficients(self) -> Sequence[float]:
        """One for each feature."""

    @abc.abstractmethod
    def with_coefficients(self, coefficients: Sequence[float]) -> Self:
        """Return the term of this basis that has these coefficients."""

    def replace(self, **keys: Any) -> Self:
        """Return a checked term in which these keys differ."""
        return self.model_validate(dict(self) | keys)

    def parts(self) -> Sequence[str | int | None]:
        """Return what interactions and the covariance call each feature."""
        return [label or None for label in self.labels()]

    @property
    def blank_label(self) -> str | None:
        """The feature that a blank means, if a blank is scored."""
        return None

    @functools.cached_property
    def marker_levels(self) -> frozenset[str]:
        """The keys of those labels, such as NA, that could be taken for blanks."""
        return LOOSE_MARKERS.intersection(map(level_key, self.labels()))

    @property
    def reference(self) -> str | None:
        """The first value that has no effect."""
        if not self.is_categorical:
            with np.errstate(all="ignore"):
                return "0" if self.weigh(self.encode(np.zeros(1)))[0] == 0 else None
        pairs = zip(self.labels(), self.coefficients, strict=True)
        return next((label for label, effect in pairs if effect == 0), None)

    def weigh(self, encoded: Any) -> Doubles:
        """Return the effect of each encoded value."""
        if self.is_categorical:
            return np.asarray(np.array([*self.coefficients, math.nan])[encoded])
        pairs = zip(self.coefficients, encoded, strict=True)
        return np.asarray(sum(coefficient * feature for coefficient, feature in pairs))

    def effects_of(self, values: Any) -> Doubles:
        """Return each value's effect, or NaN where the term does not take it."""
        return self.weigh(self.encode(values))

    @abc.abstractmethod
    def effect_query(self, values: pl.Series) -> pl.Expr:
        """Return the effect as Polars alone would find it, in a column that holds these values.

        It is NaN or null where the term takes no value. The benchmarks time it as a rival.
        """

    def look_up_query(self, values: pl.Series, table: pl.Series) -> pl.Expr:
        """If categorical, pick the entry at each value's place. The last is for no place."""
        picked = self.with_coefficients(table[:-1].to_list()).effect_query(values)
        return picked.cast(table.dtype, strict=False)

    def as_stored(self, precision: str | None) -> Self:
        """Return the basis for a column of narrow floats, such as 'float32'."""
        return self


class NumberBasis(Basis):
    """A basis of a column of numbers.

    `blanks` are numbers, such as 99, that stand for a blank. A blank is scored as `missing`.
    """

    range: Range | None = None
    blanks: Annotated[tuple[Number, ...], Field(min_length=1, max_length=100)] | None = None
    missing: Number | None = None

    @model_validator(mode="after")
    def _check_missing(self) -> Self:
        low, high = self.limits
        if self.missing is not None and not low <= self.missing <= high:
            raise ValueError(f"'missing' is {self.missing:.15g}, which the term does not take")
        return self

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest number that is scored. A kind with a domain narrows them."""
        return limits(self.range)

    @property
    def breaks(self) -> Sequence[float]:
        """The numbers at which the effect jumps or bends."""
        return ()

    @property
    def baselines(self) -> Sequence[float]:
        """Numbers that an odds ratio could be against, the best first. With none, it is 0."""
        return ()

    @property
    def shape(self) -> Shape | None:
        """The effect in a form that kernels add straight from the pages. NumPy adds any other."""
        return None

    def learn(self, values: Doubles) -> Self:
        return self.within(self.range or widened(values.min(), values.max()), self.blanks or ())

    def within(self, ends: Ends, blanks: Iterable[float]) -> Self:
        """Return the basis with this range, and with those blanks that the range would let in."""
        low, high = limits(ends if self.missing is None else None)
        inside = tuple(number for number in blanks if low <= number <= high)
        return self.model_copy(update={"range": ends, "blanks": inside or None})

    def is_blank(self, values: Doubles) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(values) | np.isin(values, self.blanks or ()))

    def filled(self, values: Doubles) -> Doubles:
        if self.missing is None:
            return values
        return np.where(self.is_blank(values), self.missing, values)

    def takes(self, values: Doubles) -> NDArray[np.bool_]:
        low, high = self.limits
        inside = (low <= values) & (values <= high)
        if self.missing is not None:
            return inside | self.is_blank(values)
        return inside & ~np.isin(values, self.blanks) if self.blanks else inside

    def effects_of(self, values: Doubles) -> Doubles:
        with np.errstate(all="ignore"):
            return np.where(self.takes(values), super().effects_of(values), math.nan)

    def effect_query(self, values: pl.Series) -> pl.Expr:
        def effects(numbers: pl.Series) -> pl.Series:
            return pl.Series(self.effects_of(numbers.to_numpy()))

        return self.number_query(values).map_batches(effects, pl.Float64, is_elementwise=True)

    def number_query(self, values: pl.Series) -> pl.Expr:
        """Return the numbers that the term takes. A test that all `values` pass is left out."""
        number = pl.col(self.column).cast(pl.Float64, strict=False)
        held = values.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        is_blank = number.is_in(self.blanks or ())
        if self.missing is not None:
            if self.is_blank(held).any():
                number = pl.when(number.is_not_nan(), ~is_blank).then(number)
            number, is_blank = number.fill_null(self.missing), pl.lit(False)
        if self.takes(held).all():
            return number
        return pl.when(number.is_between(*self.limits), ~is_blank).then(number)

    def as_stored(self, precision: str | None) -> Self:
        if precision is None:
            return self
        # The edge of a domain is rounded too: log(x - 0.1) must not take the float32 for 0.1.
        ends = round_as_stored(self.limits, precision)
        blanks = self.blanks and round_as_stored(self.blanks, precision)
        return self.model_copy(update={"range": ends, "blanks": blanks})


def of_numbers(terms: Iterable[Basis]) -> list[NumberBasis]:
    return [term for term in terms if isinstance(term, NumberBasis)]


@functools.lru_cache(maxsize=1 << 10)
def round_as_stored(numbers: tuple[float, ...], precision: str) -> tuple[float, ...]:
    """Round as the column was: 0.7 as a float32 is below 0.7 as a float64, yet on that cut."""
    wide = np.array(numbers, np.float64)
    with np.errstate(over="ignore"):
        narrow = wide.astype(precision)
        typed = narrow.astype(str).astype(np.float64)
        # "Over 50" is written as the float64 after 50, and must not be rounded back to it.
        for side in (-math.inf, math.inf):
            beside = np.nextafter(wide, -side)
            is_open = ((beside == typed) | (beside == narrow)) & np.isfinite(beside)
            narrow = np.where(is_open, np.nextafter(narrow, narrow.dtype.type(side)), narrow)
    return tuple(np.where(np.isfinite(narrow), narrow, wide).tolist())


def _of_its_kind(term: Any) -> Basis:
    if isinstance(term, Basis):
        return term
    for key, kind in KINDS.items():
        if isinstance(term, dict) and key in term:
            return kind.model_validate(term)
    *others, last = map(repr, KINDS)
    raise ValueError(f"it needs one of the keys {', '.join(others)} or {last}")


# A basis that has its coefficients.
Term = Annotated[Basis, BeforeValidator(_of_its_kind)]
