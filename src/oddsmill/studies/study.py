"""The role of each column, and the usable rows of one partition."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.cells.ids import is_named_like_ids
from oddsmill.engine.account import Account
from oddsmill.errors import UsageError
from oddsmill.kernels.arrays import ConstFloats, Floats, Integers
from oddsmill.model.basis import Term
from oddsmill.model.model import Model
from oddsmill.options.checks import check_distinct, listed, load_model
from oddsmill.options.shared import Sampled
from oddsmill.risks.log_odds import LogOdds, check_risks, model_risks
from oddsmill.sources.batch import Batch
from oddsmill.sources.faults import BLANK, BLANK_MARKER
from oddsmill.sources.needs import Needs
from oddsmill.sources.values import Coded
from oddsmill.studies.birads import KNOWN_CANCER, read_ranks
from oddsmill.studies.groups import Groups, read_combinations
from oddsmill.studies.outcomes import Outcome
from oddsmill.studies.patients import read_ids, set_aside_blanks
from oddsmill.studies.statuses import STATUS, leave_out_unlabelled
from oddsmill.studies.weights import UNSAMPLED, UNWEIGHTED, to_counts, to_sampling_weights
from oddsmill.system.classes import dataclass

MOST_SCORES = 100
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


@dataclass(frozen=True)
class Observations:
    """A partition's usable rows. With no outcome none is a case.

    `weights` count records, and `sampling` holds sampling weights. One or both are empty.
    """

    scores: list[ConstFloats]
    is_case: NDArray[np.bool_]
    weights: Integers
    sampling: Floats
    patients: pl.Series | None
    groups: Groups | None
    predictors: list[Any]
    partition: int
    first_row: int  # the partition's
    used: Any  # picks these rows from the partition's
    lost_cases: int  # the rows set aside that are cases, known cancers apart
    left_out: collections.Counter[str]  # the rows that have no outcome, by their status
    outcomes: set[str]  # the outcome's values, which are checked across batches

    @property
    def records(self) -> int:
        return int(self.weights.sum()) if len(self.weights) else len(self.is_case)

    @property
    def cases(self) -> int:
        weighted = len(self.weights)
        return int(self.weights[self.is_case].sum() if weighted else np.count_nonzero(self.is_case))

    def weights_of(self, rows: NDArray[Any]) -> Integers:
        return self.weights[rows] if len(self.weights) else UNWEIGHTED


class PredictorReader(Protocol):
    """Reads one predictor, as the numbers of `terms` or as `labels`."""

    @property
    def terms(self) -> tuple[Term, ...]: ...

    @property
    def labels(self) -> tuple[str, ...]: ...

    def read(self, batch: Batch) -> Callable[[Any], Any]:
        """Set aside the rows that cannot be used. The function returned picks the usable ones."""


@dataclass(frozen=True)
class Study:
    """Its scores are the models' risks, then the columns, then the ranks of `birads`."""

    outcome: Outcome | None
    models: tuple[Model, ...] = ()
    columns: tuple[str, ...] = ()
    birads: str | None = None
    weight: str | None = None
    patient: str | None = None
    by: tuple[str, ...] = ()
    predictors: tuple[PredictorReader, ...] = ()
    kept: tuple[str, ...] = ()
    only_risks: bool = False  # sets aside a score outside [0, 1]
    drops_ambiguous: bool = False
    merges_fours: bool = False  # ranks 4A to 4C as 4
    sampling_weight: str | None = None
    independent: bool = False  # takes no column for the patient unasked
    assumes_patient: bool = False  # `patient` was not asked for, so a blank id loses no row
    hashes_ids: bool = False  # hashes will do for the patients' ids

    @classmethod
    def of(cls, options: Sampled, outcome: str | None, **roles: Any) -> "Study":
        rule = (
            None if outcome is None else Outcome.named(outcome, options.positive, options.negative)
        )
        weights = options.pick("weight", "sampling_weight")
        return cls(rule, drops_ambiguous=options.drop_ambiguous, **weights, **roles)

    def with_scores(self, model: Any, scores: Any) -> "Study":
        """Take the options `model` and `scores`, and check the whole study."""
        models = tuple(load_model(item) for item in listed(model))
        study = dataclasses.replace(self, models=models, columns=tuple(listed(scores)))
        study.check_columns(*study.columns)
        if not 0 < len(study.names) <= MOST_SCORES:
            raise UsageError(
                f"Give from 1 to {MOST_SCORES} scores, by `scores=COL` or `model=FILE`."
            )
        check_distinct(study.names)
        study.check_patient()
        return study

    def check_patient(self) -> None:
        if self.patient is not None and self.patient in (*self.by, *self.names):
            raise UsageError(
                f"{self.patient!r} holds the patients' ids, which a result must not hold as groups "
                "or scores."
            )
        for column in filter(is_named_like_ids, self.by):
            raise UsageError(
                f"`by={column!r}` would write ids into the result. Name a column such as the site."
            )

    def check_columns(self, *more: Any) -> None:
        roles = (self.birads, self.weight, self.sampling_weight, self.patient, *self.by)
        for column in (*more, *roles):
            if not isinstance(column, str | None) or column == "":
                raise UsageError("A column is given by its name, which cannot be empty.")
        if self.weight and self.sampling_weight:
            raise UsageError("Give `weight=` or `sampling_weight=`, not both.")

    @property
    def names(self) -> list[str]:
        return [model.name for model in self.models] + [*self.columns, *_given(self.birads)]

    @functools.cached_property
    def _log_odds(self) -> list[LogOdds]:
        return [LogOdds(model) for model in self.models]

    @functools.cached_property
    def terms(self) -> list[Term]:
        readers: list[Any] = [*self._log_odds, *self.predictors]
        return [term for reader in readers for term in reader.terms]

    @property
    def needs(self) -> Needs:
        return Needs.of_terms(
            self.terms,
            kept=tuple(dict.fromkeys(self.kept + _given(self.patient))),
            labels=_given(self.outcome.column if self.outcome else None, self.birads, *self.by)
            + tuple(column for reader in self.predictors for column in reader.labels),
            measures=(*self.columns, *_given(self.weight, self.sampling_weight)),
            optional=(STATUS,) if self.outcome else (),
        )

    def remedies(self, account: Account) -> list[str]:
        """Suggest a level for the blanks of each factor that lost rows to them."""
        factors = {column for reader in self.predictors for column in reader.labels}
        blank = (r.column for r in account.reasons if r.reason in (BLANK, BLANK_MARKER))
        return [
            f"If a blank in {column!r} means 'not present', say so with `not_present={column!r}`."
            for column in dict.fromkeys(blank)
            if column in factors
        ]

    def describe(self) -> dict[str, Any]:
        """Return the options for `_run.json`."""
        outcome = self.outcome
        return {
            "outcome": outcome and outcome.column,
            "positive": sorted(outcome.positive) if outcome else [],
            "negative": sorted(outcome.negative) if outcome else [],
            "model": [{"name": model.name, "digest": model.digest} for model in self.models],
            "scores": list(self.columns),
            **{name: getattr(self, name) for name in ("birads", "weight", "patient")},
            "by": list(self.by) if self.by[1:] else next(iter(self.by), None),
            "sampling_weight": self.sampling_weight,
            "independent": self.independent,
            "assumes_patient": self.assumes_patient,
            "drop_ambiguous": self.drops_ambiguous,
        }

    def observe(self, batch: Batch, kept_types: Mapping[str, pl.DataType]) -> Observations:
        """A row that lacks anything is left out for every score, so that they stay paired."""
        partition = batch.partition
        found, ranks, left_out = batch.faults, [], collections.Counter[str]()
        if self.outcome:
            labels = (batch.coded if self.outcome.positive else batch.flags)(self.outcome.column)
            if isinstance(labels, Coded) and partition.types.get(STATUS) in TEXT_TYPES:
                left_out = leave_out_unlabelled(batch.coded(STATUS), labels, found)
        if self.birads:
            ranks = [read_ranks(self.birads, batch.coded(self.birads), found)]
            if self.merges_fours:
                np.floor(ranks[0], out=ranks[0])
        is_case, outcomes = np.zeros(partition.rows, np.bool_), set[str]()
        if self.outcome:
            is_case, outcomes = self.outcome.read(labels, found)
        scores = [model_risks(log_odds, batch)[0] for log_odds in self._log_odds]
        pickers = [reader.read(batch) for reader in self.predictors]
        numbers = batch.numbers(partition.needs.measures)
        for column in self.columns:
            scores.append(numbers[column])
            if self.only_risks:
                check_risks(column, numbers[column], found)
        patients = None
        if self.patient:
            patients = read_ids(batch, self.patient, kept_types[self.patient], self.hashes_ids)
            if not self.assumes_patient:
                set_aside_blanks(patients, found)

        used: Any = ~found.mask if found else slice(None)
        weights, sampling = UNWEIGHTED, UNSAMPLED
        if weight := self.weight or self.sampling_weight:
            if not numbers[weight][used].all():
                found.excuse(numbers[weight] == 0)
                used = ~found.mask
            if self.weight:
                weights = to_counts(f"The weight {weight!r}", numbers[weight][used])
            else:
                sampling = to_sampling_weights(f"The weight {weight!r}", numbers[weight][used])
        if patients is not None and not isinstance(used, slice):
            patients = patients.filter(used)
        by = {column: batch.coded(column).take(used) for column in self.by}
        groups = read_combinations(by) if by else None
        scores = [values[used] for values in (*scores, *ranks)]
        lost: Any = found.frame().filter(pl.col("reason") != KNOWN_CANCER)["row"] if found else []
        lost_cases = int(np.count_nonzero(is_case[lost]))
        return Observations(
            scores,
            is_case[used],
            weights,
            sampling,
            patients,
            groups,
            [pick(used) for pick in pickers],
            partition.number,
            partition.first_row,
            used,
            lost_cases,
            left_out,
            outcomes,
        )


def _given(*columns: str | None) -> tuple[str, ...]:
    return tuple(column for column in columns if column)
