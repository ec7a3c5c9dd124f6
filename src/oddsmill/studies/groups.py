"""Groups of records, such as sites. Their names match as levels do, and blanks form a group."""

from collections.abc import Mapping
from dataclasses import field

import numpy as np

from oddsmill.cells.levels import check_not_pooled, level_key
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Codes
from oddsmill.sources.values import Coded, number_words
from oddsmill.system.classes import dataclass

MOST_GROUPS = 10_000
FEW_GROUPS, SMALLEST_MEAN_GROUP = 50, 5

# For each group's key, the spelling to show.
Names = dict[str, str]
# Joins the keys of several columns. It counts as white space, so no key holds it.
JOINT = "\x1f"


@dataclass(frozen=True)
class Groups:
    """Row `i` is in the group with the `codes[i]`-th key of `names`."""

    names: Names
    codes: Codes
    columns: dict[str, Names] = field(default_factory=dict)  # the names in each column


def read_groups(column: str, coded: Coded) -> Groups:
    names: Names = {}
    keys = {}
    for code in coded.present():
        text = (coded.values[code] or "").strip()
        keys[code] = level_key(text)
        if names.setdefault(keys[code], text) != text or len(names) > MOST_GROUPS:
            add_names(column, names, {keys[code]: text})
    places = {key: place for place, key in enumerate(names)}
    table = np.zeros(len(coded.values), np.int32)
    table[list(keys)] = [places[key] for key in keys.values()]
    return Groups(names, coded.recode(table), {column: names})


def read_combinations(columns: Mapping[str, Coded]) -> Groups:
    """Make a group of each combination that occurs. Of several, only `columns` has names."""
    whole, *others = map(read_groups, columns, columns.values())
    for other in others:
        codes, pairs = np.empty_like(other.codes), whole.codes.astype(np.int64) << 32 | other.codes
        firsts = number_words(pairs, codes, MOST_GROUPS, base=-1)
        if firsts is None:
            raise _too_many(", ".join(columns))
        sides = (np.array(list(side.names), object)[side.codes[firsts]] for side in (whole, other))
        keys = map(JOINT.join, zip(*sides, strict=True))
        whole = Groups(dict.fromkeys(keys, ""), codes, whole.columns | other.columns)
    return whole


def add_names(column: str, names: Names, more: Names) -> None:
    """Keep the spelling that sorts first, which does not depend on the order of the rows."""
    if not names:
        names |= more
    for key, text in () if more.items() <= names.items() else more.items():
        if names.get(key, text) != text:
            check_not_pooled(column, (text, names[key]))
        names[key] = min(text, names.get(key, text))
    if len(names) > MOST_GROUPS:
        raise _too_many(column)


def _too_many(column: str) -> InputError:
    return InputError(
        f"`by={column!r}` gives over {MOST_GROUPS:,} groups. Name a column such as the site."
    )


def check_not_ids(column: str | None, names: Names, records: int) -> None:
    if len(names) > max(FEW_GROUPS, records / SMALLEST_MEAN_GROUP):
        raise InputError(
            f"`by={column!r}` gives {len(names):,} groups of {records:,} records, so it could hold "
            "ids. Name a column such as the site."
        )
