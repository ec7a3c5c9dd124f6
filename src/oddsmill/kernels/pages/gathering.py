"""Write out the pages of one column, with a cell for each of a partition's rows."""

import math
from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstBytes, ConstCodes, Floats, Integers, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.machine import address_of, array_at, copy_bytes, load, trailing_zeros
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import find_rows, rows_inside
from oddsmill.kernels.pages.blanks import count_cells, fill_blanks
from oddsmill.kernels.pages.cells import (
    LONGEST_INLINE,
    convert,
    find_text,
    read_arrow_indices,
    read_floats,
    read_indices,
    read_integers,
)
from oddsmill.kernels.pages.hybrid_runs import NO_INDEX, read_bits
from oddsmill.kernels.pages.opening import fetch, fetch_levels
from oddsmill.kernels.vectors import prefetch


@step
def read_cells(page: Record, count: int, out: Any, spare: Codes, blank: Any) -> bool:
    """Only a blank among floats is NaN."""
    if blank == blank:
        return read_integers(page, count, out, spare)
    return read_floats(page, count, out, spare)


@step
def gather_page(out: Any, page: Record, table: Any, scratch: Any, blank: Any) -> bool:
    """`table` has the latest dictionary, and then the blank."""
    (rows, codes, cells), first, count = scratch, page["first_row"], page["count"]
    nulls = find_rows(page, True, rows)
    if nulls < 0:
        return False
    present, entries = count_cells(page, nulls), len(table) - 1
    # Filling blanks writes a little past the page.
    is_whole = first >= 0 and first + count + layouts.MARGIN * (present < count) <= len(out)
    target = out[first:] if is_whole else cells
    if page["kind"] == layouts.PLAIN:
        if not read_cells(page, present, target, codes, blank):
            return False
        fill_blanks(target, page, rows, nulls, blank)
    else:
        if page["kind"] == layouts.INDICES:
            is_sound = read_arrow_indices(page, entries, codes, rows, nulls)
        else:
            is_sound = read_indices(page, present, entries, codes, NO_INDEX, rows) >= 0
            fill_blanks(codes, page, rows, nulls, entries)
        if not is_sound:
            return False
        for index in range(count):
            target[index] = table[np.uint32(codes[index])]
    if not is_whole:
        start, stop = rows_inside(rows, count, page, len(out))
        convert(cells[start:stop], out[first + start :])
    return True


@step
def gather(out: Any, pages: layouts.Pages, table: Any, scratch: Any, blank: Any) -> int:
    """Return the page that is damaged, or -1."""
    entries = 0
    for number in range(len(pages)):
        page = pages[number]
        if not fetch(page):
            return number
        if page["kind"] == layouts.DICTIONARY:
            entries = page["count"]
            is_sound, table[entries] = read_cells(page, entries, table, scratch[1], blank), blank
        else:
            is_sound = gather_page(out, page, table[: entries + 1], scratch, blank)
        if not is_sound:
            return number
    return -1


@kernel
def gather_codes(
    out: Codes, pages: layouts.Pages, table: Codes, cells: Codes, rows: Codes, codes: Codes
) -> int:
    """For cells of up to four bytes, with 0 for a blank."""
    return gather(out, pages, table, (rows, codes, cells), 0)


@kernel
def gather_words(
    out: Integers, pages: layouts.Pages, table: Integers, cells: Integers, rows: Codes, codes: Codes
) -> int:
    """For cells of eight bytes, with 0 for a blank."""
    return gather(out, pages, table, (rows, codes, cells), 0)


@kernel
def gather_floats(
    out: Floats, pages: layouts.Pages, table: Floats, cells: Floats, rows: Codes, codes: Codes
) -> int:
    """For numbers of any type, with NaN for a blank."""
    return gather(out, pages, table, (rows, codes, cells), math.nan)


@kernel
def list_blanks(out: Codes, pages: layouts.Pages, rows: Codes) -> int:
    """List the blanks of sound pages, among as many rows as `out` has. Return their number."""
    blanks = 0
    for page in pages:
        has_none = page["kind"] == layouts.DICTIONARY or page["nulls"] == 0
        found = 0 if has_none or not fetch_levels(page) else find_rows(page, True, rows)
        start, stop = rows_inside(rows, found, page, len(out)) if found > 0 else (0, 0)
        for index in range(start, stop):
            row = page["first_row"] + (index if found == page["count"] else rows[index])
            out[blanks + index - start] = row
        blanks += stop - start
    return blanks


@kernel
def clear_bits(bitmap: Bytes, rows: ConstCodes) -> None:
    for row in rows:
        bitmap[row >> 3] &= ~(1 << (row & 7))


@kernel
def spread_bits(bitmap: ConstBytes, flags: Integers) -> None:
    """Give each bit a byte that is 0 or 1. `np.unpackbits` would take fresh memory for them."""
    for at in range(len(flags)):
        # Each half is spread by itself, since the compiler takes it that no product overflows.
        low, high = (bitmap[at] & 15) * 0x204081, (bitmap[at] >> 4) * 0x204081
        flags[at] = (low & 0x01010101) | (high & 0x01010101) << 32


@kernel
def spread_codes(codes: ConstCodes, bitmap: ConstBytes, skip: int, out: Codes) -> None:
    """Put the codes, in order, at the places of the set bits from `skip` on."""
    done = 0
    for start in range(skip, len(out), 32):
        word = read_bits(bitmap, start, min(len(out) - start, 32))
        while word and done < len(codes):
            out[np.uint64(start + trailing_zeros(word))] = codes[np.uint64(done)]
            word, done = word & (word - 1), done + 1


@step
def copy_text(out: Bytes, at: int, text: ConstBytes) -> None:
    """The last move overlaps the one before it, so that none reads past the text."""
    size = len(text)
    if 16 <= size <= 32:
        copy_bytes(out, at, text, 0, 16)
        copy_bytes(out, at + size - 16, text, size - 16, 16)
    elif size > 32:
        done = 0
        while done < size - 16:
            copy_bytes(out, at + done, text, done, 16)
            done += 16
        copy_bytes(out, at + size - 16, text, size - 16, 16)
    elif size >= 8:
        copy_bytes(out, at, text, 0, 8)
        copy_bytes(out, at + size - 8, text, size - 8, 8)
    elif size >= 4:
        copy_bytes(out, at, text, 0, 4)
        copy_bytes(out, at + size - 4, text, size - 4, 4)
    elif size:
        copy_bytes(out, at, text, 0, 1)
        copy_bytes(out, at + (size >> 1), text, size >> 1, 1)
        copy_bytes(out, at + size - 1, text, size - 1, 1)


@step
def append_even_texts(data: ConstBytes, start: int, ends: Integers, out: Bytes) -> bool:
    """Append Parquet's texts from the one at `start`, if they all have one size, as ids often do.

    Then none waits for the size of the one before it. Return whether they were such texts.
    """
    size, made = load(data, 0, 4) if len(data) >= 4 else 0, ends[0]
    count, odd = len(ends) - 1, 0
    if not size or (size + 4) * (start + count) > len(data) or made + size * count > len(out):
        return False
    for index in range(start):
        odd |= load(data, (size + 4) * index, 4) ^ size
    for index in range(count):
        at = (size + 4) * (start + index)
        if load(data, at, 4) != size:
            return False
        copy_text(out, made, array_at(address_of(data) + at + 4, size, np.uint8))
        ends[index + 1] = made = made + size
    return not odd


@step
def append_texts(
    page: Record, kind: int, present: int, scratch: Any, offsets: Integers, out: Bytes
) -> bool:
    """`kind` is the type of the cells, or OPAQUE if they are codes in the scratch's dictionary."""
    (rows, codes, table), data, first = (
        scratch,
        array_at(page["at"], page["size"], np.uint8),
        page["first_row"],
    )
    start, stop = rows_inside(rows, present, page, len(offsets) - 1)
    is_full, skip, place = present == page["count"], page["skip"], 0
    ends = offsets[max(first, 0) : first + page["count"] + 1]
    made, shift = ends[0], 1 + min(first, 0)
    if not is_full:
        ends[1:] = 0
    elif kind == layouts.TEXT and append_even_texts(data, start, ends, out):
        return True
    for _ in range(start if kind == layouts.TEXT else 0):
        size = find_text(page, kind, data, place)[1]
        if size < 0:
            return False
        place += 4 + size
    for index in range(start, stop):
        cell = index if is_full else rows[np.uint64(index)]
        if kind == layouts.OPAQUE:
            entry = np.uint64(2 * codes[np.uint64(index)])
            address, size = table[entry], table[entry + np.uint64(1)]
        else:
            address, size = find_text(
                page, kind, data, place if kind == layouts.TEXT else skip + cell
            )
            place += 4 + size
        if size < 0:
            return False
        if made + size <= len(out):
            copy_text(out, made, array_at(address, size, np.uint8))
        made += size
        ends[np.uint64(cell + shift)] = made
    made = 0
    for row in range(0 if is_full else len(ends)):
        ends[row] = made = max(made, ends[row])
    return True


@routine
def append_views(page: Record, ends: Integers, out: Bytes) -> bool:
    """Do as `append_texts` for views with no blank, in a loop that asks for its memory ahead."""
    views, made = array_at(page["at"] + 16 * page["skip"], 4 * page["count"], np.uint32), ends[0]
    buffer, base, length = np.int64(-1), 0, 0
    for cell in range(len(views) >> 2):
        size, address = np.int64(views[4 * cell]), address_of(views) + 16 * cell + 4
        prefetch(address + layouts.AHEAD)
        if size > LONGEST_INLINE:
            if views[4 * cell + 2] != buffer:
                buffer = np.int64(views[4 * cell + 2])
                if buffer >= page["texts"]:
                    return False
                place = array_at(page["texts_at"] + 16 * buffer, 2, np.int64)
                base, length = place[0], place[1]
            if np.int64(views[4 * cell + 3]) + size > length:
                return False
            address = base + np.int64(views[4 * cell + 3])
            prefetch(address + layouts.AHEAD)
        if made + size <= len(out):
            copy_text(out, made, array_at(address, size, np.uint8))
        ends[np.uint64(cell + 1)] = made = made + size
    return True


@kernel
def gather_texts(
    offsets: Integers, out: Bytes, pages: layouts.Pages, table: Integers, rows: Codes, codes: Codes
) -> int:
    """Write text as offsets and bytes. Return a damaged page, or -1.

    If `out` is too short, the offsets still show how long it must be.
    """
    offsets[0] = entries = 0
    scratch = rows, codes, table
    for number in range(len(pages)):
        page = pages[number]
        if not fetch(page):
            return number
        present = find_rows(page, False, rows)
        is_sound = present >= 0
        if page["kind"] == layouts.DICTIONARY:
            entries, place = page["count"], 0
            for entry in range(entries):
                address, size = find_text(
                    page, layouts.TEXT, array_at(page["at"], page["size"], np.uint8), place
                )
                table[2 * entry], table[2 * entry + 1] = address, size
                place, is_sound = place + 4 + max(size, 0), is_sound and size >= 0
        elif is_sound and page["kind"] == layouts.INDEX_RUNS:
            is_sound = read_indices(page, present, entries, codes, NO_INDEX, rows) >= 0
            is_sound = is_sound and append_texts(
                page, layouts.OPAQUE, present, scratch, offsets, out
            )
        elif is_sound and page["type"] == layouts.TEXT:
            is_sound = append_texts(page, layouts.TEXT, present, scratch, offsets, out)
        elif present == page["count"] and page["type"] == layouts.VIEWS:
            is_sound = append_views(page, offsets[page["first_row"] :], out)
        elif is_sound and page["type"] == layouts.VIEWS:
            is_sound = append_texts(page, layouts.VIEWS, present, scratch, offsets, out)
        elif is_sound:
            is_sound = append_texts(page, page["type"], present, scratch, offsets, out)
        if not is_sound:
            return number
    return -1


@kernel
def is_ascii(text: ConstBytes) -> bool:
    seen = np.uint8(0)
    for index in range(len(text)):
        seen = np.uint8(seen | text[index])
    return bool(seen < 0x80)
