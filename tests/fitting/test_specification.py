import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.regression.specification import build_specification, read_specification
from tests.fitting.registry import by_level, findings, fit, scored
from tests.samples import command

RECORDS = findings(2000)
SPECIFICATION = """
name = "masses"
interactions = [["shape", "size"]]

[predictors.shape]
reference = "Round"

[predictors.size]

[predictors.age]
bands = [50, 65]
reference = 40

[predictors.density]
merge = { "1 or 2" = [1, 2] }
"""


def references(result):
    return {
        row[0]: row[1]
        for row, status in by_level(result, "status").items()
        if status == "reference"
    }


def test_a_file_the_options_and_the_command_give_one_model(tmp_path):
    (tmp_path / "a.toml").write_text(SPECIFICATION, encoding="utf-8-sig")
    RECORDS.write_parquet(tmp_path / "a.parquet")
    result = fit(RECORDS, spec=tmp_path / "a.toml")
    assert references(result) == {"shape": "round", "age": "<50", "density": "1 or 2"}
    words = "--predictor shape --predictor size --predictor age --predictor density --name masses "
    words += "--reference shape=round --reference age=0 --bands age=50,65 --merge density=1,2 "
    words += "--interaction shape:size --outcome y"
    done = command("fit", tmp_path / "a.parquet", *words.split(), "--out", tmp_path / "out")
    assert (done.returncode, done.stderr) == (0, "")
    assert oddsmill.Model.load(tmp_path / "out" / "model.json") == result.model
    assert f"{by_level(result, 'odds_ratio')['shape', 'oval']:#.4g}" in done.stdout


def test_the_reference_is_the_declared_one_else_not_present_else_the_commonest():
    records = RECORDS.with_columns(
        pl.col("margin").replace("spiculated", None), pl.col("side").replace("right", "Not Present")
    )
    options = {"not_present": "margin", "categorical": "density", "reference": {"density": 4.0}}
    result = fit(records, predictors=["shape", "margin", "side", "density"], **options)
    assert references(result) == {
        "shape": "oval",
        "margin": "not present",
        "side": "Not Present",
        "density": "4",
    }
    assert scored(records, result.model)["risk"].null_count() == 0


def test_a_blank_is_set_aside_unless_its_meaning_is_declared():
    faults = [{"age": None}, {"shape": None}, {"shape": " "}, {"shape": "NA"}, {"size": np.nan}]
    bad = pl.DataFrame([RECORDS.row(0, named=True) | fault for fault in faults], RECORDS.schema)
    options = {"predictors": ["shape", "age", "size"], "bands": {"age": [60]}}
    result = fit(pl.concat([RECORDS, bad]), **options)
    assert result.model == fit(RECORDS, **options).model
    assert result.rejected["reason"].to_pylist() == ["blank"] * 3 + ["blank marker", "not finite"]


def test_a_marker_such_as_na_is_a_blank_where_blanks_have_a_meaning():
    blanks = RECORDS.with_columns(pl.col("margin").replace("spiculated", None))
    marked = blanks.with_columns(pl.col("margin").fill_null("NA"))
    options = {"predictors": "margin", "not_present": "margin"}
    model = fit(marked, **options).model
    assert scored(marked, model).equals(scored(blanks, fit(blanks, **options).model))
    assert scored(blanks, model).equals(scored(marked, model))


def test_a_csv_file_gives_the_model_of_its_typed_twin(tmp_path):
    records = RECORDS.with_columns(site=pl.format("00{}", "density"))
    untidy = pl.when(pl.col("w") == 0).then(pl.col("shape") + " ").otherwise("shape")
    records.with_columns(shape=untidy).write_csv(tmp_path / "a.csv", separator=";")
    options = {"predictors": ["shape", "size", "age", "site"]}
    assert fit(tmp_path / "a.csv", **options).model == fit(records, **options).model


@pytest.mark.parametrize(("column", "values"), [("visit_no", "1 2 3"), ("dose", "20 50 1E2")])
def test_what_looks_like_a_code_in_csv_is_a_factor_unless_declared(tmp_path, column, values):
    texts = pl.Series(column, values.split()).gather(np.arange(len(RECORDS)) % 3)
    RECORDS.with_columns(texts).write_csv(tmp_path / "a.csv")
    [factor] = fit(tmp_path / "a.csv", predictors=column).model.terms
    assert sorted(factor.levels) == sorted(values.split())
    declared = {"predictors": column, "continuous": column}
    typed = fit(RECORDS.with_columns(texts.cast(float)), **declared)
    assert by_level(fit(tmp_path / "a.csv", **declared)) == pytest.approx(by_level(typed))


def test_text_among_many_numbers_needs_a_decision(tmp_path):
    ages = RECORDS["age"].cast(pl.String).scatter(0, "unknown")
    RECORDS.with_columns(ages).write_csv(tmp_path / "a.csv")
    with pytest.raises(oddsmill.InputError, match="many numbers and some text"):
        fit(tmp_path / "a.csv", predictors="age")
    assert fit(tmp_path / "a.csv", predictors="age", continuous="age").summary["set_aside"] == 1


def test_an_arrow_stream_is_read_once():
    stream = RECORDS.to_arrow().to_reader()
    assert (
        fit(stream, predictors=["shape", "age"]).model
        == fit(RECORDS, predictors=["shape", "age"]).model
    )


def test_the_shipped_models_fit_together_and_go_straight_into_evaluate(tmp_path):
    sizes = {"mammography": 36, "model1": 36, "model2": 37, "model3": 7}
    shipped = {name: build_specification(read_specification(name)).predictors for name in sizes}
    assert {name: len(listed) for name, listed in shipped.items()} == sizes
    generator, rows = np.random.default_rng(0), 6000
    columns = {
        name: pl.Series([*predictor.levels, *[None] * 4 * bool(predictor.missing)]).sample(
            rows, with_replacement=True, seed=seed
        )
        for seed, (name, predictor) in enumerate(shipped["mammography"].items())
        if predictor.levels
    }
    suspicion = (
        generator.normal(size=rows)
        + 2 * (columns["mass_margins"] == "spiculated").fill_null(False).to_numpy()
    )
    y = generator.logistic(size=rows) < suspicion - 2
    assessments = np.array(["1", "2", "3", "0", "4a", "5"])[
        np.digitize(suspicion, [-1, 0, 0.5, 1, 2])
    ]
    records = pl.DataFrame(columns).with_columns(
        age=generator.integers(35, 85, rows),
        birads=assessments,
        cancer=y,
        patient_id=np.arange(rows) // 2,
    )
    records.write_parquet(tmp_path / "a.parquet")
    words = (
        "--spec model1 --spec model2 --spec model3 --outcome cancer --folds 3 --patient patient_id"
    )
    done = command("fit", tmp_path / "a.parquet", *words.split(), "--out", tmp_path / "fit")
    assert done.returncode == 0
    models = oddsmill.read(tmp_path / "fit").models
    assert [term.column for term in models["model1"].terms] == ["age", "mass_margins"]
    levels = next(term.levels for term in models["model3"].terms if term.column == "birads")
    assert levels["1"] == levels["2"] == 0 < levels["4"] == levels["4C"]
    suggested = next(line for line in done.stdout.splitlines() if "oddsmill evaluate" in line)
    assert command(*suggested.split()[1:]).returncode == 0
    scores = oddsmill.read(tmp_path / "fit-evaluation").auc["score"].to_pylist()
    assert scores == ["risk_model1", "risk_model2", "risk_model3", "birads"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("predictors = ['age']\nselect = 'back'", "'select' is wrong"),
        ("predictor = ['age']", "'predictor' is unknown"),
        ("[predictors.age]\nband = [1]", "'predictors.age.band' is unknown"),
        ("[predictors.age]\nbands = [60, 50]", "must rise"),
        ("[predictors.age]\nbands = [60]\nmissing = 'young'", "bands go with no"),
        ("[predictors.shape]\nlevels = ['oval']\nreference = 'ovl'", "not one of the levels"),
        ("predictors = ['age']\nforce = ['size']", "'size' is forced in"),
        ("predictors = ['age']\nname = '../a'", "only letters"),
        ("include = ['a.toml']", "includes itself"),
        ("include = ['model9']", "model1, model2"),
        ("include = ['model3']\nexclude = ['agee']", "does not include"),
        ("predictors = [", "not valid TOML"),
    ],
)
def test_a_wrong_specification_is_named(tmp_path, text, words):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(oddsmill.ModelError, match=words):
        fit(RECORDS, spec=tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"predictors": None}, "by `predictors=`"),
        ({"spec": "model1"}, "not both"),
        ({"categorical": "shape"}, "`categorical=` names .shape., which is not a predictor"),
        ({"categorical": "age", "continuous": "age"}, "cannot be both"),
        ({"predictors": ["age", "y"]}, "is the `outcome=`, so it cannot be a predictor"),
        ({"interactions": "age:size"}, "no predictor"),
        ({"force": "age"}, "go with `select="),
        ({"keep": "patient"}, "goes with `folds=`"),
        ({"folds": 1}, "`folds=` must be"),
        ({"folds": 3, "weight": "w"}, "needs `patient=`"),
        ({"folds": 3, "select_once": True}, 'select="forward"'),
        ({"update": "a.json"}, "takes the place"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(oddsmill.UsageError, match=words):
        fit(RECORDS, **{"predictors": "age", **options})
