"""When two spellings are the same level, and the levels that have a meaning of their own."""

import re
import unicodedata

# Leading zeros and exponents are left alone: 007, 7 and 7E0 can be three sites.
DECIMAL = re.compile(r"([+-]?)(0|[1-9][0-9]*)?(?:\.([0-9]*))?")
NOT_PRESENT = "not present"
YES = frozenset({"1", "true", "t", "yes", "y", "malignant", "positive"})
NO = frozenset({"0", "false", "f", "no", "n", "benign", "negative"})
BLANK_MARKERS = frozenset({"", "na", "n/a", "nan", "null", "?"})


def level_key(text: str) -> str:
    """Return the form in which levels are compared. It is empty for a blank."""
    key = unicodedata.normalize("NFC", text.strip().casefold())
    number = DECIMAL.fullmatch(key)
    if not number or not (number[2] or number[3]):
        return key
    digits = f"{number[2] or 0}.{number[3] or ''}".rstrip("0").rstrip(".")
    return f"-{digits}" if number[1] == "-" and digits != "0" else digits
