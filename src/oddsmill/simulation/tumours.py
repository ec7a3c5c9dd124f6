"""The cancer registry of synthetic records, and the faults that `match` must handle."""

import datetime

import numpy as np
import polars as pl

from oddsmill.simulation.lexicon import NOTHING
from oddsmill.simulation.population import LAST_DAY, Array, Population
from oddsmill.studies import statuses
from oddsmill.studies.statuses import CODES

# With faults, the exams of the last three months lack a full year of follow-up.
COMPLETE_THROUGH = {
    False: LAST_DAY.replace(LAST_DAY.year + 1),
    True: datetime.date(LAST_DAY.year + 1, 9, 30),
}
SIDES = ("left", "right")
QUADRANTS = ("upper outer", "upper inner", "lower outer", "lower inner", "central")
STAGES, STAGE_SHARES = ("0", "I", "II", "III", "IV"), (0.24, 0.48, 0.2, 0.06, 0.02)


def register(generator: np.random.Generator, population: Population) -> pl.DataFrame:
    """Return an entry for each cancer, with its `row`. One that was missed is diagnosed later."""
    rows = np.flatnonzero(population.columns["cancer"])
    return _entries(generator, population, rows, population.columns["side"].codes[rows])


def plant_faults(
    generator: np.random.Generator, population: Population, entries: pl.DataFrame
) -> tuple[Array, Array, pl.DataFrame]:
    """Spoil the records in place. Return the rows to write, their true statuses, and the registry.

    Each fault has exams of its own, so that their statuses follow with no matching.
    """
    columns, cancer, rows = population.columns, population.columns["cancer"], len(population.exams)
    status = np.where(cancer, CODES[statuses.CANCER], CODES[statuses.BENIGN]).astype(np.int8)
    sizes, lot = np.bincount(population.exams)[population.exams], generator.random(rows)

    def alone(low: float, high: float, among: Array) -> Array:
        return np.flatnonzero((sizes == 1) & among & (lot >= low) & (lot < high))

    for column, low in (("side", 0.0), ("quadrant", 0.02)):
        lost = alone(low, low + 0.02, population.shows != NOTHING)
        columns[column].codes[lost] = -1
        status[lost[cancer[lost]]] = CODES[statuses.UNMATCHABLE]
    vague = alone(0.04, 0.06, cancer)
    status[vague] = CODES[statuses.UNMATCHABLE]
    entries = entries.with_columns(pl.when(~pl.col("row").is_in(vague.tolist())).then("quadrant"))
    bare = alone(0.06, 0.09, population.shows == NOTHING)
    columns["birads"].codes[bare] = 2 + (generator.random(len(bare)) < 0.2)
    status[bare] = CODES[statuses.NO_DESCRIPTORS]
    # These cancers are in the other breast, so the finding is benign and the exam missed them.
    hidden = alone(0.17, 0.1705, ~cancer)
    missed = _entries(generator, population, hidden, 1 - columns["side"].codes[hidden])

    is_first = np.diff(population.exams, prepend=-1) > 0
    crowded = np.flatnonzero((sizes == 2) & is_first & cancer & (lot < 0.15))
    for column in ("side", "quadrant"):
        columns[column].codes[crowded + 1] = columns[column].codes[crowded]
    entries = entries.filter(~pl.col("row").is_in((crowded + 1).tolist()))
    status[crowded] = status[crowded + 1] = CODES[statuses.AMBIGUOUS]

    # A repeat takes the place of a benign exam.
    order, repeats = np.arange(rows), alone(0.2, 0.203, ~cancer & (np.arange(rows) > 0))
    repeats = repeats[~np.isin(repeats - 1, repeats)]
    order[repeats], status[repeats] = repeats - 1, CODES[statuses.DUPLICATE]
    last = COMPLETE_THROUGH[True].replace(LAST_DAY.year)
    status[columns["exam_date"][order] > np.datetime64(last)] = CODES[statuses.INCOMPLETE]
    entries = pl.concat([entries, missed, entries.gather_every(30)]).sort("row")
    return order, status, entries.filter(pl.col("diagnosis_date") <= COMPLETE_THROUGH[True])


def _entries(
    generator: np.random.Generator, population: Population, rows: Array, sides: Array
) -> pl.DataFrame:
    was_found = population.columns["biopsy_done"][rows]
    delays = generator.integers(np.where(was_found, 3, 90), np.where(was_found, 60, 365))
    stages = generator.choice(len(STAGES), len(rows), p=STAGE_SHARES)
    return pl.DataFrame(
        {
            "row": rows,
            "patient_id": population.columns["patient_id"][rows],
            "diagnosis_date": population.columns["exam_date"][rows] + delays,
            "side": pl.Series(SIDES).gather(sides),
            "quadrant": pl.Series(QUADRANTS).gather(population.columns["quadrant"].codes[rows]),
            "stage": pl.Series(STAGES).gather(stages),
            "size_mm": np.rint(generator.lognormal(2 + 0.45 * stages, 0.35)).astype(np.int64),
        }
    )
