"""Read listed records again from a run's inputs, for the terms behind their risks."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers
from oddsmill.errors import InputError, OddsmillError
from oddsmill.follow_up.stored import StoredScores, partitions_of, take
from oddsmill.follow_up.terms import Contributions, Readings, plain_slopes, typical
from oddsmill.kernels.arrays import Integers
from oddsmill.model.model import Model
from oddsmill.options.follow_up import WorklistOptions
from oddsmill.options.shared import Prepares, ReadsRecords, Selects
from oddsmill.prepare.opening import is_prepared, open_records, select_rows
from oddsmill.sources.batch import Batch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.new_arrays import number_array, text_array
from oddsmill.sources.partitions import Partition
from oddsmill.sources.store import Store
from oddsmill.sources.text.options import TextOptions

# The typical record is the median of so many runs of rows, evenly spread over the scores.
SAMPLED_RUNS, RUN_ROWS = 16, 64
# Other versions of oddsmill may differ in a risk's last bits.
SAME_RISK = 1e-9
GIVE_RECORDS = "If you have the records that were scored, name them with `records=`."


class Found(NamedTuple):
    rows: Integers
    readings: Readings
    keys: list[Any]


class Origins:
    """A record gets its terms only if it has the key and the risk that were stored."""

    def __init__(
        self, scores: StoredScores, model: Model, options: WorklistOptions, workers: Workers
    ) -> None:
        self._scores, self._model, self._options, self._workers = scores, model, options, workers
        self._needs = Needs.of_terms(model.terms, kept=(scores.key,) if scores.key else ())
        self._steps = options.pick(*Prepares.declared)
        self.causes: list[str] = []  # why some records have no terms

    def describe(self, rows: Integers, table: pa.Table) -> tuple[dict[str, pa.Array], int]:
        """Take a list's rows and its columns. Return those of its terms, and how many lack them."""
        count, slopes = self._options.terms, plain_slopes(self._model)
        total = sum(part["rows"] for part in self._scores.parts)
        firsts = np.arange(SAMPLED_RUNS if slopes else 0) * total // SAMPLED_RUNS
        sample = _distinct((firsts[:, None] + np.arange(RUN_ROWS)).clip(0, total - 1).ravel())
        parts = list(self._find(_distinct(np.append(rows, sample)))) if len(rows) else []
        has_terms = np.zeros(len(rows), np.bool_)
        found = [(list[str | None](), np.zeros(0))] * count
        if parts:
            read = np.concatenate([part.rows for part in parts])
            seen = Readings.join([part.readings for part in parts])
            in_sample = (
                sample[sample.searchsorted(read).clip(None, len(sample) - 1)] == read
                if slopes
                else False
            )
            typicals = {
                name: typical(seen.numbers[name][in_sample & seen.is_usable]) for name in slopes
            }
            places = read.searchsorted(rows).clip(None, len(read) - 1)
            stored = np.array(table[self._scores.unscaled].to_pylist())
            with np.errstate(all="ignore"):
                shares = Contributions(self._model, seen, typicals)
                has_terms = np.isclose(shares.risks[places], stored, SAME_RISK, 1e-300)
            if key := self._scores.key:
                keys = np.array([str(key) for part in parts for key in part.keys], object)
                has_terms &= keys[places] == np.array(
                    list(map(str, table[key].to_pylist())), object
                )
            is_read = read[places] == rows
            if differ := np.count_nonzero(is_read & ~has_terms):
                self.causes.append(
                    f"{differ:,} of them are not as they were scored: the records, or a table that "
                    "they are joined to, have changed."
                )
            has_terms &= is_read
            found = shares.strongest(count, places[has_terms])
        columns, places = {}, np.where(has_terms, has_terms.cumsum() - 1, -1)
        for number, (words, ratios) in enumerate(found, 1):
            ratios = np.append(ratios, np.nan)[places]
            columns[f"term_{number}"] = text_array([*words, None], places)
            columns[f"odds_ratio_{number}"] = number_array(ratios, np.isnan(ratios))
        columns["note"] = text_array(
            [None, "terms unknown: the record was not found as scored"], (~has_terms).astype(int)
        )
        return columns, int(np.count_nonzero(~has_terms))

    def _find(self, rows: Integers) -> Iterator[Found]:
        """Yield those of some rows that can still be read, in order."""
        options, summary = self._options, self._scores.summary
        if not is_prepared(options) and (steps := self._scores.run.preparation):
            if hidden := steps.get("hidden"):
                self.causes.append(
                    f"The result's copy of the preparation lacks the {hidden[0]}, which could hold "
                    "an id. Give the preparation again, as with `prepare=`."
                )
                return
            self._steps = {"prepare": steps}
        if options.records is not None:
            store = self._select(self._open(options.records, **options.pick(*Selects.declared)))
            yield from self._read(store, rows[rows < store.rows], rows[rows < store.rows])
            if rows[-1] >= store.rows:
                self.causes.append("The records are fewer than those that were scored.")
        elif table := summary.get("table"):
            version = table.get("version", table.get("snapshot"))
            with self._noting("The table cannot be read as it was"):
                store = self._select(self._open(table["location"], as_of=version))
                yield from self._read(store, rows[rows < store.rows], rows[rows < store.rows])
        else:
            inputs = summary["inputs"]
            starts = np.cumsum([0, *(each["rows"] - each.get("filtered", 0) for each in inputs)])
            numbers = starts.searchsorted(rows, "right") - 1
            wanted = _distinct(numbers).tolist()
            named = [n for n in wanted if inputs[n]["file"] and not inputs[n].get("masked")]
            if named != wanted:
                self.causes.append(
                    "They came from a frame, a database or paths that hold ids, to which the "
                    f"result does not lead back. {GIVE_RECORDS}"
                )
            for store, opened in self._open_unchanged(named) if named else ():
                own = [rows[slice(*numbers.searchsorted([n, n + 1]))] for n in opened]
                shifts = (
                    np.cumsum([0, *(source.rows for source in store.sources)])[:-1] - starts[opened]
                )
                mine = np.concatenate(own)
                with self._noting("An input cannot be read"):
                    yield from self._read(store, mine + shifts.repeat(list(map(len, own))), mine)

    def _open_unchanged(self, numbers: list[int]) -> Iterator[tuple[Store, list[int]]]:
        """Yield stores of those inputs that are as they were, each with its inputs' numbers."""
        inputs = [self._scores.summary["inputs"][number] for number in numbers]
        try:
            store = self._open([each["file"] for each in inputs])
            for source, each in zip(store.sources, inputs, strict=True):
                # A key shows whether a row is still the same record, as in a file that was touched.
                if source.rows != each["rows"] or not (
                    self._scores.key or source.token == each["token"]
                ):
                    raise InputError("")
            store = self._select(store)
            if store.rows != sum(each["rows"] - each.get("filtered", 0) for each in inputs):
                raise InputError("The filter passes other rows than it did.")
        except (OddsmillError, ValueError) as error:
            if numbers[1:]:
                yield from self._open_unchanged(numbers[: len(numbers) // 2])
                yield from self._open_unchanged(numbers[len(numbers) // 2 :])
            else:
                fate = (
                    f"is gone, or cannot be read as it was: {error}"
                    if str(error)
                    else "has changed since it was scored."
                )
                self.causes.append(f"{inputs[0]['file']} {fate} Score again. {GIVE_RECORDS}")
        else:
            yield store, numbers

    def _open(self, records: Any, **selects: Any) -> Store:
        given = ReadsRecords(records, **self._steps, **selects)
        return open_records(given, self._needs, None, TextOptions.of_terms(self._model.terms))

    def _select(self, store: Store) -> Store:
        select_rows(engine := Engine(store, self._workers))
        return engine.store

    def _read(self, store: Store, own: Integers, rows: Integers) -> Iterator[Found]:
        """Read a store's `own` rows, which are these `rows` of the scores."""
        types, at = kept_types(store), 0

        def read(found: tuple[Partition, Integers]) -> tuple[Readings, list[Any]]:
            batch = Batch.of(found[0], self._model.terms, True)
            keys = [
                take(cells, found[1]).to_pylist() for cells in batch.kept_arrays(types).values()
            ]
            return Readings.of(self._model, batch, found[1]), next(iter(keys), [])

        with store.mask.errors():
            for readings, keys in self._workers.map(read, list(partitions_of(store, own))):
                yield Found(rows[at : (at := at + len(readings.is_usable))], readings, keys)

    @contextlib.contextmanager
    def _noting(self, cause: str) -> Iterator[None]:
        try:
            yield
        except OddsmillError as error:
            self.causes.append(f"{cause}: {error}")


def _distinct(rows: Integers) -> Integers:
    """`np.unique` would import `numpy.ma`."""
    rows = np.sort(rows)
    return rows[np.diff(rows, prepend=-1) > 0]
