"""Give each distinct value of a column one code, so that Python looks at it once.

The result is a copy of the pages, in which dictionaries and plain values have become codes.
"""

from typing import Any

import numpy as np

from oddsmill.kernels.arrays import Bytes, Codes, ConstBytes, Integers, Record
from oddsmill.kernels.compile import kernel, routine, step
from oddsmill.kernels.distinct_values import GOLDEN, mix
from oddsmill.kernels.machine import address_of, array_at, begin_alike, copy_bytes, load
from oddsmill.kernels.pages import layouts
from oddsmill.kernels.pages.bits import find_rows
from oddsmill.kernels.pages.cells import find_text, is_arrow, read_integers, span_of
from oddsmill.kernels.vectors import prefetch

# A cell that was met lately is known by its key, without a search for its text. An entry of that
# table has the code, what the key belongs to, and the key: one or two words, or a text's bytes.
MOST_RECENT_BITS, RECENT_FIELDS = 14, 8
KEY_BYTES, STRIDE = 32, 64
# So few cells among a page's blanks touch few of its lines, which are best fetched all at once.
SCATTERED = layouts.BLOCK_ROWS // 6
WORD_MASKS = np.array([(1 << 8 * min(size, 8)) - 1 for size in range(KEY_BYTES)], np.uint64)
LAST_WORDS = np.arange(-8, KEY_BYTES - 8).clip(0)

# The counts in `used`.
DISTINCT, SPELLED, COLUMN, LAST_CODE = range(4)
FULL, DAMAGED = -1, -2
# A hash table of places in the values, the values, their bytes, and how much of each is used.
Vocabulary = tuple[Codes, layouts.Values, Bytes, Integers]


@step
def word_at(text: ConstBytes, at: int) -> int:
    """Return eight bytes from `at`, or the last eight, or all that there are."""
    if len(text) >= 8:
        return int(load(text, min(at, len(text) - 8), 8))
    word = 0
    for byte in range(len(text)):
        word = (word << 8) | text[byte]
    return word


@routine
def code_of(vocabulary: Vocabulary, column: int, address: int, size: int) -> int:
    """Return the code of some bytes, which may be a new one; or FULL or DAMAGED."""
    if size < 0:
        return DAMAGED
    slots, values, spellings, used = vocabulary
    text, digest = array_at(address, size, np.uint8), mix(column << 32, size)
    for at in range(0, size, 8):
        digest = mix(digest, word_at(text, at))
    slot = digest & (len(slots) - 1)
    while slots[slot]:
        value = values[slots[slot] - 1]
        if value["digest"] == digest and value["column"] == column and value["size"] == size:
            known, difference = array_at(address_of(spellings) + value["at"], size, np.uint8), 0
            for at in range(0, size, 8):
                difference |= word_at(text, at) ^ word_at(known, at)
            if not difference:
                return int(value["code"])
        slot = (slot + 1) & (len(slots) - 1)
    if used[DISTINCT] == len(values) or size > len(spellings) - used[SPELLED]:
        return FULL
    value = values[used[DISTINCT]]
    value["column"], value["code"], value["digest"] = column, used[LAST_CODE] + 1, digest
    value["at"], value["size"] = used[SPELLED], size
    for byte in range(size):
        spellings[value["at"] + byte] = text[byte]
    used[DISTINCT] += 1
    used[SPELLED] += size
    used[LAST_CODE] += 1
    slots[slot] = used[DISTINCT]
    return int(value["code"])


@step
def place_of(recent: Integers, owner: int, first: int, second: int) -> int:
    """Return the place of the entry that two words hash to."""
    hashed = np.uint64((first + 2 * second + owner) * GOLDEN) >> np.uint64(64 - MOST_RECENT_BITS)
    return int(RECENT_FIELDS * np.int64(hashed) & len(recent) - 1)


@step
def entry_of(recent: Integers, owner: int, first: int, second: int) -> int:
    return int(address_of(recent) + 8 * place_of(recent, owner, first, second))


@step
def recall_words(at: int, size: int, owner: int, cells: Any, recent: Integers, out: Codes) -> int:
    """Code cells of `size` bytes until one is not recent, and return its index."""
    rows, start, stop = cells
    ahead = 0 if 0 < len(rows) <= SCATTERED else layouts.AHEAD
    for index in range(start, stop):
        cell = rows[np.uint64(index)] if len(rows) else index
        prefetch(at + size * cell + ahead)
        words = array_at(at + size * cell, size >> 3, np.int64)
        first, second = words[0], words[1] if size > 8 else 0
        entry = array_at(entry_of(recent, owner, first, second), 4, np.int64)
        if entry[1] != owner or entry[2] != first or entry[3] != second:
            return index
        out[np.uint64(cell)] = entry[0]
    return int(stop)


@step
def recall_stride(at: int, owner: int, recent: Integers, out: Codes) -> bool:
    """Code STRIDE views with no branch, and hash them in vectors. Return whether all are recent."""
    words, difference = array_at(at, 2 * STRIDE, np.int64), 0
    for line in range(0, 16 * STRIDE, layouts.LINE):
        prefetch(at + line + layouts.AHEAD)
    for cell in range(STRIDE):
        out[cell] = place_of(recent, owner, words[2 * cell], words[2 * cell + 1])
    for cell in range(STRIDE):
        entry = array_at(address_of(recent) + 8 * np.int64(np.uint32(out[cell])), 4, np.int64)
        difference |= (entry[1] ^ owner) | (entry[2] ^ words[2 * cell])
        difference |= entry[3] ^ words[2 * cell + 1]
        out[cell] = entry[0]
    return difference == 0


@routine
def recall_any_words(
    at: int, is_view: bool, owner: int, cells: Any, recent: Integers, out: Codes
) -> int:
    """Each case is a loop of its own, short enough to keep all its values in registers."""
    rows, start, stop = cells
    if not is_view:
        return recall_words(at, 8, owner, cells, recent, out)
    if len(rows):
        return recall_words(at, 16, owner, cells, recent, out)
    while True:
        # Strides begin only after some views were recent, since in some arrays none ever is.
        end = min(start + STRIDE // 4, stop)
        start = recall_words(at, 16, owner, (rows[:0], start, end), recent, out)
        if start < end or start == stop:
            return int(start)
        while start + STRIDE <= stop and recall_stride(at + 16 * start, owner, recent, out[start:]):
            start += STRIDE


@step
def code_words(
    page: Record, is_view: bool, cells: Any, vocabulary: Vocabulary, recent: Integers, out: Codes
) -> int:
    """Code numbers, which are in the scratch's words, or Arrow's views."""
    (rows, present, words), column, skip = cells, vocabulary[3][COLUMN], page["skip"]
    data = array_at(page["at"], page["size"], np.uint8)
    rows = rows[: present * (is_arrow(page) and present < page["count"])]
    # A view names its text by a place in the buffers of its own array.
    owner = page["texts_at"] if is_view else -KEY_BYTES * (column + 1)
    at, index = page["at"] + 16 * skip if is_view else address_of(words), 0
    for cell in rows[: len(rows) * (is_view and len(rows) <= SCATTERED)]:
        prefetch(at + 16 * cell)
    while True:
        index = recall_any_words(at, is_view, owner, (rows, index, present), recent, out)
        if index == present:
            return 0
        cell = rows[np.uint64(index)] if len(rows) else index
        first = load(data, 16 * (skip + cell), 8) if is_view else words[np.uint64(cell)]
        second = load(data, 16 * (skip + cell) + 8, 8) if is_view else 0
        address, size = address_of(words) + 8 * cell, 8
        if is_view:
            address, size = find_text(page, layouts.VIEWS, data, skip + cell)
        out[np.uint64(cell)] = code = code_of(vocabulary, column, address, size)
        if code < 0:
            return code
        entry = array_at(entry_of(recent, owner, first, second), 4, np.int64)
        entry[0], entry[1], entry[2], entry[3] = code, owner, first, second
        index += 1


@step
def code_small_words(words: Integers, vocabulary: Vocabulary, known: Codes, out: Codes) -> int:
    """Code Booleans and other numbers that are places in `known`."""
    known[:] = 0
    for cell in range(len(words)):
        word = np.uint64(words[cell])
        if not known[word]:
            known[word] = code_of(
                vocabulary, vocabulary[3][COLUMN], address_of(words) + 8 * cell, 8
            )
            if known[word] < 0:
                return int(known[word])
        out[cell] = known[word]
    return 0


@step
def text_entry(recent: Integers, owner: int, address: int, size: int) -> int:
    """Return the address of the entry for a short text, which has KEY_BYTES from its start."""
    text, mask = array_at(address, KEY_BYTES, np.uint8), np.int64(WORD_MASKS[np.uint64(size)])
    last = load(text, LAST_WORDS[np.uint64(size)], 8)
    return entry_of(recent, owner, load(text, 0, 8) & mask, last & mask)


@step
def recall_texts(kind: int, buffers: Any, cells: Any, recent: Integers, out: Codes) -> Any:
    """Code texts until one is not recent. Return its index, and its byte if it is Parquet's."""
    (data, base, length, skip, column), (rows, start, stop, at) = buffers, cells
    for index in range(start, stop):
        cell = rows[np.uint64(index)] if len(rows) else index
        begin, size = span_of(kind, data, at if kind == layouts.TEXT else skip + cell)
        if not (0 <= size < KEY_BYTES and 0 <= begin <= length - KEY_BYTES):
            return index, at
        prefetch(base + begin + layouts.AHEAD)
        if kind != layouts.TEXT:
            prefetch(address_of(data) + (skip + cell) * layouts.CELL_SIZES[kind] + layouts.AHEAD)
        owner = size - KEY_BYTES * (column + 1)
        entry_at = text_entry(recent, owner, base + begin, size)
        entry, key = array_at(entry_at, 2, np.int64), array_at(entry_at + 16, KEY_BYTES, np.uint8)
        text = array_at(base + begin, KEY_BYTES, np.uint8)
        if entry[1] != owner or not begin_alike(text, key, size):
            return index, at
        out[np.uint64(cell)], at = entry[0], begin + size
    return stop, at


@routine
def recall_any_texts(kind: int, buffers: Any, cells: Any, recent: Integers, out: Codes) -> Any:
    if kind == layouts.TEXT:
        return recall_texts(layouts.TEXT, buffers, cells, recent, out)
    if kind == layouts.STRINGS:
        return recall_texts(layouts.STRINGS, buffers, cells, recent, out)
    return recall_texts(layouts.LARGE_STRINGS, buffers, cells, recent, out)


@step
def code_texts(
    page: Record, cells: Any, vocabulary: Vocabulary, recent: Integers, out: Codes
) -> int:
    """Code texts that lie end to end: Parquet's, or Arrow's with offsets."""
    (rows, present, _), column, skip = cells, vocabulary[3][COLUMN], page["skip"]
    kind, data = page["type"], array_at(page["at"], page["size"], np.uint8)
    rows = rows[: present * (is_arrow(page) and present < page["count"])]
    base, length, index, at = page["at"], page["size"], 0, 0
    if kind != layouts.TEXT:
        texts = array_at(page["texts_at"], 2, np.int64)
        base, length = texts[0], texts[1]
    buffers = data, base, length, skip, column
    while True:
        index, at = recall_any_texts(kind, buffers, (rows, index, present, at), recent, out)
        if index == present:
            return 0
        cell = rows[np.uint64(index)] if len(rows) else index
        address, size = find_text(page, kind, data, at if kind == layouts.TEXT else skip + cell)
        out[np.uint64(cell)] = code = code_of(vocabulary, column, address, size)
        if code < 0:
            return code
        if size < KEY_BYTES and address - base <= length - KEY_BYTES:
            owner = size - KEY_BYTES * (column + 1)
            entry = array_at(text_entry(recent, owner, address, size), 2, np.int64)
            entry[0], entry[1] = code, owner
            key = array_at(address_of(entry) + 16, KEY_BYTES, np.uint8)
            copy_bytes(key, 0, array_at(address, KEY_BYTES, np.uint8), 0, 32)
        index, at = index + 1, at + 4 + size


@step
def code_page(page: Record, scratch: Any, vocabulary: Vocabulary, out: Codes) -> int:
    rows, spare, words, recent = scratch
    kind, present = page["type"], find_rows(page, False, rows)
    if present < 0:
        return DAMAGED
    cells = page["count"] if is_arrow(page) else present
    if present < cells:
        out[:cells] = 0
    some = rows, present, words
    if kind == layouts.VIEWS:
        return code_words(page, True, some, vocabulary, recent, out)
    if kind >= layouts.TEXT:
        return code_texts(page, some, vocabulary, recent, out)
    if not read_integers(page, cells, words, spare):
        return DAMAGED
    bits = 0
    for cell in range(cells):
        bits |= words[cell]
    if present == cells and 0 <= bits < layouts.MARGIN:
        return code_small_words(words[:cells], vocabulary, spare[: layouts.MARGIN], out)
    return code_words(page, False, some, vocabulary, recent, out)


@kernel
def code_pages(
    pages: layouts.Pages,
    spans: Integers,
    slots: Codes,
    values: layouts.Values,
    spellings: Bytes,
    codes: Codes,
    rows: Codes,
    spare: Codes,
    words: Integers,
    recent: Integers,
    used: Integers,
) -> tuple[int, int]:
    """Turn the values of some columns into `codes`, which start at 1 in each, and 0 for a blank.

    `spans` has the first page and the end of each column. A distinct value goes to `values`, and
    its bytes to `spellings`, with eight for any number. `slots` is a hash table, whose size is a
    power of two above that of `values`, and so is that of `recent`. They and `used` start as zeros.
    Return a verdict, and the page at fault.
    """
    vocabulary, scratch = (slots, values, spellings, used), (rows, spare, words, recent)
    for span in range(0, len(spans), 2):
        used[COLUMN], used[LAST_CODE] = span >> 1, 0
        for number in range(spans[span], spans[span + 1]):
            page = pages[number]
            if page["kind"] == layouts.DICTIONARY or page["kind"] == layouts.PLAIN:
                verdict = code_page(page, scratch, vocabulary, codes)
                if verdict < 0:
                    return layouts.TABLE_FULL if verdict == FULL else layouts.BAD_VALUES, number
                page["type"], page["at"] = layouts.INT32, address_of(codes) - 4 * page["skip"]
                page["size"] = 4 * (page["skip"] + page["count"])
                codes = codes[page["count"] :]
    return layouts.SOUND, 0
