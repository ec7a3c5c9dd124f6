"""Polars reads plain numbers and ISO dates first. That must never change what a cell means."""

import csv
import datetime
import math
import random
import re

import polars as pl
import pytest

import oddsmill
from oddsmill.cells import dates, levels, numbers
from tests import samples, twins

pytestmark = pytest.mark.filterwarnings("ignore::oddsmill.errors.SetAsideWarning")

BLANKS = ["", " ", "NA", "nan", "NaN", ".", ".a", "?", "-", "None", "#NULL!", "\\N"]
TRICKY = (
    "1e400|-1e400|1e-400|inf|-Infinity|+nan|0x10|0b1|1_000|1f|1d|1L|+5|--5|+-5|5+| 5|5 |\t5|007|-0"
    "|1.000|1,000|01.000|1.0000|1.000.000|1,000,000|1.000,5|1,000.5|1 000|1'000,5|1 00|5.|.5|5,|,5"
    "|1e5|1E+5|1,5e2|1e|e5|1e5.0|1.5.2|1,2,3|5%|$5|true|\N{MINUS SIGN}5|\N{NO-BREAK SPACE}5"
    "|9007199254740993|0.1234567890123456789012345|4.9e-324|1.7976931348623159e308"
)
PLAIN = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"


def spellings(seed):
    draw = random.Random(seed)
    made = (
        "".join(draw.choices("0011223590..,,+-eE _'x", k=draw.randint(1, 8))) for _ in range(6000)
    )
    return [*BLANKS, *TRICKY.split("|"), *made]


def number_of(text, mark):
    """The grammar in plain Python. `mark` is the decimal mark of 1.200 and 1,200."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}([ ']\d{3})+([.,]\d*)?", text):
        text = re.sub("[ ']", "", text)
    is_doubtful = re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text)
    for point, group in (",.", ".,"):
        grouped = rf"[1-9]\d{{0,2}}([{group}]\d{{3}})+([{point}]\d*|[{group}]\d{{3}})"
        fits = re.fullmatch(rf"[+-]?(\d*[{point}]\d+|\d+[{point}]|{grouped})([eE][+-]?\d+)?", text)
        if point == mark if is_doubtful else fits:
            text = text.replace(group, "").replace(point, ".")
            break
    return float(text) if re.fullmatch(PLAIN, text, re.IGNORECASE) else None


@pytest.mark.parametrize("mark", ".,")
def test_a_number_is_what_the_grammar_says_whatever_its_neighbours(mark):
    cells = spellings(1)

    def read(texts):
        plain = numbers.plain_numbers(pl.Series(texts), mark)
        return numbers.to_floats(plain).fill_nan(None).to_list()

    assert read(cells) == [number_of(cell, mark) for cell in cells]
    for cell in TRICKY.split("|"):
        assert read([cell]) == [number_of(cell, mark)]


@pytest.mark.parametrize("words", [{"", "na", "k"}, {"\N{EN DASH}", "(null)"}, set()])
def test_words_are_found_among_longer_texts(words):
    texts = ["a long id", "NA", None, "", "\N{KELVIN SIGN}", "nab", "\N{EN DASH}", "(NULL)"] * 3
    expected = [row for row, text in enumerate(texts) if text is not None and text.lower() in words]
    assert levels.find_words(pl.Series(texts), words).to_list() == expected


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("mark", ".,")
def test_score_and_ingest_read_numbers_by_the_grammar(tmp_path, mark, repeats):
    # A column in which both marks stand for decimals would settle neither.
    cells = [c for c in spellings(2) if not re.search(r"[.,]", c.replace(mark, ""))]
    cells = [f"0{mark}5", "1.000", "1,000", *(c for c in cells if c.count(mark) < 2), "7"] * repeats
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("id", "x"), *enumerate(cells)])
    values = [number_of(cell, mark) for cell in cells]
    values = [None if value is None or math.isinf(value) else value for value in values]
    model = samples.model({"column": "x", "slope": 1e-3})
    risks = samples.risks(tmp_path, model=model)
    assert risks == samples.risks(pl.DataFrame({"x": values}), model=model)
    assert risks[0] == pytest.approx(twins.logistic(0.5e-3))
    stored = oddsmill.ingest(tmp_path, spec={"types": {"x": "number"}}, max_rejected=1).records
    found = dict(zip(map(int, stored["id"].to_pylist()), stored["x"].to_pylist(), strict=True))
    assert [found.get(row) for row in range(len(cells))] == values


def test_an_iso_date_is_read_as_any_other_spelling_is():
    draw = random.Random(3)
    texts = [
        f"{draw.choice([20, 1799, 1800, 1900, 2000, 2023, 2024, 9999]):04}-{draw.randint(0, 13):02}"
        f"-{draw.choice([0, 1, 12, 28, 29, 30, 31, 32]):02}"
        + draw.choice(["", "", " {:02}:{:02}:{:02}", "T{:02}:{:02}:{:02}", " {:02}:{:02}"]).format(
            *(draw.choice([0, 9, 23, 24, 59, 60]) for _ in range(3))
        )
        for _ in range(4000)
    ]
    read = dates.read_dates(pl.Series([*texts, None]))
    # A leading space sends a date the long way.
    assert read.equals(dates.read_dates(pl.Series([*(f" {text}" for text in texts), None])))
    [(day, _, time, _)] = dates.read_dates(pl.Series(["2024-02-29T23:59:09"])).rows()
    assert (day, time) == (datetime.date(2024, 2, 29), datetime.timedelta(seconds=86_349))
