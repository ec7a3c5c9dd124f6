"""`oddsmill.roc`: the curve of arrays that are already in memory."""

import functools
import warnings
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from oddsmill.engine.executors import threads
from oddsmill.errors import InputError, ResultWarning, UsageError
from oddsmill.evaluation.bootstrap import Bootstrap
from oddsmill.evaluation.caveats import area_warnings
from oddsmill.evaluation.curve import Cases, Curve, Targets, case_rows
from oddsmill.evaluation.few_scores import FewScores
from oddsmill.evaluation.influences import of_area, variances
from oddsmill.evaluation.sampling import Sampling
from oddsmill.evaluation.sorted_classes import SortedClasses
from oddsmill.evaluation.units import SamplingUnits
from oddsmill.kernels import curves, sorting
from oddsmill.kernels.arrays import ConstFloats, Floats, filled
from oddsmill.options import kinds
from oddsmill.options.evaluation import MOST_REPLICATES
from oddsmill.sources.batch import to_coded
from oddsmill.sources.faults import Faults
from oddsmill.sources.values import to_flags
from oddsmill.stats.estimates import Estimate
from oddsmill.stats.intervals import Interval, area_estimate
from oddsmill.studies.outcomes import Outcome, check_classes
from oddsmill.studies.weights import UNWEIGHTED, check_counts, to_counts, to_sampling_weights
from oddsmill.system.cores import available_cores

if TYPE_CHECKING:
    from oddsmill.evaluation.binormal_fit import BinormalFit

# From this share of cases, sorting is faster than looking each record up.
MANY_CASES = 0.2
# A second thread gains nothing on so few rows, where a case costs as much as many others.
FEW_ROWS, ROWS_PER_CASE = 1 << 19, 16
INTERVAL = kinds.choice(get_args(Interval))
Ranked = FewScores | SortedClasses | Curve
Shape = Literal["conventional", "proper"]


class Roc:
    """An exact ROC curve. It is built once, and then answers questions.

    Example:
        >>> curve = oddsmill.roc([0, 0, 1, 1], [1, 3, 2, 4])
        >>> curve.sensitivity_at(specificity=0.5), curve.partial_auc(max_fpf=0.5)
        (1.0, 0.25)
    """

    def __init__(
        self, ranked: Ranked, confidence: float, interval: Interval, workers: int | None
    ) -> None:
        self._ranked, self._workers = ranked, workers
        if isinstance(ranked, Curve):
            self.controls, self.cases = ranked.records.ravel().tolist()
            (area, variance), size = ranked.area_and_variance[:, 0].tolist(), ranked.sizes.min()
            if ranked.units:
                variance = variances(ranked, {0: lambda: of_area(ranked)})[0].total.item()
        else:
            self.controls, self.cases = ranked.records
            (area, variance), size = ranked.area_and_variance(), min(ranked.records)
        found: Any = area_estimate(area, variance, float(size), confidence, interval)
        self.auc: Estimate = Estimate(*found)

    @functools.cached_property
    def _curve(self) -> Curve:
        return self._ranked if isinstance(self._ranked, Curve) else self._ranked.curve()

    def __repr__(self) -> str:
        return f"<Roc of {self.cases:,} cases and {self.controls:,} controls: {self.auc}>"

    @property
    def average_precision(self) -> float:
        return float(self._curve.measure(Targets())[0, curves.AVERAGE_PRECISION])

    @property
    def pr_area(self) -> float:
        """The area under the precision-recall curve, by Davis and Goadrich's interpolation."""
        return float(self._curve.measure(Targets())[0, curves.PR_AREA])

    def partial_auc(self, max_fpf: float) -> float:
        """Return the area between false-positive fractions of 0 and `max_fpf`."""
        targets = Targets(kinds.SHARE_ABOVE_ZERO.check(max_fpf, "max_fpf"))
        return float(self._curve.measure(targets)[0, curves.PARTIAL_AREA])

    def sensitivity_at(self, specificity: float) -> float:
        targets = Targets(1.0, [kinds.SHARE.check(specificity, "specificity")])
        return float(self._curve.measure(targets)[0, -1])

    def specificity_at(self, sensitivity: float) -> float:
        targets = Targets(1.0, [], [kinds.SHARE_ABOVE_ZERO.check(sensitivity, "sensitivity")])
        return float(self._curve.measure(targets)[0, -1])

    def table(self) -> pa.Table:
        """Return the corners: `threshold, tp, fp, tpf, fpf`."""
        return self._curve.roc_table().to_arrow()

    def bootstrap(self, replicates: int = 1000, seed: int = 0) -> Floats:
        """Return the areas of stratified bootstrap samples."""
        replicates = kinds.whole(1, MOST_REPLICATES).check(replicates, "replicates")
        with threads(self._workers or available_cores()) as executor:
            drawing = Bootstrap(replicates, kinds.SEED.check(seed, "seed"), executor, quiet=True)
            [drawn], _ = drawing.draw([self._curve], Targets())
        return drawn[:, 0, curves.AREA]

    def binormal(self, kind: Shape = "conventional") -> "BinormalFit":
        """Fit a binormal curve by maximum likelihood."""
        from oddsmill.evaluation.binormal_fit import fit_binormal

        return fit_binormal(self._curve, kinds.choice(get_args(Shape)).check(kind, "kind"))


def roc(
    outcome: Any,
    score: Any,
    weight: Any = None,
    *,
    sampling_weight: Any = None,
    positive: Any = None,
    negative: Any = None,
    confidence: float = 0.95,
    interval: Interval = "score",
    workers: int | None = None,
) -> Roc:
    """Return the ROC curve of a score for which higher means more likely a case.

    `outcome` holds yes or no, or values of which `positive` names the cases. `weight` holds
    frequency counts, or `sampling_weight` one over each record's chance of having been sampled.
    `interval` is as for `evaluate`. A null, NaN or infinity is an error; `evaluate` sets such rows
    aside.

    Example:
        >>> oddsmill.roc(["no", "no", "yes", "yes"], [0.1, 0.4, 0.35, 0.8]).auc.value
        0.75
    """
    confidence = kinds.CONFIDENCE.check(confidence, "confidence")
    workers = None if workers is None else kinds.WORKERS.check(workers, "workers")
    interval = INTERVAL.check(interval, "interval")
    if weight is not None and sampling_weight is not None:
        raise UsageError("Give `weight=` or `sampling_weight=`, not both.")
    is_case = _classes(outcome, positive, negative)
    scores = _numbers(score, "score", len(is_case), checks=False)
    weights: NDArray[Any] = UNWEIGHTED
    if weight is not None:
        weights = to_counts("weight", _numbers(weight, "weight", len(is_case)))
        check_counts("weight", weights, is_case)
    elif sampling_weight is not None:
        name = "sampling_weight"
        weights = to_sampling_weights(name, _numbers(sampling_weight, name, len(is_case)))
    if len(weights) and not weights.all():
        used = weights > 0
        _check_finite(scores)
        is_case, scores, weights = is_case[used], scores[used], weights[used]
    ranked = None if len(weights) else _rank(is_case, scores, workers)
    ranked = ranked or _count(is_case, scores, weights, sampling_weight is not None, workers)
    result = Roc(ranked, confidence, interval, workers)
    for message in area_warnings("score", result.auc):
        warnings.warn(message, ResultWarning, stacklevel=2)
    return result


def _rank(is_case: NDArray[np.bool_], scores: ConstFloats, workers: int | None) -> Ranked | None:
    """Return None where counting on several threads is the fastest, or a class is empty."""
    cases, rows = int(np.count_nonzero(is_case)), len(scores)
    found: FewScores | SortedClasses
    if MANY_CASES * rows < cases < rows:
        found = SortedClasses(is_case, scores, cases, workers)
    elif 0 < cases < rows <= FEW_ROWS - ROWS_PER_CASE * cases:
        found = FewScores(is_case, scores, cases)
    else:
        return None
    if not found.are_finite:
        _check_finite(scores)
    return found


def _count(
    is_case: NDArray[np.bool_],
    scores: ConstFloats,
    weights: Any,
    is_sampled: bool,
    workers: int | None,
) -> Curve:
    rows, sampling = case_rows(is_case), None
    if len(weights) and not is_sampled:
        check_classes("outcome", int(weights[rows].sum()), int(weights[~is_case].sum()))
    else:
        check_classes("outcome", len(rows), len(scores) - len(rows))
    if is_sampled:
        sampling = Sampling(weights.max(), len(rows), len(scores) - len(rows))
        weights = sampling.to_counts(weights)
    # The others are checked as they are counted, which saves reading them once more.
    if sorting.count_not_finite(of_cases := scores[rows]):
        _check_finite(scores)
    cases = Cases(of_cases, weights[rows] if len(weights) else weights)

    counts = filled(cases.index.slots, 0, np.int64)
    if not cases.index.count_together(scores, weights, counts, workers or available_cores()):
        _check_finite(scores)
    curve = cases.curve(counts, sampling)
    if sampling:
        numbers = np.arange(len(scores), dtype=np.int32)
        curve.units = SamplingUnits.of(numbers, is_case.copy(), weights)
        curve.cells = cases.to_cells(cases.index.locate(scores), is_case)
    return curve


def _classes(outcome: Any, positive: Any, negative: Any) -> NDArray[np.bool_]:
    is_plain = type(outcome) is np.ndarray and outcome.ndim == 1 and outcome.dtype == np.bool_
    if is_plain and positive is None and negative is None:
        return np.ascontiguousarray(outcome)
    rule = Outcome.named("outcome", positive, negative)
    series = _series(outcome, "outcome")
    flags, found = None if rule.positive else to_flags(series), Faults(len(series))
    is_case, _ = rule.read(to_coded(series) if flags is None else flags, found)
    if found:
        raise _unusable(len(found), "outcome", "blank, or neither positive nor negative")
    return np.ascontiguousarray(is_case)


def _numbers(values: Any, name: str, size: int, checks: bool = True) -> ConstFloats:
    if not (
        type(values) is np.ndarray
        and size
        and values.shape == (size,)
        and values.dtype == np.float64
    ):
        series = _series(values, name)
        if len(series) != size:
            raise InputError(f"{name} has {len(series):,} values, and outcome has {size:,}.")
        if not (series.dtype.is_numeric() or series.dtype in (pl.Boolean, pl.Null)):
            raise InputError(f"{name} must hold numbers, not {series.dtype.base_type()}.")
        values = series.cast(pl.Float64).to_numpy()
    numbers: ConstFloats = (
        values if values.flags.aligned and values.flags.c_contiguous else values.copy()
    )
    if checks:
        _check_finite(numbers, name)
    return numbers


def _check_finite(numbers: ConstFloats, name: str = "score") -> None:
    if wrong := sorting.count_not_finite(numbers):
        raise _unusable(int(wrong), name, "null, NaN or infinite")


def _series(values: Any, name: str) -> pl.Series:
    if isinstance(values, np.ma.MaskedArray) or getattr(values, "dtype", None) == np.dtype("O"):
        values = values.tolist()
    if isinstance(values, list | tuple):
        # Polars would cast every value to the type of a NumPy scalar that comes first.
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
    try:
        series = pl.Series(name, values, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        series = pl.Series([[0]])
    if series.dtype.is_nested() or series.dtype.is_object() or not len(series):
        raise InputError(f"{name} must be one column of plain values, and not empty.")
    return series


def _unusable(count: int, name: str, what: str) -> InputError:
    return InputError(
        f"{count:,} values of {name} are {what}. Remove those records, or use oddsmill.evaluate, "
        "which sets them aside and counts them."
    )
