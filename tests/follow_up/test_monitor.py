import datetime
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.cli import app
from oddsmill.prepare import lookups

MARKUP = "<b>$a_{b$"
ROWS = 600


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("records").mkdir()


def month(number):
    generator = np.random.default_rng(number)
    frame = pl.DataFrame(
        {
            "exam": [f"SECRET{number}-{row}" for row in range(ROWS)],
            "exam_date": [datetime.date(2026, number, 1 + row % 28) for row in range(ROWS)],
            "site": generator.choice(["north", MARKUP], ROWS),
            "x": generator.normal(size=ROWS),
        }
    )
    return frame.with_columns(cancer=pl.Series(generator.random(ROWS)) < risk(-1))


def risk(intercept):
    return 1 / (1 + (-intercept - pl.col("x")).exp())


def night(number, intercept=-1, **options):
    month(number).drop("cancer").write_parquet(f"records/{number}.parquet")
    model = oddsmill.Model(intercept=intercept, terms=[{"column": "x", "slope": 1}])
    options = {"key": "exam", "keep": ["exam_date", "site"], "threshold": 0.5} | options
    return oddsmill.score("records", model=model, out="scores", **options)


def monitor(outcomes, **options):
    return oddsmill.monitor("scores", outcomes=outcomes, outcome="cancer", **options)


def check_figures(row, frame):
    """The area is the share of pairs in the right order."""
    cases, controls = (frame.filter(cancer=y)["risk"].to_numpy() for y in (True, False))
    assert (row["records"], row["cases"]) == (len(frame), len(cases))
    assert row["auc"] == pytest.approx((cases[:, None] > controls).mean())
    assert row["observed_over_expected"] == pytest.approx(len(cases) / frame["risk"].sum())


@pytest.mark.parametrize(("out", "format"), [(None, "parquet"), ("found", "arrow")])
def test_each_record_counts_with_the_risk_that_it_was_first_given(out, format, monkeypatch):
    monkeypatch.setattr(lookups, "MOST_JOINED", 10)
    intercepts = {1: -1, 2: -1, 3: 0.5, 4: -2}
    for number, intercept in intercepts.items():
        if number == 4:
            Path("records/1.parquet").unlink()
        night(number, intercept, history=5, format=format)
    given = pl.concat(
        month(n).with_columns(risk=risk(b), period=pl.lit(f"2026-0{n}"))
        for n, b in intercepts.items()
    )
    found = monitor(given.select(pl.col("exam") + " ", "cancer").reverse(), out=out)
    check_figures(found["overall"].to_pylist()[0], given)
    for name, count in {"over_time": 4, "by_group": 2, "over_time_by_group": 8}.items():
        assert len(found[name]) == count
        for row in found[name].to_pylist():
            own = {c: row[k] for c, k in {"period": "period", "site": "group"}.items() if k in row}
            check_figures(row, given.filter(**own))
    assert [score["scored"] for score in found.summary["scores"]] == [2 * ROWS, ROWS, ROWS]


def test_risks_that_are_no_longer_kept_are_warned_of():
    for number, intercept in {1: -1, 2: 0, 3: 0}.items():
        night(number, intercept)
    with pytest.warns(oddsmill.ResultWarning, match="risks of a rescoring"):
        monitor(month(1).select("exam", "cancer"))


def test_pending_outcomes_are_counted_and_are_no_fault(capsys):
    for number in (1, 2, 3):
        night(number)
    words = pl.when("cancer").then(pl.lit("yes")).otherwise(pl.lit("no"))
    known = pl.concat([month(1), month(2), month(5)[:7]]).select("exam", cancer=words)
    known = known.with_columns(
        known["cancer"].scatter(range(ROWS, ROWS + 90), ["", "NA", "Pending"] * 30)
    )
    known.rename({"exam": "Accession"}).write_csv("known.csv")
    line = (
        "monitor scores --outcomes known.csv --rename Accession=exam --outcome cancer --out found"
    )
    assert not app([*line.split(), "--json"], standalone_mode=False)
    facts = json.loads(capsys.readouterr().out)
    assert (facts["scored"], facts["pending"], facts["outcomes_without_risk"]) == (1800, 690, 7)
    assert [(r["pending"], r["provisional"], r["reason"]) for r in facts["over_time"]] == [
        (0, False, None),
        (90, True, None),
        (ROWS, True, "all pending"),
    ]
    check_figures(facts["over_time"][1], month(2)[90:].with_columns(risk=risk(-1)))
    assert not app(line.split(), standalone_mode=False)
    assert "pending for 690" in capsys.readouterr().out
    assert not any(
        b"SECRET" in path.read_bytes() for path in Path("found").rglob("*") if path.is_file()
    )


def test_cases_that_are_known_before_the_controls_give_a_warning_and_a_bound():
    night(1)
    every = month(1).with_columns(risk=risk(-1))
    early = every.filter(pl.col("cancer") | (pl.int_range(ROWS) < 100))
    final = every["cancer"].sum() / every["risk"].sum()
    with pytest.warns(oddsmill.ResultWarning, match=f"provisional.* would be {final:.2f}"):
        found = monitor(early.select("exam", "cancer"), out="found")
    for name in ("overall", "over_time"):
        [row] = found[name].to_pylist()
        assert row["provisional"]
        assert row["least_observed_over_expected"] == pytest.approx(final)
    assert "This is provisional" in oddsmill.report("found").html


def test_keys_that_differ_in_letter_case_are_other_records():
    def score(**columns):
        oddsmill.score(pl.DataFrame(columns), risk="p", key="id", threshold=0.5, out="scores")

    score(id=["aB1", "c1"], p=[0.9, 0.1])
    score(id=["aB1 ", "c1", "Ab1"], p=[0.9, 0.1, 0.8])
    assert oddsmill.worklist("scores", new=True)["worklist"]["id"].to_pylist() == ["Ab1"]
    known = pl.DataFrame({"id": ["Ab1", "aB1", "c1"], "cancer": [0, 1, 0]})
    [row] = monitor(known.with_columns(exam_date=pl.lit("2026-01-31")))["overall"].to_pylist()
    assert (row["records"], row["cases"], row["auc"]) == (3, 1, 1)


def test_dates_sites_and_patients_may_come_with_the_outcomes():
    night(4, keep=None)
    known = month(4).with_columns(
        pl.col("exam_date").dt.to_string("%d/%m/%Y"), patient_id=pl.int_range(ROWS) // 2
    )
    known[0, "exam_date"] = "soon"
    with pytest.raises(oddsmill.InputError, match="date_order="):
        monitor(known)
    found = monitor(known, date_order="dmy", period="quarter")
    assert pl.DataFrame(found["over_time"])["period", "records"].rows() == [
        ("2026-Q2", ROWS - 1),
        (None, 1),
    ]
    assert (found.summary.patients, len(found["by_group"])) == (ROWS // 2, 2)


@pytest.mark.parametrize(
    ("scoring", "change", "options", "words"),
    [
        ({"key": None}, {}, {}, "no key"),
        ({}, {"exam": pl.lit("one")}, {}, "repeats 'exam'"),
        ({}, {"exam": "x" + pl.col("exam")}, {}, "spell it alike"),
        ({}, {"cancer": None}, {}, "still pending"),
        ({}, {"cancer": pl.col("cancer") + 1}, {}, "positive="),
        ({}, {}, {"date": "seen"}, "Neither the scores nor the outcomes"),
        ({}, {}, {"date": "x"}, "not dates"),
        ({}, {}, {"by": "exam"}, "ids"),
        ({}, {}, {"by": "x"}, "ids"),
    ],
)
def test_bad_input_names_its_cause(scoring, change, options, words, monkeypatch):
    monkeypatch.setattr(lookups, "MOST_JOINED", 10)
    night(1, **scoring)
    with pytest.raises(oddsmill.OddsmillError, match=words):
        monitor(month(1).with_columns(**change), **options)


def test_the_report_draws_the_months_and_the_nights():
    for number, intercept in {1: -1, 2: -1, 4: 1}.items():
        last = night(number, intercept, history=5)
    with pytest.warns(oddsmill.ResultWarning, match="provisional"):
        monitor(pl.concat([month(1), month(2)[:400], month(4)])["exam", "cancer"], out="found")
    page = oddsmill.report(["found", "scores"])
    assert "SECRET" not in page.html
    assert MARKUP not in page.html
    assert {"area_over_time", "sites_over_time"} <= page.figures.keys()
    _, known, pending = page.figures["calibration_over_time"].axes[0].lines
    ratios = [
        month(n)["cancer"].sum() / month(n).select(risk(b).sum()).item()
        for n, b in ((1, -1), (4, 1))
    ]
    assert list(known.get_ydata()) == pytest.approx(ratios)
    assert (np.ptp(known.get_xdata()), len(pending.get_xdata())) == (3, 1)
    volumes, _, _, flags = page.figures["nights"].axes
    assert list(volumes.lines[0].get_ydata()) == [ROWS, 2 * ROWS, 3 * ROWS]
    assert flags.lines[0].get_ydata()[-1] == pl.DataFrame(last.table)["flagged"].mean()
    assert 2 in volumes.lines[1].get_xdata()
    assert "Alerts and changes" in page.html
