"""Write a list as CSV, Excel or Parquet, so that a spreadsheet shows each cell as it is."""

import datetime
import decimal
import functools
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from oddsmill.errors import OutputError, UsageError
from oddsmill.follow_up.stored import cast
from oddsmill.model.documents import replacing
from oddsmill.sources.new_arrays import text_array
from oddsmill.system.imports import compute, deferred, pq

MARK = b"oddsmill worklist"
BYTE_ORDER_MARK = "\ufeff".encode()
# A spreadsheet that saves a CSV file drops the mark, or the quotes.
FIRST_HEADINGS = (BYTE_ORDER_MARK + b'"rank",', BYTE_ORDER_MARK + b'"list_')
LAST_HEADING = b'set_aside_value"\n'
MOST_SHEET_ROWS, LONGEST_CELL = (1 << 20) - 1, 32_767
# A spreadsheet shows a longer whole number as 1.23E+11, and keeps only 15 digits of any.
LONG_NUMBER = r"^-?(\d{12}|(\d\.?){16})"
# Text that could be taken for a formula, a number, a date such as MAR1, or a truth value.
CONVERTIBLE = r"(?i)^(\PL|\pL+[\s.,/-]*\d|(true|false)\s*$)"
# A text in Excel's formulas has up to 255 characters, of which an emoji takes two.
LONG_TEXT = r'(?s)((?:""|[^"]){120})'
FIRST_DAY = datetime.date(1900, 3, 1)  # Spreadsheets differ on the days before it.


def check_size(path: Path, rows: int) -> None:
    if path.suffix.lower() == ".xlsx" and rows > MOST_SHEET_ROWS:
        raise UsageError(
            f"The list has {rows:,} rows, and a sheet holds {MOST_SHEET_ROWS:,}. Write it as "
            ".parquet or .csv, or shorten it with `top=` or `set_aside=False`."
        )


def check_replaceable(path: Path) -> None:
    """Refuse a file that may be a person's work."""
    try:
        if not path.exists() or (path.is_file() and (not path.stat().st_size or _is_ours(path))):
            return
    except (zipfile.BadZipFile, pa.ArrowInvalid):
        pass
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from None
    raise OutputError(
        f"{path} exists, and is no worklist or was saved by another program. Move or delete it, "
        "or choose another name."
    )


def _is_ours(path: Path) -> bool:
    if path.suffix.lower() == ".parquet":
        return MARK in (pq.read_schema(path).metadata or ())
    if path.suffix.lower() == ".xlsx":
        with zipfile.ZipFile(path) as archive:
            return archive.comment == MARK
    with path.open("rb") as file:
        heading = file.readline(1 << 20)
    return heading.startswith(FIRST_HEADINGS) and heading.endswith(LAST_HEADING)


def write(path: Path, schema: pa.Schema, tables: Iterable[pa.Table], inputs: list[str]) -> None:
    with replacing(path, inputs) as draft:
        WRITERS[path.suffix.lower()](draft, schema, tables)
        check_replaceable(path)


def _write_parquet(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(path, schema.with_metadata({MARK: ""}), write_page_checksum=True) as file:
        for table in tables:
            file.write_table(table)


def _write_csv(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    csv = deferred("pyarrow._csv")
    headings = [_guarded(text_array([name]), CONVERTIBLE) for name in schema.names]
    with path.open("wb") as file:
        file.write(BYTE_ORDER_MARK)
        add = functools.partial(csv.write_csv, write_options=csv.WriteOptions(include_header=False))
        add(pa.Table.from_arrays(headings, schema.names), file)
        for table in tables:
            add(pa.Table.from_arrays(list(map(_for_csv, table)), schema.names), file)


def _for_csv(column: Any) -> Any:
    kind, types = column.type, pa.types
    if column.null_count == len(column):
        return pa.nulls(len(column))
    if types.is_boolean(kind) or types.is_date(kind):
        return column
    if types.is_timestamp(kind):
        text = cast(_local(column), pa.large_string())
        return _replaced(text, r"\.0+$", "")
    if types.is_integer(kind) or types.is_decimal(kind) or types.is_floating(kind):
        is_whole = types.is_floating(kind) and _has(
            text := cast(column, pa.large_string()), r"e\+1\d"
        )
        text = _spelled(column) if is_whole else cast(column, pa.large_string())
        pattern = r"^-?\d{12,}$" if types.is_floating(kind) else LONG_NUMBER
        return _guarded(text, pattern) if _has(text, pattern) else column
    return _guarded(column if kind == pa.large_string() else _spelled(column), CONVERTIBLE)


def _guarded(texts: Any, pattern: str) -> Any:
    """Write those that match as ="007", a formula whose value is the text itself."""
    if not _has(texts, pattern):
        return texts
    quoted = _replaced(_replaced(texts, '"', '""'), LONG_TEXT, r'\1"&"')
    quoted = _replaced(_replaced(quoted, r"\r\n?|\n", '"&CHAR(10)&"'), r"(?s)^(.+)$", r'="\1"')
    return compute.call_function("if_else", [_matches(texts, pattern), quoted, texts])


def _matches(texts: Any, pattern: str) -> Any:
    options = compute.MatchSubstringOptions(pattern)
    return compute.call_function("match_substring_regex", [texts], options)


def _has(texts: Any, pattern: str) -> bool:
    return bool(compute.call_function("any", [_matches(texts, pattern)]).as_py())


def _replaced(texts: Any, pattern: str, replacement: str) -> Any:
    options = compute.ReplaceSubstringOptions(pattern, replacement)
    return compute.call_function("replace_substring_regex", [texts], options)


def _local(column: Any) -> Any:
    """A spreadsheet has no time zones, so it gets the time on the clock."""
    if not pa.types.is_timestamp(column.type):
        return column
    local = compute.call_function("local_timestamp", [column])
    options = compute.CastOptions(pa.timestamp("us"), allow_time_truncate=True)
    return compute.call_function("cast", [local], options)


def _spelled(column: Any) -> pa.Array:
    return text_array([None if value is None else _text(value) for value in column.to_pylist()])


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.hex() if isinstance(value, bytes) else str(value)


def _write_excel(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    import xlsxwriter

    # Its temporary files hold records, so they lie in the private folder too.
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent})
    book.use_zip64()
    sheet, row = book.add_worksheet("Worklist"), 0
    style = functools.cache(lambda shown: book.add_format({"num_format": shown}))

    def add_text(row: int, column: int, text: str, look: Any) -> None:
        if len(text) > LONGEST_CELL:
            raise OutputError(
                f"{schema.names[column]!r} holds a text of {len(text):,} characters, and a cell "
                f"holds {LONGEST_CELL:,}. Write the list as .parquet."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # It would be written as markup.
            sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], look)
        else:
            sheet.write_string(row, column, text, look)

    def add(row: int, column: int, value: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int | float | decimal.Decimal) and _is_short(value):
            sheet.write_number(row, column, value)
        elif isinstance(value, datetime.date) and value.toordinal() >= FIRST_DAY.toordinal():
            clock = " hh:mm:ss" if isinstance(value, datetime.datetime) else ""
            sheet.write_datetime(row, column, value, style(f"yyyy-mm-dd{clock}"))
        elif value is not None:
            add_text(row, column, _text(value), style("@"))

    try:
        bold = book.add_format({"bold": True})
        for column, field in enumerate(schema):
            is_wide = pa.types.is_large_string(field.type) or pa.types.is_timestamp(field.type)
            width = 36 if field.name.startswith("term_") else 20 if is_wide else 12
            sheet.set_column(column, column, max(width, min(len(field.name) + 4, 40)))
            add_text(0, column, field.name, bold)
        for table in tables:
            check_size(path.with_suffix(".xlsx"), row + len(table))
            for cells in zip(*(_local(column).to_pylist() for column in table), strict=True):
                row += 1
                for column, value in enumerate(cells):
                    add(row, column, value)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row, len(schema) - 1)
    finally:
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = MARK


def _is_short(number: Any) -> bool:
    """Tell whether a sheet keeps and shows it. NaN and infinity fail too."""
    if isinstance(number, decimal.Decimal) and len(number.as_tuple().digits) > 15:
        return False
    return bool(abs(number) < 10**11)


WRITERS: dict[str, Callable[[Path, pa.Schema, Iterable[pa.Table]], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
}
