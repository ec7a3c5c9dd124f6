"""Whether a predictor that declares nothing is a factor or a number."""

from collections.abc import Sequence

import polars as pl

from oddsmill.errors import InputError
from oddsmill.model.levels import BLANK_MARKERS
from oddsmill.records.shards import plan_shards
from oddsmill.records.store import Store
from oddsmill.records.text.delimited import TextSource

NUMBER = r"^[+-]?((0|[1-9][0-9]*)([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?$|^[+-]?inf(inity)?$"
# Text among more distinct numbers than this is more likely a slip than a level.
MOST_NUMBERED_LEVELS = 12


def find_factors(store: Store, columns: Sequence[str]) -> set[str]:
    """Go by each column's type. Where files have none or disagree, go by its values."""
    factors, unclear = set(), []
    for column in columns:
        kinds = set()
        for source in store.sources:
            dtype = source.types.get(column, pl.String())
            if source.rows and dtype != pl.Null:
                untyped = isinstance(source, TextSource) and column in source.types
                kinds.add(None if untyped else dtype.is_numeric())
        if kinds == {False}:
            factors.add(column)
        elif kinds - {True}:
            unclear.append(column)
    numbers: dict[str, set[str]] = {column: set() for column in unclear}
    for shard in plan_shards(store, workers=1) if unclear else []:
        for column, cells in shard.read(unclear).items():
            values = (
                cells.unique().cast(pl.String).str.strip_chars().str.to_lowercase().drop_nulls()
            )
            values = values.filter(~values.is_in(BLANK_MARKERS))
            is_number = values.str.contains(NUMBER)
            numbers[column].update(values.filter(is_number).head(MOST_NUMBERED_LEVELS + 1))
            if not is_number.all():
                factors.add(column)
    for column in factors.intersection(unclear):
        if len(numbers[column]) > MOST_NUMBERED_LEVELS:
            raise InputError(
                f"The column {column!r} holds many numbers and some text. Name it with "
                "--continuous, which sets the text aside, or with --categorical."
            )
    return factors
