"""CSV files in UTF-8. Every cell is read as text, so 007 stays 007."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from oddsmill.errors import InputError
from oddsmill.kernels import delimited
from oddsmill.records.source import Needs, Source

SEPARATORS = ",;\t|"
TITLE_LINES = 20
BLOCK_BYTES = 4 << 20


class CsvSource(Source):
    def __init__(self, path: Path, needs: Needs) -> None:
        super().__init__(path)
        with self.reading(), self.open() as file:
            start, self._separator, self._names = self._find_header(file, needs.columns)
            self.types = self.layout = dict.fromkeys(self._names, pl.String())
            self._may_be_blank = set(self._names) <= set(needs.predictors)
            self.bounds, self._offsets = [0], [start]
            if all(column in self.types or column in self.partition for column in needs.columns):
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
        """Take the line and separator that give the most needed columns, then the most fields."""
        spellings = {column.strip().casefold(): column for column in needed}
        best: tuple[int, str, list[str]] = (0, ",", [])
        best_fit, end = (0, 0), 0
        for line in file.read(BLOCK_BYTES).splitlines(keepends=True)[:TITLE_LINES]:
            end += len(line)
            try:
                text = line.decode("utf-8-sig")
                splits = [next(csv.reader([text], delimiter=each), []) for each in SEPARATORS]
            except (UnicodeDecodeError, csv.Error):
                if best_fit[0]:
                    break
                raise self._not_utf8() from None
            for separator, names in zip(SEPARATORS, splits, strict=True):
                names = [
                    name if name in needed else spellings.get(name.strip().casefold(), name)
                    for name in names
                ]
                fit = (len(set(names) & set(needed)), len(names))
                if fit > best_fit:
                    best, best_fit = (end, separator, names), fit
            if best_fit[0] == len(needed) and best_fit[1] > 1:
                break
        for column in needed:
            if best[2].count(column) > 1:
                raise InputError(f"{self.name} has two columns named {column!r}. Rename one.")
        return best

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
