"""Operating points, and what they give at a prevalence (Horsch, Giger and Metz 2008).

Points lie by group, prevalence and threshold, and an output holds one such array after another.
With few arrays in each, the loops run in vectors.
"""

import numpy as np

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, ConstIntegers, Floats, Integers
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.vectors import prefer_wide_vectors

BLOCK = 512


@kernel
def sum_upwards(counts: Integers, steps: int) -> None:
    """In each run of so many `steps`, add to each count all those above it."""
    for start in range(0, len(counts), steps):
        total = 0
        for at in range(start + steps - 1, start - 1, -1):
            total = counts[np.uint64(at)] = total + counts[np.uint64(at)]


@kernel
def count_points(
    sums: ConstIntegers,
    steps: int,
    slots: ConstCodes,
    start: int,
    counts: Integers,
    fractions: Floats,
) -> None:
    """Give each group's points from `start` on their flagged, TP, FP, FN and TN; and TPF and FPF.

    `sums` has a run for each group's records, and then for its cases. `slots` are those of cuts.
    """
    prefer_wide_vectors()
    groups, size = len(sums) // (2 * steps), len(fractions) // 2
    for group in range(groups):
        of_records, of_cases = sums[group * steps :], sums[(groups + group) * steps :]
        cases, controls = of_cases[0], of_records[0] - of_cases[0]
        for done in range(0, len(slots), BLOCK):
            some, at = slots[done : done + BLOCK], group * (size // groups) + start + done
            flagged, tp, fp = counts[at:], counts[size + at :], counts[2 * size + at :]
            for point in range(len(some)):
                above = np.uint32((some[point] >> 1) + 1)
                flagged[point], tp[point] = of_records[above], of_cases[above]
            fn, tn = counts[3 * size + at :], counts[4 * size + at :]
            for point in range(len(some)):
                fp[point], fn[point] = flagged[point] - tp[point], cases - tp[point]
            for point in range(len(some)):
                tn[point] = controls - fp[point]
            tpf, fpf = fractions[at:], fractions[size + at :]
            for point in range(len(some)):
                tpf[point], fpf[point] = tp[point] / cases, fp[point] / controls


@step
def _part(share: float, fraction: float) -> float:
    """A group with one class has no fraction for the other, which then weighs nothing."""
    return 0.0 if share == 0 else share * fraction


@step
def _finite(value: float) -> float:
    return value if abs(value) < np.inf else np.nan


@kernel
def value_points(
    tpf: ConstFloats,
    fpf: ConstFloats,
    prevalences: ConstFloats,
    rud: ConstFloats,
    utilities: ConstFloats,
    first: int,
    last: int,
    out: Floats,
) -> None:
    """Fill the measures of these rows of each group. Each row has one of `prevalences`.

    All groups share `rud`. The utilities are those of TP, FN, FP and TN, or there are none.
    """
    width = len(tpf) // len(prevalences)
    for group in range(0, len(prevalences), len(rud) // width):
        for row in range(first, last):
            at, cases = (group + row) * width, prevalences[group + row]
            own = tpf[at : at + width]
            _value_row(own, fpf[at:], cases, rud[row * width :], utilities, out[at:], len(tpf))


@routine
def _value_row(
    tpf: ConstFloats,
    fpf: ConstFloats,
    cases: float,
    rud: ConstFloats,
    utilities: ConstFloats,
    out: Floats,
    apart: int,
) -> None:
    prefer_wide_vectors()
    controls, ppv, npv = 1 - cases, out, out[apart:]
    for point in range(len(tpf)):
        tp, fp = _part(cases, tpf[point]), _part(controls, fpf[point])
        fn, tn = _part(cases, 1 - tpf[point]), _part(controls, 1 - fpf[point])
        ppv[point], npv[point] = tp / (tp + fp), tn / (tn + fn)
    benefit, of_all = out[2 * apart :], out[3 * apart :]
    for point in range(len(tpf)):
        tp, fp = _part(cases, tpf[point]), _part(controls, fpf[point])
        benefit[point] = _finite(tp - _part(fp, rud[point]))
        of_all[point] = _finite(cases - controls * rud[point])
    recalls, cancers, missed = out[4 * apart :], out[5 * apart :], out[6 * apart :]
    for point in range(len(tpf)):
        tp = _part(cases, tpf[point])
        recalls[point], cancers[point] = 1000 * (tp + _part(controls, fpf[point])), 1000 * tp
    for point in range(len(tpf)):
        missed[point] = 1000 * _part(cases, 1 - tpf[point])
    if len(utilities):
        of_tp, of_fn, of_fp, of_tn = utilities[0], utilities[1], utilities[2], utilities[3]
        utility = out[7 * apart :]
        for point in range(len(tpf)):
            tp, fp = _part(cases, tpf[point]), _part(controls, fpf[point])
            fn, tn = _part(cases, 1 - tpf[point]), _part(controls, 1 - fpf[point])
            utility[point] = of_tp * tp + of_fn * fn + of_fp * fp + of_tn * tn
