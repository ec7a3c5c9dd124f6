"""A file of SAS, Stata or SPSS, read a block of rows at a time."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import xxhash

from oddsmill.errors import InputError
from oddsmill.sources.finding import RecordFile
from oddsmill.sources.local import FileSource
from oddsmill.sources.needs import Needs
from oddsmill.sources.packages import clocks
from oddsmill.sources.source import CELL_BYTES
from oddsmill.sources.wrapped import Wrapping
from oddsmill.sources.wrappers import ValueLabels
from oddsmill.system.extras import require_extra
from oddsmill.system.imports import deferred

pyreadstat = deferred("pyreadstat")
# For each suffix: pyreadstat's function, and the formats of dates.
READERS = {
    ".sas7bdat": ("read_sas7bdat", clocks.SAS),
    ".xpt": ("read_xport", clocks.SAS),
    ".dta": ("read_dta", clocks.STATA),
    ".sav": ("read_sav", clocks.SPSS),
    ".zsav": ("read_sav", clocks.SPSS),
    ".por": ("read_por", clocks.SPSS),
}
TYPES = {"string": pl.String(), "float": pl.Float32(), "double": pl.Float64()}
# pyreadstat makes a Python object of every cell. To reach a block in any file but Stata's it
# goes through all the rows before, so blocks are long.
BLOCK_BYTES, OBJECT_BYTES, MOST_ROWS = 64 << 20, 48, 1 << 20
LONG_TEXT_BYTES = 2048  # a guess at one of Stata's strLs, which declare no width
UNDECLARED: tuple[str, ...] = ("utf-8", "cp1252")  # as for CSV
# In these code pages pyreadstat waits for an accent, and moves a text's last letter to the next.
COMBINING = re.compile("125[58]")
CARD_BYTES = 80  # A transport file consists of these.
ROWS_BEGIN = re.compile(rb"HEADER RECORD\*{7}OBS(V8|  )   HEADER RECORD")


class PackageSource(FileSource):
    """Labels and missing values mean what they do in a file that R's haven has read."""

    is_compressed = True

    def __init__(self, found: RecordFile, needs: Needs) -> None:
        super().__init__(found)
        require_extra("readstat", self.name)
        self._suffix = found.path.suffix.lower()
        with self.reading(), self.open() as file:
            head = file.read(64)
        # Stata names an encoding from release 118 on.
        is_old_stata = self._suffix == ".dta" and not re.search(rb"<release>(11[89]|1[2-9])", head)
        # If there are any, text is read byte by byte and decoded here.
        self._codecs = UNDECLARED if is_old_stata or self._suffix == ".xpt" else ()
        _, about = self._parse(metadataonly=True)
        if page := COMBINING.search(about.file_encoding or ""):
            self._codecs = (f"cp{page[0]}",)
            _, about = self._parse(metadataonly=True)
        stored = about.readstat_variable_types
        if None in stored:
            raise self.damaged("a column has no name")
        self._stored = {name: TYPES.get(kind, pl.Int32()) for name, kind in stored.items()}
        needed = [name for name in needs.columns if name in stored] or list(stored)[:1]
        formats = {name: about.original_variable_types[name] or "" for name in needed}
        self._clocks = self._find_clocks(formats)
        named = about.variable_value_labels
        if self._suffix == ".dta":
            self._check_stata(head, (about.variable_to_label.keys() - named.keys()) & set(needed))
        if self._suffix == ".sas7bdat" and any(formats[n] for n in needed if n not in self._clocks):
            named = self._from_catalog(found.path, formats)
        self._labels = {
            name: self._to_labels(name, named[name]) for name in needed if name in named
        }
        self.wrapping = Wrapping(
            wrappers={name: it for name, it in self._labels.items() if name not in self._clocks}
        )
        self.types = self._stored | {name: clock.dtype for name, clock in self._clocks.items()}
        self._widths = {
            name: about.variable_storage_width[name] or LONG_TEXT_BYTES
            for name, kind in stored.items()
            if kind == "string"
        }
        row_bytes = sum(OBJECT_BYTES + 2 * self._widths.get(name, 0) for name in needed)
        self.partition_rows = min(BLOCK_BYTES // (row_bytes + 1) + 1, MOST_ROWS)
        rows = about.number_rows or self._count(needed[:1])
        self.bounds = [*range(0, rows, self.partition_rows), rows]
        if self._suffix == ".xpt":
            self._check_transport(rows * sum(about.variable_storage_width.values()))

    def read(self, columns: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        parts = []
        for first in range(start, stop, self.partition_rows):
            rows = min(self.partition_rows, stop - first)
            cells, _ = self._parse(usecols=list(columns), row_offset=first, row_limit=rows)
            parts.append(pl.DataFrame([self._to_series(name, cells.pop(name)) for name in columns]))
        return pl.concat(parts) if parts else pl.DataFrame(schema=self.types).select(columns)

    def row_bytes(self, kept: Sequence[str]) -> Sequence[int]:
        width = sum(CELL_BYTES + self._widths.get(name, 0) for name in kept)
        return [width] * (len(self.bounds) - 1)

    @functools.cached_property
    def footer_digest(self) -> int:
        """A catalog lies apart from the file, and can change which codes are blanks."""
        blanks = {name: labels.blanks for name, labels in self._labels.items()}
        return xxhash.xxh3_64_intdigest(repr(blanks).encode(), super().footer_digest)

    def _parse(self, **options: Any) -> tuple[dict[str, list[Any]], Any]:
        """Missing values of every kind come as None, and dates as the numbers that are stored."""
        read = getattr(pyreadstat, READERS[self._suffix][0])
        options |= {"encoding": "ISO-8859-1"} if self._codecs else {}
        with self.reading(), self._parsing(self.name), self.open() as file:
            return tuple(
                read(file, output_format="dict", disable_datetime_conversion=True, **options)
            )

    @contextlib.contextmanager
    def _parsing(self, name: object) -> Iterator[None]:
        try:
            yield
        except (
            pyreadstat.ReadstatError,
            pyreadstat.PyreadstatError,
            ValueError,
            OverflowError,
        ) as error:
            self.check_unchanged()
            words = "Text is not in its encoding" if isinstance(error, UnicodeError) else str(error)
            raise InputError(
                f"Cannot read {name}: its reader reports {words!r}. Restore it, or save it again."
            ) from None

    def _to_series(self, name: str, cells: list[Any]) -> pl.Series:
        values = pl.Series(name, cells, self._stored[name])
        if values.dtype == pl.String:  # These packages write a missing text as an empty one.
            values = values.replace("", None)
        if self._codecs and values.dtype == pl.String:
            foreign = values.filter(values.str.len_bytes() > values.str.len_chars()).unique()
            values = values.replace({text: _decoded(text, self._codecs) for text in foreign})
        if name not in self._clocks:
            return values
        numbers = self._labels[name].unwrap(values) if name in self._labels else values
        if (times := self._clocks[name].read(numbers)) is None:
            raise InputError(
                f"The column {name!r} of {self.name} has the format of a date, but a value that is "
                "not in the years 1 to 9999. Give it the right format, or make that value missing."
            )
        return times

    def _find_clocks(self, formats: dict[str, str]) -> dict[str, clocks.Clock]:
        found: dict[str, clocks.Clock] = {}
        for name, format in formats.items():
            if clocks.UNREAD.fullmatch(format):
                raise InputError(
                    f"The column {name!r} of {self.name} has the format {format[:4]}, whose times "
                    "cannot be read. Convert it in Stata, with cofC() or dofb()."
                )
            clock = clocks.clock_of(READERS[self._suffix][1], format)
            found |= {name: clock} if clock and self._stored[name] != pl.String else {}
        return found

    def _to_labels(self, name: str, labels: dict[Any, str]) -> ValueLabels:
        """The code of a labelled missing value, such as Stata's .a, is a letter."""
        is_text = self._stored[name] == pl.String
        return ValueLabels.labelled(
            {code: label for code, label in labels.items() if isinstance(code, str) == is_text}
        )

    def _from_catalog(self, path: Any, formats: dict[str, str]) -> dict[str, dict[Any, str]]:
        """SAS keeps labels in a file of their own."""
        names = (f"{path.stem}.sas7bcat", "formats.sas7bcat")
        for catalog in (it for it in map(path.with_name, names) if it.exists()):
            with self._parsing(catalog), self.reading(), catalog.open("rb") as file:
                _, about = pyreadstat.read_sas7bcat(file, output_format="dict")
            # A format may be used with a width, as in AGEF8.
            held = {key.rstrip(".0123456789"): it for key, it in about.value_labels.items()}
            used = {name: format.rstrip(".0123456789").upper() for name, format in formats.items()}
            return {name: held[format] for name, format in used.items() if format in held}
        return {}

    def _count(self, columns: list[str]) -> int:
        """Transport and portable files do not declare their rows, and nor do some of SPSS."""
        rows, step = 0, self.partition_rows
        while columns and rows % step == 0:
            cells, _ = self._parse(usecols=columns, row_offset=rows, row_limit=step)
            if not (found := len(cells[columns[0]])):
                break
            rows += found
        return rows

    def _check_stata(self, head: bytes, lack_labels: set[str]) -> None:
        """The labels come last, and pyreadstat does not miss them. An old file has no end mark."""
        if head.startswith(b"<stata_dta>"):
            with self.reading(), self.open() as file:
                file.seek(max(self.size - len(head), 0))
                if b"</stata_dta>" not in file.read():
                    raise self.damaged("it is cut short")
        elif lack_labels:
            raise self.damaged(f"it names value labels for {min(lack_labels)!r}, and lacks them")

    def _check_transport(self, size_of_rows: int) -> None:
        """pyreadstat drops a last part of a row, and takes a second data set for more rows."""
        starts = []
        with self.reading(), self.open() as file:
            while block := file.read(CARD_BYTES << 14):
                at = file.tell() - len(block)
                starts += [at + found.start() + CARD_BYTES for found in ROWS_BEGIN.finditer(block)]
            if len(starts) > 1:
                raise InputError(f"{self.name} holds several data sets. Save each by itself.")
            file.seek(sum(starts) + size_of_rows)
            if self.size % CARD_BYTES or file.read(CARD_BYTES).strip(b" \0"):
                raise self.damaged("it is cut short")


def _decoded(text: str, codecs: Sequence[str]) -> str:
    for codec in codecs:
        with contextlib.suppress(UnicodeError):
            return text.encode("latin-1").decode(codec)
    return text
