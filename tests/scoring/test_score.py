import json
import math

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill import InputError, ModelError, SetAsideWarning, UsageError
from oddsmill.sources import batch
from oddsmill.sources.partitions import Partition
from tests import samples, twins

RECORDS = samples.records(500)
AB = samples.model({"column": "x", "levels": {"a": -1, "b": 1}})
SLOPE = samples.model({"column": "x", "slope": 0.0})
BANDS = samples.model({"column": "x", "cuts": [0.7], "effects": [-1, 1]})


@pytest.mark.parametrize("decoder", ["pages", "polars"])
def test_real_records_get_the_risks_that_r_gives(public_data, decoder):
    folder = public_data / "cbis-ddsm"
    run = oddsmill.score(
        folder / "masses-test.parquet",
        model=folder / "masses-model.json",
        keep="expected_risk",
        decoder=decoder,
        details=True,
    )
    expected = run.table["expected_risk"].to_pylist()
    assert run.table["risk"].to_pylist() == samples.close(expected, rel=0, absolute=1e-12)
    assert (run.summary.scored, run.summary.set_aside) == (346, 32)
    assert run.rejected["row"].to_pylist() == [n for n, risk in enumerate(expected) if risk is None]


def test_an_unseen_level_is_set_aside_with_its_reason():
    frame = pl.DataFrame({"x": ["a", "b", "c", "b"]})
    with pytest.warns(SetAsideWarning, match="1 of 4 rows") as caught:
        table = oddsmill.score(frame, model=AB, max_rejected=0.5)
    assert table["risk"].is_null().to_pylist() == [False, False, True, False]
    assert caught[0].message.rejected.to_pylist() == [
        {"file": None, "row": 2, "column": "x", "value": "c", "reason": "unknown level"}
    ]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("options", "values", "reasons"),
    [
        ({"model": AB}, ["a", None, "", " ", "NA"], ["blank"] * 3 + ["blank marker"]),
        ({"model": SLOPE}, [1.0, None, math.nan, -math.inf], ["blank"] + ["not finite"] * 2),
        ({"model": BANDS}, [1.0, math.nan, math.inf], ["not finite"] * 2),
        ({"model": BANDS}, [1, None], ["blank"]),
        (
            {"model": SLOPE},
            [" 1e3 ", "", "4A", "NaN", "3,5"],
            ["blank", "not a number", "not finite", "comma in a number"],
        ),
        (
            {"model": samples.model({"column": "x", "levels": {"4": 0, "nan": 1}, "missing": 4})},
            [4.0, 4.7, math.nan],
            ["unknown level", "not finite"],
        ),
        (
            {"model": samples.model({"column": "x", "slope": 1e9})},
            [1.0, 1e308],
            ["log-odds overflow"],
        ),
        ({"risk": "x"}, [1.0, 1.01, -0.1, math.nan], ["outside [0, 1]"] * 2 + ["not finite"]),
    ],
)
def test_a_bad_value_never_gets_a_risk(tmp_path, stored, options, values, reasons):
    frame = pl.DataFrame({"x": values})
    pq.write_table(frame.to_arrow(), tmp_path / "a.parquet")
    run = samples.run(
        tmp_path if stored else frame, prevalence=0.5, threshold=0, **with_training(options)
    )
    for column in ("risk", "scaled_risk", "flagged"):
        assert run.table[column].is_null().to_pylist() == [False] + [True] * len(reasons)
    assert run.rejected["reason"].to_pylist() == reasons
    assert run.summary.scores[0].flagged == 1


def with_training(options):
    if "risk" in options:
        return {**options, "from_prevalence": 0.1}
    return {"model": options["model"].model_copy(update={"prevalence": 0.1})}


def test_many_slopes_equal_the_twin_and_blame_the_first_bad_column():
    values = np.random.default_rng(0).normal(size=(50, 9))
    values[3, [2, 6]] = values[7, 8] = values[9, 5] = np.nan
    frame = pl.DataFrame(values, schema=list("abcdefghi"), orient="row")
    terms = [{"column": column, "slope": ord(column) / 99} for column in frame.columns]
    run = samples.run(frame, model=samples.model(*terms))
    expected = twins.risks({"intercept": 0, "terms": terms}, frame.to_dicts())
    assert run.table["risk"].to_pylist() == samples.close(expected)
    assert run.rejected["column"].to_pylist() == ["c", "i", "f"]


@pytest.mark.parametrize(("held", "reads"), [(18, 9), (8, 14)])
def test_models_share_one_read_while_memory_allows(tmp_path, monkeypatch, held, reads):
    frame = pl.DataFrame(
        np.random.default_rng(0).normal(size=(50, 9)), list("abcdefghi"), orient="row"
    )
    frame.write_parquet(tmp_path / "a.parquet")
    terms = [{"column": column, "slope": ord(column) / 99} for column in frame.columns]
    models = [samples.model(*terms, name="up"), samples.model(*terms[::-1], name="down")]
    alone = [samples.risks(frame, model=model) for model in models]
    names, read = [], Partition.read
    monkeypatch.setattr(
        Partition, "read", lambda partition, some: names.extend(some) or read(partition, some)
    )
    monkeypatch.setattr(batch, "GROUP_BYTES", 50)
    monkeypatch.setattr(batch, "MOST_GROUPS", held)
    table = samples.run(tmp_path, model=models, decoder="polars").table
    assert [table["risk_up"].to_pylist(), table["risk_down"].to_pylist()] == alone
    assert len(names) == reads


def test_a_float32_that_reads_as_the_cut_is_on_it():
    frame = pl.DataFrame({"x": [0.7]}, schema={"x": pl.Float32})
    assert samples.risks(frame, model=BANDS) == pytest.approx([twins.logistic(1)])


def test_many_distinct_long_values_are_told_apart():
    frame = pl.DataFrame({"x": [f"a rather long level, number {n % 2000}" for n in range(5000)]})
    term = {"column": "x", "levels": {value: n / 999 for n, value in enumerate(frame["x"][:1999])}}
    expected = [twins.logistic(n % 2000 / 999) if n % 2000 < 1999 else None for n in range(5000)]
    assert samples.risks(frame, model=samples.model(term)) == pytest.approx(expected)


def test_more_than_the_allowed_share_of_rejects_fails_without_quoting_values():
    frame = pl.DataFrame({"x": ["a"] * 9 + ["P0077"]})
    assert oddsmill.score(frame, model=AB, details=True).summary.set_aside == 1
    with pytest.raises(InputError, match=r"1 of 9 rows.*1 unknown level in 'x'") as caught:
        oddsmill.score(frame[1:], model=AB)
    assert "P0077" not in str(caught.value)


def test_several_models_get_a_column_each_and_share_their_rejects(tmp_path):
    frame = RECORDS.with_columns(pl.col("age").replace(50, None))
    frame.write_parquet(tmp_path / "a.parquet")
    other = samples.model(*samples.MODEL["terms"][2::-1], name="small", prevalence=0.5)
    run = samples.run(tmp_path, model=[other, samples.model()], keep="id", prevalence=0.1, rud=0.1)
    kinds = ("risk", "scaled_risk", "flagged")
    assert run.table.column_names == [
        "id",
        *(f"{k}_{n}" for n in ("small", "masses") for k in kinds),
    ]
    assert run.table["risk_masses"].to_pylist() == samples.risks(frame)
    alone = zip(samples.risks(frame, model=other), frame["age"], strict=True)
    assert run.table["risk_small"].to_pylist() == [age and risk for risk, age in alone]


@pytest.mark.parametrize("scaling", ["formula", "mean"])
def test_bits_do_not_depend_on_workers_layout_or_decoder(tmp_path, scaling):
    frame = samples.records(200_000).with_columns(pl.col("age").replace(50, None))
    prevalence = {"007": 0.01, "7": 0.02, "north": 0.2}
    options = {"keep": "id", "prevalence": prevalence, "scaling": scaling, "threshold": 0.02}
    expected = samples.run(frame, workers=1, **options)
    pq.write_table(frame.to_arrow(), tmp_path / "one.parquet")
    frame.write_ipc(tmp_path / "one.arrow")
    (tmp_path / "many").mkdir()
    for number, part in enumerate(frame.iter_slices(7001)):
        part.write_parquet(tmp_path / "many" / f"{number}.parquet", row_group_size=2000)
    for place in tmp_path.iterdir():
        for workers, decoder in ((1, "pages"), (3, "pages"), (2, "polars")):
            run = samples.run(place, workers=workers, decoder=decoder, **options)
            assert run.table.equals(expected.table)
            assert run.summary.scores == expected.summary.scores


def test_without_kept_columns_each_row_names_its_file_and_row(tmp_path):
    frame = samples.records(150_000).with_columns(pl.col("age").replace(50, None))
    (tmp_path / "in").mkdir()
    paths = [str(tmp_path / "in" / f"{name}.parquet") for name in "abc"]
    for path, part in zip(paths, (frame[:5], frame[5:9], frame[9:]), strict=True):
        part.write_parquet(path, row_group_size=9000)
    run = samples.run(tmp_path / "in", out=tmp_path / "out", workers=2)
    origins = pl.concat(
        pl.read_parquet(p, row_index_name="row").with_columns(file=pl.lit(p)) for p in paths
    )
    assert run.table.select(["file", "row"]).to_pylist() == origins.select("file", "row").to_dicts()
    blanks = origins.filter(pl.col("age").is_null()).select("file", "row")
    assert run.rejected.select(["file", "row"]).to_pylist() == blanks.to_dicts()
    assert run.table.join(run.rejected, ["file", "row"], join_type="inner").num_rows == len(blanks)
    manifest = json.loads((tmp_path / "out" / "_run.json").read_text())
    assert [entry["rows"] for entry in manifest["inputs"]] == [5, 4, 149_991]
    assert manifest["scores"][0]["model_digest"] == samples.model().digest


def test_the_summary_holds_the_tables_mean_and_flags():
    run = samples.run(RECORDS, threshold=0.05)
    risks, [score] = run.table["risk"].to_pylist(), run.summary.scores
    assert score.mean_risk == pytest.approx(math.fsum(risks) / 500, rel=1e-15)
    assert run.table["flagged"].to_pylist() == [risk >= 0.05 for risk in risks]
    assert 0 < score.flagged == sum(risk >= 0.05 for risk in risks) < 500


def test_a_risk_of_zero_is_flagged_at_a_threshold_of_zero():
    run = samples.run(pl.DataFrame({"p": [0.0]}), risk="p", threshold=0)
    assert run.table["flagged"].to_pylist() == [True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "Give `model=`"),
        ({"prevalence": 3}, "between 0 and 1"),
        ({"prevalence": 0}, "between 0 and 1"),
        ({"threshold": math.nan}, "from 0 to 1"),
        ({"max_rejected": 10}, "from 0 to 1"),
        ({"rud": 0.1}, "needs the prevalence among the patients"),
        ({"rud": -1, "prevalence": 0.1}, "positive"),
        ({"rud": 0.1, "threshold": 0.1, "prevalence": 0.1}, "not both"),
        ({"rud": 0.1, "prevalence": {"7": 0.1}, "clinical_prevalence": 0.1}, "Leave out"),
        ({"clinical_prevalence": 0.1}, "only with `rud=`"),
        ({"scaling": "mean"}, "needs `prevalence=`"),
        ({"by": "site"}, "names the site column"),
        ({"from_prevalence": 0.5, "prevalence": 0.1}, "goes with `risk=`"),
        ({"risk": "size", "prevalence": 0.1}, "needs `from_prevalence=`"),
        ({"model": [AB, AB]}, "named 'model'"),
        ({"keep": "risk"}, "clashes"),
        ({"decoder": "fast"}, "pages or polars"),
        ({"out": ""}, "`out=` must be the name"),
        ({"keep": "*"}, "pattern"),
        ({"model": samples.MODEL}, "not dict"),
        ({"workers": 0}, "`workers=`"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        samples.run(RECORDS, **options)


def test_a_training_prevalence_is_never_guessed():
    with pytest.raises(ModelError, match="does not state the prevalence"):
        samples.run(RECORDS, model=samples.model(prevalence=None), prevalence=0.1)
