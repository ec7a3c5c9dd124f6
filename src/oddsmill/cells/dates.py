"""Dates as people type them. Whether the day or the month comes first is never guessed."""

import datetime

import polars as pl

from oddsmill.errors import InputError

ORDERS = ("dmy", "mdy")
MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name: str(number)
    for number, month in enumerate(MONTH_NAMES.split(), 1)
    for name in (month, month[:3], month[:4])
}
# Polars reads these as the patterns below would, and far faster.
ISO = r"^(1[89]|[2-9][0-9])[0-9]{2}(-[0-9]{2}){2}([ T]([01][0-9]|2[0-3])(:[0-5][0-9]){2})?$"
CLOCK = (
    r"^(?<day>.+?)(?:[ t:,]+(?<hour>[0-9][0-9]?):(?<minute>[0-9][0-9])"
    r"(?::(?<second>[0-9][0-9](?:\.[0-9]+)?))?"
    r" ?(?<half>[ap]m)? ?(?<zone>z|utc|[+-][0-9][0-9](?::?[0-9][0-9])?)?)?$"
)
WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+"
GAP, NUMBER, NAME, YEAR = "[-/., ]", r"[0-9][0-9]?", "[a-z]{3,9}", r"(?<year>[0-9]{4}|[0-9][0-9])"
SETTLED = (
    rf"^(?<year>[0-9]{{4}}){GAP}+(?<month>{NUMBER}|{NAME}){GAP}+(?<day>{NUMBER})$",
    r"^(?<year>(?:19|20)[0-9][0-9])(?<month>[0-9][0-9])(?<day>[0-9][0-9])$",
    rf"^(?<day>{NUMBER}){GAP}*(?<month>{NAME}){GAP}*{YEAR}$",
    rf"^(?<month>{NAME}){GAP}*(?<day>{NUMBER}){GAP}+{YEAR}$",
)
UNSETTLED = {
    "dmy": rf"^(?<day>{NUMBER})[-/.] ?(?<month>{NUMBER})[-/.] ?{YEAR}$",
    "mdy": rf"^(?<month>{NUMBER})[-/.] ?(?<day>{NUMBER})[-/.] ?{YEAR}$",
}
# Excel counts days from its epoch. Counts before 1980 are not read, since SAS and Stata (from 1960)
# and R (from 1970) give today's dates such numbers.
EXCEL_EPOCH, SERIALS = datetime.date(1899, 12, 30), (29_221, 73_050)
SERIAL = r"^\s*([0-9]{5}(?:[.,][0-9]*)?)\s*$"
# The parts of a date take some 500 bytes while it is read.
AT_ONCE = 1 << 14


def read_dates(texts: pl.Series, has_serials: bool = True) -> pl.DataFrame:
    """Return each text's date in either order, its `time` of day, and whether it is `zoned`."""
    iso = texts.to_frame().select(pl.when(pl.first().str.contains(ISO)).then(pl.first()))
    day = pl.first().str.head(10).str.to_date("%Y-%m-%d", strict=False)
    time = pl.first().str.slice(11).str.to_time("%H:%M:%S", strict=False)
    time = time.fill_null(datetime.time()).cast(pl.Duration("us"))
    read = iso.select_seq(dmy=day, mdy=day, time=time, zoned=False)
    rest = (read["dmy"].is_null() & texts.is_not_null()).arg_true()
    for at in range(0, len(rest), AT_ONCE):
        rows = rest.slice(at, AT_ONCE)
        spelled = _read_any_spelling(texts.gather(rows), has_serials)
        read = pl.DataFrame([column.scatter(rows, spelled[column.name]) for column in read])
    return read


def _read_any_spelling(texts: pl.Series, has_serials: bool) -> pl.DataFrame:
    if has_serials and texts.str.contains(SERIAL).any():
        texts = _serials_as_text(texts)
    lowered = pl.first().str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    parts = texts.to_frame().select(lowered.str.extract_groups(CLOCK).struct.unnest())
    day = pl.col("day").str.replace(WEEKDAY, "").str.replace(r"([0-9])(st|nd|rd|th)\b", "${1}")
    hour, minute, second = (pl.col(n).cast(pl.Float64) for n in ("hour", "minute", "second"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12)
    hour += 12 * pl.col("half").eq_missing("pm")
    seconds = (3600 * hour + 60 * minute + second.fill_null(0)).fill_null(0)
    parts = parts.select(day, seconds=seconds, zoned=pl.col("zone").is_not_null())
    parts = parts.with_columns(settled=pl.coalesce(map(_date, SETTLED)))
    is_sound = pl.col("seconds") < 86_400
    return parts.select(
        *(
            pl.when(is_sound).then(pl.coalesce("settled", _date(pattern))).alias(order)
            for order, pattern in UNSETTLED.items()
        ),
        time=(pl.col("seconds") * 1e6).round().cast(pl.Int64).cast(pl.Duration("us")),
        zoned="zoned",
    )


def order_signs(dates: pl.DataFrame) -> pl.DataFrame:
    """Flag the dates that need each order, and those that read in "either"."""
    first, second = map(pl.col, ORDERS)
    return dates.select_seq(
        dmy=first.is_not_null() & second.is_null(),
        mdy=second.is_not_null() & first.is_null(),
        either=first != second,
    )


def date_evidence(dates: pl.DataFrame) -> set[str]:
    return {flags.name for flags in order_signs(dates) if flags.any()}


def settle_order(of_column: set[str], of_file: set[str], column: str, file: str) -> str:
    """Go by the column's evidence, or else by that of the file's other dates."""
    orders = of_column.intersection(ORDERS) or of_file.intersection(ORDERS)
    if of_column.issuperset(ORDERS):
        raise InputError(
            f"The column {column!r} of {file} has dates with the day first and dates with the "
            "month first. Correct it, or give `date_order='dmy'` or `date_order='mdy'`."
        )
    if len(orders) != 1 and "either" in of_column:
        raise InputError(
            f"The column {column!r} of {file} has dates like 03/04/2020, and none that settles "
            "whether the day or the month comes first. Give `date_order='dmy'` or "
            "`date_order='mdy'`."
        )
    return min(orders, default=ORDERS[0])


def _serials_as_text(texts: pl.Series) -> pl.Series:
    days = pl.first().str.extract(SERIAL).str.replace(",", ".").cast(pl.Float64)
    elapsed = pl.duration(seconds=(days * 86_400).round().cast(pl.Int64))
    spelled = (pl.lit(EXCEL_EPOCH).cast(pl.Datetime) + elapsed).dt.to_string("%Y-%m-%d %H:%M:%S")
    serials = pl.when(days.is_between(*SERIALS)).then(spelled)
    return texts.to_frame().select(pl.coalesce(serials, pl.first())).to_series()


def _date(pattern: str) -> pl.Expr:
    parts = pl.col("day").str.extract_groups(pattern).struct
    year, latest = parts.field("year").cast(pl.Int32), datetime.date.today().year + 1
    # A year of two digits is the last such year up to the next.
    is_short = parts.field("year").str.len_bytes() <= 2
    year = pl.when(is_short).then(latest - (latest - year) % 100).when(year >= 1800).then(year)
    month = parts.field("month").replace(MONTHS)
    text = pl.concat_str(year, month, parts.field("day"), separator="-")
    return text.str.to_date("%Y-%m-%d", strict=False)
