"""A model as Polars expressions, written as an expert would for the columns at hand."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from oddsmill.model.basis import Basis, Doubles
from oddsmill.model.effects import Part
from oddsmill.model.model import Model
from oddsmill.prepare.recipe import Recipe
from oddsmill.risks.log_odds import CONSTRAINT_TOLERANCE

# Some categorical terms, and some features of the others, each by its number in the model.
Joined = tuple[tuple[int, ...], tuple[tuple[int, int], ...]]
Weighted = Iterable[tuple[Sequence[Part], float]]


class Query:
    """`values` gives the distinct values of a column, in its own type.

    Where a column is used more than once, it is quicker to find each row's level once, as a place
    in a table. `shares_places` asks for that.
    """

    def __init__(self, values: Callable[[str], pl.Series], shares_places: bool = False) -> None:
        self._read, self._shares_places = values, shares_places
        self._held: list[pl.Series] = []
        self._places: dict[tuple[str, ...], pl.Expr] = {}

    def prepare(self, records: pl.LazyFrame) -> pl.LazyFrame:
        """Add the columns that the expressions made so far refer to."""
        return records.with_columns(*self._places.values()) if self._places else records

    def log_odds(self, model: Model) -> pl.Expr:
        shares = self._shares_places or model.interactions
        effects = [
            pl.lit(pl.Series([*term.coefficients, math.nan])).gather(self._place(term))
            if shares and term.is_categorical
            else self._effect(term)
            for term in model.terms
        ]
        total = functools.reduce(operator.add, effects, pl.lit(model.intercept))
        if model.interactions:
            total += self.joint_sum(model, ((e.of, e.effect) for e in model.interactions))
        for constraint in model.constraints:
            gap = self.joint_sum(model, ((e.of, e.effect) for e in constraint))
            total = pl.when(gap.abs() <= CONSTRAINT_TOLERANCE).then(total)
        return total

    def joint_sum(self, model: Model, products: Weighted) -> pl.Expr:
        """Return the weighted sum of products of features, with a look-up for each table."""
        addends = []
        for (factors, numbers), table in joint_tables(model, products).items():
            product = pl.lit(table.item(0))
            if factors:
                place = self._place(model.terms[factors[0]])
                for factor, size in zip(factors[1:], table.shape[1:], strict=True):
                    place = place * size + self._place(model.terms[factor])
                product = pl.lit(pl.Series(table.ravel())).gather(place)
            for number, feature in numbers:
                unit = np.eye(len(model.terms[number].labels()))[feature].tolist()
                product *= self._effect(model.terms[number].with_coefficients(unit))
            addends.append(product)
        return functools.reduce(operator.add, addends, pl.lit(0.0))

    def _effect(self, term: Basis) -> pl.Expr:
        stored, values = self._as_stored(term)
        return stored.effect_query(values)

    def _place(self, term: Basis) -> pl.Expr:
        key = (term.column, *term.labels())
        if key not in self._places:
            places = pl.int_range(len(key), dtype=pl.UInt32, eager=True)
            stored, values = self._as_stored(term)
            self._places[key] = stored.look_up_query(values, places).alias(
                f"(place {len(self._places)})"
            )
        return pl.col(self._places[key].meta.output_name())

    def _as_stored(self, term: Basis) -> tuple[Basis, pl.Series]:
        values = self._read(term.column)
        # Polars gives categories new codes once it holds no column of them.
        self._held += [values] if values.dtype == pl.Categorical else []
        return term.as_stored("float32" if values.dtype == pl.Float32 else None), values


def joint_tables(model: Model, products: Weighted) -> dict[Joined, Doubles]:
    """Gather the products that differ only in their levels. An axis ends in a 0 for no level."""
    tables: dict[Joined, Any] = {}
    for product, weight in products:
        parts = sorted(map(model.locate, product))
        numbers = tuple(part for part in parts if not model.terms[part[0]].is_categorical)
        levels = dict(part for part in parts if part not in numbers)
        # No row has two levels of one term.
        if len(levels) == len({*parts} - {*numbers}):
            key = (tuple(levels), numbers)
            if key not in tables:
                tables[key] = np.zeros([len(model.terms[term].labels()) + 1 for term in levels])
            tables[key][tuple(levels.values())] += weight
    return tables


def prepared(records: pl.LazyFrame, recipe: Recipe) -> pl.LazyFrame:
    """Take a preparation's steps in the same query. A joined table must be Parquet."""
    records = records.rename(recipe.rename, strict=False).with_columns(
        pl.col(name).cast(pl.String).replace(codes) for name, codes in recipe.recode.items()
    )
    for join in recipe.join:
        records = records.join(
            pl.scan_parquet(join.records), join.on, "left", maintain_order="left"
        )
    for name, sql in recipe.derive.items():
        records = records.with_columns(pl.sql_expr(sql).alias(name))
    return records.filter(pl.sql_expr(recipe.filter)) if recipe.filter else records


def to_risk(log_odds: pl.Expr) -> pl.Expr:
    return 1 / (1 + (-log_odds).exp())
