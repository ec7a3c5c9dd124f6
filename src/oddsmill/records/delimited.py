"""CSV files in UTF-8. Every cell is read as text, so 007 stays 007."""

import contextlib
import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from oddsmill.errors import InputError
from oddsmill.kernels import delimited
from oddsmill.records.finding import RecordFile
from oddsmill.records.source import Needs, Source

SEPARATORS = ",;\t|"
TITLE_LINES = 20
BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Header:
    """One way to read a line near the top of a file as its header."""

    separator: str
    names: list[str]
    found: int  # how many needed columns it names
    line: int
    end: int  # the line after it
    widest_above: int  # the most filled cells in an earlier line


def _headers(lines: list[str], separator: str, needed: list[str]) -> Iterator[Header]:
    spellings = {column.strip().casefold(): column for column in needed}
    reader, line, widest = csv.reader(lines, delimiter=separator), 0, 0
    with contextlib.suppress(csv.Error):  # a cell too long to be a name
        for cells in itertools.islice(reader, TITLE_LINES):
            names = [c if c in needed else spellings.get(c.strip().casefold(), c) for c in cells]
            found = len(set(names) & set(needed))
            yield Header(separator, names, found, line, reader.line_num, widest)
            line, widest = reader.line_num, max(widest, sum(bool(cell.strip()) for cell in cells))


class CsvSource(Source):
    def __init__(self, found: RecordFile, needs: Needs) -> None:
        super().__init__(found)
        with self.reading(), self.open() as file:
            start, self._separator, self._names = self._find_header(file, needs.columns)
            self.types = self.layout = dict.fromkeys(self._names, pl.String())
            self._may_be_blank = set(self._names) <= set(needs.predictors)
            self.bounds, self._offsets = [0], [start]
            if all(column in self.types or column in self.partition for column in needs.required):
                self._find_blocks(file)

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        blocks = self.blocks(start, stop)
        first, last = self._offsets[blocks.start], self._offsets[blocks.stop]
        with self.reading(), self.open() as file:
            file.seek(first)
            text = bytearray(file.read(last - first) + b"\n")
            self._scan(text)
            try:
                table = pyarrow.csv.read_csv(
                    pa.py_buffer(text),
                    pyarrow.csv.ReadOptions(
                        column_names=self._names, block_size=len(text) + 1, use_threads=False
                    ),
                    pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(columns, pa.string()),
                        include_columns=columns,
                        null_values=[""],
                        strings_can_be_null=True,
                    ),
                )
            except pa.ArrowInvalid:
                # pyarrow's own words quote the line. Its shape was checked, which leaves this.
                self.check_unchanged()
                raise self._not_utf8() from None
        if table.num_rows != self.bounds[blocks.stop] - self.bounds[blocks.start]:
            raise self.damaged("its records cannot be told apart")
        return pl.DataFrame(table.slice(start - self.bounds[blocks.start], stop - start))

    def _find_header(self, file: BinaryIO, needed: list[str]) -> tuple[int, str, list[str]]:
        """Take the first line, and the separator, that give the most needed columns."""
        lines = file.read(BLOCK_BYTES).splitlines(keepends=True)[: 5 * TITLE_LINES]
        texts = [line.decode("utf-8-sig", "replace") for line in lines]
        header = max(
            (header for separator in SEPARATORS for header in _headers(texts, separator, needed)),
            key=lambda header: (header.found, bool(header.names), -header.line, len(header.names)),
            default=Header(",", [], 0, 0, 0, 0),
        )
        if header.found < len(needed) and "\ufffd" in "".join(texts[: header.end]):
            raise self._not_utf8()
        if header.widest_above > len(header.names) // 2:
            raise InputError(
                f"Line {header.line + 1} of {self.name} looks like its header, but lines above it "
                "look like records. Put the header first."
            )
        if header.widest_above:
            self.notes.append(f"{self.name} was read from its header on line {header.line + 1}.")
        for column in needed:
            if header.names.count(column) > 1:
                raise InputError(f"{self.name} has two columns named {column!r}. Rename one.")
        return sum(map(len, lines[: header.end])), header.separator, header.names

    def _find_blocks(self, file: BinaryIO) -> None:
        size, last = self.size, False
        while not last:
            start = self._offsets[-1]
            last = start + BLOCK_BYTES >= size
            file.seek(start)
            text = bytearray(file.read(BLOCK_BYTES) + (b"\n" if last else b""))
            verdict, end, records = self._scan(text)
            unfinished = text[end:].strip() if last else end == 0
            if verdict != delimited.SOUND or unfinished:
                raise self._misshapen(file, start + end, verdict)
            self.bounds.append(self.rows + records)
            self._offsets.append(min(start + end, size))

    def _scan(self, text: bytearray) -> tuple[int, int, int]:
        return delimited.scan_records(
            np.frombuffer(text, np.uint8),
            ord(self._separator),
            len(self._names),
            self._may_be_blank,
        )

    def _misshapen(self, file: BinaryIO, offset: int, verdict: int) -> InputError:
        file.seek(0)
        sizes = (min(BLOCK_BYTES, offset - at) for at in range(0, offset, BLOCK_BYTES))
        line = 1 + sum(file.read(size).count(b"\n") for size in sizes)
        cause = {
            delimited.RAGGED: f"does not have the header's {len(self._names)} fields. Correct it, "
            f"and put quotes around any value that holds {self._separator!r}",
            delimited.STRAY_QUOTE: "has a quote that is not closed at the end of its field. "
            "Close it, and double any quote inside a quoted value",
            delimited.EMPTY_LINE: "is empty, and could be a gap or a record of blanks. "
            "Remove it, or give the file an id column",
            delimited.SOUND: "opens a quote that is never closed, or starts a record of over "
            f"{BLOCK_BYTES >> 20} MiB. Correct it",
        }[verdict]
        return InputError(f"Line {line:,} of {self.name} {cause}.")

    def _not_utf8(self) -> InputError:
        return InputError(f"{self.name} is not UTF-8 text. Save it as CSV UTF-8.")
