"""The records that studies are drawn from: all of a store, or a random sample that fits memory.

Each row has a key, the hash of its number or of its patient's id. A pool holds the rows with the
least keys, so it does not depend on how the store is split. Cases of an outcome column are
sampled apart from controls, which keeps rare ones.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import xxhash

from oddsmill.cells.levels import level_key
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers
from oddsmill.engine.runs import Run
from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Codes, Floats
from oddsmill.model.model import Model
from oddsmill.options.checks import load_model
from oddsmill.options.shared import ReadsRecords
from oddsmill.prepare.opening import open_records, select_rows, unrepeated_steps
from oddsmill.simulation.entries import Origin, Reweighting
from oddsmill.simulation.scenarios import Grid
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import Store
from oddsmill.sources.text.options import TextOptions
from oddsmill.studies.outcomes import Outcome
from oddsmill.studies.patients import number_patients
from oddsmill.studies.study import Observations, Study
from oddsmill.studies.survey import Survey
from oddsmill.studies.weights import to_sampling_weights
from oddsmill.system.classes import dataclass

Picker = Callable[[Any], Any]
# With fewer cases than this, an outcome column is too small a population to learn much from.
FEW_CASES = 100


@dataclass(frozen=True, eq=False)
class Pool:
    """Each array has a number for each record. A patient's records are next to each other."""

    risks: list[Floats]  # by each model that was asked for, unscaled
    truth: Floats  # the true risk, which from an outcome column is 0 or 1
    weights: Floats  # how many of the store's records it stands for
    patients: Codes | None  # numbered from 0
    loads: dict[str, Floats]  # by reweighting: its level from 1, or 0 for none; or its weight
    columns: pl.DataFrame  # what any further readers gave

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the content in a stream's key. Another reweighting does not change it."""
        patients = [] if self.patients is None else [self.patients]
        kept = [self.columns.hash_rows().to_numpy()] if self.columns.width else []
        return digest_of(*self.risks, self.truth, self.weights, *patients, *kept)


def digest_of(*arrays: Any) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class Pools:
    """A sweep's pools. Each is requested before the run starts, and read during it."""

    def __init__(self, grid: Grid, folder: Path, out: Path | None) -> None:
        self._reweightings, self.folder, self._out = grid.reweightings, folder, out
        self.requests: list[Request] = []

    def model(self, given: Any) -> Model:
        return load_model(self._beside(given))

    def request(
        self,
        name: str,
        origin: Origin,
        models: Sequence[Model] = (),
        more: Sequence[str] = (),
        is_again: bool = False,
    ) -> "Request":
        """Open the store. With no truth and no outcome, the first model is the truth.

        If other requests list the same rows as set aside, this one `is_again`, and lists none.
        `more` names the columns of any further readers.
        """
        truth = [] if origin.truth is None else [self.model(origin.truth)]
        outcome = origin.outcome and Outcome.named(origin.outcome, origin.positive, origin.negative)
        study = Study(outcome or None, (*models, *truth), patient=origin.patient)
        loads = tuple(_Load(reweighting) for reweighting in self._reweightings.values())
        study = dataclasses.replace(study, sampling_weight=origin.weight, predictors=loads)
        study.check_columns(*more)
        records = origin.records
        given: Any = {key: value for key, value in origin if key in ReadsRecords.declared} | {
            "records": [*map(self._beside, records)]
            if isinstance(records, list | tuple)
            else self._beside(records),
            "prepare": self._beside(origin.prepare),
        }
        needs = _with(study.needs, measures=[load.of.column for load in loads if not load.labels])
        text = TextOptions.of_terms(study.terms)
        store = open_records(_Reads(**given), _with(needs, labels=more), self._out, text)
        self.requests.append(Request(name, origin, study, store, self._reweightings, is_again))
        return self.requests[-1]

    @property
    def files(self) -> list[str]:
        return [file for request in self.requests for file in request.store.files]

    def describe(self) -> dict[str, Any]:
        """Return the facts for `_run.json`. A row counts once for each pool that reads it."""
        pools = [request.facts for request in self.requests if not request.is_again]
        if not pools:
            return {}
        totals = {name: sum(pool[name] for pool in pools) for name in ("rows", "set_aside")}
        reasons = [reason for pool in pools for reason in pool["reasons"]]
        inputs = {repr(entry): entry for pool in pools for entry in pool.pop("inputs")}
        return {**totals, "reasons": reasons, "inputs": [*inputs.values()], "pools": pools}

    def _beside(self, given: Any) -> Any:
        is_path = isinstance(given, str | os.PathLike) and "://" not in str(given)
        return self.folder / Path(given).expanduser() if is_path else given


def _with(needs: Needs, **more: Sequence[str]) -> Needs:
    joined: Any = {role: (*getattr(needs, role), *columns) for role, columns in more.items()}
    return dataclasses.replace(needs, **joined)


class _Reads(ReadsRecords):
    verb = "simulate sweep"


@dataclass
class Request:
    name: str
    origin: Origin
    study: Study
    store: Store
    _reweightings: Mapping[str, Reweighting]
    is_again: bool
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)

    def read(self, run: Run, readers_of: Callable[[Engine], Sequence[Any]] | None = None) -> Pool:
        """Make the one pass over the store. Each further reader picks some named columns."""
        origin, study, store = self.origin, self.study, self.store
        if store.sources[0].location is None:  # A frame is read here, even beside a cluster.
            workers = Workers(run.executor, run.settings.workers)
            engine = Engine(store, workers, run.drafts, run.settings.max_rejected)
        else:
            engine = run.engine(store)
        select_rows(engine)
        more = readers_of(engine) if readers_of else ()
        study = dataclasses.replace(study, predictors=(_Rows(len(more)), *more, *study.predictors))
        if more:
            engine = engine.for_needs(
                dataclasses.replace(study.needs, measures=store.needs.measures)
            )
        survey, most = Survey(study, run, engine), origin.most_records
        loads = [_Load(reweighting) for reweighting in self._reweightings.values()]
        levelled = [number for number, load in enumerate(loads) if load.labels]
        start = functools.partial(_Sample, most, origin, levelled)
        sample = survey.collect("Reading", start, 4 * most)
        for number, (name, load) in enumerate(zip(self._reweightings, loads, strict=True)):
            for level in (n for n in load.numbers.values() if (number, n) not in sample.levels):
                raise InputError(
                    f"The reweighting {name!r} names {load.of.levels[level - 1]!r}, which no "
                    f"record of {self.name!r} has in {load.of.column!r}. Check its 'levels'."
                )
        pool = self._pool(sample)
        self.facts = {"name": self.name, "held": len(pool.truth), **engine.account.describe()}
        self.facts |= engine.store.describe()
        run.parts.setdefault("rejected", []).extend(
            [] if self.is_again else engine.account.rejected
        )
        notes = [note for model in study.models for note in unrepeated_steps(model, engine.store)]
        if len(pool.truth) < survey.counts.rows:
            notes.append(
                f"The studies of {self.name!r} are drawn from a random {len(pool.truth):,} of its "
                f"{survey.counts.rows:,} records. The key 'most_records' sets how many."
            )
        if origin.outcome and not self.is_again and (cases := int(pool.truth.sum())) < FEW_CASES:
            notes.append(
                f"The studies of {self.name!r} draw the same {cases} cases again and again. The "
                "figures describe those cases, and others could differ much."
            )
        run.notes += [note for note in (*engine.store.notes, *notes) if note not in run.notes]
        return pool

    def _pool(self, sample: "_Sample") -> Pool:
        origin, held, patients = self.origin, sample.held(), None
        if held.is_empty():
            raise InputError(f"One patient of {self.name!r} has more records than 'most_records'.")
        if origin.patient:
            numbers = number_patients([held["key"].alias(origin.patient)])
            order = np.argsort(numbers, kind="stable")
            held, patients = held[order], numbers[order]
        strata = held["stratum"].to_numpy()
        weights = (sample.seen / np.bincount(strata, minlength=2).clip(1))[strata]
        weights *= held["weight"].to_numpy() if origin.weight else 1

        def numbered(prefix: str, count: int) -> list[Floats]:
            return [held[f"{prefix}{n}"].to_numpy(writable=True) for n in range(count)]

        risks = numbered("risk", len(self.study.models))
        if origin.outcome:
            truth = held["is_case"].to_numpy().astype(np.float64)
        else:
            truth = risks[0] if origin.truth is None else risks.pop()
        loads = zip(self._reweightings, numbered("load", len(self._reweightings)), strict=True)
        columns = held["kept"].struct.unnest() if "kept" in held.columns else pl.DataFrame()
        return Pool(risks, truth, weights, patients, dict(loads), columns)


@dataclass(frozen=True)
class _Rows:
    """Reads each row's number in the store, and tells how many further readers follow."""

    more: int
    terms = labels = ()

    def read(self, batch: Batch) -> Picker:
        rows = np.arange(batch.partition.rows) + batch.partition.first_row
        return lambda used: (rows[used], self.more)


@dataclass(frozen=True)
class _Load:
    of: Reweighting
    terms = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.of.column,) if self.of.levels else ()

    @property
    def numbers(self) -> dict[str, int]:
        return {level_key(str(level)): number for number, level in enumerate(self.of.levels, 1)}

    def read(self, batch: Batch) -> Picker:
        column = self.of.column
        if not self.labels:
            numbers = batch.numbers([column])[column]
            return lambda used: to_sampling_weights(f"The column {column!r}", numbers[used])
        coded, levels = batch.coded(column), self.numbers
        table = np.array([levels.get(level_key(text or ""), 0) for text in coded.texts], np.float64)
        return lambda used: table[coded.codes[used]]


class _Sample:
    """In each stratum, the rows whose keys lie below a bound, which falls as rows arrive."""

    def __init__(self, most: int, origin: Origin, levelled: Sequence[int]) -> None:
        self._most, self._by_class = most, bool(origin.outcome and not origin.patient)
        self._parts: list[pl.DataFrame] = []
        self._bounds = np.full(2, 2**64 - 1, np.uint64)
        self.seen = np.zeros(2, np.int64)
        self._levelled, self.levels = levelled, set[tuple[int, int]]()  # by reweighting

    def add(self, seen: Observations) -> None:
        (rows, count), *rest = seen.predictors
        kept, loads = {k: v for named in rest[:count] for k, v in named.items()}, rest[count:]
        keys = (pl.Series(rows) if seen.patients is None else seen.patients).hash().to_numpy()
        strata = (seen.is_case & self._by_class).view(np.uint8)
        self.seen += np.bincount(strata, minlength=2)
        for load in self._levelled:
            counts = np.bincount(loads[load].astype(np.int64))
            self.levels |= {(load, level) for level in np.flatnonzero(counts).tolist()}
        columns = {"key": keys, "stratum": strata, "is_case": seen.is_case}
        columns |= {"weight": seen.sampling} if len(seen.sampling) else {}
        columns |= {f"risk{n}": risks for n, risks in enumerate(seen.scores)}
        columns |= {f"load{n}": load for n, load in enumerate(loads)}
        chosen = np.flatnonzero(keys < self._bounds[strata])
        part = pl.DataFrame({name: values[chosen] for name, values in columns.items()})
        if kept:
            part = part.with_columns(pl.DataFrame(kept)[chosen].to_struct("kept"))
        self._hold([part])

    def merge(self, later: Self) -> None:
        self.seen += later.seen
        self.levels |= later.levels
        self._bounds = np.minimum(self._bounds, later._bounds)
        self._hold(later._parts)

    def _hold(self, parts: list[pl.DataFrame]) -> None:
        self._parts += parts
        if sum(map(len, self._parts)) > 1.5 * self._most:
            self._parts = [self.held()]

    def held(self) -> pl.DataFrame:
        """Each class may have half of the room, and what the other cannot fill."""
        frame = pl.concat(self._parts)
        keys, strata = frame["key"].to_numpy(), frame["stratum"].to_numpy()
        for stratum in (0, 1):
            own = keys[strata == stratum]
            room = self._most - min(self.seen[1 - stratum], self._most // 2)
            if len(own) > room:
                self._bounds[stratum] = min(np.partition(own, room)[room], self._bounds[stratum])
        return frame.filter(keys < self._bounds[strata]).rechunk()
