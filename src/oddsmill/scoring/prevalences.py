"""The prevalence to scale to: one number, or one for each site."""

import math
from collections.abc import Mapping
from typing import Any

from oddsmill.cells.levels import level_key
from oddsmill.cells.notation import read_number
from oddsmill.errors import InputError
from oddsmill.model.terms import Factor
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import open_store
from oddsmill.stats.odds import is_prevalence
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import pl

MOST_SITES = 100_000


@dataclass(frozen=True)
class Prevalences:
    values: tuple[float, ...]
    # For a table: the basis that gives a site its place in `values`.
    term: Factor | None = None

    @property
    def sites(self) -> list[str]:
        return self.term.labels() if self.term else []

    def describe(self) -> float | dict[str, float]:
        return dict(zip(self.sites, self.values, strict=True)) if self.term else self.values[0]


def read_prevalences(prevalence: Any, by: str) -> Prevalences | None:
    """Take a number, a mapping of sites to numbers, or a table with `by` and `prevalence`."""
    if prevalence is None:
        return None
    if isinstance(prevalence, float):
        return Prevalences((prevalence,))
    # A pandas Series is a mapping in all but its type.
    if isinstance(prevalence, Mapping) or (hasattr(prevalence, "iloc") and prevalence.ndim == 1):
        name, rows = "The table of prevalences", list(prevalence.items())
    else:
        name, rows = _read_table(prevalence, by)
    if not 0 < len(rows) <= MOST_SITES:
        raise InputError(f"{name} must list from 1 to {MOST_SITES:,} sites, not {len(rows):,}.")
    places: dict[str, int] = {}
    for number, (site, value) in enumerate(rows, 1):
        key = level_key("" if site is None else str(site))
        if not key or places.setdefault(key, number) != number:
            fault = f"repeats the {by} of row {places[key]}" if key else f"has a blank {by}"
            raise InputError(f"{name}: row {number} {fault}. List each once.")
        if not is_prevalence(_to_number(value)):
            raise InputError(f"{name}: row {number} needs a prevalence between 0 and 1, as 0.03.")
    sites = [str(site).strip() for site, _ in rows]
    values = tuple(_to_number(value) for _, value in rows)
    return Prevalences(values, Factor.declare(by).learn(sites))


def _read_table(table: Any, by: str) -> tuple[str, list[tuple[Any, Any]]]:
    store = open_store(table, Needs(kept=(by, "prevalence")))
    rows: list[tuple[Any, Any]] = []
    for partition in plan_partitions(store, workers=1):
        if len(rows) <= MOST_SITES:
            columns = partition.read([by, "prevalence"])
            rows += zip(columns[by].cast(pl.String), columns["prevalence"], strict=True)
    return store.sources[0].name, rows


def _to_number(value: Any) -> float:
    # Below 1, a comma can only be a decimal one.
    try:
        return read_number(str(value).replace(",", "."))
    except ValueError:
        return math.nan
