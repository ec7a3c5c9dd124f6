"""Draw studies of records or of whole patients, as the tallies of `kernels.study_measures`."""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import ConstCodes, ConstFloats, ConstIntegers, Floats, Integers, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.multinomial import draw_cells, look_up
from oddsmill.kernels.random import key_stream, random_words, uniform
from oddsmill.kernels.study_measures import (
    AUC,
    CASES,
    OF_AREA,
    OF_DIFFERENCE,
    OF_RATIO,
    OF_SLOPE,
    RISKS,
    SECOND_AUC,
    WIDTH,
    Designs,
    calibrate,
    conclude,
    decide,
    delong,
    flagged,
    place,
    point_influences,
    to_influences,
)
from oddsmill.kernels.vectors import WIDTH as LANES
from oddsmill.kernels.vectors import multiply_add, store, times, vector_at

PATIENTS_AT_ONCE = 256


@step
def pair_of(both: Any, cell: int) -> int:
    """Return a cell's two places, as the halves of a word."""
    at = np.uint64(cell)
    return int(np.int64(both[0][at]) << 32 | np.int64(np.uint32(both[1][at])))


@step
def tally_pair(tallies: Integers, pair: int, count: int) -> None:
    tallies[np.uint32(pair >> 32)] += count
    tallies[np.uint32(pair)] += count


@step
def squared_gap(above: ConstFloats, pair: int) -> float:
    return float(above[np.uint32(pair >> 32)] - above[np.uint32(pair)]) ** 2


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
    both, quarter = (places, second_places), cells >> 2
    whole = tallies.view(np.int64)  # integers are the quicker to add to
    for replicate in range(len(out) // WIDTH):
        measured = out[replicate * WIDTH : (replicate + 1) * WIDTH]
        measured[:] = np.nan
        key_stream(stream, design["key"], first + replicate)
        listed = drawn[: draw_cells(stream, tables, counts, drawn)]
        if is_paired:
            whole[:] = 0
            # Neighbouring cells share a place, so each would wait for the last to be added.
            for cell in range(quarter):
                for part in range(4):
                    at = cell + part * quarter
                    tally_pair(whole, pair_of(both, at), counts[np.uint64(at)])
            for cell in range(4 * quarter, cells):
                tally_pair(whole, pair_of(both, cell), counts[cell])
            for item in range(len(listed)):
                listed[item] = pair = pair_of(both, listed[item])
                tally_pair(whole, pair, 1)
            for at in range(len(tallies)):
                tallies[at] = whole[at]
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
            squares = others = 0.0
            for cell in range(cells):
                square = squared_gap(above, pair_of(both, cell))
                squares, others = others, squares + counts[cell] * square
            for item in range(len(listed)):
                squares, others = others, squares + squared_gap(above, listed[item])
            variances[OF_DIFFERENCE] = squares + others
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
