"""Lines below the header that are no records: rules, rows of units, and footers.

A line is passed over only on plain signs. One that could be a faulty record stays a record.
"""

import csv
import re
from collections.abc import Sequence

from oddsmill.cells.levels import LOOSE_MARKERS
from oddsmill.sources.text.headers import LIKE_A_VALUE, SEPARATORS

FOOTER_BYTES = 1 << 12
MOST_SUBHEADERS, SAMPLE_ROWS = 3, 50
RULE = re.compile(r'(?=.*(---|===))[-=+:|,;"\s]*')
_UNIT = (
    r"[mckµμnp]?g|[mckµμ]m|[mdµμ]l|[mµμnp]?mol|mm ?hg|lbs?|inch(es)?|years?|yrs?|months?|weeks?"
    r"|days?|hours?|min(utes)?|sec(onds)?|bpm|m?gy|iu|u(?=/)|%|percent|°[cf]|count|number|integer"
    r"|numeric|date|[dmy]{2,4}([-/.][dmy]{2,4}){2}|yes/no|y/n"
)
UNIT = re.compile(rf"[(\[]?(in )?({_UNIT})[23²³]?(/\w+)*[)\]]?", re.IGNORECASE)
ROW_COUNT = re.compile(r"\(?[\d,]+ (rows?|row\(s\)|records?)\b[a-z .]*\)?", re.IGNORECASE)
_MADE = "(generated|exported|printed|created|downloaded|extracted)"
# The start of a sentence, which could be no value by itself. It may go on in the next cells.
LEAD_IN = re.compile(
    rf"((report|file|data) {_MADE}|(\w+ )?{_MADE}( on| by| at|(?=:))):?"
    r"|(source|notes?|completion time):",
    re.IGNORECASE,
)
REMARK = re.compile(
    rf"{LEAD_IN.pattern}|(\w+ )?{_MADE} \d|end of (report|file|data)|page \d+ of \d"
    r"|confidential\b|# \D",
    re.IGNORECASE,
)
NO_ANSWER = re.compile(r"unk|refus|declin|missing|pending|not? ", re.IGNORECASE)
TOTAL = re.compile(r'[ ,;|\t"]*(grand )?(totals?|sum)(:[^,;|\t]*)?"? *[,;|\t]', re.IGNORECASE)


def above_remarks(lines: list[str]) -> list[str]:
    """Leave out last lines of one cell that read like a footer. They may outnumber the records."""
    end = len(lines)
    while end > 1 and not any(separator in lines[end - 1] for separator in SEPARATORS):
        line = lines[end - 1].strip()
        if line and not (ROW_COUNT.fullmatch(line) or REMARK.match(line)):
            break
        end -= 1
    return lines[:end]


def count_subheaders(lines: Sequence[str], separator: str) -> int:
    """Count the rules and rows of units among the `lines` that follow a header."""
    if not lines or any(map(_is_value, _cells(lines[0], separator))):
        return 0
    rows = [_cells(line, separator) for line in lines[:SAMPLE_ROWS]]
    for count, line in enumerate(lines[:MOST_SUBHEADERS]):
        below = [
            row
            for row, text in zip(rows[count + 1 :], lines[count + 1 :], strict=False)
            if len(row) == len(rows[count])
            and not (RULE.fullmatch(text) or _is_remark(row, len(row)))
        ]
        if not (RULE.fullmatch(line) or _describes(rows[count], below)):
            return count
    return min(len(lines), MOST_SUBHEADERS)


def find_footer(lines: Sequence[str], separator: str, width: int) -> int:
    """Return where a footer begins among a file's last `lines`, or their number if none does."""
    start, rows = len(lines), list[list[str]]()
    last = _cells(lines[-1], separator) if lines else []
    if any(last[3:]) and not RULE.fullmatch(lines[-1]):  # too full for a remark
        return start
    # A line with an odd quote may end a cell of several lines, whose text must be left alone.
    while len(rows) < min(len(lines), SAMPLE_ROWS) and lines[-1 - len(rows)].count('"') % 2 == 0:
        rows.append(_cells(lines[-1 - len(rows)], separator))
    firsts = {r[0] for r in rows if len(r) == width and any(r[1:]) and not _is_remark(r, width)}
    has_ids = bool(firsts) and all(re.fullmatch(r"\S*\d\S*|", first) for first in firsts)
    # Where a column's values read like remarks, such a line is a record with blanks.
    has_remarks = any(map(REMARK.match, firsts))
    for number, row in zip(reversed(range(len(lines))), rows, strict=False):
        is_prose = has_ids and not any(row[1:]) and re.search(r"[^\W\d]{2}\S* \S+ ", row[0])
        is_count = ROW_COUNT.fullmatch(row[0]) and not any(row[1:])
        is_worded = _is_remark(row, width) and not (has_remarks and len(row) == width)
        is_remark = width > 1 and (is_prose or is_worded or RULE.fullmatch(lines[number]))
        if (is_count or is_remark) and not TOTAL.match(lines[number]):
            start = number
        elif any(row):
            break
        elif start == number + 1 and start < len(lines):
            start = number  # the gap above a footer
    return start


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))] or [""]
    except csv.Error:  # a cell too long to be a remark
        return ["?"]


def _is_value(cell: str) -> bool:
    return cell.lower() not in LOOSE_MARKERS and bool(LIKE_A_VALUE.fullmatch(cell))


def _is_remark(row: list[str], width: int) -> bool:
    could_be_record = len(row) == width and any(row[1:])
    is_worded = LEAD_IN.fullmatch(row[0]) if could_be_record else REMARK.match(row[0])
    return bool(is_worded) and not any(row[3:])


def _describes(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether a row gives a unit over some column of numbers, or a label over each."""
    over_numbers = []
    for cell, *cells in zip(row, *below, strict=True):
        values = [value for value in cells if value.lower() not in LOOSE_MARKERS]
        if cell in values or _is_value(cell):
            return False
        if values and all(map(LIKE_A_VALUE.fullmatch, values)):
            over_numbers.append(cell)
    # A dash stands for no unit. Such a row is no record if it lacks the id that all others have.
    ids = {cells[0] for cells in below} - {""}
    if len(ids) == len(below) > 2 and not row[0] and {*row} == {"", "-"}:
        return "-" in over_numbers
    labels = {
        cell for cell in over_numbers if re.match(r"\D{3}", cell) and not NO_ANSWER.match(cell)
    }
    are_labels = len(labels) == len(over_numbers) > 2 and not LOOSE_MARKERS & set(
        map(str.lower, row)
    )
    return are_labels or any(map(UNIT.fullmatch, over_numbers))
