"""Draw synthetic women, their exams, and what each record shows."""

import datetime
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.simulation import lexicon
from oddsmill.simulation.lexicon import LexiconEntry
from oddsmill.system.classes import dataclass

Array = NDArray[Any]
FIRST_DAY, LAST_DAY = datetime.date(2015, 1, 1), datetime.date(2019, 12, 31)
EPOCH = datetime.date(1970, 1, 1)
# Exams lie over a year apart, so a tumour is in the window of one only.
SHORTEST_GAP, LONGEST_GAP = 367, 430
# The youngest and the oldest at any exam. A woman's last exam is within five years of her first.
AGES = (25, 96)
READERS_PER_SITE = 8
DIAGNOSTIC_SHARE = 0.12
SIDES, QUADRANTS = ("L", "R"), ("UOQ", "UIQ", "LOQ", "LIQ", "central")
QUADRANT_SHARES = (0.5, 0.15, 0.1, 0.08, 0.17)


@dataclass
class Levels:
    """Row `i` has `names[codes[i]]`, or is blank if its code is negative."""

    codes: Array
    names: Sequence[str]

    def to_arrow(self) -> pa.DictionaryArray:
        indices = pa.array(self.codes, mask=self.codes < 0)
        return pa.DictionaryArray.from_arrays(
            indices, pa.array(self.names, pa.string()), safe=False
        )


@dataclass
class Population:
    """Some records, with the site and reader numbers that their columns name."""

    columns: dict[str, Any]  # arrays and `Levels`
    exams: Array
    shows: Array  # what each record shows, as `lexicon` numbers it

    def to_arrow(self, names: Sequence[str] | None = None) -> pa.Table:
        chosen = {name: self.columns[name] for name in (self.columns if names is None else names)}
        return pa.table(
            chosen | {n: c.to_arrow() for n, c in chosen.items() if isinstance(c, Levels)}
        )


def site_names(sites: int) -> list[str]:
    return [f"{site:03d}" for site in range(1, sites + 1)]


def draw_population(
    generator: np.random.Generator, first: int, rows: int, sites: int
) -> Population:
    """`first` is the number of the first record. A woman's id is that of her first record."""
    of_exams = _owners(1 + generator.binomial(4, 0.4175, rows), rows)
    exams = _owners(1 + generator.binomial(3, 0.0922, rows), rows)
    of_exams = of_exams[: exams[-1] + 1]
    women, count = of_exams[exams], of_exams[-1] + 1
    first_exams = np.searchsorted(of_exams, np.arange(count))

    gaps = generator.integers(SHORTEST_GAP, LONGEST_GAP, len(of_exams)).cumsum()
    since_first = gaps - gaps[first_exams][of_exams]
    spans = np.maximum.reduceat(since_first, first_exams)
    starts = (generator.random(count) * ((LAST_DAY - FIRST_DAY).days - spans)).astype(np.int64)
    days = (FIRST_DAY - EPOCH).days + starts[of_exams] + since_first
    youth = generator.standard_normal(count)
    ages = np.clip(np.rint(55 * np.exp(-0.2 * youth)), AGES[0], AGES[1] - 4).astype(np.int32)
    site = generator.integers(sites, size=count, dtype=np.int32)[women]
    readers = generator.integers(READERS_PER_SITE, size=len(of_exams), dtype=np.int32)[exams]
    is_diagnostic = (generator.random(len(of_exams)) < DIAGNOSTIC_SHARE)[exams]

    # The records of one exam lie at different places.
    numbers, later = np.arange(rows), np.arange(rows) - np.searchsorted(exams, exams)
    quadrants = generator.choice(len(QUADRANTS), len(of_exams), p=QUADRANT_SHARES)[exams]
    names = site_names(sites)
    columns: dict[str, Any] = {
        "record_id": first + numbers,
        "patient_id": first + np.searchsorted(women, women),
        "site": Levels(site, names),
        "reader": Levels(
            site * READERS_PER_SITE + readers,
            [f"{name}-{letter}" for name in names for letter in "ABCDEFGH"],
        ),
        "exam_date": days[exams].astype("datetime64[D]"),
        "exam_type": Levels(is_diagnostic.astype(np.int8), ("screening", "diagnostic")),
        "side": Levels(generator.integers(2, size=rows, dtype=np.int8), SIDES),
        "quadrant": Levels(((quadrants + later) % len(QUADRANTS)).astype(np.int8), QUADRANTS),
        "age": ages[women] + (since_first // 365).astype(np.int32)[exams],
    }
    for column, variable in lexicon.OF_WOMEN.items():
        columns[column] = Levels(_draw(generator, variable, youth)[women], list(variable.levels))
    # A diagnostic exam, and any second record, shows something more often.
    chance = generator.random(rows)
    is_surer = is_diagnostic | (later > 0)
    chance[is_surer] = 0.5 + chance[is_surer] / 2
    shows = np.searchsorted(np.cumsum(lexicon.SHOWN)[:-1], chance)
    suspicion = generator.standard_normal(rows) + 0.5 * is_diagnostic - 0.1
    return Population(columns | _describe(generator, shows, suspicion), exams, shows)


def _describe(generator: np.random.Generator, shows: Array, suspicion: Array) -> dict[str, Levels]:
    def spread(variable: LexiconEntry, rows: Array) -> Array:
        codes = np.full(len(shows), -1, np.int8)
        codes[rows] = _draw(generator, variable, suspicion[rows])
        return codes

    masses, calcifications, others = (
        np.flatnonzero(shows == kind)
        for kind in (lexicon.MASS, lexicon.CALCIFICATIONS, lexicon.OTHER)
    )
    columns: dict[str, Levels] = {}
    for variables, rows in (
        (lexicon.OF_MASSES, masses),
        (lexicon.OF_CALCIFICATIONS, calcifications),
        (lexicon.OF_FINDINGS, np.flatnonzero(shows)),
    ):
        columns |= {c: Levels(spread(v, rows), list(v.levels)) for c, v in variables.items()}
    for forms, rows in ((lexicon.MORPHOLOGY, calcifications), (lexicon.OTHER_FINDINGS, others)):
        codes = spread(forms, rows)
        for code, column in enumerate(forms.levels):
            columns[column] = Levels((codes == code).view(np.int8) - 1, ["present"])
    return columns


def _draw(generator: np.random.Generator, variable: LexiconEntry, cause: Array) -> Array:
    """Cut a deviate that is correlated with `cause` into the levels' shares."""
    shares = np.array([share for share, _ in variable.levels.values()])
    noise = generator.standard_normal(len(cause))
    deviates = variable.tie * cause + (1 - variable.tie**2) ** 0.5 * noise
    if len(shares) == 1:
        return np.asarray(deviates > NormalDist().inv_cdf(1 - shares[0]), np.int8) - 1
    codes = np.zeros(len(cause), np.int8)
    for share in (shares.cumsum() / shares.sum())[:-1]:
        codes += deviates > NormalDist().inv_cdf(share)
    if shares.sum() < 0.999:
        codes[generator.random(len(cause)) > shares.sum()] = -1
    return codes


def _owners(sizes: Array, total: int) -> Array:
    """Return the group of each of `total` members, for consecutive groups of these sizes."""
    sizes = sizes[: np.searchsorted(sizes.cumsum(), total) + 1]
    return np.arange(len(sizes)).repeat(sizes)[:total]
