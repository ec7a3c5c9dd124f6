"""`oddsmill.risk`, and one record as a dict or a pandas row."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

import oddsmill
from tests import samples, twins

RECORD = {"margins": "Spiculated", "size": 12.5, "density": 3, "age": 65, "scans": [object()]}


def unnested(records, model=None, engine="streaming"):
    query = records.lazy().select(oddsmill.risk(model or samples.model())).unnest("risk")
    return query.collect(engine=engine)


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_the_expression_gives_the_bits_and_reasons_of_score(engine):
    records = samples.records(300_000)
    records = records.with_columns(
        records["size"].scatter([5, 290_000], [None, math.inf]),
        records["margins"].scatter(150_000, "fuzzy"),
    )
    found = unnested(records, engine=engine)
    assert found["risk"].to_list() == samples.risks(records)
    assert found["risk"][:50].to_list() == samples.close(
        twins.risks(samples.MODEL, records[:50].to_dicts())
    )
    assert found.with_row_index().drop_nulls("reason").select("index", "reason").rows() == [
        (5, "blank"),
        (150_000, "unknown level"),
        (290_000, "not finite"),
    ]


def test_the_expression_follows_the_rest_of_the_query(tmp_path):
    (records := samples.records(2000)).write_parquet(tmp_path / "a.parquet", row_group_size=300)
    samples.model().save(tmp_path / "model.json")
    risk = oddsmill.risk(tmp_path / "model.json").struct.field("risk")
    query = pl.scan_parquet(tmp_path / "a.parquet").with_columns(pl.col("age") + 10)
    query = query.filter(pl.col("density") > 2).group_by("site").agg(risk.max())
    older = records.with_columns(pl.col("age") + 10).filter(pl.col("density") > 2)
    older = older.with_columns(risk=pl.Series(twins.risks(samples.MODEL, older.to_dicts())))
    expected = dict(older.group_by("site").agg(pl.max("risk")).rows())
    assert dict(query.collect(engine="streaming").rows()) == pytest.approx(expected, rel=1e-14)


def test_the_expression_takes_no_rows_and_a_model_with_no_terms():
    assert unnested(samples.records(0)).schema == {"risk": pl.Float64, "reason": pl.String}
    constant = oddsmill.Model(intercept=0, terms=[])
    assert unnested(samples.records(3), constant)["risk"].to_list() == [0.5] * 3


def test_the_expression_names_a_column_that_is_absent_or_unusable():
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="size"):
        unnested(samples.records(3).drop("size"))
    with pytest.raises(oddsmill.InputError, match=r"'size' .* neither levels nor numbers"):
        unnested(samples.records(3).with_columns(size=[1, 2]))


@pytest.mark.parametrize("wrap", [dict, pd.Series])
@pytest.mark.parametrize("margins", ["spiculated", None, math.nan, pd.NA])
def test_a_dict_or_a_pandas_row_is_one_record(wrap, margins):
    expected = {**RECORD, "margins": margins if isinstance(margins, str) else None}
    found = oddsmill.score(wrap({**RECORD, "margins": margins}), model=samples.model())
    assert found["risk"].to_pylist() == samples.close(twins.risks(samples.MODEL, [expected]))


def test_a_row_of_numbers_keeps_its_levels_though_pandas_makes_them_floats():
    model = samples.model(*samples.MODEL["terms"][1:])
    frame = samples.records(4).select("id", "size", "density", "age")
    row = frame.to_pandas().iloc[2]
    assert row.dtype == np.float64
    assert samples.risks(row, model=model) == samples.risks(frame, model=model)[2:3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": [50, 60]}, "'age' is of type list, but a dict or a pandas row is one record"),
        ({"age": object()}, "'age' is of type object"),
        ({"age": None}, "1 blank in 'age'"),
        ({"age": "old"}, "1 not a number in 'age'"),
    ],
)
def test_a_record_that_cannot_be_scored_is_refused(change, message):
    with pytest.raises(oddsmill.InputError, match=message):
        oddsmill.score(RECORD | change, model=samples.model())


def test_a_misspelt_key_is_named():
    record = {key.title(): value for key, value in RECORD.items()}
    with pytest.raises(oddsmill.InputError, match=r"The record has no column 'margins'.*'Margins'"):
        oddsmill.score(record, model=samples.model())


@pytest.fixture
def store(tmp_path):
    records = samples.records(150_000)
    records = records.with_columns(records["margins"].scatter([3, 140_000], "fuzzy"))
    for number, part in enumerate(records.iter_slices(70_000)):
        part.cast({"id": pl.Int64 if number else pl.Int32}).write_parquet(
            tmp_path / f"{number}.parquet"
        )
    return tmp_path, records


def test_a_scan_gives_the_bits_and_reasons_of_score(store):
    folder, records = store
    found = oddsmill.scan(folder, model=samples.model(), keep=["id", "site"]).collect()
    assert found.select("id", "site").equals(records.select("id", "site"))
    assert found["risk"].to_list() == samples.risks(folder)
    assert found.drop_nulls("reason").select("id", "reason").rows() == [
        (3, "unknown level"),
        (140_000, "unknown level"),
    ]


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize(
    "step",
    [
        lambda rows: rows.filter(pl.col("site") == "7").select("risk"),
        lambda rows: rows.head(70_005).filter(pl.col("risk") > 0.2),
        lambda rows: rows.filter(pl.col("risk") > 0.2).head(5).select("id"),
        lambda rows: rows.select(pl.len()),
        lambda rows: rows.head(0),
    ],
)
def test_a_scan_takes_what_polars_pushes_into_it(store, step, engine):
    folder, records = store
    scanned = oddsmill.scan(folder, model=samples.model(), keep=["id", "site"])
    whole = pl.concat([records.select("id", "site"), unnested(records)], how="horizontal")
    assert step(scanned).collect(engine=engine).equals(step(whole))


def test_a_scan_refuses_a_file_that_has_changed_and_a_clashing_name(store):
    folder, records = store
    scanned = oddsmill.scan(folder, model=samples.model())
    records[:70_000].with_columns(pl.col("size") + 1).write_parquet(folder / "0.parquet")
    with pytest.raises((oddsmill.InputError, pl.exceptions.ComputeError), match="changed"):
        scanned.collect()
    with pytest.raises(oddsmill.UsageError, match="clashes"):
        oddsmill.scan(records.with_columns(reason=1), model=samples.model(), keep="reason")


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_a_scan_takes_a_frame_as_it_is_at_the_call(convert):
    records, options = convert(samples.records(9)), {"model": samples.model(), "keep": "id"}
    expected = oddsmill.scan(samples.records(9), **options).collect()
    scanned = oddsmill.scan(records, **options)
    earlier, cells = scanned.collect(), getattr(records, "loc", records)
    cells[0, "id"], cells[0, "size"] = 77, 1.5
    assert earlier.equals(expected)
    assert scanned.collect().equals(expected)


def test_what_a_scan_gave_outlasts_a_change_to_its_arrow_file(tmp_path):
    (records := samples.records(9)).write_ipc(path := tmp_path / "records.arrow")
    found = oddsmill.scan(path, model=samples.model(), keep=["id", "site"]).collect()
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert found.select("id", "site").equals(records.select("id", "site"))


def test_a_scan_of_no_rows_keeps_its_columns_types():
    model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
    records = pl.DataFrame(schema={"id": pl.Int32, "age": pl.Float64})
    assert oddsmill.scan(records, model=model, keep="id").collect().schema["id"] == pl.Int32
