"""Preparations of untidy records: spellings, ids in names, and steps that are easily mistaken."""

import contextlib
import sqlite3

import polars as pl
import pytest

import oddsmill
from tests import samples, twins

TERM = {"column": "x", "slope": 0.001}
ID = 771231


def run(records, **options):
    return samples.run(records, **{"model": samples.model(TERM), **options})


def risks_of(*values):
    model = {"intercept": samples.model(TERM).intercept, "terms": [TERM]}
    return samples.close(twins.risks(model, [{"x": x} for x in values]))


def holds_id(folder):
    files = [folder / "_run.json", *folder.glob("_ledger/*")]
    return any(str(ID) in file.read_text() for file in files)


@pytest.mark.parametrize(
    "prepare",
    [
        {"derive": {"x": "coalesce(a, b)"}},
        {"derive": {"x": "if(a IS NULL, b, trim(a)) * 1"}},
        {"derive": {"y": "nullif(coalesce(a, b), 'none')", "x": "y"}},
        {"rename": {"a": "x"}, "recode": {"x": {"": 7.5, "unknown": ""}}},
        {"recode": {"a": {"": 7.5}}, "derive": {"x": "a * 1"}},
    ],
)
def test_decimal_commas_are_read_wherever_they_end_as_numbers(tmp_path, prepare):
    (path := tmp_path / "a.csv").write_text("a;b\n1.500;1\n2,5;2\n;7,5\n")
    assert run(path, prepare=prepare).table["risk"].to_pylist() == risks_of(1500, 2.5, 7.5)


@pytest.mark.parametrize(
    "prepare", [{"derive": {"x": "coalesce(x, b)"}}, {"recode": {"x": {"": 7.5}}}]
)
def test_decimal_commas_are_fitted_as_numbers(tmp_path, prepare):
    rows = [f"{x};7,5;{y}" for x in ("1.500", "2,5", "") for y in (0, 1, int(x == "2,5"))]
    (path := tmp_path / "a.csv").write_text("\n".join(["x;b;y", *rows * 10]))
    plain = pl.DataFrame({"x": [1500] * 3 + [2.5] * 3 + [7.5] * 3}, strict=False)
    plain = plain.with_columns(y=pl.Series([0, 1, 0, 0, 1, 1, 0, 1, 0]))
    options = {"outcome": "y", "predictors": "x"}
    wanted = oddsmill.fit(pl.concat([plain] * 10), **options).model
    assert oddsmill.fit(path, prepare=prepare, **options).model.intercept == pytest.approx(
        wanted.intercept
    )


@pytest.mark.parametrize("old", ["99,9", "NA", "yes"])
def test_a_recode_of_numbers_sees_the_spelling_that_it_lists(tmp_path, old):
    (path := tmp_path / "a.csv").write_text(f"x;b\n{old};1\n{old};2\n")
    found = run(path, prepare={"recode": {"x": {old: 7}}}).table["risk"].to_pylist()
    assert found == risks_of(7, 7)


def test_a_derived_column_that_misses_by_its_letter_case_is_an_error(tmp_path):
    (path := tmp_path / "a.csv").write_text("X,b\n1,1\n")
    with pytest.raises(oddsmill.UsageError, match="Name it 'x'"):
        run(path, derive={"X": "X * 10"})


def test_a_table_of_a_database_is_joined(tmp_path):
    def night(*statements):
        with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
            database.executescript(";".join(statements))
        return run(tmp_path / "a.parquet", prepare={"join": [join]}, out=tmp_path / "o")

    pl.DataFrame({"k": [2, 1, 2]}).write_parquet(tmp_path / "a.parquet")
    join = {"records": f"sqlite:///{tmp_path}/a.db", "on": "k"}
    with pytest.raises(oddsmill.UsageError, match="needs the key 'query'"):
        night("CREATE TABLE t (k, x, other)", "INSERT INTO t VALUES (1, 10, 0), (2, 20, 0)")
    join["query"] = f"SELECT * FROM t WHERE k <> {ID}"
    assert night().table["risk"].to_pylist() == risks_of(20, 10, 20)
    assert night("UPDATE t SET other = 1").summary.work.scored_rows == 0
    assert night("UPDATE t SET x = 5 WHERE k = 1").table["risk"].to_pylist() == risks_of(20, 5, 20)
    assert not holds_id(tmp_path / "o")


def test_ids_stay_hidden_under_either_name(tmp_path):
    records = pl.DataFrame({"x": [1], "patient_id": [ID]})
    steps = {"rename": {"patient_id": "who"}, "derive": {"x": f"if(who = {ID}, 1, 2)"}}
    run(records, out=tmp_path / "first", **steps)
    records.rename({"patient_id": "who"}).write_parquet(tmp_path / "in", partition_by="who")
    run(tmp_path / "in", rename={"who": "patient_id"}, out=tmp_path / "second")
    assert not holds_id(tmp_path / "first")
    assert not holds_id(tmp_path / "second")


def test_an_error_hides_the_ids_in_a_joined_tables_folders(tmp_path):
    table = pl.DataFrame({"x": [1, 2], "patient_id": ID})
    table.write_parquet(tmp_path, partition_by="patient_id")
    with pytest.raises(oddsmill.InputError, match=r"patient_id=#/.* repeats"):
        run(table.drop("x"), prepare={"join": [{"records": tmp_path, "on": "patient_id"}]})


@pytest.mark.parametrize(
    ("prepare", "notes"),
    [
        ({"derive": {"x": "x * 1.01"}}, 1),
        ({"recode": {"x": {"2": 1.5}}}, 1),
        ({"derive": {"x": "max_x * 1.01"}}, 0),
    ],
)
def test_a_step_of_the_fit_that_a_score_omits_gets_a_note(tmp_path, prepare, notes):
    def count(**options):
        result = oddsmill.score(records, model=model, out=tmp_path, **options)
        return sum("was fitted on a" in note for note in result.summary["notes"])

    records = pl.DataFrame({"x": [0.5, 1, 2, 3, 3] * 20, "y": [0, 1, 1, 0] * 25})
    records = records.with_columns(max_x="x")
    model = oddsmill.fit(records, outcome="y", predictors="x", prepare=prepare).model
    assert (count(), count(prepare=prepare)) == (notes, 0)


def test_a_doubtful_number_is_not_guessed_where_a_recode_lists_spellings(tmp_path):
    prepare = {"recode": {"x": {"NA": 7.5, "9.999": 1}}}
    (path := tmp_path / "a.csv").write_text("x;b\n9.999;1\n2.5;2\nNA;3\n")
    assert run(path, prepare=prepare).table["risk"].to_pylist() == risks_of(1, 2.5, 7.5)
    path.write_text("x;b\n1.500;1\n2,5;2\nNA;3\n")
    with pytest.raises(oddsmill.InputError, match="for decimals or for thousands"):
        run(path, prepare=prepare)


def test_a_date_is_not_joined_to_a_time(tmp_path):
    days = pl.DataFrame({"day": pl.Series(["2026-01-05"]).str.to_date()})
    days.select(pl.col("day").cast(pl.Datetime), x=1.0).write_parquet(tmp_path / "x.parquet")
    join = {"records": str(tmp_path / "x.parquet"), "on": "day", "unmatched": "blank"}
    with pytest.raises(oddsmill.InputError, match="a date on one side"):
        run(days, prepare={"join": [join]})


def test_a_joined_tables_files_of_text_may_order_their_columns_differently(tmp_path):
    (tmp_path / "a.csv").write_text("k,x\n1,10\n")
    (tmp_path / "b.csv").write_text("x,other,k\n20,0,2\n")
    joined = run(pl.DataFrame({"k": [2, 1]}), prepare={"join": [{"records": tmp_path, "on": "k"}]})
    assert joined.table["risk"].to_pylist() == risks_of(20, 10)
