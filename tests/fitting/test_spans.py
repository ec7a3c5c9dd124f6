"""The spans of a column's numbers, against a plain search for each."""

import math

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.regression import column_summaries
from oddsmill.regression.spans import CODES, MARKS, Skim, Spans
from oddsmill.sources import partitions
from tests.fitting.registry import fit, twin
from tests.fitting.test_sandwich import assert_equal

NORMAL = np.random.default_rng(2008).normal(size=5003)
COLUMNS = {
    "both signs": NORMAL,
    "with -0": NORMAL.round(1),
    "around codes": (9.9 + NORMAL / 10).round(2),
    "whole": (990 + 10 * NORMAL).round(),
    "of every size": np.sign(NORMAL) * np.exp(100 * NORMAL[::-1]),
    "sorted": np.sort(NORMAL * 100),
    "shorter than a vector": NORMAL[:3],
}


@pytest.mark.parametrize("name", COLUMNS)
def test_each_span_has_its_count_and_its_ends(name):
    values, spans = COLUMNS[name], Spans()
    for part in np.array_split(values, 2):
        spans.add(part)
    places = MARKS.searchsorted(values) + MARKS.searchsorted(values, "right")
    assert spans.rows.tolist() == np.bincount(places, minlength=len(spans.rows)).tolist()
    for place in set(places):
        own = values[places == place]
        assert (spans.least[place], spans.most[place]) == (own.min(), own.max())
    assert spans.mean == pytest.approx(math.fsum(values) / len(values), rel=1e-9)
    assert spans.are_whole == (name == "whole")


def test_few_values_are_listed_although_the_first_rows_lack_some():
    spans = Spans()
    spans.add(np.array([0.25, 0.75] * 500 + [0.5]))
    assert spans.few == {0.25, 0.5, 0.75}


def test_a_skim_gives_up_at_any_code_or_blank_wherever_it_lies():
    values = NORMAL[:1100] * 30
    skim = Skim.of(values)
    assert (skim.least, skim.most) == (values.min(), values.max())
    assert math.fsum(skim.totals) == pytest.approx(math.fsum(values))
    for number, odd in enumerate([*sorted(CODES), math.nan, -math.nan, math.inf, -math.inf]):
        assert Skim.of(np.insert(values, number * 97 % 1101, odd)) is None
        assert Skim.of(np.append(values, odd)) is None


@pytest.mark.parametrize(
    "odd", [math.nan, -math.nan, math.inf, -math.inf, np.int64(-1).view(float)]
)
def test_spans_give_up_at_a_value_that_is_not_finite(odd):
    values = COLUMNS["whole"]
    assert Spans.of(values).ends == (values.min(), values.max())
    for place in (0, 300, len(values)):
        assert Spans.of(np.insert(values, place, odd)) is None


@pytest.fixture(params=[0, 1 << 30], ids=["read again", "held"])
def skimmed(request, monkeypatch):
    """Records whose numbers are skimmed, in four partitions."""
    monkeypatch.setattr(column_summaries, "SKIMMED_ROWS", 0)
    monkeypatch.setattr(column_summaries, "HELD_BYTES", request.param)
    monkeypatch.setattr(partitions, "FEWEST_ROWS", 1)
    is_case = np.random.default_rng(1).logistic(size=len(NORMAL)) < NORMAL
    return pl.DataFrame({"x": 50 + 10 * NORMAL, "y": 1 * is_case})


def test_a_code_in_one_partition_is_judged_among_the_numbers_of_all(skimmed):
    with pytest.raises(oddsmill.InputError, match="1 of the rows hold 999"):
        fit(skimmed.with_columns(skimmed["x"].scatter(5000, 999)), predictors="x")
    # These are alone in their partition, but amid the numbers of the others.
    apart = np.append(NORMAL[:1251] / 10, 70 + 20 * NORMAL[1251:].clip(-3, 3))
    apart[:50] = 66
    records = skimmed.with_columns(x=apart)
    assert_equal(fit(records, predictors="x"), twin(records, ["x"]))


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("odd", [None, math.inf, 100.5])
def test_skimmed_numbers_leave_out_the_rows_that_are_set_aside(skimmed, odd, decimals):
    skimmed = skimmed.with_columns(pl.col("x").round(decimals))
    other = skimmed["x"].reverse().scatter([skimmed["x"].arg_max(), 4000], odd)
    records = skimmed.with_columns(other=other)
    with pytest.warns(UserWarning, match="set aside"):
        result = oddsmill.fit(
            records, outcome="y", predictors=["x", "other"], range={"other": (0, 100)}
        )
    kept = records.filter(pl.col("other") <= 100)
    assert_equal(result, twin(kept, ["x", "other"]))
    assert result.model.terms[0].range == fit(kept, predictors="x").model.terms[0].range
