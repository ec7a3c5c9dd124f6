"""The kinds of term that have an effect for each level or band."""

from __future__ import annotations

import array
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oddsmill.cells.levels import ABSENT, PRESENT, level_key
from oddsmill.kernels.term_sums import find_bands
from oddsmill.model.basis import Basis, Doubles, NumberBasis, Shape, round_as_stored
from oddsmill.model.schema import Field, Number, model_validator
from oddsmill.system.imports import pl

MOST_LEVELS, MOST_CUTS = 1_000_000, 10_000


class _FixedLevels(dict[str, float]):
    """Scoring remembers a term's effects, so a change would reach its file but not its risks."""

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A term's levels cannot be changed. Make another model.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Factor(Basis):
    """An effect for each level. `missing` names the level that a blank means."""

    model_config = {"coerce_numbers_to_str": True}  # noqa: RUF012
    key = "levels"
    kind = "factor"
    reads_levels = is_categorical = True

    levels: dict[str, Number] = Field(min_length=1, max_length=MOST_LEVELS)
    missing: str | None = None

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        seen: dict[str, str] = {}
        for level in self.levels:
            key = level_key(level)
            if not key:
                raise ValueError("a level is blank; name it, and give that name as 'missing'")
            if seen.setdefault(key, level) != level:
                raise ValueError(
                    f"the levels {seen[key]!r} and {level!r} match the same values; keep one"
                )
        if self.missing is not None and level_key(self.missing) not in seen:
            raise ValueError(f"'missing' is {self.missing!r}, which is not one of the levels")
        vars(self)["levels"] = _FixedLevels(self.levels)
        return self

    def learn(self, values: Sequence[str]) -> Self:
        is_met = level_key(self.missing or "") in map(level_key, values)
        levels = dict.fromkeys(values, 0.0)
        return self.declare(self.column, levels=levels, missing=self.missing if is_met else None)

    def labels(self) -> list[str]:
        return list(self.levels)

    def encode(self, values: Sequence[str | None]) -> NDArray[np.int32]:
        exact = map(self._places.get, values, itertools.repeat(-1))
        places = np.fromiter(exact, np.int32, len(values))
        for at in (places < 0).nonzero()[0].tolist():
            places[at] = self._place(values[at])
        return places

    @property
    def coefficients(self) -> list[float]:
        return list(self.levels.values())

    def with_coefficients(self, coefficients: Sequence[float]) -> Self:
        return self.replace(levels=dict(zip(self.levels, coefficients, strict=True)))

    @property
    def blank_label(self) -> str | None:
        return None if self.missing is None else self.labels()[self._places[""]]

    def weigh(self, encoded: Any) -> Doubles:
        # The work follows the values, which can be far fewer than the levels.
        return np.asarray(np.frombuffer(self._effects)[encoded])

    def effect_query(self, values: pl.Series) -> pl.Expr:
        return self.look_up_query(values, pl.Series(self._effects.tolist()))

    def look_up_query(self, values: pl.Series, table: pl.Series) -> pl.Expr:
        column, seen = pl.col(self.column), values.unique()
        entries = table.gather(self.encode(seen.cast(pl.String).fill_null("").to_list()))
        codes = seen.to_physical()
        if not (codes.dtype.is_integer() and codes.cast(float).is_between(0, MOST_LEVELS).all()):
            return column.replace_strict(seen, entries)
        # Enums, categories and small integers are places in a table, whose last is for a null.
        last = max(codes.drop_nulls(), default=0) + 1
        by_code = table.clear(last + 1).fill_null(table[-1])
        by_code.scatter(codes.cast(pl.Int64).fill_null(last), entries)
        places = column.to_physical()
        return pl.lit(by_code).gather(places.fill_null(last) if codes.has_nulls() else places)

    def _place(self, text: str | None) -> int:
        return -1 if text is None else self._places.get(level_key(text), -1)

    @functools.cached_property
    def _effects(self) -> Any:
        # Not NumPy's, which would make comparing two terms an error.
        return array.array("d", [*self.coefficients, math.nan])

    @functools.cached_property
    def _places(self) -> dict[Any, int]:
        places = {level_key(level): place for place, level in enumerate(self.levels)}
        blank = -1 if self.missing is None else places[level_key(self.missing)]
        spellings = {level: place for place, level in enumerate(self.levels)}
        # Where the levels are just a yes and a no, any spelling of those will do.
        sides = [(words, words & places.keys()) for words in (PRESENT, ABSENT)]
        if places.keys() <= PRESENT | ABSENT and all(len(met) == 1 for _, met in sides):
            spellings |= {word: places[min(met)] for words, met in sides for word in words}
        return {**spellings, **places, "": blank}


class Bands(NumberBasis):
    """An effect for each band of a number. A value on a cut is in the band above."""

    key = "cuts"
    is_categorical = True

    cuts: tuple[Number, ...] = Field(min_length=1, max_length=MOST_CUTS)
    effects: tuple[Number, ...]

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if any(low >= high for low, high in itertools.pairwise(self.cuts)):
            raise ValueError("'cuts' must rise from first to last")
        if len(self.effects) != len(self.cuts) + 1:
            raise ValueError(
                f"{len(self.cuts)} cuts need {len(self.cuts) + 1} effects, not {len(self.effects)}"
            )
        return self

    def labels(self) -> list[str]:
        return band_names(self.cuts)

    def parts(self) -> Sequence[int]:
        return range(len(self.cuts) + 1)

    def encode(self, values: Doubles) -> NDArray[np.int32]:
        places = np.empty(len(values), np.int32)
        numbers = np.ascontiguousarray(self.filled(values), np.float64)
        find_bands(numbers, np.array(self.cuts, np.float64), places)
        return places

    @property
    def coefficients(self) -> Sequence[float]:
        return self.effects

    def with_coefficients(self, coefficients: Sequence[float]) -> Self:
        return self.replace(effects=coefficients)

    @property
    def breaks(self) -> Sequence[float]:
        return self.cuts

    @property
    def shape(self) -> Shape | None:
        return Shape(cuts=self.cuts, effects=self.effects) if self.missing is None else None

    def effect_query(self, values: pl.Series) -> pl.Expr:
        return self.look_up_query(values, pl.Series(self.effects))

    def look_up_query(self, values: pl.Series, table: pl.Series) -> pl.Expr:
        passed = [self.number_query(values) >= cut for cut in self.cuts]
        return pl.lit(table).gather(pl.sum_horizontal(passed, ignore_nulls=False))

    def as_stored(self, precision: str | None) -> Self:
        if precision is None:
            return self
        cuts = round_as_stored(self.cuts, precision)
        # A blank that is scored as a cut or an end must stay on it.
        missing = self.missing and round_as_stored((self.missing,), precision)[0]
        return super().as_stored(precision).model_copy(update={"cuts": cuts, "missing": missing})


def band_names(cuts: Sequence[float]) -> list[str]:
    texts = [f"{cut:.15g}" for cut in cuts]
    inner = (f"{low} to <{high}" for low, high in itertools.pairwise(texts))
    return [f"<{texts[0]}", *inner, f">={texts[-1]}"]
