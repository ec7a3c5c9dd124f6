"""Sensitivity at a fixed specificity, and the reverse."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oddsmill.evaluation.curve import Curve, Targets
from oddsmill.model.estimates import Estimate, wilson


def operating_points(
    curve: Curve, targets: Targets, estimates: Sequence[Estimate], confidence: float
) -> Iterator[dict[str, Any]]:
    """Yield a row for each target, given what was interpolated for it.

    Beside that stands the nearest usable threshold: the best one that meets the target.
    """
    thresholds, tp, fp = curve.corners()
    cases, controls = curve.cases, curve.controls
    fixed = [("specificity", target) for target in targets.specificities]
    fixed += [("sensitivity", target) for target in targets.sensitivities]
    for (name, target), estimate in zip(fixed, estimates, strict=True):
        if name == "specificity":
            sensitivity, specificity, count = estimate.value, target, cases
            last = np.count_nonzero((controls - fp) / controls >= target) - 1
        else:
            sensitivity, specificity, count = target, estimate.value, controls
            last = np.searchsorted(fp, fp[np.argmax(tp / cases >= target)], "right") - 1
        corner = np.searchsorted(tp, tp[last])
        low, high = wilson(estimate.value, count, confidence)
        yield {
            "fixed": name,
            "sensitivity": sensitivity,
            "specificity": specificity,
            "se": estimate.se,
            "low": estimate.low,
            "high": estimate.high,
            "conditional_wilson_low": low,
            "conditional_wilson_high": high,
            "tp": sensitivity * cases,
            "fp": controls - specificity * controls,
            "fn": cases - sensitivity * cases,
            "tn": specificity * controls,
            "threshold": thresholds[corner],
            "threshold_sensitivity": tp[corner] / cases,
            "threshold_specificity": (controls - fp[corner]) / controls,
            "threshold_tp": tp[corner],
            "threshold_fp": fp[corner],
        }
