"""What a pass sums over the rows: for one probe, or for a bundle of up to eight at once."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oddsmill.kernels import bundles, dense, sparse
from oddsmill.kernels.arrays import Floats, Integers, allocate, filled
from oddsmill.kernels.probabilities import to_risks
from oddsmill.kernels.vectors import WIDTH
from oddsmill.options.fitting import MOST_FOLDS
from oddsmill.regression.rows import Rows
from oddsmill.regression.sample import Subset
from oddsmill.risks.design import NO_SELECTION, Encoding, Selection
from oddsmill.system.classes import dataclass

# With more features, a bundle's matrices would be too far from the processor.
MOST_BUNDLED = 256
# So many columns repay single precision, which holds products of scales this far from 1.
ROUGH_COLUMNS, ROUGH_DIGITS = 16, 10
NOTHING = np.zeros(0)


@dataclass(frozen=True)
class Probe:
    """Coefficients for some features, from the intercept on, and the records to sum, if not all.

    With `inverse`, each record also gets half a case and half a control for each unit of its
    leverage under that matrix, as in Firth's method. `matrices` names those to sum, by their
    letters in `regression.sandwich`. The gradient is summed with I, or if none is named.

    With `thinning` and no matrices, the answer may have an estimate of I from one row in so many.
    If it `is_rough`, I need have only single precision.
    """

    features: Integers
    coefficients: Floats
    subset: Subset | None = None
    inverse: Floats | None = None
    matrices: str = "I"
    thinning: int = 1
    is_rough: bool = False

    @property
    def has_units(self) -> bool:
        return "M" in self.matrices

    @property
    def needs_whole_rows(self) -> bool:
        return self.matrices not in ("", "I") or self.inverse is not None


@dataclass
class Sums:
    deviance: float
    gradient: Floats
    matrices: dict[str, Floats]

    @property
    def information(self) -> Floats:
        return self.matrices["I"]

    def part(self, places: Any) -> "Sums":
        matrices = {name: m.take(places, 0).take(places, 1) for name, m in self.matrices.items()}
        return Sums(self.deviance, self.gradient[places], matrices)


class Summer(abc.ABC):
    """Its totals are one flat array, so that those of consecutive rows merge by addition."""

    _shapes: dict[str, tuple[int, ...]]

    def zeros(self) -> Floats:
        return filled(sum(map(math.prod, self._shapes.values())), 0)

    def total(self, part: Sequence[Rows]) -> Floats:
        self._add(part, self._split(totals := self.zeros()))
        return totals

    def finish(self, totals: Floats) -> list[Sums]:
        named = self._split(totals)
        return self._finish({name: named[name].reshape(s) for name, s in self._shapes.items()})

    def _split(self, totals: Floats) -> dict[str, Floats]:
        edges = itertools.pairwise(
            [0, *itertools.accumulate(map(math.prod, self._shapes.values()))]
        )
        return {name: totals[a:b] for name, (a, b) in zip(self._shapes, edges, strict=True)}

    @abc.abstractmethod
    def _add(self, part: Sequence[Rows], totals: dict[str, Floats]) -> None: ...

    @abc.abstractmethod
    def _finish(self, totals: dict[str, Floats]) -> list[Sums]: ...


class Single(Summer):
    """Numbers are summed as dense columns, unless leverages or the sandwich need whole rows."""

    def __init__(self, encoding: Encoding, probe: Probe) -> None:
        self._effects: Any = np.bincount(probe.features, probe.coefficients, len(encoding.features))
        self._columns = encoding.columns.part(probe.features)
        self._is_dense = encoding.is_dense[probe.features] & (not probe.needs_whole_rows)
        self._listed = probe.features[~self._is_dense]
        self._slots = encoding.slots(self._listed)
        size, columns = len(self._listed), len(probe.features) - len(self._listed)
        # One kernel sums all, if no row has to list a feature, or its neighbours list equally many.
        is_even = encoding.lists_ones and len(probe.features) == len(encoding.features)
        self._is_even = (size == 1 or is_even) and not probe.needs_whole_rows
        if self._is_even:
            size = int(self._listed.max()) + 1
        # Rows without numbers may be merged and sorted, and then a few stand badly for all.
        is_thinned = self._is_even and columns and probe.thinning > 1
        self._probe = probe = (
            replace(probe, matrices="I") if is_thinned else replace(probe, thinning=1)
        )
        lines, has_matrix = columns + (size if self._is_even else 1), "I" in probe.matrices
        self._side = side = -(-columns // WIDTH) * WIDTH * has_matrix
        self._shapes = {
            "deviances": (WIDTH,),
            "slopes": (lines, WIDTH),
            "means": (lines * has_matrix, WIDTH),
            "crosses": (dense.COPIES, size, side),
            "squares": (side, side),
            "gradient": (size if probe.matrices else len(self._effects),),
            **dict.fromkeys(probe.matrices, (size, size)),
        }

    def _add(self, part: Sequence[Rows], totals: dict[str, Floats]) -> None:
        probe, columns = self._probe, self._columns
        room = filled(dense.room_for(self._side, len(columns.places)) + 3 * dense.STRETCH, 0)
        room, stretches = room[3 * dense.STRETCH :], room[: 3 * dense.STRETCH].reshape(3, -1)
        outputs: list[Any] = [room, np.empty_like(columns.places)]
        outputs += (totals[name] for name in ("deviances", "slopes", "means", "crosses", "squares"))
        outputs.append(totals.get("I", NOTHING))
        is_rough = probe.is_rough and len(columns.scales) >= ROUGH_COLUMNS
        is_rough = is_rough and np.abs(np.log10(columns.scales)).max() < ROUGH_DIGITS
        for rows in part:
            block, counts = rows.block, rows.counted(probe.subset)
            design, effects, lengths = NO_SELECTION, NOTHING, NO_SELECTION.places
            if self._is_even:
                if len(self._listed) > 1:
                    design = Selection(design.starts, block.entries, NOTHING)
                    lengths = block.lengths
                effects, by_row = self._effects[: self._shapes["crosses"][1]], [*stretches]
            else:
                design = block.select(self._slots) if probe.matrices else design
                by_row = [block.times_listed(self._effects)]
                by_row += (allocate(len(rows), np.float64) for _ in range(2))
            given: list[Any] = [*columns.weighed(block, self._effects), *design, lengths]
            given += [rows.outcomes, counts, effects, probe.thinning, is_rough, *by_row, *outputs]
            dense.sum_columns(*given)
            if not self._is_even:
                self._add_listed(rows, counts, design, by_row, totals)

    def _add_listed(
        self,
        rows: Rows,
        counts: Floats,
        design: Selection,
        by_row: list[Floats],
        totals: dict[str, Floats],
    ) -> None:
        probe, (log_odds, residuals, weights) = self._probe, by_row
        if probe.needs_whole_rows:
            errors = residuals / np.where(counts > 0, counts, 1)
        if rows.units and "M" in totals:
            members, record_weights, sizes, _ = rows.units
            by_record = errors.take(members) * record_weights
            scores = design.by_unit(members, by_record, sizes, len(probe.features))
            scores.add_squares(rows.units.times(probe.subset), totals["M"])
        if "D" in totals:
            design.add_squares(residuals * errors, totals["D"])
        if probe.inverse is not None:
            leverages, risks = weights * design.quadratic_forms(probe.inverse), log_odds
            to_risks(risks)
            residuals += leverages * (0.5 - risks)
            weights += leverages * risks * (1 - risks)
        if "I" in totals:
            sparse.add_cross_products(*design, residuals, weights, totals["gradient"], totals["I"])
        elif not probe.matrices:
            sparse.multiply_back(*rows.block.listed, residuals, totals["gradient"])

    def _finish(self, totals: dict[str, Floats]) -> list[Sums]:
        probe, listed, scales = self._probe, self._listed, self._columns.scales
        columns, gradient = len(probe.features) - len(listed), totals["gradient"]
        slopes = totals["slopes"].sum(axis=1)
        matrices = {name: _symmetric(totals[name]) for name in probe.matrices}
        means = totals["means"].sum(axis=1) if matrices else NOTHING
        if self._is_even:
            gradient = slopes[columns:]
            for matrix in matrices.values():
                matrix[0] = matrix[:, 0] = matrix.flat[:: len(matrix) + 1] = means[columns:]
        size = len(gradient)
        if columns:
            gradient = np.concatenate([gradient, slopes[:columns] / scales])
        if columns and matrices:
            whole, is_few = np.empty((size + columns,) * 2), columns <= dense.FEW_COLUMNS
            crosses = totals["crosses"]
            crosses = crosses.sum(axis=2).T if self._is_even and is_few else crosses.sum(axis=0)
            crosses[0, :columns] = means[:columns]
            whole[:size, :size], whole[:size, size:] = matrices["I"], crosses[:, :columns] / scales
            whole[size:, :size] = whole[:size, size:].T
            squares = totals["squares"].take(dense.places_of_squares(columns))
            whole[size:, size:] = squares / (scales * scales[:, None])
            matrices["I"] = whole * probe.thinning
        places = np.empty(len(probe.features), np.int64)
        places[self._is_dense] = np.arange(size, size + columns)
        places[~self._is_dense] = listed if self._is_even or not matrices else np.arange(size)
        sums = Sums(float(totals["deviances"].sum()), gradient, matrices)
        return [sums if places.tolist() == list(range(len(gradient))) else sums.part(places)]


class Bundle(Summer):
    """Probes of the same matrices. Each is summed for the `features` of all."""

    def __init__(self, encoding: Encoding, probes: list[Probe], features: Integers) -> None:
        self._probes, self._slots, size = probes, encoding.slots(features), len(features)
        self._effects, self._masks = np.zeros((size, WIDTH)), np.ones((MOST_FOLDS, WIDTH))
        for lane, probe in enumerate(probes):
            self._effects[self._slots[probe.features], lane] = probe.coefficients
            if probe.subset and probe.subset.left_out is not None:
                self._masks[probe.subset.left_out, lane] = 0
        # A fold is left out by a mask, but each resample brings counts of its own.
        self._resamples: list[Subset | None] = []
        if any(probe.subset and probe.subset.times is not None for probe in probes):
            self._resamples = list({id(probe.subset): probe.subset for probe in probes}.values())
            self._masks = np.zeros((len(self._resamples), WIDTH))
            self._masks[:, : len(probes)] = [
                [p.subset is s for p in probes] for s in self._resamples
            ]
        self._shapes = {"deviances": (WIDTH,), "gradient": (size, WIDTH)}
        self._shapes |= dict.fromkeys(probes[0].matrices, (size, size, WIDTH))

    def _add(self, part: Sequence[Rows], totals: dict[str, Floats]) -> None:
        for rows in part:
            self._add_rows(rows, totals)

    def _add_rows(self, rows: Rows, totals: dict[str, Floats]) -> None:
        design, size = rows.block.select(self._slots), len(self._effects)
        errors = (
            allocate(len(rows) * WIDTH, np.float64) if self._probes[0].needs_whole_rows else NOTHING
        )
        counts, folds = rows.counts if rows.by_fold is None else rows.by_fold, rows.folds
        if self._resamples:
            counts = np.column_stack([rows.counted(subset) for subset in self._resamples])
            folds = np.zeros_like(folds)
        cells, is_middle = bundles.TILE * WIDTH, self._probes[0].matrices == "M"
        given: list[Any] = [rows.outcomes, counts.ravel(), folds, self._masks.ravel()]
        given += [self._effects.ravel(), allocate(4 * cells, np.float64), np.empty(cells, np.uint8)]
        given += [errors, totals["deviances"], NOTHING if is_middle else totals["gradient"]]
        bundles.sum_rows(*design, *given, *(totals.get(name, NOTHING) for name in "ID"))
        if rows.units and "M" in totals:
            members, weights, sizes, _ = rows.units
            times = [rows.units.times(subset) for subset in self._resamples]
            repeats = (np.column_stack(times) @ self._masks).ravel() if times else NOTHING
            given = [members, weights if np.ndim(weights) else NOTHING, sizes, repeats, errors]
            given += [filled(size * WIDTH, 0), *np.zeros((2, size + 1), np.int32), totals["M"]]
            bundles.square_units(*design, *given)

    def _finish(self, totals: dict[str, Floats]) -> list[Sums]:
        matrices = {name: _symmetric(totals[name]) for name in self._probes[0].matrices}
        return [
            Sums(
                float(totals["deviances"][lane]),
                totals["gradient"][:, lane],
                {name: matrix[..., lane] for name, matrix in matrices.items()},
            ).part(self._slots[probe.features])
            for lane, probe in enumerate(self._probes)
        ]


def summers(encoding: Encoding, probes: dict[int, Probe]) -> Iterator[tuple[list[int], Summer]]:
    """Bundle the probes where that is quicker. Yield the numbers of each summer's probes too."""
    kinds: dict[str | int, list[int]] = {}
    for number, probe in probes.items():
        kinds.setdefault(
            probe.matrices if probe.matrices and probe.inverse is None else number, []
        ).append(number)
    for alike in kinds.values():
        for numbers in (alike[at : at + WIDTH] for at in range(0, len(alike), WIDTH)):
            some = [probes[number] for number in numbers]
            if not some[1:]:
                yield numbers, Single(encoding, *some)
                continue
            features = np.flatnonzero(np.bincount(np.concatenate([p.features for p in some])))
            # Alone, a probe sums dense columns about as fast as eight do together.
            columns = 0 if some[0].needs_whole_rows else encoding.is_dense[features].sum()
            if len(some) >= 2 + columns // 4 and len(features) <= MOST_BUNDLED:
                yield numbers, Bundle(encoding, some, features)
            else:
                yield from (([number], Single(encoding, probes[number])) for number in numbers)


def _symmetric(halves: Floats) -> Floats:
    """Each pair was summed on one side of the diagonal or the other."""
    whole, side = np.add(halves, halves.swapaxes(0, 1), order="C"), len(halves)
    whole.reshape(side * side, -1)[:: side + 1] /= 2
    return np.asarray(whole)
