"""Sides and quadrants, as sets of bits. A place that is not known could be any."""

import re

LEFT, RIGHT = 1, 2
ANY_SIDE = LEFT | RIGHT
UPPER_OUTER, UPPER_INNER, LOWER_OUTER, LOWER_INNER, CENTRAL, TAIL = (1 << n for n in range(6))
ANY_QUADRANT = (1 << 6) - 1

SIDE_NAMES = {LEFT: "left", RIGHT: "right"}
QUADRANT_NAMES = {
    UPPER_OUTER: "upper outer",
    UPPER_INNER: "upper inner",
    LOWER_OUTER: "lower outer",
    LOWER_INNER: "lower inner",
    CENTRAL: "central",
    TAIL: "axillary tail",
}

FILLERS = {"breast", "side", "quadrant", "of", "the", "portion", "region"}
SIDES = {"l": LEFT, "lt": LEFT, "left": LEFT, "r": RIGHT, "rt": RIGHT, "right": RIGHT}
SIDES |= dict.fromkeys(("b", "both", "bilateral", "unknown", "unspecified"), ANY_SIDE)
HALVES = {
    **dict.fromkeys(("upper", "superior"), UPPER_OUTER | UPPER_INNER),
    **dict.fromkeys(("lower", "inferior"), LOWER_OUTER | LOWER_INNER),
    **dict.fromkeys(("outer", "lateral"), UPPER_OUTER | LOWER_OUTER),
    **dict.fromkeys(("inner", "medial"), UPPER_INNER | LOWER_INNER),
}
# The codes are ICD-O's topography.
QUADRANTS = {
    name: bits
    for bits, names in {
        UPPER_OUTER: "uo uoq c504 superolateral upperouter",
        UPPER_INNER: "ui uiq c502 superomedial upperinner",
        LOWER_OUTER: "lo loq c505 inferolateral lowerouter",
        LOWER_INNER: "li liq c503 inferomedial lowerinner",
        CENTRAL: "central centre center subareolar retroareolar nipple c500 c501",
        TAIL: "axillarytail tail c506",
        ANY_QUADRANT: "overlapping multiple unknown unspecified nos c508 c509",
    }.items()
    for name in names.split()
}


def side_of(text: str) -> int | None:
    """Return None for a spelling that is not understood."""
    return SIDES.get("".join(_words(text)))


def quadrant_of(text: str) -> int | None:
    # ICD-10-CM adds the sex and the side to a code.
    words = [
        word
        for word in _words(re.sub(r"(?i)(c50\.\d)\d+", r"\1", text))
        if word not in ("left", "right")
    ]
    bits = ANY_QUADRANT
    for word in words:
        bits &= HALVES.get(word, 0)
    return QUADRANTS.get("".join(words)) or (bits if words and bits else None)


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in FILLERS]
