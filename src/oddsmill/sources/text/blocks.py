"""Find the header and the blocks of records in a file of text, and read any run of records."""

import codecs
import collections
import functools
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.kernels import csv_records
from oddsmill.kernels.arrays import Bytes, Integers, allocate
from oddsmill.kernels.pages.gathering import is_ascii
from oddsmill.model.documents import to_text
from oddsmill.sources.finding import RecordFile
from oddsmill.sources.local import FileSource, digest_ending
from oddsmill.sources.needs import Needs
from oddsmill.sources.text import streams
from oddsmill.sources.text.headers import (
    SAMPLE_LINES,
    Header,
    evident_header,
    find_header,
    first_wide_line,
    header_key,
    outnumbered_header,
)
from oddsmill.sources.text.options import TextOptions
from oddsmill.sources.text.remarks import (
    FOOTER_BYTES,
    SAMPLE_ROWS,
    TOTAL,
    above_remarks,
    count_subheaders,
    find_footer,
)

BLOCK_BYTES = 4 << 20
MOST_COLUMNS = 10_000
# A cell takes memory even if it is empty, so it counts for some bytes of a partition. It counts
# for more in a wide file, whose few rows seldom repeat a value.
LEAST_CELL_BYTES, COLUMNS_PER_BYTE = 7, 500
# It ends a last record that lacks a line end, and is the kernels' padding.
ENDING = b"\n" * (1 + csv_records.PADDING)


class TextFile(FileSource):
    """It is scanned once, as it is opened, unless an earlier run has done that."""

    def __init__(self, found: RecordFile, needs: Needs, options: TextOptions) -> None:
        super().__init__(found)
        self._needs, self._options = needs, replace(options, scans=None)
        sheet = (self.name, tuple(needs.required), options.sheet)
        self._sheet = sheet if found.format == "excel" else None
        self._is_scanned, how = (
            False,
            (options.header, options.sheet, options.keeps_repeated_headers),
        )
        roles = (needs.columns, needs.required, needs.predictors)
        scans = options.scans

        def recall() -> Any:
            return scans and scans.recall((self.identity, roles, how), self._scan_found)

        if scans and scans.earlier and (scan := recall()):
            vars(self).update(scan["plain"], **{n: set(v) for n, v in scan["sets"].items()})
            self._repeated = bytes.fromhex(scan["repeated"])
            self.notes = [self.name + words for words in scan["notes"]]
            self._lay_out()
        else:
            with self.reading(), self._open_text() as file:
                self._is_seekable, most = file.seekable(), BLOCK_BYTES + FOOTER_BYTES
                head = file.read(min(most, file.size()) if self._is_seekable else most)
                self.bounds, self._offsets = [0], [self._find_header(head[:BLOCK_BYTES])]
                self._lay_out()
                if not self.lacking(needs):
                    self._find_blocks(file, bytearray(head))
            if self._is_seekable and not self._sheet and len(head) == self.size:
                self.footer_digest = digest_ending(head)
            recall()  # which also has tonight's scan kept
        self._is_scanned = True

    def _lay_out(self) -> None:
        self.types = dict.fromkeys(self.names, pl.String())
        self.layout = (self._separator, tuple(self.names), tuple(self.folder_values))
        self._may_be_blank = set(self.names) - self.unnamed <= set(self._needs.predictors)

    def _scan_found(self) -> dict[str, Any] | None:
        """Return, as JSON, all that it took a look at the whole file to find."""
        if not self._is_scanned:
            return None
        found = vars(self)
        plain = ("_is_seekable", "_separator", "names", "lacks_header", "bounds", "_offsets")
        sets = found.keys() & {"unnamed", "decimal_marks", "date_orders"}
        return {
            "plain": {name: found[name] for name in plain},
            "sets": {name: sorted(found[name]) for name in sorted(sets)},
            "repeated": self._repeated.hex(),
            "notes": [note.removeprefix(self.name) for note in self.notes],
        }

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        """Whole lines are read, whichever columns are kept."""
        least = (LEAST_CELL_BYTES + len(self.names) // COLUMNS_PER_BYTE) * len(self.names)
        blocks = zip(*map(itertools.pairwise, (self._offsets, self.bounds)), strict=True)
        return [max((b - a) // max(stop - start, 1), least) for (a, b), (start, stop) in blocks]

    def _open_text(self) -> pa.NativeFile:
        if self._sheet:
            return pa.BufferReader(_sheet_as_csv((self.on_disk(), *self._sheet), self.stamp))
        return streams.open_text(self.on_disk())

    def _read_range(self, start: int, stop: int) -> Bytes:
        text = allocate(stop - start + len(ENDING), np.uint8)
        if self._sheet:
            with self._open_text() as file:
                file.seek(start)
                size = file.readinto(text[: stop - start])
        elif self._is_seekable:
            self.read_into(text[: (size := stop - start)], start)
        else:
            reader = streams.range_reader(self.on_disk(), self.stamp, self._offsets[-1])
            size = reader.read_into(text[: stop - start], start)
        text[size:] = ENDING[0]
        return text

    def _read_rows(self, start: int, stop: int) -> Bytes:
        """Return UTF-8. Each block's encoding is its own, so that partitions of any size agree."""
        blocks = self.blocks(start, stop)
        offsets = np.array(self._offsets[blocks.start : blocks.stop + 1])
        with self.reading():
            text = self._read_range(int(offsets[0]), int(offsets[-1]))
        offsets -= offsets[0]
        if self._repeated or not _is_utf8(text, offsets):
            stored = bytes(self._without_headers(bytearray(text[: offsets[-1]].data)))
            parts = (to_text(stored[a:b]).encode() for a, b in itertools.pairwise(offsets))
            text = np.frombuffer(bytearray().join([*parts, ENDING]), np.uint8)
        if skipped := start - self.bounds[blocks.start]:
            text = text[self._scan(text, skipped)[1] :]
        if stop < self.bounds[blocks.stop]:
            text = text[: self._scan(text, stop - start)[1] + len(ENDING)]
            text[-len(ENDING) :] = ENDING[0]
        return text

    def _find_header(self, head: bytes) -> int:
        """Set the separator and the names, and return where the records begin."""
        needs, given = self._needs, list(self._options.header)
        if b"\0" in head[:64]:
            raise InputError(f"{self.name} is not text. Save it as CSV.")
        if not head:
            raise InputError(f"{self.name} is empty. Restore it, or remove it.")
        needed = () if given else tuple(needs.columns)
        texts = _decoded(lines := _first_lines(head, 1 + SAMPLE_ROWS))
        if not ((header := evident_header(texts[0], needed)) and _is_regular(head, header)):
            texts = _decoded(lines := _first_lines(head, 2 * SAMPLE_LINES))
            header = find_header(above_remarks(texts), needed)
        # Only titles and footers can make a table seem to have one column.
        if len(header.names) == 1 and not (header.found or len(given) == 1 or self._sheet):
            header = outnumbered_header(texts, needed) or header
            if len(header.names) == 1 and (line := first_wide_line(texts)):
                raise InputError(
                    f"Line {line} of {self.name} has several fields, but most lines have one. "
                    "Remove any title or footer. If the file has one column, put quotes around "
                    "its values."
                )
        self._separator, self.names = header.separator, given or header.names
        self.unnamed = {f"column_{n}" for n, name in enumerate(self.names, 1) if not name}
        self.names = [name or f"column_{n}" for n, name in enumerate(self.names, 1)]
        self.lacks_header = header.looks_like_a_record and not given
        if len(header.names) > MOST_COLUMNS:
            raise InputError(f"{self.name} has over {MOST_COLUMNS:,} columns, the limit.")
        if len(self.names) != len(header.names):
            raise InputError(
                f"{self.name} has {len(header.names)} columns, but {len(given)} names were given."
            )
        is_doubtful = header.may_lie_higher and not (header.found or given)
        is_doubtful |= header.widest_above > len(header.names) // 2
        if is_doubtful and header.found >= bool(needs.required):
            raise InputError(
                f"Line {header.line + 1} of {self.name} looks like its header, but lines above it "
                "look like records or a header. Put the header first, and give every line the "
                "same fields."
            )
        if header.widest_above:
            self._note(f"was read from line {header.line + 1}, below a title.")
        counts = collections.Counter(self.names)
        for column in needs.columns:
            if counts[column] > 1:
                raise InputError(f"{self.name} has two columns named {column!r}. Rename one.")
        is_record = given and list(map(header_key, header.names)) != list(map(header_key, given))
        first = header.line if is_record else header.end
        # A header of one name could as well be a value.
        self._repeated = b""
        if len(self.names) > 1 and not (is_record or self._options.keeps_repeated_headers):
            self._repeated = b"".join(lines[header.line : first]).removeprefix(codecs.BOM_UTF8)
        if not is_record and (count := count_subheaders(texts[first:], self._separator)):
            first += count
            self._note("has a rule or a row of units under its header, which was passed over.")
        start = sum(map(len, lines[:first]))
        return start or len(codecs.BOM_UTF8) * lines[0].startswith(codecs.BOM_UTF8)

    def _find_blocks(self, file: pa.NativeFile, ahead: bytearray) -> None:
        """Go through the file once. `ahead` holds its start, and is filled again for each block."""
        last = is_read = has_headers = False
        end = self._offsets[0]
        while not last:
            start, size = self._offsets[-1], max(len(ahead) - end, 0)
            with memoryview(ahead) as view:
                view[:size] = view[end:]
                size += file.readinto(view[size:])
            del ahead[size:]
            # A footer must be seen whole before a block takes any of it.
            if not is_read and (is_read := len(ahead) < BLOCK_BYTES + FOOTER_BYTES):
                del ahead[len(ahead) - self._footer_bytes(ahead) :]
            last = (size := len(ahead)) <= BLOCK_BYTES
            text = self._without_headers(ahead)
            has_headers |= text is not ahead and text != ahead
            text += b"\n" * last
            verdict, end, records = self._scan(np.frombuffer(text, np.uint8)[: BLOCK_BYTES + last])
            unfinished = text[end:].strip() if last else end == 0
            if verdict != csv_records.SOUND or unfinished:
                raise self._misshapen(start + end, verdict)
            self.bounds.append(self.rows + records)
            self._offsets.append(start + min(end, size))
        if has_headers:
            self._note("repeats its header, which was passed over.")
        else:
            self._repeated = b""  # so that no read looks for it again
        if self.rows > 1 and len(self.names) > 1 and TOTAL.match(self._last_line(text)):
            raise InputError(
                f"{self.name} ends with a row of totals, which is no record. Remove it."
            )

    def _last_line(self, text: bytearray) -> str:
        """Return all from the last line that is not blank. A copy of the text would cost more."""
        blanks, at = f" \r\n{self._separator}".encode(), max(len(text) - FOOTER_BYTES, 0)
        end = at + kept if (kept := len(text[at:].rstrip(blanks))) else len(text.rstrip(blanks))
        start = text.rfind(b"\n", 0, end) + 1
        return to_text(bytes(text[max(start, text.rfind(b"\r", start, end) + 1) :]))

    def _without_headers(self, text: bytearray) -> bytearray:
        """Exports that were joined repeat their header. Spaces in its place keep the offsets."""
        if not self._repeated or self._repeated not in text:
            return text
        line = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?" + re.escape(self._repeated)
        return bytearray(re.sub(line, lambda found: b"\n".rjust(len(found[0])), text))

    def _footer_bytes(self, ending: bytearray) -> int:
        lines = bytes(ending[-FOOTER_BYTES:]).splitlines(keepends=True)
        lines = lines[len(ending) > FOOTER_BYTES :]
        footer = lines[find_footer(_decoded(lines), self._separator, len(self.names)) :]
        if footer:
            self._note(f"ends with a {len(footer)}-line footer, which was passed over.")
        return sum(map(len, footer))

    def _note(self, words: str) -> None:
        """A store shows one note for all its files, so a file's own are joined."""
        self.notes = [f"{self.notes[0]} It {words}" if self.notes else f"{self.name} {words}"]

    def _scan(self, text: Bytes, most: int = 1 << 62) -> tuple[int, int, int]:
        shape = ord(self._separator), len(self.names), self._may_be_blank
        return csv_records.scan_records(text, *shape, most, np.zeros(0, np.int64))

    def _misshapen(self, offset: int, verdict: int) -> InputError:
        sizes = (min(BLOCK_BYTES, offset - at) for at in range(0, offset, BLOCK_BYTES))
        with self._open_text() as file:
            ends = [(text.count(b"\n"), text.count(b"\r")) for text in map(file.read, sizes)]
        line = 1 + max(map(sum, zip(*ends, strict=True)), default=0)
        cause = {
            csv_records.RAGGED: f"does not have the header's {len(self.names)} fields. Correct it, "
            f"and put quotes around any value that holds {self._separator!r}. Remove any title or "
            "footer",
            csv_records.STRAY_QUOTE: "has a quote that is not closed at the end of its field. "
            "Close it, and double any quote inside a quoted value",
            csv_records.EMPTY_LINE: "is empty, and could be a gap or a record of blanks. "
            "Remove it, or give the file an id column",
            csv_records.SOUND: "opens a quote that is never closed, or starts a record of over "
            f"{BLOCK_BYTES >> 20} MiB. Correct it",
        }[verdict]
        return InputError(f"Line {line:,} of {self.name} {cause}.")


def _first_lines(head: bytes, most: int) -> list[bytes]:
    lines = list(itertools.islice(io.BytesIO(head), most))
    has_returns = b"\r" in (sample := b"".join(lines))
    return sample.splitlines(keepends=True)[:most] if has_returns else lines


def _is_regular(head: bytes, header: Header) -> bool:
    """Tell whether the first records all have the header's width, so that it is the usual one."""
    shape = ord(header.separator), len(header.names), False, SAMPLE_LINES, np.zeros(0, np.int64)
    return csv_records.scan_records(np.frombuffer(head, np.uint8), *shape)[2] == SAMPLE_LINES


def _decoded(lines: list[bytes]) -> list[str]:
    return list(map(bytes.decode if b"".join(lines).isascii() else to_text, lines))


def _is_utf8(text: Bytes, offsets: Integers) -> bool:
    """pyarrow checks without copying, and lets other threads run."""
    if is_ascii(text):
        return True
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    try:
        pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


@functools.lru_cache(maxsize=2)
def _sheet_as_csv(sheet: tuple[str, str, tuple[str, ...], str | None], stamp: object) -> bytes:
    from oddsmill.sources.text.workbooks import sheet_as_csv

    return sheet_as_csv(*sheet)
