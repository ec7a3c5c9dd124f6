"""A Parquet file holds a column's whole dictionary, whichever of its values the rows use."""

import polars as pl
import pyarrow.parquet as pq
import pytest

import oddsmill
from tests.registry.samples import FINDING, THROUGH, TUMOUR


@pytest.mark.filterwarnings("ignore::oddsmill.ResultWarning")
@pytest.mark.parametrize("verb", ["ingest", "match"])
def test_a_store_holds_no_value_of_rows_that_were_filtered_out(tmp_path, verb):
    names = ["stays", "withdrew", None, "stays too"] * 5
    records = pl.DataFrame({**FINDING, "patient_id": names, "remark": names})
    records = records.with_columns(pl.col("patient_id").fill_null("third"))
    options = {"out": tmp_path / "out", "filter": "patient_id <> 'withdrew'", "quiet": True}
    if verb == "ingest":
        records.write_csv(path := tmp_path / "records.csv")
        oddsmill.ingest(path, **options)
    else:
        records.write_parquet(path := tmp_path / "records.parquet")
        oddsmill.match(path, registry=pl.DataFrame([TUMOUR]), complete_through=THROUGH, **options)
    [part] = options["out"].glob("*.parquet")
    columns = ["patient_id", "remark"]
    table = pq.read_table(part, columns=columns, read_dictionary=columns)
    assert table["remark"].to_pylist() == [name for name in names if name != "withdrew"]
    held = [set(table[name].chunk(0).dictionary.to_pylist()) for name in columns]
    assert held == [{"stays", "stays too", "third"}, {"stays", "stays too"}]


def test_an_export_may_lose_all_its_rows(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("site,remark\n" + f"{name},\n" * 9)
    exports = sorted(tmp_path.iterdir())
    result = oddsmill.ingest(exports, out=tmp_path / "out", filter="site = 'b'", quiet=True)
    assert result["records"]["site"].to_pylist() == ["b"] * 9
