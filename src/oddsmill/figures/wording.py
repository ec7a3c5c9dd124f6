"""Names and numbers as a clinician would say them."""

import collections
import itertools
import math
import re
from collections.abc import Sequence, Sized
from decimal import Decimal

MISSING = "\N{EN DASH}"
UNNAMED = {"model": "the model", "risk": "the risk score"}
RADIOLOGISTS = "the radiologists"
FEW_CANCERS = 30
LONGEST_NAME = 80
ROUNDING = 0.035
DOTS = "\N{HORIZONTAL ELLIPSIS}"


def name(text: object, longest: int = LONGEST_NAME) -> str:
    whole = "(blank)" if text is None else str(text)
    words = "".join(c if c.isprintable() else " " for c in whole)
    return words if len(words) <= longest else words[: longest - 1] + DOTS


def cut(text: object, longest: int = LONGEST_NAME) -> str:
    """Shorten a name in the middle, since names that are alike tend to differ at the end."""
    whole, tail = name(text, 10_000), (longest - 1) // 2
    return whole if len(whole) <= longest else whole[: longest - 1 - tail] + DOTS + whole[-tail:]


def distinct(names: Sequence[object], longest: int = LONGEST_NAME) -> list[str]:
    """Shorten names so that those that differ still do: by where they differ, or by a number."""
    wholes, alike = [name(text, 10_000) for text in names], collections.defaultdict(list)
    for whole in dict.fromkeys(wholes):
        alike[cut(whole, longest)].append(whole)
    short, head = {}, longest // 3
    for label, group in alike.items():
        same = itertools.takewhile(lambda at: len(set(at)) == 1, zip(*group, strict=False))
        start = max(len(list(same)) - head // 2 - 1, head)
        for whole in group:
            rest = name(whole[start:], longest - head - 1)
            short[whole] = whole[:head] + DOTS + rest if group[1:] else label
    if len(set(short.values())) < len(short):
        short = {whole: f"{n}. {cut(whole, longest - 4)}" for n, whole in enumerate(short, 1)}
    return [short[whole] for whole in wholes]


def score_name(score: str, birads: str | None = None) -> str:
    if score == birads:
        return RADIOLOGISTS
    if score in UNNAMED:
        return UNNAMED[score]
    return cut(re.sub(r"^model(\d+)$", r"Model \1", score.removeprefix("risk_") or score), 40)


def opening(text: str) -> str:
    """Begin with a capital, unless that would change a user's name for something."""
    return "T" + text[1:] if text.startswith((RADIOLOGISTS, *UNNAMED.values())) else text


def sentences(*parts: object) -> str:
    """Join those that apply: write one that may not as `condition and "Sentence."`."""
    return " ".join(str(part) for part in parts if part)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listing(names: Sequence[str], most: float = math.inf) -> str:
    if len(names) > most + 1:
        names = [*names[: int(most)], f"{len(names) - int(most):,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def number(value: float, digits: int = 3) -> str:
    """Give so many digits, and all those before the point, with no exponent."""
    if not math.isfinite(value):
        return MISSING
    rounded = Decimal(round(value) if abs(value) >= 10**digits else f"{value + 0.0:.{digits}g}")
    return f"{rounded:,f}"


def setting(share: float | None) -> str:
    """Give a threshold or a prevalence with enough digits to tell it from its neighbours."""
    return f"{number(100 * share, 4)}%" if share and share < 0.9999 else percent(share)


def intervals(confidence: float) -> str:
    return f"Intervals are at {setting(confidence)} confidence."


def first_of(shown: Sized, whole: Sized) -> str:
    is_cut = len(shown) < len(whole)
    return f"These are the first {len(shown)} of {len(whole):,}." if is_cut else ""


def percent(share: float | None) -> str:
    """Give two digits, or more where rounding would make a share look like 0% or 100%."""
    if share is None or not math.isfinite(share):
        return MISSING
    nearest = min(abs(share), abs(1 - share))
    decimals = min(max(1 - math.floor(math.log10(100 * nearest)), 0), 6) if nearest else 0
    text = f"{100 * share:.{decimals}f}"
    return (text.rstrip("0").rstrip(".") if decimals else text) + "%"


def count(value: float | None) -> str:
    """Round a count per 1,000, with decimals only where it is small."""
    if value is None:
        return MISSING
    if value >= 20 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 0.1 else number(value, 1)


def caution(cancers: int | None) -> str:
    if cancers is None or cancers >= FEW_CANCERS:
        return ""
    few = f"only {plural(cancers, 'cancer')}" if cancers else "no cancer at all"
    return f" That rests on {few}, and is very uncertain."


def group_size(points: Sequence[tuple[float | None, float | None]]) -> int:
    """Return how many records keep these cancers per 1,000, found and in all, whole numbers."""
    known = [(found or 0, cancers) for found, cancers in points if cancers]
    scale = 1
    # Rounding must not make the share that is found look better or worse than it is.
    while any(
        scale * cancers < 5
        or abs(round(scale * found) / round(scale * cancers) - found / cancers) > ROUNDING
        for found, cancers in known
    ):
        scale *= 10
    return 1000 * scale


def frequencies(
    unit: str, recalled: float, found: float | None, cancers: float | None, fate: str = "recalled"
) -> str:
    """Take counts per 1,000. Where cancers are few, a larger group keeps them whole numbers."""
    scale = group_size([(found, cancers)]) // 1000
    words = f"of {1000 * scale:,} {unit}, {scale * recalled:,.0f} are {fate}"
    if found is None or not cancers:
        return words
    return f"{words} and {scale * found:,.0f} of {scale * cancers:,.0f} cancers are found"


def p_value(p: float) -> str:
    return "below 0.001" if p < 0.001 else f"{p:.2g}"
