"""The measures of a simulated study, from its tallies: of controls and then of cases, in bands.

A place is a class and a band, as an index into the tallies. Every error comes from influences: a
measure's variance is the sum of the squared influences of the records, or of the patients.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import ConstFloats, Floats, Record
from oddsmill.kernels.calibration_line import fit_line
from oddsmill.kernels.compile import routine, step
from oddsmill.kernels.vectors import WIDTH as LANES

DESIGN = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("key", "bands", "second_bands"),  # a lone classifier has no second bands
            *("cut", "best_cut"),  # the first band that is flagged, and the one that should be
            *("calibrates", "patients"),
        )
    ]
    + [
        (name, np.float64)
        for name in (
            *("auc", "second_auc", "shift", "second_shift"),  # true areas, and what bands lose
            *("gain", "cost"),  # of a case that is flagged, and of a control
            "odds",  # of the threshold, at which net benefit weighs a false alarm
            "z",  # how many standard errors an interval reaches
            *("ratio", "level", "slope", "spread"),  # the true calibration; the spread of x
        )
    ],
    align=True,
)
Designs = Annotated[NDArray[Any], DESIGN]

MEASURES = (
    *("cases", "auc", "auc_se", "coverage", "wald_coverage"),
    *("tpf", "fpf", "missed_per_1000", "recalls_per_1000", "utility_lost_per_1000"),
    *("best_threshold", "best_tpf", "best_fpf"),
    *("second_auc", "difference", "difference_se", "difference_coverage", "power"),
    *("auc_width", "tpf_width", "fpf_width", "difference_width"),
    *("net_benefit", "net_benefit_width"),
    *("standardised_net_benefit", "standardised_net_benefit_width"),
    *("observed_over_expected", "observed_over_expected_width", "observed_over_expected_coverage"),
    *("slope", "slope_width", "slope_coverage"),
)
# The caller makes score intervals: it fills COVERAGE, and finds sizes in the next three widths.
CASES, AUC, AUC_SE, COVERAGE, WALD_COVERAGE, TPF, FPF, MISSED, RECALLS, LOST = range(10)
BEST_THRESHOLD, BEST_TPF, BEST_FPF = range(10, 13)
SECOND_AUC, DIFFERENCE, DIFFERENCE_SE, DIFFERENCE_COVERAGE, POWER = range(13, 18)
AUC_WIDTH, TPF_WIDTH, FPF_WIDTH, DIFFERENCE_WIDTH = range(18, 22)
BENEFIT, BENEFIT_WIDTH, STANDARDISED, STANDARDISED_WIDTH = range(22, 26)
RATIO, RATIO_WIDTH, RATIO_COVERAGE, SLOPE, SLOPE_WIDTH, SLOPE_COVERAGE = range(26, 32)
WIDTH = len(MEASURES)
# The variances of a study, which are also the lanes of an influence.
OF_TPF, OF_FPF, OF_BENEFIT, OF_STANDARDISED, OF_AREA, OF_RATIO, OF_SLOPE, OF_DIFFERENCE = range(8)
# The rows of `facts`: centred log-odds, the risk given as a best threshold, the chance that a case
# and a control of the band differ in score, and by class the risks.
THRESHOLDS, UNTIED, RISKS = 1, 2, 3
NO_ERROR = 1e-12  # what rounding can leave of an error of 0


@routine
def place(tallies: ConstFloats, above: Floats) -> tuple[float, float, float, float, float]:
    """Give each place the number of the other class above it, with ties as halves.

    Return the controls, the cases, the area, and by class the sum of squares about the mean.
    """
    bands = len(tallies) // 2
    tp = fp = wrong = of_controls = of_cases = 0.0
    for down in range(bands):
        low, high = np.uint64(bands - 1 - down), np.uint64(2 * bands - 1 - down)
        controls, cases = tallies[low], tallies[high]
        over_control, over_case = tp + 0.5 * cases, fp + 0.5 * controls
        above[low], above[high] = over_control, over_case
        wrong += cases * over_case
        of_controls += controls * over_control * over_control
        of_cases += cases * over_case * over_case
        tp, fp = tp + cases, fp + controls
    of_controls, of_cases = of_controls - (tp * fp - wrong) ** 2 / fp, of_cases - wrong**2 / tp
    return fp, tp, 1 - wrong / (tp * fp), max(of_controls, 0.0), max(of_cases, 0.0)


@step
def delong(controls: float, cases: float, of_controls: float, of_cases: float) -> float:
    variance = of_controls / (cases**2 * controls * (controls - 1))
    return variance + of_cases / (controls**2 * cases * (cases - 1))


@step
def flagged(tallies: ConstFloats, above: ConstFloats, cut: int) -> tuple[float, float]:
    """Return the controls and the cases from a band up."""
    bands = len(tallies) // 2
    if cut >= bands:
        return 0.0, 0.0
    return above[bands + cut] + 0.5 * tallies[cut], above[cut] + 0.5 * tallies[bands + cut]


@routine
def decide(
    design: Record, facts: ConstFloats, tallies: ConstFloats, above: ConstFloats, out: Floats
) -> None:
    """Measure the operating point, and find the best. That ends at the lowest case of a band."""
    bands, gain, cost = design["bands"], design["gain"], design["cost"]
    (controls, cases), (fp, tp) = flagged(tallies, above, 0), flagged(tallies, above, design["cut"])
    (right_fp, right_tp), records = flagged(tallies, above, design["best_cut"]), controls + cases
    out[TPF], out[FPF] = tp / cases, fp / controls
    out[MISSED], out[RECALLS] = 1000 * (cases - tp) / records, 1000 * (tp + fp) / records
    out[LOST] = 1000 * (gain * (right_tp - tp) - cost * (right_fp - fp)) / records
    out[BENEFIT] = (tp - design["odds"] * fp) / records
    out[STANDARDISED] = (tp - design["odds"] * fp) / cases if cases else np.nan
    best, best_band, untied = 0.0, -1, facts[UNTIED * bands :]
    for down in range(bands):
        low, high = np.uint64(bands - 1 - down), np.uint64(2 * bands - 1 - down)
        tp = above[low] + 0.5 * tallies[high]
        fp = above[high] + tallies[low] * (0.5 - untied[low] / (tallies[high] + 1))
        utility = gain * tp - cost * fp
        best_band = bands - 1 - down if utility > best else best_band
        best = max(best, utility)
        # No lower band can gain more than all cases at this cost.
        if gain * cases - cost * fp < best:
            break
    if best_band >= 0:
        while tallies[bands + best_band] == 0:
            best_band += 1
        fp, tp = flagged(tallies, above, best_band)
        fp -= untied[best_band] * tallies[best_band] / (tallies[bands + best_band] + 1)
        out[BEST_THRESHOLD] = facts[THRESHOLDS * bands + best_band]
        out[BEST_TPF], out[BEST_FPF] = tp / cases, fp / controls


@step
def point_influences(
    design: Record, out: Floats, controls: float, is_case: bool, is_flagged: bool
) -> tuple[float, float, float, float]:
    """Return one record's influence on the first four lanes."""
    cases, worth = out[CASES], is_flagged * (1.0 if is_case else -design["odds"])
    return (
        (is_flagged - out[TPF]) / cases if is_case else 0.0,
        0.0 if is_case else (is_flagged - out[FPF]) / controls,
        (worth - out[BENEFIT]) / (cases + controls),
        (worth - is_case * out[STANDARDISED]) / cases,
    )


@routine
def calibrate(
    design: Record, facts: ConstFloats, tallies: ConstFloats, work: Floats, out: Floats
) -> tuple[float, float, float, float]:
    """Return the expected cases, the variance of the log ratio, and the slope's two covariances."""
    bands = design["bands"]
    risks, expected, of_cases, squares = facts[RISKS * bands :], 0.0, 0.0, 0.0
    for band in range(bands):
        low, high = np.uint64(band), np.uint64(bands + band)
        of_control, of_case = tallies[low] * risks[low], tallies[high] * risks[high]
        expected += of_control + of_case
        of_cases += of_case
        squares += of_control * risks[low] + of_case * risks[high]
    out[RATIO] = out[CASES] / expected
    variance = (1 - 2 * of_cases / expected) / out[CASES] + squares / expected**2
    _, out[SLOPE], across, of_slope = fit_line(
        facts[:bands], tallies, design["level"], design["slope"], design["spread"], work
    )
    return expected, variance, across, of_slope


@step
def covers(value: float, truth: float, reach: float) -> float:
    gap = abs(value - truth) - reach
    return 1.0 if gap <= 0 else 0.0 if gap > 0 else np.nan


@routine
def conclude(design: Record, variances: Floats, controls: float, size: float, out: Floats) -> None:
    """Make the intervals. `size` counts the independent members of the smaller class."""
    z = design["z"]
    for lane in range(LANES):
        variances[lane] = math.sqrt(0.0 if variances[lane] < 0 else variances[lane])
    errors, has_test = variances, size >= 2
    # A study that shows no variation keeps its areas, or a tiny shift would pass for a finding.
    if errors[OF_DIFFERENCE if design["second_bands"] else OF_AREA] > NO_ERROR:
        for area, shift in ((AUC, design["shift"]), (SECOND_AUC, design["second_shift"])):
            out[area] += shift if 0 < out[area] < 1 and 0 < out[area] + shift < 1 else 0.0
    if design["second_bands"]:
        out[DIFFERENCE] = out[AUC] - out[SECOND_AUC]
        out[DIFFERENCE_SE] = errors[OF_DIFFERENCE] if has_test else np.nan
        reach, truth = z * out[DIFFERENCE_SE], design["auc"] - design["second_auc"]
        out[DIFFERENCE_COVERAGE] = covers(out[DIFFERENCE], truth, reach)
        out[DIFFERENCE_WIDTH], out[POWER] = 2 * reach, abs(out[DIFFERENCE]) > reach
    if not has_test:
        return
    out[AUC_SE], out[AUC_WIDTH] = errors[OF_AREA], size
    out[WALD_COVERAGE] = covers(out[AUC], design["auc"], z * errors[OF_AREA])
    if design["second_bands"]:
        return
    for lane, share, count in ((OF_TPF, out[TPF], out[CASES]), (OF_FPF, out[FPF], controls)):
        effective = share * (1 - share) / errors[lane] ** 2
        out[TPF_WIDTH + lane] = effective if effective < count else count
    out[BENEFIT_WIDTH] = 2 * z * errors[OF_BENEFIT]
    out[STANDARDISED_WIDTH] = 2 * z * errors[OF_STANDARDISED]
    if design["calibrates"]:
        out[RATIO_WIDTH] = 2 * out[RATIO] * math.sinh(z * errors[OF_RATIO])
        distance = math.log(out[RATIO] / design["ratio"])
        out[RATIO_COVERAGE] = covers(distance, 0.0, z * errors[OF_RATIO])
        out[SLOPE_WIDTH] = 2 * z * errors[OF_SLOPE]
        out[SLOPE_COVERAGE] = covers(out[SLOPE], design["slope"], z * errors[OF_SLOPE])


@routine
def to_influences(
    above: Floats, area: float, controls: float, cases: float, with_control: float, with_case: float
) -> None:
    """Turn what `place` gave into influences on the area, for so many members of each class."""
    bands = len(above) // 2
    of_control = math.sqrt(with_control / (with_control - 1)) / (controls * cases)
    of_case = math.sqrt(with_case / (with_case - 1)) / (controls * cases)
    for band in range(bands):
        above[band] = (above[band] - area * cases) * of_control
    for band in range(bands):
        at = np.uint64(bands + band)
        above[at] = ((1 - area) * controls - above[at]) * of_case
