"""Open the records of a study, and find out whether its rows share patients."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Reducer
from oddsmill.engine.runs import start_run
from oddsmill.errors import InputError
from oddsmill.options.shared import Clustered, ReadsRecords, Settings
from oddsmill.prepare.opening import open_records, select_rows
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import Store
from oddsmill.sources.text.options import TextOptions
from oddsmill.studies.patients import read_ids
from oddsmill.studies.repeats import Hashes, repeats
from oddsmill.studies.study import Study
from oddsmill.studies.survey import Survey

# Text files match a header in any spelling. The other formats are asked for each of these.
PATIENT_COLUMNS = (
    *("patient_id", "PATIENT_ID", "Patient_ID", "Patient_Id", "patient_ID", "Patient_id"),
    *("patientid", "PATIENTID", "PatientID", "PatientId", "patientID", "patientId"),
    *("patient id", "PATIENT ID", "Patient ID", "Patient Id", "patient.id", "Patient.ID"),
)
# Each look for a repeated id takes in this many times more partitions.
FURTHER = 8


@contextlib.contextmanager
def open_survey(
    study: Study, settings: Settings, more_labels: Sequence[str] = (), takes_part: bool = False
) -> Iterator[Survey]:
    """If a verb allows for patients and none is named, a `patient_id` that repeats is taken.

    If it `takes_part`, the calling thread is one of the local workers.
    """
    needs = dataclasses.replace(study.needs, labels=(*study.needs.labels, *more_labels))
    spellings: Sequence[str] = ()
    if isinstance(settings, Clustered) and not (study.patient or study.independent):
        spellings = [name for name in needs.columns if name in PATIENT_COLUMNS] or PATIENT_COLUMNS
    # Of several spellings, a text file's header takes the last.
    wanted = dataclasses.replace(needs, optional=(*needs.optional, *spellings[::-1]))
    assert isinstance(settings, ReadsRecords)
    store = open_records(settings, wanted, settings.out, TextOptions.of_terms(study.terms))
    with start_run(settings, store.files) as run:
        if takes_part:
            run.take_part()
        select_rows(engine := run.engine(store))
        column = _patient_column(engine.store, spellings)
        if column and _repeats(engine.for_needs(Needs(kept=(column,))), run.executor):
            study = dataclasses.replace(study, patient=column, assumes_patient=True)
            study.check_patient()
            engine = engine.for_needs(dataclasses.replace(study.needs, labels=needs.labels))
        yield Survey(study, run, engine)


def _patient_column(store: Store, spellings: Sequence[str]) -> str | None:
    sources = [source for source in store.sources if source.rows]
    for column in spellings:
        lacking = [s for s in sources if column not in s.types and column not in s.folder_values]
        if not lacking:
            return column
        if len(lacking) < len(sources):
            raise InputError(
                f"{lacking[0].name} has no column {column!r}, which other files have. Add it, so "
                "that intervals allow for a patient's several records, or give `independent=True`."
            )
    return None


class _HashIds(Reducer[Hashes]):
    label = None

    def __init__(self, store: Store) -> None:
        [(self._column, self._dtype)] = kept_types(store).items()

    def reduce(self, batch: Batch) -> Hashes:
        ids = read_ids(batch, self._column, self._dtype, hashes=True)
        return Hashes.of(ids.drop_nulls().hash().to_numpy().view(np.int64))


def _repeats(engine: Engine, executor: Executor) -> bool:
    """Most stores answer in their first partition. The others cost up to eight bytes a row."""
    hashes: list[Hashes] = []
    while partitions := engine.partitions[len(hashes) : FURTHER * len(hashes) + 1]:
        hashes += (part.state for part in engine.each(_HashIds(engine.store), partitions))
        if sum(repeats(hashes, executor, len)):
            return True
    return False
