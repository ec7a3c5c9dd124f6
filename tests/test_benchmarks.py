import dataclasses

import polars as pl
import pytest

from benchmarks import stores
from benchmarks.suites import SUITES
from benchmarks.timing import check_agreement
from benchmarks.ways import WAYS


@pytest.mark.parametrize("case", SUITES["main"] + SUITES["types"], ids=lambda case: case.name)
def test_polars_and_duckdb_give_oddsmills_risks(tmp_path, case):
    stores.build(dataclasses.replace(case, rows=5000, rows_per_file=2000), tmp_path / "store")
    for way in ("oddsmill", "polars", "duckdb"):
        WAYS[way](tmp_path / "store", tmp_path / way)
    check_agreement(tmp_path / "oddsmill", tmp_path / "polars", 5000)
    check_agreement(tmp_path / "oddsmill", tmp_path / "duckdb", 5000)


@pytest.mark.parametrize("wrong", [0.5 + 1e-9, None, float("nan")])
def test_the_agreement_check_notices_one_wrong_risk(tmp_path, wrong):
    for name, risk in (("ours", 0.5), ("theirs", wrong)):
        (tmp_path / name).mkdir()
        pl.DataFrame({"record_id": [0, 1], "risk": [0.1, risk]}).write_ipc(
            tmp_path / name / "a.arrow"
        )
    with pytest.raises(AssertionError, match="differs"):
        check_agreement(tmp_path / "ours", tmp_path / "theirs", 2)
