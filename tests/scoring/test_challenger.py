import datetime
import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import oddsmill

AGE = {"column": "age", "slope": 0.1}
CHAMPION = oddsmill.Model(intercept=-5, prevalence=0.1, terms=[AGE])
SIZED = oddsmill.Model(
    intercept=-3, prevalence=0.2, terms=[AGE | {"slope": 0.02}, {"column": "size", "slope": 0.2}]
)
UNTOUCHED = ("scores", "set_aside", "reasons", "scored", "alerts", "drift", "held", "warnings")


def records(seed, rows=200):
    draw = np.random.default_rng(seed)
    frame = pl.DataFrame({"age": draw.uniform(20, 80, rows), "size": draw.uniform(0, 20, rows)})
    return frame.with_columns(frame["age"].scatter(0, None), frame["size"].scatter([0, 1], None))


def both(source, challenger, folder=None, model=CHAMPION, **options):
    """Return the result with a challenger, which must be the one without in all else."""
    options = {"threshold": 0.5, "details": True, "quiet": True, "model": model, **options}
    plain = oddsmill.score(source, out=folder and folder / "plain", **options)
    result = oddsmill.score(
        source, out=folder and folder / "both", challenger=challenger, **options
    )
    assert result.table.select(plain.table.column_names) == plain.table
    assert (result.rejected, result.levels) == (plain.rejected, plain.levels)
    assert [name for name in UNTOUCHED if result.summary.get(name) != plain.summary.get(name)] == []
    if own := result.summary.challenger:
        assert own.scored + own.unscored == result.summary.scored
    return result


@pytest.mark.parametrize("suffix", ["parquet", "csv", "ipc", None])
def test_flags_that_would_change_are_counted_in_each_direction(tmp_path, suffix):
    source = frame = records(1).with_row_index().with_columns(records(1)["age"].scatter(1, 70))
    if suffix:
        getattr(frame, f"write_{suffix}")(source := tmp_path / f"a.{suffix}")
    result = both(source, SIZED)
    age, size = frame["age"].to_numpy()[2:], frame["size"].to_numpy()[2:]
    risks = 1 / (1 + np.exp(3 - 0.02 * age - 0.2 * size))
    before, after, own = age >= 50, risks >= 0.5, result.summary.challenger
    assert result.table["risk_challenger"].to_pylist() == [None, None, *map(pytest.approx, risks)]
    assert (own.flags_gained, own.flags_lost) == ((after & ~before).sum(), (before & ~after).sum())
    assert (own.flagged, own.flags_unscored) == (after.sum(), 1)
    assert own.mean_risk == pytest.approx(risks.mean())
    assert own["reasons"] == [{"column": "size", "reason": "blank", "rows": 1}]


@pytest.mark.parametrize("options", [{}, {"filter": "age > 25 OR age IS NULL"}])
def test_nights_with_absent_and_unfit_columns_leave_the_champion_alone(tmp_path, options):
    (folder := tmp_path / "in").mkdir()
    frames = [records(n).filter(pl.col("age").fill_null(99) > 25) for n in range(4)]
    frames[1] = frames[1].drop("size")
    frames[2] = frames[2].with_columns(size=pl.concat_list("size"))
    frames[3] = frames[3].with_columns(size=pl.lit("large"))
    for number, frame in enumerate(frames):
        frame.write_parquet(folder / f"{number}.parquet")
        if number:
            result = both(folder, SIZED, tmp_path, hold=True, **options)
    assert result.summary.work.scored_files == 1
    assert {(r.column, r.reason): r.rows for r in result.summary.challenger.reasons} == {
        ("size", "blank"): 1,
        ("size", "no such column"): len(frames[1]) - 1,
        (None, "cannot be read"): len(frames[2]) - 1,
        ("size", "not a number"): len(frames[3]) - 1,
    }
    assert result.summary.challenger == both(folder, SIZED, **options).summary.challenger
    (copy,) = (tmp_path / "both" / "_copies").glob("challenger-*")
    assert json.loads(copy.read_text())["intercept"] == -3


def test_adding_or_changing_a_challenger_neither_raises_nor_hides_an_alert(tmp_path, monkeypatch):
    monkeypatch.setattr("oddsmill.scoring.watch.RETRY", datetime.timedelta(0))
    (folder := tmp_path / "in").mkdir()
    refit = oddsmill.Model(intercept=0, terms=[AGE | {"range": [40, 60]}])
    for number, challenger in enumerate([None, SIZED, refit, None]):
        records(number).write_parquet(folder / f"{number}.parquet")
        assert both(folder, challenger, tmp_path, hold=True).summary.alerts == []
    assert [alert.kind for alert in both(folder, SIZED, tmp_path).summary.alerts] == ["nothing"]


@pytest.mark.parametrize("options", [{"scaling": "formula"}, {"scaling": "mean"}])
def test_a_challenger_is_scaled_and_flagged_as_it_would_be_alone(options):
    options |= {"prevalence": 0.05, "threshold": None, "rud": 1 / 19, "details": True}
    result = both(records(2), SIZED, **options)
    alone = oddsmill.score(records(2), model=SIZED, **options)
    for kind in ("risk", "scaled_risk", "flagged"):
        assert result.table[f"{kind}_challenger"] == alone.table[kind]
    assert result.summary.challenger.mean_scaled_risk == alone.summary.scores[0].mean_scaled_risk


def test_a_challenger_that_no_shift_can_scale_scores_nothing():
    certain = oddsmill.Model(intercept=-5000, terms=[AGE])
    result = both(records(2), certain, prevalence=0.05, scaling="mean")
    assert result.summary.challenger.reasons[0].reason == "cannot be scaled"


def test_a_column_is_derived_or_joined_for_the_challenger_alone(tmp_path):
    pl.DataFrame({"id": [1, 2, 3], "age": 50, "text": ["1", "x", "3"]}).write_csv(
        tmp_path / "a.csv"
    )
    result = both(tmp_path / "a.csv", SIZED, derive={"size": "CAST(text AS INTEGER)"})
    assert result.table["risk_challenger"].is_null().to_pylist() == [False, True, False]
    result = both(tmp_path / "a.csv", SIZED, derive={"size": "width * 2"})
    assert result.summary.challenger["reasons"] == [
        {"column": "width", "reason": "no such column", "rows": 3}
    ]
    for size in (10, 0):
        steps = {"join": [{"records": pl.DataFrame({"id": [1], "size": [size]}), "on": "id"}]}
        options = {"model": CHAMPION, "challenger": SIZED, "out": tmp_path / "out"}
        result = oddsmill.score(tmp_path / "a.csv", prepare=steps, **options)
        risk = pytest.approx(1 / (1 + np.exp(2 - 0.2 * size)))
        assert result.table["risk_challenger"].to_pylist() == [risk, None, None]
        assert result.summary.set_aside == 0


@pytest.mark.parametrize("options", [{}, {"filter": "1 = 1"}])
def test_each_model_reads_a_marker_in_its_own_way(tmp_path, options):
    (tmp_path / "a.csv").write_text("id,kind\n1,none\n2,a\n")
    term = {"column": "kind", "missing": "a"}
    blank = oddsmill.Model(intercept=0, terms=[term | {"levels": {"a": 0, "b": 1}}])
    level = oddsmill.Model(intercept=0, terms=[term | {"levels": {"a": 0, "none": -1}}])
    for model, challenger, flag in ((blank, level, False), (level, blank, True)):
        result = both(tmp_path / "a.csv", challenger, model=model, **options)
        assert result.table["flagged_challenger"].to_pylist() == [flag, True]


def test_a_challenger_that_cannot_be_loaded_or_opened_is_a_note(tmp_path):
    result = both(records(3), tmp_path / "gone.json")
    assert result.summary.challenger is None
    assert "The challenger was not scored" in result.summary.notes[0]
    twice = pa.table([[50], [1], [2]], ["age", "size", "size"])
    assert both(twice, SIZED).summary.challenger.reasons[0].reason == "cannot be read"
    with pytest.warns(oddsmill.ResultWarning, match="no risk to 1 of the scored rows"):
        oddsmill.score(pl.DataFrame({"age": [50]}), model=CHAMPION, challenger=SIZED)


def test_superseded_rows_are_not_compared():
    frame = pl.DataFrame({"id": [1, 1], "age": [10, 60], "size": [20, 20]})
    own = both(frame, SIZED, key="id", latest_wins=True).summary.challenger
    assert (own.scored, own.flagged, own.flags_gained) == (1, 1, 0)
