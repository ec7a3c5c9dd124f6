import polars as pl
import pytest

import oddsmill
from oddsmill.prepare import lookups


@pytest.mark.parametrize("on", [["sparse"], ["text"], ["text", "sparse"]])
def test_a_table_that_is_searched_by_hashes_joins_as_polars_does(on, monkeypatch):
    monkeypatch.setattr(lookups, "MOST_JOINED", 5)
    number = pl.int_range(300).shuffle(1)
    records = pl.select(sparse=number * 10**9, text=pl.format("k{}", number), p=0.5)
    records[7, on[0]] = None
    table = records[:200].select(*on, value=pl.int_range(200)).reverse()
    join = {"records": table, "on": on, "unmatched": "blank"}
    found = oddsmill.score(records, risk="p", keep="value", prepare={"join": [join]})
    expected = records.join(table, on, "left", maintain_order="left")["value"]
    assert found["value"].to_pylist() == expected.to_list()
    assert expected.count() == 199
