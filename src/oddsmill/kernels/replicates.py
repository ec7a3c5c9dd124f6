"""Simulated studies. Each is drawn as the counts that `kernels.curves` describes, and measured.

Controls are N(0, 1) and cases N(a / b, 1 / b**2), so a case's deviate u stands at (a + u) / b.
Given the cases, the controls between them are multinomial, so one classifier costs by the case.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Integers, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.curves import delong
from oddsmill.kernels.normal import normal, rank_of, sort_deviates
from oddsmill.kernels.random import binomial, key_stream

DESIGN = np.dtype(
    [(name, np.int64) for name in ("key", "records", "fixed_cases")]  # fixed_cases is -1 if drawn
    + [
        (name, np.float64)
        for name in (
            *("prevalence", "a", "b", "auc", "second_a", "second_b", "second_auc", "correlation"),
            *("cut", "best_cut"),  # the least score that is flagged, and the one that should be
            *("gain", "cost"),  # of a case that is flagged, and of a control
            "z",  # how many standard errors an interval reaches
            *("constant", "linear", "square"),  # the true log-odds, as a polynomial in the score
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
)
# The kernels leave COVERAGE to their caller.
CASES, AUC, AUC_SE, COVERAGE, WALD_COVERAGE, TPF, FPF, MISSED, RECALLS, LOST = range(10)
BEST_THRESHOLD, BEST_TPF, BEST_FPF = range(10, 13)
SECOND_AUC, DIFFERENCE, DIFFERENCE_SE, DIFFERENCE_COVERAGE, POWER = range(13, 18)
WIDTH = len(MEASURES)
CUTS = 2
CELLS_PER_CASE, PAIRED_CELLS_PER_CASE = 4, 16


@step
def begin(design: Record, replicate: int, stream: Integers, most: int, out: Floats) -> int:
    """Key the stream, and return the number of cases. `most` is beyond any that chance gives."""
    key_stream(stream, design["key"], replicate)
    out[:] = np.nan
    cases = design["fixed_cases"]
    if cases < 0:
        cases = min(binomial(stream, design["records"], design["prevalence"]), most)
    out[CASES] = cases
    return int(cases)


@step
def measure_area(design: Record, cases: Integers, controls: Integers, out: Floats) -> None:
    area, variance = delong(cases, controls)
    out[AUC], out[AUC_SE] = area, math.sqrt(variance)
    if variance == variance:
        out[WALD_COVERAGE] = abs(area - design["auc"]) <= design["z"] * out[AUC_SE]


@routine
def measure(
    design: Record, marks: ConstFloats, cases: Integers, controls: Integers, out: Floats
) -> None:
    """Both cuts must be marks, or lie where no control does."""
    all_cases, records = out[CASES], design["records"]
    tp = fp = used_tp = used_fp = 0
    right = best = 0.0
    best_mark = -1
    out[BEST_TPF] = out[BEST_FPF] = 0.0
    for mark in range(len(marks) - 1, -1, -1):
        tp += cases[np.uint64(mark)]
        fp += controls[np.uint64(2 * mark + 2)] + controls[np.uint64(2 * mark + 1)]
        utility = design["gain"] * tp - design["cost"] * fp
        if marks[np.uint64(mark)] >= design["cut"]:
            used_tp, used_fp = tp, fp
        if marks[np.uint64(mark)] >= design["best_cut"]:
            right = utility
        if utility > best:
            best, best_mark, out[BEST_TPF], out[BEST_FPF] = utility, mark, tp, fp
    out[TPF], out[FPF] = used_tp / all_cases, used_fp / (records - all_cases)
    out[BEST_TPF] /= all_cases if best_mark >= 0 else np.nan
    out[BEST_FPF] /= records - all_cases if best_mark >= 0 else np.nan
    out[MISSED] = 1000 * (all_cases - used_tp) / records
    out[RECALLS] = 1000 * (used_tp + used_fp) / records
    out[LOST] = 1000 * (right - (design["gain"] * used_tp - design["cost"] * used_fp)) / records
    if best_mark >= 0:
        score = marks[best_mark]
        log_odds = design["constant"] + score * (design["linear"] + score * design["square"])
        out[BEST_THRESHOLD] = 1 / (1 + math.exp(-log_odds))
    if 0 < all_cases < records:
        measure_area(design, cases, controls, out)


@kernel
def binormal_studies(
    designs: Designs,
    first: int,
    stream: Integers,
    values: Floats,
    marks: Floats,
    starts: Codes,
    cases: Integers,
    controls: Integers,
    out: Floats,
) -> None:
    """Give each replicate from `first` on its MEASURES. `marks` has room for the cases and CUTS."""
    design = designs[0]
    for replicate in range(len(out) // WIDTH):
        measured = out[replicate * WIDTH : (replicate + 1) * WIDTH]
        size = begin(design, first + replicate, stream, len(marks) - CUTS, measured)
        for case in range(size):
            values[case] = normal(stream)
        sort_deviates(values[:size], starts[: CELLS_PER_CASE * size + 1], marks)
        for case in range(size):
            marks[case], cases[case] = (design["a"] + marks[case]) / design["b"], 1
        left = design["records"] - size
        for cut in (design["cut"], design["best_cut"]):
            at = size
            while at and marks[at - 1] > cut:
                marks[at], cases[at] = marks[at - 1], cases[at - 1]
                at -= 1
            marks[at], cases[at] = cut, 0
            size += 1
        above = 1.0
        for mark in range(size):
            tail = min(0.5 * math.erfc(marks[mark] * math.sqrt(0.5)), above)
            below = binomial(stream, left, 1 - tail / above) if left else 0
            controls[2 * mark], controls[2 * mark + 1] = below, 0
            left, above = left - below, tail
        controls[2 * size] = left
        measure(design, marks[:size], cases[:size], controls[: 2 * size + 1], measured)


@kernel
def tabled_studies(
    designs: Designs,
    first: int,
    stream: Integers,
    marks: ConstFloats,
    case_chances: ConstFloats,
    control_chances: ConstFloats,
    cases: Integers,
    controls: Integers,
    out: Floats,
) -> None:
    """Do the same for a score with few values. A chance is that of a mark, given no lower one."""
    design = designs[0]
    controls[:] = 0
    for replicate in range(len(out) // WIDTH):
        measured = out[replicate * WIDTH : (replicate + 1) * WIDTH]
        cases_left = begin(design, first + replicate, stream, design["records"], measured)
        controls_left = design["records"] - cases_left
        for mark in range(len(marks)):
            cases[mark] = binomial(stream, cases_left, case_chances[mark])
            controls[2 * mark + 1] = binomial(stream, controls_left, control_chances[mark])
            cases_left -= cases[mark]
            controls_left -= controls[2 * mark + 1]
        measure(design, marks, cases, controls, measured)


@kernel
def paired_studies(
    designs: Designs,
    first: int,
    stream: Integers,
    values: Floats,
    marks: Floats,
    starts: Codes,
    cases: Integers,
    controls: Integers,
    out: Floats,
) -> None:
    """Compare two correlated classifiers by DeLong's test. Arrays but `cases` have two halves."""
    design, room = designs[0], len(marks) // 2
    shared = design["correlation"]
    apart = math.sqrt(1 - shared * shared)
    a, b, second_a, second_b = design["a"], design["b"], design["second_a"], design["second_b"]
    cases[:] = 1
    for replicate in range(len(out) // WIDTH):
        measured = out[replicate * WIDTH : (replicate + 1) * WIDTH]
        size = begin(design, first + replicate, stream, room - 1, measured)
        others, cells = design["records"] - size, PAIRED_CELLS_PER_CASE * size + 1
        if min(size, others) < 2:
            measured[POWER] = 0  # A study that allows no test finds no difference.
            continue
        for case in range(size):
            values[case] = normal(stream)
            values[room + case] = shared * values[case] + apart * normal(stream)
        index, second_index = starts[:cells], starts[cells : 2 * cells]
        ordered, second_ordered = marks[: size + 1], marks[room : room + size + 1]
        sort_deviates(values[:size], index, ordered)
        sort_deviates(values[room : room + size], second_index, second_ordered)
        ordered[size] = second_ordered[size] = np.inf
        counts, second_counts = controls[: 2 * size + 1], controls[2 * size + 1 : 4 * size + 2]
        controls[: 4 * size + 2] = 0
        control_gaps = 0.0
        for _ in range(others):
            score = normal(stream)
            second_score = shared * score + apart * normal(stream)
            rank = rank_of(b * score - a, index, ordered)
            second_rank = rank_of(second_b * second_score - second_a, second_index, second_ordered)
            counts[np.uint64(2 * rank)] += 1
            second_counts[np.uint64(2 * second_rank)] += 1
            control_gaps += (rank - second_rank) ** 2
        measure_area(design, cases[:size], counts, measured)
        measured[SECOND_AUC] = delong(cases[:size], second_counts)[0]
        for case in range(1, size):
            counts[2 * case] += counts[2 * case - 2]
            second_counts[2 * case] += second_counts[2 * case - 2]
        case_gaps = 0.0
        for case in range(size):
            below = counts[2 * rank_of(values[case], index, ordered)]
            rank = rank_of(values[room + case], second_index, second_ordered)
            case_gaps += float(below - second_counts[2 * rank]) ** 2
        difference = measured[DIFFERENCE] = measured[AUC] - measured[SECOND_AUC]
        variance = (case_gaps / others**2 / size - difference**2) / (size - 1)
        variance += (control_gaps / size**2 / others - difference**2) / (others - 1)
        measured[DIFFERENCE_SE] = math.sqrt(max(variance, 0.0))
        margin = design["z"] * measured[DIFFERENCE_SE]
        measured[DIFFERENCE_COVERAGE] = (
            abs(difference - (design["auc"] - design["second_auc"])) <= margin
        )
        measured[POWER] = abs(difference) > margin
