"""Find the separator and the header among the first lines of a file."""

import contextlib
import csv
import functools
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from oddsmill.system.classes import dataclass

SEPARATORS = ",;\t|"
TITLE_LINES, SAMPLE_LINES = 20, 200
LINES_TO_A_RECORD = 4  # from a header, past any rules and units
GAPS = re.compile(r"[\s_()\[\]-]+")
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A number, a date, a blank marker, or an id such as MRN77123.
LIKE_A_VALUE = re.compile(
    rf"[+-]?\d[\d.,:/ T-]*|\?|[\d ./-]*{MONTH}[\d ,./:-]*\d|[a-z]{{0,4}}[_-]?\d{{5,}}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """One way to read a line near the top of a file as its header."""

    separator: str
    names: list[str]
    found: int  # how many needed columns it names
    line: int
    end: int  # the line after it
    widest_above: int  # the most filled cells in an earlier line
    usual_width: int  # of the lines of the file
    above: Sequence[str] = ()  # the filled cells of the line just above

    @functools.cached_property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @functools.cached_property
    def fits(self) -> bool:
        """Tell whether it is as wide as the records, and fuller than a title."""
        is_label = any(name.endswith(":") for name in self.names) and self.filled < len(self.names)
        return (
            len(self.names) == self.usual_width
            and 2 * self.filled > len(self.names)
            and not is_label
        )

    @property
    def may_lie_higher(self) -> bool:
        """Tell whether the line above could be a header that is short of some names."""
        return len(self.above) > 1 and not any(
            cell.endswith(":") or " " in cell for cell in self.above
        )

    @functools.cached_property
    def looks_like_a_record(self) -> bool:
        return any(map(LIKE_A_VALUE.fullmatch, self.names))


NO_HEADER = Header(",", [], 0, 0, 0, 0, 0)


@functools.lru_cache(maxsize=1 << 10)
def header_key(name: str) -> str:
    """Return the form in which headers are compared: 'Mass Shape' is mass_shape."""
    return GAPS.sub("", name.casefold())


def find_header(lines: list[str], needed: Sequence[str]) -> Header:
    """Take the line and separator that give the most needed columns, or else the best table."""
    firsts = (itertools.islice(_headers(lines, s, needed), s in lines[0]) for s in SEPARATORS)
    best = max(itertools.chain(*firsts), key=_merit, default=NO_HEADER)
    if _is_unbeaten(best, needed):
        return best
    headers = (header for s in SEPARATORS for header in _headers(lines, s, needed))
    return max(headers, key=_merit, default=NO_HEADER)


def outnumbered_header(lines: list[str], needed: Sequence[str]) -> Header | None:
    """Find a small table among titles and footers: a line of names, over one with some value."""
    tables = [
        header
        for separator in SEPARATORS
        for header in _headers(lines, separator, needed)
        # Lines of one word each are likelier a name over its values than a title.
        if header.line < 2 or any(" " in line.strip() for line in lines[: header.line])
        for below, _ in itertools.islice(_rows(lines[header.end :], separator), LINES_TO_A_RECORD)
        if 2 * header.filled > len(header.names) == len(below) > 1
        and any(LIKE_A_VALUE.fullmatch(cell.strip()) for cell in below)
    ]
    return max(tables, key=lambda h: (not h.looks_like_a_record, len(h.names)), default=None)


def first_wide_line(lines: list[str]) -> int | None:
    """Return the number of the first line that some separator splits into several values."""
    rows = (row for separator in SEPARATORS for row in _rows(lines, separator))
    return min((end for cells, end in rows if sum(map(bool, cells)) > 1), default=None)


@functools.lru_cache(maxsize=1 << 4)
def evident_header(line: str, needed: tuple[str, ...]) -> Header | None:
    """Return the header of every file that starts with this line and has records of its width."""
    header = find_header([line], needed)
    # A quoted name may go on in the next line. An inch mark would upset a count of the quotes.
    is_whole = all(
        end == 1 for s in SEPARATORS for _, end in itertools.islice(_rows([line, ""], s), 1)
    )
    return header if is_whole and _is_unbeaten(header, needed) else None


def _is_unbeaten(header: Header, needed: Sequence[str]) -> bool:
    """Tell whether no later line can be better."""
    return _merit(header)[:2] == (len(needed), True)


def _merit(header: Header) -> tuple[int, ...]:
    is_table = header.fits and header.usual_width > 1
    return header.found, is_table, header.fits, bool(header.filled), -header.line, len(header.names)


def _headers(lines: list[str], separator: str, needed: Sequence[str]) -> Iterator[Header]:
    spellings, exact = {header_key(column): column for column in needed}, set(needed)
    usual, line, widest = _usual_width(lines, separator), 0, 0
    above: list[str] = []
    for cells, end in itertools.islice(_rows(lines, separator), TITLE_LINES):
        names = [c if c in exact else spellings.get(header_key(c), c.strip()) for c in cells]
        header = Header(separator, names, len(set(names) & exact), line, end, widest, usual, above)
        yield header
        above = [cell for cell in cells if cell.strip()]
        is_label = any(cell.rstrip().endswith(":") for cell in cells)
        line, widest = end, max(widest, 1 if is_label else header.filled)


def _rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Yield each record's cells, and the line after it."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # a cell too long to be a name
        yield from ((cells, reader.line_num) for cells in reader)


def _usual_width(lines: list[str], separator: str) -> int:
    if '"' in "".join(lines[:SAMPLE_LINES]):
        rows = itertools.islice(_rows(lines, separator), SAMPLE_LINES)
        found = (len(cells) for cells, _ in rows if any(map(str.strip, cells)))
    else:
        filled = (
            x for x in lines[:SAMPLE_LINES] if x[:1].isalnum() or x.replace(separator, "").strip()
        )
        found = (line.count(separator) + 1 for line in filled)
    widths = list(itertools.islice(found, SAMPLE_LINES // 2 + 1))
    if len(set(widths)) == 1:  # No other width can be the usual one.
        return widths[0]
    return statistics.mode([*widths, *found][::-1] or [0])
