"""When two spellings are the same level, and the levels that have a meaning of their own."""

from __future__ import annotations

import functools
import re
import string
import unicodedata
from collections.abc import Collection, Iterable

from oddsmill.errors import InputError
from oddsmill.system.imports import pl

# Leading zeros and exponents are left alone: 007, 7 and 7E0 can be three sites.
DECIMAL = re.compile(r"([+-]?)(0|[1-9][0-9]*)?(?:(?:\.|,(?![0-9]{3}$|$))([0-9]*))?")
NOT_PRESENT = "not present"
YES_WORDS = frozenset({"1", "true", "t", "yes", "y"})
NO_WORDS = frozenset({"0", "false", "f", "no", "n"})
YES_OR_NO = dict.fromkeys(YES_WORDS, "1") | dict.fromkeys(NO_WORDS, "0")
YES, NO = YES_WORDS | {"malignant", "positive"}, NO_WORDS | {"benign", "negative"}
PRESENT, ABSENT = YES_WORDS | {"present"}, NO_WORDS | {NOT_PRESENT, "absent"}
BLANK_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "(null)", "\\n", "?", "."}
    # The missing values of Stata and SAS, and those of SPSS as it exports them.
    | {f".{letter}" for letter in string.ascii_lowercase + "_"}
    | {"#null!", "$sysmis"}
)
DASHES = frozenset({"-", "--", "\N{EN DASH}", "\N{EM DASH}"})
NULL_WORDS = frozenset({"none", "nat"})  # as Python and pandas print a blank
# These can be levels too, so they are blanks only where a model says that they are not.
LOOSE_MARKERS = BLANK_MARKERS | DASHES | NULL_WORDS


def keys_of(cells: pl.Series) -> pl.Series:
    """Return text in the form in which it is compared with the words above."""
    return cells.str.strip_chars().str.to_lowercase()


def find_words(texts: pl.Series, words: Collection[str]) -> pl.Series:
    """Return the rows that hold these words, in any letter case."""
    # Long texts, such as ids, are not worth lowering. Bytes need no counting, unlike letters.
    # Lowering shortens no ASCII, but makes a k of the kelvin sign.
    most = max((len(w) * (1 if w.isascii() and "k" not in w else 4) for w in words), default=0)
    short = (texts.str.len_bytes() <= most).arg_true()
    if short.is_empty():
        return short
    is_word = pl.first().str.to_lowercase().is_in(list(words))
    return short.filter(texts.gather(short).to_frame().select_seq(is_word).to_series())


def blanked(texts: pl.Series, markers: Collection[str]) -> pl.Series:
    """Put null for each marker in trimmed text."""
    blanks = find_words(texts, markers)
    return texts.clone().scatter(blanks, None) if len(blanks) else texts


def without_blanks(cells: pl.Series, markers: Collection[str] = LOOSE_MARKERS) -> pl.Series:
    return blanked(cells.str.strip_chars(), markers)


def check_not_pooled(column: str, spellings: Iterable[str]) -> None:
    """Refuse 250.1 beside 250.10, which are one number but two diagnoses."""
    seen: dict[str, str] = {}
    for text in sorted(spellings):
        if (number := DECIMAL.fullmatch(text)) and number[3]:
            first = seen.setdefault(level_key(text), text)
            if len(re.split("[.,]", first)[1]) != len(number[3]):
                raise InputError(
                    f"The column {column!r} holds {first!r} and {text!r}, which would be one "
                    "level. If they are two codes, put a letter before each. If they are one "
                    "number, spell it one way."
                )


@functools.lru_cache(maxsize=1 << 12)
def level_key(text: str) -> str:
    """Return the form in which levels are compared. It is empty for a blank."""
    key = unicodedata.normalize("NFC", " ".join(text.split()).casefold())
    number = DECIMAL.fullmatch(key)
    if not number or not (number[2] or number[3]):
        return key
    digits = f"{number[2] or 0}.{number[3] or ''}".rstrip("0").rstrip(".")
    return f"-{digits}" if number[1] == "-" and digits != "0" else digits
