"""The spans of a column's numbers, against a plain search for each."""

import math

import numpy as np
import pytest

from oddsmill.regression.spans import MARKS, Spans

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
