"""Simulated studies. Each is drawn as tallies, of controls and then of cases in bands of a score.

A place is a class and a band, as an index into the tallies. Every error comes from influences: a
measure's variance is the sum of the squared influences of the records, or of the patients.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, ConstIntegers, Floats, Integers, Record
from oddsmill.kernels.calibration_line import fit_line
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.multinomial import draw_cells, look_up
from oddsmill.kernels.random import key_stream, random_words, uniform
from oddsmill.kernels.vectors import WIDTH as LANES
from oddsmill.kernels.vectors import multiply_add, store, times, vector_at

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
PATIENTS_AT_ONCE = 256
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


@kernel
def record_studies(
    designs: Designs,
    first: int,
    stream: Integers,
    facts: ConstFloats,
    places: ConstCodes,
    second_places: ConstCodes,
    tallies: Floats,
    above: Floats,
    work: Floats,
    variances: Floats,
    out: Floats,
    counts: Integers,
    drawn: Integers,
    strata: ConstIntegers,
    chances: ConstFloats,
    aliases: ConstIntegers,
    lows: ConstIntegers,
    bounds: ConstIntegers,
    entries: ConstIntegers,
) -> None:
    """Give each replicate from `first` on its MEASURES, for records that are independent.

    A lone classifier's cells are its places. A pair's cell has a place under each, and the
    second's come after the first's.
    """
    design, tables = designs[0], (strata, chances, aliases, lows, bounds, entries)
    bands, is_paired = design["bands"], design["second_bands"] > 0
    own, cells = tallies[: 2 * bands], len(counts) if len(entries) or len(chances) else 0
    for replicate in range(len(out) // WIDTH):
        measured = out[replicate * WIDTH : (replicate + 1) * WIDTH]
        measured[:] = np.nan
        key_stream(stream, design["key"], first + replicate)
        listed = drawn[: draw_cells(stream, tables, counts, drawn)]
        if is_paired:
            tallies[:] = 0
            for cell in range(cells):
                tallies[np.uint32(places[cell])] += counts[cell]
                tallies[np.uint32(second_places[cell])] += counts[cell]
            for item in range(len(listed)):
                tallies[np.uint32(places[np.uint64(listed[item])])] += 1
                tallies[np.uint32(second_places[np.uint64(listed[item])])] += 1
        else:
            for cell in range(len(own)):
                own[cell] = counts[cell]
            for item in range(len(listed)):
                own[np.uint64(listed[item])] += 1
        controls, cases, area, of_controls, of_cases = place(own, above)
        measured[CASES], measured[AUC] = cases, area
        variances[:] = 0
        variances[OF_AREA] = delong(controls, cases, of_controls, of_cases)
        if is_paired:
            second = place(tallies[2 * bands :], above[2 * bands :])[2]
            measured[SECOND_AUC] = second
            to_influences(above[: 2 * bands], area, controls, cases, controls, cases)
            to_influences(above[2 * bands :], second, controls, cases, controls, cases)
            squares = 0.0
            for cell in range(cells):
                gap = above[np.uint32(places[cell])] - above[np.uint32(second_places[cell])]
                squares += counts[cell] * gap * gap
            for item in range(len(listed)):
                at = np.uint64(listed[item])
                squares += (above[np.uint32(places[at])] - above[np.uint32(second_places[at])]) ** 2
            variances[OF_DIFFERENCE] = squares
        else:
            decide(design, facts, own, above, measured)
            fp, tp = flagged(own, above, design["cut"])
            for kind, count in enumerate((controls - fp, fp, cases - tp, tp)):
                influences = point_influences(design, measured, controls, kind > 1, kind % 2 == 1)
                for lane in range(len(influences)):
                    variances[lane] += count * influences[lane] ** 2
            if design["calibrates"]:
                _, variances[OF_RATIO], _, variances[OF_SLOPE] = calibrate(
                    design, facts, own, work, measured
                )
        conclude(design, variances, controls, min(controls, cases), measured)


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


@routine
def visit_patients(
    design: Record, stream: Integers, pool: Any, words: Integers, is_second: bool, sums: Any
) -> tuple[float, float]:
    """Draw a study's patients, and return how many have a control and how many a case.

    The first visit tallies them. The second, on the same stream, sums their squared influences.
    """
    aliases, starts, risks, places, second_places = pool
    tallies, influences, variances = sums
    bands, second_bands = design["bands"], design["second_bands"]
    with_control = with_case = 0
    squares = times(0.0, 0.0)
    for done in range(0, design["patients"], len(words)):
        some = words[: min(design["patients"] - done, len(words))]
        random_words(stream, some)
        for item in range(len(some)):
            patient = np.uint64(look_up(aliases, 0, len(aliases), some[item]))
            some[item] = starts[patient] << 32 | starts[patient + np.uint64(1)]
        for item in range(len(some)):
            start, end, cases, total = some[item] >> 32, some[item] & 0xFFFFFFFF, 0, times(0.0, 0.0)
            for record in range(start, end):
                is_case = uniform(stream) < risks[np.uint64(record)]
                cases += is_case
                for side in range(2 if second_bands else 1):
                    if side:
                        at = second_places[np.uint64(record)] + is_case * second_bands
                    else:
                        at = places[np.uint64(record)] + is_case * bands
                    if is_second:
                        total = multiply_add(vector_at(influences, LANES * at), 1.0, total)
                    else:
                        tallies[np.uint64(at)] += 1
            squares = multiply_add(total, total, squares)
            with_control, with_case = with_control + (cases < end - start), with_case + (cases > 0)
    store(variances, 0, squares)
    return float(with_control), float(with_case)


@kernel
def patient_studies(
    designs: Designs,
    first: int,
    stream: Integers,
    facts: ConstFloats,
    places: ConstCodes,
    second_places: ConstCodes,
    tallies: Floats,
    above: Floats,
    work: Floats,
    variances: Floats,
    out: Floats,
    words: Integers,
    influences: Floats,
    aliases: ConstIntegers,
    starts: ConstIntegers,
    risks: ConstFloats,
) -> None:
    """Do the same for whole patients, whose records lie from `starts`, in places as controls."""
    design, pool = designs[0], (aliases, starts, risks, places, second_places)
    bands, sums = design["bands"], (tallies, influences, variances)
    own, factor = tallies[: 2 * bands], math.sqrt(design["patients"] / (design["patients"] - 1))
    for replicate in range(len(out) // WIDTH):
        measured = out[replicate * WIDTH : (replicate + 1) * WIDTH]
        measured[:] = np.nan
        tallies[:] = 0
        key_stream(stream, design["key"], first + replicate)
        with_control, with_case = visit_patients(design, stream, pool, words, False, sums)
        controls, cases, area, _, _ = place(own, above)
        measured[CASES], measured[AUC] = cases, area
        if design["second_bands"]:
            second = place(tallies[2 * bands :], above[2 * bands :])[2]
            measured[SECOND_AUC] = second
            to_influences(above[2 * bands :], second, controls, cases, with_control, with_case)
            for at in range(2 * bands, len(above)):
                influences[LANES * at + OF_DIFFERENCE] = -above[at]
        else:
            decide(design, facts, own, above, measured)
            expected, _, across, of_slope = calibrate(design, facts, own, work, measured)
            for at in range(2 * bands):
                is_case, band, lanes = at >= bands, at % bands, influences[LANES * at :]
                point = point_influences(design, measured, controls, is_case, band >= design["cut"])
                for lane in range(len(point)):
                    lanes[lane] = factor * point[lane]
                lanes[OF_RATIO] = factor * (is_case / cases - facts[RISKS * bands + at] / expected)
                lever = across + of_slope * facts[band]
                lanes[OF_SLOPE] = factor * (is_case - work[band]) * lever
        to_influences(above[: 2 * bands], area, controls, cases, with_control, with_case)
        for at in range(2 * bands):
            influences[LANES * at + OF_AREA] = influences[LANES * at + OF_DIFFERENCE] = above[at]
        key_stream(stream, design["key"], first + replicate)
        visit_patients(design, stream, pool, words, True, sums)
        conclude(design, variances, controls, min(with_control, with_case), measured)
