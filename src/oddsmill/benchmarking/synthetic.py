"""A synthetic table of the kind that registries hold, and a model for it."""

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from oddsmill.model.model import Model
from oddsmill.system.classes import dataclass

WORDS = ("none", "round", "oval", "obscured", "indistinct", "fine linear", "coarse heterogeneous")
SITES, DAYS = 40, 3650
FIRST_DAY = datetime.date(2015, 1, 1)
# A blank number sets its row aside, so registries whose rows get scored have few.
NUMBER_NULL_SHARE = 0.01


@dataclass(frozen=True)
class MixedTable:
    """A 21-character id and a date, a site, skewed factors, counts and measurements."""

    levels: tuple[int, ...] = (2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 10, 14, 20, 30)  # of each factor
    counts: int = 4
    decimals: tuple[int | None, ...] = (1, 2, 1, 2)  # of each measurement; None for all
    nulls: float = 0  # the share of each factor that is null
    kept: tuple[str, ...] = ("record_id", "exam_date")

    def model(self) -> Model:
        generator = np.random.default_rng(2008)
        terms: list[Any] = []
        for column, names in self._factors():
            effects = [0.0, *generator.normal(0, 0.3, len(names) - 1).tolist()]
            levels = dict(zip(names, effects, strict=True))
            terms.append({"column": column, "levels": levels, "missing": names[0]})
        numbers = [f"count_{number}" for number in range(self.counts)]
        numbers += [f"measurement_{number}" for number in range(len(self.decimals))]
        for column in numbers:
            terms.append({"column": column, "slope": generator.normal(0, 0.01), "range": (0, 1000)})
        return Model(name="synthetic", intercept=-4, prevalence=0.02, terms=tuple(terms))

    def frame(self, first: int, rows: int) -> pl.DataFrame:
        """Draw `rows` records, whose ids count from `first`."""
        generator = np.random.default_rng(first)
        serials = pl.int_range(first, first + rows, eager=True).cast(pl.String).str.zfill(10)
        prefixes = pl.Series(generator.integers(10**7, 10**8, rows)).cast(pl.String)
        days = pl.Series(generator.integers(DAYS, size=rows)) + pl.Series([FIRST_DAY]).to_physical()
        sites = pl.Series([f"site {number:02d}" for number in range(SITES)])
        columns = {
            "record_id": "EX" + prefixes + "-" + serials,
            "exam_date": days.cast(pl.Date),
            "site": sites.gather(generator.integers(SITES, size=rows)),
        }

        def with_nulls(values: Any, share: float) -> pl.Series:
            blanks = generator.integers(rows, size=generator.binomial(rows, share))
            return pl.Series(values).scatter(np.unique(blanks), None)

        for column, names in self._factors():
            shares = 1 / np.arange(1, len(names) + 1)
            codes = generator.choice(len(names), rows, p=shares / shares.sum())
            columns[column] = pl.Series(names).gather(with_nulls(codes, self.nulls))
        share = self.nulls * NUMBER_NULL_SHARE
        for number in range(self.counts):
            columns[f"count_{number}"] = with_nulls(generator.poisson(1 + number, rows), share)
        for number, decimals in enumerate(self.decimals):
            values = np.abs(generator.normal(30 + number % 50, 10, rows))
            values = values if decimals is None else values.round(decimals)
            columns[f"measurement_{number}"] = with_nulls(values, share)
        return pl.DataFrame(columns)

    def _factors(self) -> Iterator[tuple[str, list[str]]]:
        for number, count in enumerate(self.levels):
            more = (f"{WORDS[at % len(WORDS)]} {at}" for at in range(len(WORDS), count))
            yield f"factor_{number}", [*WORDS[:count], *more]
