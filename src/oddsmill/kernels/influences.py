"""What analytic errors need of a curve, and sums of influences by pool of patients."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import (
    Codes,
    ConstBytes,
    ConstCodes,
    ConstFloats,
    ConstIntegers,
    ConstShorts,
    Floats,
    Integers,
    Shorts,
)
from oddsmill.kernels.compile import kernel, step
from oddsmill.kernels.curves import cases_found, false_alarms_raised, share_of, total
from oddsmill.kernels.id_sets import hash_of
from oddsmill.kernels.machine import address_of, bits_of
from oddsmill.kernels.moments import BIN_SHIFT, INFINITE_BIN
from oddsmill.kernels.vectors import WIDTH, add_product, prefer_wide_vectors, prefetch, vector_at

# Gauss's rule on [0, 1].
NODES, NODE_WEIGHTS = (0.5 - 0.15**0.5, 0.5, 0.5 + 0.15**0.5), (5 / 18, 8 / 18, 5 / 18)
POOL_BITS, AHEAD, STRETCH = 15, 32, 1024
PLACES = STRETCH + AHEAD
POOLS = 1 << POOL_BITS
# Short bins are those of `kernels.moments`, but joined in fours past odds against of 2**256.
JOINED_BINS, SHORT_BINS = (1024 - 256) << (52 - BIN_SHIFT), 1 << 14
# With the short bins, these fill 15 bits.
GRADES = 1 << 14

ConstSingles = Annotated[NDArray[np.float32], np.float32, "const"]


@kernel
def read_off(
    cases: ConstIntegers,
    controls: ConstIntegers,
    bounds: ConstIntegers,
    of_cases: int,
    flagged: ConstFloats,
    out: Floats,
) -> None:
    """Give each group's share of cases flagged at its share of controls, or the reverse."""
    for group in range(len(flagged)):
        first, end = bounds[group], bounds[group + 1]
        marks, slots = cases[first:end], controls[2 * first : 2 * end + 1]
        all_cases, all_controls = total(marks), total(slots)
        if of_cases:
            out[group] = cases_found(marks, slots, flagged[group] * all_controls) / all_cases
        else:
            out[group] = (
                false_alarms_raised(marks, slots, flagged[group] * all_cases) / all_controls
            )


@kernel
def flag_cells(
    cases: ConstIntegers,
    controls: ConstIntegers,
    bounds: ConstIntegers,
    of_cases: int,
    flagged: float,
    out: Floats,
    between: Floats,
) -> None:
    """Give each zeroed cell the part of it that is flagged, at the point that `read_off` finds.

    `between` gets the controls, as a share of all, times p (1 - p), of a slot between two marks of
    which a part p is flagged.
    """
    for group in range(len(bounds) - 1):
        first, end = bounds[group], bounds[group + 1]
        all_fixed = (
            total(controls[2 * first : 2 * end + 1]) if of_cases else total(cases[first:end])
        )
        left = share_of(flagged, all_fixed)
        for slot in range(2 * end, 2 * first - 1, -1):
            count = controls[slot] if of_cases else cases[slot >> 1] if slot & 1 else 0
            if left < 0 or (left == 0 and not of_cases):
                break
            out[slot] = part = left / count if count > left else 1.0
            if slot & 1:
                out[len(controls) + (slot >> 1)] = part
            elif part < 1:
                between[group] = count * part * (1 - part) / all_fixed
            left -= count


@kernel
def partial_area_cells(
    cases: ConstIntegers, controls: ConstIntegers, flagged: ConstFloats, out: Floats
) -> None:
    """Give each cell its influence on the partial area, from `flag_cells` at the area's end."""
    slots, all_cases, all_controls = len(controls), total(cases), total(controls)
    found = alarms = out[0] = 0.0
    for mark in range(len(cases)):
        part, count, tied = flagged[2 * mark + 1], cases[mark], controls[2 * mark + 1]
        alarms += flagged[2 * mark] * controls[2 * mark]
        out[slots + mark] = (alarms + tied * part * part / 2) * (part > 0) / all_controls
        out[2 * mark + 1] = -(found + count * part * part / 2) / all_cases
        found, alarms = found + count * part, alarms + tied * part
        out[2 * mark + 2] = -found / all_cases


@step
def precision_slopes(
    tp: float, fp: float, found: float, tied: float, part: float
) -> tuple[float, float, float]:
    """Return the precision this far across a tie, and its derivatives in tp and in fp."""
    inverse = 1 / (tp + fp + part * (found + tied))
    precision = (tp + part * found) * inverse
    return precision, (1 - precision) * inverse, -precision * inverse


@kernel
def precision_cells(
    cases: ConstIntegers, controls: ConstIntegers, interpolates: int, out: Floats
) -> None:
    """Give each zeroed cell its influence on the average precision, or on the area under it."""
    slots, all_cases, all_controls = len(controls), total(cases), total(controls)
    tp, fp, by_tp, by_fp, scale = all_cases, all_controls, 0.0, 0.0, all_controls / all_cases
    for mark in range(len(cases)):
        found, tied = float(cases[mark]), float(controls[2 * mark + 1])
        tp, fp = tp - found, fp - controls[2 * mark] - tied
        of_case, of_control = by_tp, by_fp
        for node in range((3 if interpolates else 1) * (found > 0)):
            part, weight = (NODES[node], NODE_WEIGHTS[node]) if interpolates else (1.0, 1.0)
            precision, up, down = precision_slopes(tp, fp, found, tied, part)
            of_case += weight * (precision + found * part * up)
            of_control += weight * found * part * down
            by_tp, by_fp = by_tp + weight * found * up, by_fp + weight * found * down
        out[slots + mark], out[2 * mark + 1] = of_case, of_control * scale
        out[2 * mark + 2] = by_fp * scale


@kernel
def standardise(counts: ConstIntegers, bounds: ConstIntegers, values: Floats, out: Floats) -> None:
    """Take off each group's mean, and divide by its size. `out` gets the variance that it had."""
    for group in range(len(out)):
        held, own = (
            counts[bounds[group] : bounds[group + 1]],
            values[bounds[group] : bounds[group + 1]],
        )
        size, mean, squares, usual = total(held), 0.0, 0.0, 0
        while usual < len(own) - 1 and not held[usual]:
            usual += 1
        start = own[usual]
        # Taken from one of them, values that are all alike have a variance of exactly 0.
        for at in range(len(own)):
            mean += held[at] * (own[at] - start)
        mean, inverse = start + mean / size, 1 / size
        for at in range(len(own)):
            squares += held[at] * (own[at] - mean) ** 2
            own[at] = (own[at] - mean) * inverse
        out[group] = squares / size


@kernel
def multiply_sums(
    first: ConstFloats, second: ConstFloats, bounds: ConstIntegers, out: Floats
) -> None:
    """From sums by class and unit, give each group's products within each class, and across."""
    half = len(first) // 2
    for group in range(len(bounds) - 1):
        controls = cases = across = 0.0
        for unit in range(bounds[group], bounds[group + 1]):
            control, case = np.uint64(unit), np.uint64(half + unit)
            controls += first[control] * second[control]
            cases += first[case] * second[case]
            across += first[control] * second[case] + first[case] * second[control]
        out[3 * group], out[3 * group + 1], out[3 * group + 2] = controls, cases, across


@kernel
def deal(ids: ConstIntegers, classes: ConstBytes, pools: Shorts) -> None:
    """Give each row its pool, plus POOLS for a case."""
    prefer_wide_vectors()
    for row in range(len(ids)):
        pools[row] = (hash_of(ids[row]) & (POOLS - 1)) + POOLS * classes[row]


@step
def short_bin(bin_: int) -> int:
    rising = INFINITE_BIN - bin_
    return min(max(rising >> 2, rising - 3 * JOINED_BINS // 4), SHORT_BINS - 1)


@kernel
def shorten_bins(bins: ConstIntegers, out: Integers) -> None:
    for at in range(len(bins)):
        out[at] = short_bin(bins[at])


@step
def grade_of(slot: int, last_slot: int) -> int:
    """Grades rise from 0 to GRADES - 1, and like the arcsine they are steep at both ends."""
    share = np.float32(slot) / np.float32(last_slot)
    rise = np.sqrt(share) + (np.float32(1) - np.sqrt(np.float32(1) - share))
    return int(np.int32(rise * np.float32(GRADES / 2 - 0.25)))


@kernel
def find_grades(last_slot: int, firsts: Integers) -> None:
    """Give each grade the first slot that has it, or a higher one."""
    for grade in range(GRADES):
        low, high = 0, last_slot
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if grade_of(middle, last_slot) < grade else (low, middle)
        firsts[grade] = low


@kernel
def pack_rows(
    risks: ConstFloats, classes: ConstBytes, slots: ConstCodes, last_slot: int, out: Shorts
) -> None:
    """Give each row its class, plus twice its short bin and its slot's grade, if it has those."""
    prefer_wide_vectors()
    for row in range(len(classes)):
        out[row] = classes[row]
    for row in range(len(risks)):
        out[row] += 2 * short_bin(bits_of((1.0 - risks[row]) / (risks[row] + 0.0)) >> BIN_SHIFT)
    for row in range(len(slots)):
        out[row] += 2 * grade_of(slots[row], last_slot)


@kernel
def average(counts: ConstIntegers, edges: ConstIntegers, values: ConstFloats, out: Floats) -> float:
    """Give the mean between each two edges. Return the share of the squares that those hide."""
    within = between = 0.0
    for run in range(len(out)):
        held, own = counts[edges[run] : edges[run + 1]], values[edges[run] : edges[run + 1]]
        size, sums, squares = total(held), 0.0, 0.0
        for at in range(len(own)):
            sums += held[at] * own[at]
            squares += held[at] * own[at] ** 2
        out[run] = mean = sums / max(size, 1)
        within, between = within + (squares - sums * mean), between + sums * mean
    return within / (within + between) if within > 0 else 0.0


@step
def find_places(pools: ConstShorts, groups: ConstShorts, each: int, count: int, out: Codes) -> None:
    """Give rows their places in sums by class and pool. Of `count` pools, a group has `each`."""
    for row in range(len(pools)):
        out[row] = count * (pools[row] >> POOL_BITS) + (pools[row] & (each - 1))
    for row in range(len(pools) if len(groups) else 0):
        out[row] += each * groups[row]


@kernel
def count_by_pool(
    pools: ConstShorts,
    groups: ConstShorts,
    each: int,
    weights: ConstSingles,
    places: Codes,
    out: Floats,
) -> None:
    """Here and below, `groups` and `weights` may be empty, and `places` is room for PLACES."""
    for first in range(0, len(pools), STRETCH):
        some = pools[first:][:STRETCH]
        find_places(some, groups[first:], each, len(out) >> 1, places)
        for row in range(len(some)):
            weight = np.float64(weights[np.uint64(first + row)]) if len(weights) else 1.0
            out[np.uint32(places[row])] += weight


@kernel
def sum_by_pool(
    cells: ConstCodes,
    table: ConstFloats,
    width: int,
    pools: ConstShorts,
    groups: ConstShorts,
    each: int,
    weights: ConstSingles,
    places: Codes,
    out: Floats,
) -> None:
    """Add the `width` values of each row's cell to the first of the WIDTH sums of its place."""
    for first in range(0, len(cells), STRETCH):
        own, size = cells[first:], min(STRETCH, len(cells) - first)
        seen = min(size + AHEAD, len(own))
        find_places(pools[first:][:seen], groups[first:], each, len(out) // (2 * WIDTH), places)
        for row in range(size):
            ahead = np.uint64(min(row + AHEAD, seen - 1))
            cell = address_of(table) + 8 * width * np.int64(own[ahead])
            prefetch(cell)
            prefetch(cell + 8 * (WIDTH - 1))
            prefetch(address_of(out) + 8 * WIDTH * np.int64(places[ahead]))
            weight = np.float64(weights[np.uint64(first + row)]) if len(weights) else 1.0
            values = vector_at(table, width * np.int64(own[row]))
            add_product(out, WIDTH * places[row], weight, values)
