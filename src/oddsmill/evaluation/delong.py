"""Variances of ROC areas and of their differences: DeLong's, or by patient, Obuchowski's (1997)."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from oddsmill.evaluation.passes import Rows, Sample
from oddsmill.kernels.arrays import Codes, Floats


@dataclass(frozen=True)
class Areas:
    """`apart[i, j]` is the variance of area i less area j, summed as such so nothing cancels."""

    values: Floats
    variances: Floats
    apart: Floats

    def joint_test(self) -> tuple[float, int, float]:
        """Test that all areas are equal. Return chi-square, its degrees of freedom and p."""
        from scipy.special import chdtrc

        differences, to_last = self.values[:-1] - self.values[-1], self.apart[:-1, -1]
        covariance = (to_last[:, None] + to_last - self.apart[:-1, :-1]) / 2
        if np.isnan(covariance).any():
            return math.nan, len(differences), math.nan
        sizes, directions = np.linalg.eigh(covariance)
        varies, along = sizes > 1e-12 * sizes.max(), directions.T @ differences
        freedom = int(varies.sum())
        if (np.abs(along[~varies]) > 1e-6).any():
            return math.nan, freedom, math.nan
        statistic = float(np.sum(along[varies] ** 2 / sizes[varies]))
        return statistic, freedom, float(chdtrc(freedom, statistic)) if freedom else 1.0


def compare_areas(sample: Sample) -> Areas:
    values, variances = np.array([curve.area_and_variance for curve in sample.curves]).T
    apart = np.zeros((len(values), len(values)))
    if sample.rows and sample.rows.patients is not None:
        return _by_patient(sample, sample.rows, sample.rows.patients, values)
    sizes = (sample.curves[0].cases, sample.curves[0].controls)
    for (a, b), gaps in sample.gaps.items():
        apart[a, b] = apart[b, a] = sum(
            max(gap / size - (values[a] - values[b]) ** 2, 0) / (size - 1) if size > 1 else math.nan
            for gap, size in zip(gaps, sizes, strict=True)
        )
    return Areas(values, variances, apart)


def _by_patient(sample: Sample, rows: Rows, patients: Codes, areas: Floats) -> Areas:
    count, classes = int(patients.max()) + 1, (rows.is_case, ~rows.is_case)
    members = [patients[kind] for kind in classes]

    def by_patient(kind: int, deviations: Floats, size: int) -> Floats:
        weights = rows.weights[classes[kind]] if len(rows.weights) else 1
        return np.bincount(members[kind], deviations * weights, count) / size

    sums = [
        (
            by_patient(0, curve.case_placements()[slots[classes[0]] >> 1] - area, curve.cases),
            by_patient(1, cases.control_placements()[slots[classes[1]]] - area, curve.controls),
        )
        for curve, cases, slots, area in zip(
            sample.curves, sample.cases, rows.slots, areas, strict=True
        )
    ]
    sizes = [*(int(np.count_nonzero(np.bincount(own))) for own in members), count]
    with_cases, with_controls, with_any = (n / (n - 1) if n > 1 else math.nan for n in sizes)

    def variance(of_cases: Floats, of_controls: Floats) -> float:
        own = with_cases * np.sum(of_cases**2) + with_controls * np.sum(of_controls**2)
        return float(np.maximum(own + 2 * with_any * np.sum(of_cases * of_controls), 0))

    apart = np.zeros((len(areas), len(areas)))
    for a, b in itertools.combinations(range(len(areas)), 2):
        apart[a, b] = apart[b, a] = variance(sums[a][0] - sums[b][0], sums[a][1] - sums[b][1])
    return Areas(areas, np.array([variance(*own) for own in sums]), apart)
