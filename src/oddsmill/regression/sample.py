"""How the usable rows were sampled, and how they are resampled: weights, patients and folds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from oddsmill.errors import InputError
from oddsmill.kernels.arrays import Bytes, Codes, Floats, Integers
from oddsmill.kernels.likelihood import deal_folds
from oddsmill.studies.patients import number_patients
from oddsmill.studies.survey import Counts
from oddsmill.studies.weights import UNSAMPLED, UNWEIGHTED
from oddsmill.system.classes import dataclass


class TooFewCases(InputError):
    """Some training records would lack cases or controls."""


class Sampled(NamedTuple):
    """Some consecutive rows, as `Observations` has them."""

    patients: pl.Series | None
    is_case: NDArray[np.bool_]
    weights: Integers = UNWEIGHTED
    sampling: Floats = UNSAMPLED


@dataclass(frozen=True)
class Subset:
    """All records but those of a fold, or each unit so many `times`. `rate` of them are cases."""

    rate: float
    left_out: int | None = None
    times: NDArray[Any] | None = None
    is_pilot: bool = False  # the small sample of `regression.pilot`


@dataclass(frozen=True)
class Folds:
    of_units: Bytes  # from 0
    of_rows: Bytes
    table: pl.DataFrame  # what each fold holds
    training: list[Subset]  # for each fold, all the others


class SampleDesign:
    """`units` numbers each row's patient, or else the row itself, for a sandwich or to resample."""

    def __init__(
        self,
        counts: Counts,
        parts: Sequence[Sampled],
        folds: int | None,
        seed: int,
        resamples: bool = False,
    ) -> None:
        """`parts` hold each row's patient, outcome and weight, if there is a use for them."""
        ids = [part.patients for part in parts if part.patients is not None]
        patients = number_patients(ids) if ids else None
        self.records, self.prevalence = counts.records, counts.cases / counts.records
        self.patients = counts.records if patients is None else int(patients.max()) + 1
        self.is_clustered, self._seed = self.patients < counts.records, seed
        self._noun = "records" if patients is None else "patients"
        # Sampling weights are divided by the mean weight of the lighter class. Their unit then does
        # not matter to the deviance, nor to Firth's penalty.
        self.sampling_unit: float | None = None
        self.totals = np.array([counts.records - counts.cases, counts.cases], float)
        if parts and len(parts[0].sampling):
            cases = math.fsum(part.sampling[part.is_case].sum() for part in parts)
            controls = math.fsum(part.sampling[~part.is_case].sum() for part in parts)
            self.prevalence = cases / (cases + controls)
            self.sampling_unit = min(cases / counts.cases, controls / (self.records - counts.cases))
            self.totals = np.array([controls, cases]) / self.sampling_unit
        self.whole = Subset(self.prevalence)
        self.needs_sandwich = self.is_clustered or self.sampling_unit is not None
        self.units: Codes | None = None
        self.folds: Folds | None = None
        if self.needs_sandwich or resamples or folds:
            units = np.arange(counts.rows, dtype=np.int32) if patients is None else patients
            self.units = units if self.needs_sandwich or resamples else None
            if folds or resamples:
                self._tally(parts, units)
            if folds:
                self.folds = self._make_folds(units, folds)

    def replicate(self, number: int) -> Subset:
        """Draw as many patients as there are, with replacement. Without patients, draw records."""
        generator = np.random.default_rng([self._seed, number])
        sizes = self._tallies.sum(axis=0)
        if self.patients > len(sizes):  # Each row counts records, which are drawn one by one.
            return self._subset(generator.multinomial(self.records, sizes / self.records) / sizes)
        times = np.bincount(generator.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
        return self._subset(times.astype(np.min_scalar_type(times.max())))

    def split(self, subset: Subset, count: int) -> list[tuple[Subset, Subset]]:
        """Return the training and the held-out part for each fold.

        In a resample each copy of a unit is dealt by itself, as the new draw that it stands for.
        Kept together, copies would call for too large a penalty, and inflate the corrected slope.
        """
        times = np.ones(self._tallies.shape[1], np.uint8) if subset.times is None else subset.times
        if subset.left_out is not None and self.folds:
            times = times * (self.folds.of_units != subset.left_out)
        copies = np.repeat(np.arange(len(times)), times)
        folds, _ = self._deal(self._tallies.take(copies, axis=1), count)
        held = (np.bincount(copies[folds == fold], minlength=len(times)) for fold in range(count))
        narrow = (part.astype(times.dtype) for part in held)
        return [(self._subset(times - part), self._subset(part)) for part in narrow]

    def correction(self, coefficients: int) -> float:
        """Return the small-sample factor of clustered errors, as in Stata and statsmodels."""
        if not self.is_clustered:
            return 1.0
        patients, records = self.patients, self.records
        if patients <= coefficients:
            raise InputError(
                f"The records are of {patients:,} patients, too few to give errors for "
                f"{coefficients:,} coefficients. If the ids do not tell patients apart, give "
                "`independent=True`, and no `patient=`."
            )
        return patients / (patients - 1) * (records - 1) / (records - coefficients)

    def describe(self) -> dict[str, str | int]:
        """Return the entries of a model's provenance."""
        if self.is_clustered:
            return {"errors": "clustered by patient", "patients": self.patients}
        return {"errors": "sandwich"} if self.needs_sandwich else {}

    def _tally(self, parts: Sequence[Sampled], units: Codes) -> None:
        """Count each unit's cases and controls, and sum their sampling weights."""
        size = int(units.max()) + 1
        cells = units + size * ~np.concatenate([part.is_case for part in parts])

        def summed(weights: list[Any]) -> Any:
            given = np.concatenate(weights) if len(weights[0]) else None
            return np.bincount(cells, given, 2 * size).reshape(2, size)

        self._tallies = summed([part.weights for part in parts]).astype(np.int64, copy=False)
        is_sampled = self.sampling_unit is not None
        self._weights = summed([part.sampling for part in parts]) if is_sampled else self._tallies

    def _subset(self, times: NDArray[Any]) -> Subset:
        cases, controls = self._weights @ times
        return Subset(float(cases / (cases + controls)), times=times)

    def _deal(self, tallies: Integers, count: int) -> tuple[Bytes, Integers]:
        """Deal whole units in random order, but those with the most cases, then records, first."""
        cases, controls = tallies
        order = np.random.default_rng(self._seed).permutation(len(cases))
        for key in (cases + controls, cases):
            # NumPy sorts the narrowest integers by radix.
            ranks = (key.max() - key).astype(np.min_scalar_type(key.max()))
            order = order[np.argsort(ranks[order], kind="stable")]
        held, dealt = np.zeros((count, 2), np.int64), np.empty(len(order), np.uint8)
        deal_folds(cases[order], controls[order], held.ravel(), dealt)
        if not (held.sum(axis=1).all() and (held < held.sum(axis=0)).all()):
            raise TooFewCases(
                f"There are too few {self._noun} for {count} folds: each must hold some, and leave "
                "both cases and controls to train on."
            )
        folds = np.empty_like(dealt)
        folds[order] = dealt
        return folds, held

    def _make_folds(self, units: Codes, count: int) -> Folds:
        folds, held = self._deal(self._tallies, count)
        totals = np.array([np.bincount(folds, weights, count) for weights in self._weights])
        cases, controls = totals.sum(axis=1, keepdims=True) - totals
        table = {
            "fold": np.arange(count) + 1,
            "patients": np.bincount(folds) if self._noun == "patients" else None,
            "records": held.sum(axis=1),
            "cases": held[:, 0],
        }
        training = list(map(Subset, (cases / (cases + controls)).tolist(), range(count)))
        return Folds(folds, folds[units], pl.DataFrame(table), training)
