"""Turn a page's numbers into a curve's effects. A number that the term does not take gives NaN."""

import math

from oddsmill.kernels.arrays import Codes, ConstFloats, Floats, Record
from oddsmill.kernels.compile import routine
from oddsmill.kernels.pages.slopes import BLANKS, HIGH, LOW, SLOPE, is_outside
from oddsmill.kernels.transforms import TRANSFORM_SIZE, follow_pieces, transform
from oddsmill.kernels.vectors import prefer_wide_vectors

MISSING = SLOPE  # A curve has the number for a blank, or NaN, in the slope's place.
BLOCK = 1 << 11


@routine
def bend(term: Record, values: Floats, marks: ConstFloats, nulls: int, room: Codes) -> None:
    """Work in place. `nulls` of the values are NaN because their rows are blank."""
    prefer_wide_vectors()
    low, high, missing, unusual = marks[LOW], marks[HIGH], marks[MISSING], 0
    steps = marks[BLANKS + term["blanks"] :]
    for at in range(0, len(values), BLOCK):
        some = values[at : at + BLOCK]
        for blank in marks[BLANKS : BLANKS + term["blanks"]]:
            for row in range(len(some)):
                some[row] = math.nan if some[row] == blank else some[row]
        for row in range(len(some)):
            value = some[row]
            is_unusual = is_outside(value, low, high)
            some[row] = missing if value != value else math.nan if is_unusual else value
            unusual += is_unusual
        transform(some, steps)
        follow_pieces(some, steps[TRANSFORM_SIZE:], room)
    term["doubtful"] |= unusual > nulls
