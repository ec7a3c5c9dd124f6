import json
import re

import polars as pl
import pytest

import oddsmill
from tests.evaluation.studies import labelled
from tests.samples import command

RECORDS = labelled(900).with_columns(
    birads=pl.col("w") + pl.col("y") * 2, patient=pl.format("MRN-{}", "patient")
)


@pytest.fixture
def store(tmp_path):
    RECORDS.write_parquet(tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


def test_evaluate_publishes_and_prints_what_the_function_returns(store, tmp_path):
    roles = {"outcome": "y", "birads": "birads", "patient": "patient", "by": "site"}
    words = [word for name, column in roles.items() for word in (f"--{name}", column)]
    out = tmp_path / "out"
    done = command(
        "evaluate", store, *words, "--score", "a", "--score", "b", "--binormal", "--out", out
    )
    result = oddsmill.evaluate(RECORDS, scores=["a", "b"], binormal=True, **roles)
    assert (done.returncode, done.stderr) == (0, "")
    for title in ("By group", "Pooled over the groups", "contrasts", "Groups share patients"):
        assert title in done.stdout
    assert dict(oddsmill.read(out)) == dict(result)
    for name in ("auc", "comparisons", "binormal"):
        assert pl.read_ipc(out / f"{name}.arrow").equals(pl.DataFrame(result[name]))
    area = result.auc.to_pylist()[0]
    assert f"{area['auc']:.4f} ({area['low']:.4f} to {area['high']:.4f})" in done.stdout
    printed = float(re.search(r"(\S+) \([\d.]+%, ", done.stdout)[1])
    assert (
        (RECORDS["a"] >= printed)
        == (RECORDS["a"] >= result.operating_points["threshold"][0].as_py())
    ).all()
    assert not re.search(r"\d{9}", done.stdout)
    for phrase in ("clustered by patient", "Conditional on the threshold", "category 4", "north"):
        assert phrase in done.stdout
    assert not any(b"mrn" in path.read_bytes().lower() for path in out.rglob("*.*"))


def test_sweep_reports_rows_set_aside_and_gives_json(store, tmp_path):
    pl.concat([RECORDS, RECORDS[:1].with_columns(a=None)]).write_parquet(store)
    options = ["--thresholds", "1%,0.02", "--utilities", "tp=0,FN=-49,fp=-1,tn=0", "--json"]
    done = command(
        "sweep", store, "--outcome", "y", "--score", "a", *options, "--out", tmp_path / "s"
    )
    assert done.returncode == 3
    assert "1 of 901 rows were set aside (0 cases): 1 blank in 'a'" in done.stderr
    expected = oddsmill.sweep(RECORDS, outcome="y", scores="a", thresholds=[0.01, 0.02], rud=1 / 49)
    for name in ("sweep", "best"):
        assert [row["tp"] for row in json.loads(done.stdout)[name]] == expected[name][
            "tp"
        ].to_pylist()
    assert oddsmill.read(tmp_path / "s", "rejected")["row"].to_pylist() == [900]


def test_a_long_sweep_prints_a_short_table(tmp_path):
    grid = ["--thresholds", "0:1:1001", "--prevalences", "1%:5%:5"]
    done = command("sweep", "--binormal", "1.125,0.804", *grid, "--out", tmp_path)
    assert "24 of 5,005 rows" in done.stdout
    assert len(done.stdout.splitlines()) < 35


def test_a_reversed_score_gets_a_warning(tmp_path):
    (tmp_path / "a.csv").write_text("y,s\n0,.9\n0,.8\n\n1,.2\n1,.1\n")
    done = command(
        "evaluate", tmp_path / "a.csv", "--outcome", "y", "--score", "s", "--out", tmp_path / "e"
    )
    assert done.returncode == 0
    assert done.stderr.startswith("Warning: The ROC area of 's' is 0, below 0.5")
