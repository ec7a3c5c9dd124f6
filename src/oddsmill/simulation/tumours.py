"""The cancer registry of synthetic records, and the faults that `match` must handle."""

import datetime
import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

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
NAMES = {"side": SIDES, "quadrant": QUADRANTS, "stage": STAGES}
# A structured array. Its `row` is that of the record, and the columns of `NAMES` hold codes.
Entries = Array


def register(generator: np.random.Generator, population: Population) -> Entries:
    """Return an entry for each cancer. One that was missed is diagnosed later."""
    rows = np.flatnonzero(population.columns["cancer"])
    return _entries(generator, population, rows, population.columns["side"].codes[rows])


def plant_faults(
    generator: np.random.Generator, population: Population, entries: Entries
) -> tuple[Array, Array, Entries]:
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
    entries["quadrant"][np.isin(entries["row"], vague)] = -1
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
    entries = entries[~np.isin(entries["row"], crowded + 1)]
    status[crowded] = status[crowded + 1] = CODES[statuses.AMBIGUOUS]

    # A repeat takes the place of a benign exam.
    order, repeats = np.arange(rows), alone(0.2, 0.203, ~cancer & (np.arange(rows) > 0))
    repeats = repeats[~np.isin(repeats - 1, repeats)]
    order[repeats], status[repeats] = repeats - 1, CODES[statuses.DUPLICATE]
    last = COMPLETE_THROUGH[True].replace(LAST_DAY.year)
    status[columns["exam_date"][order] > np.datetime64(last)] = CODES[statuses.INCOMPLETE]
    entries = np.sort(np.concatenate([entries, missed, entries[::30]]), order="row")
    return (
        order,
        status,
        entries[entries["diagnosis_date"] <= np.datetime64(COMPLETE_THROUGH[True])],
    )


def _entries(
    generator: np.random.Generator, population: Population, rows: Array, sides: Array
) -> Entries:
    was_found = population.columns["biopsy_done"][rows]
    delays = generator.integers(np.where(was_found, 3, 90), np.where(was_found, 60, 365))
    stages = generator.choice(len(STAGES), len(rows), p=STAGE_SHARES)
    columns = {
        "row": rows,
        "patient_id": population.columns["patient_id"][rows],
        "diagnosis_date": population.columns["exam_date"][rows] + delays,
        "side": sides,
        "quadrant": population.columns["quadrant"].codes[rows],
        "stage": stages,
        "size_mm": np.rint(generator.lognormal(2 + 0.45 * stages, 0.35)).astype(np.int64),
    }
    entries = np.empty(len(rows), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        entries[name] = values
    return entries


def to_arrow(entries: Entries) -> pa.Table:
    columns: dict[str, Any] = {name: entries[name].copy() for name in entries.dtype.names or ()}
    for name, names in NAMES.items():
        texts = np.array([*names, None], object)[columns[name]]
        columns[name] = pa.array(texts, pa.large_string())
    return pa.table(columns).drop_columns("row")


def to_csv(entries: pa.Table, has_header: bool) -> str:
    options = pyarrow.csv.WriteOptions(
        include_header=has_header, quoting_style="none", quoting_header="none"
    )
    pyarrow.csv.write_csv(entries, text := io.BytesIO(), options)
    return text.getvalue().decode()
