"""A benchmark stands only beside a figure of its own definition."""

import datetime
import random

import polars as pl
import pytest

import oddsmill
from oddsmill import ResultWarning
from oddsmill.results.result import Result
from tests import samples
from tests.registry import twins
from tests.registry.samples import fractions, match, measures

RECALLS = "abnormal_interpretation_rate"
TYPES = {"S": "screening", "D": "diagnostic", "?": None}
RETURNING = ["S 2020-03-10 1", "S 2021-02-20 4"]


def matched(exams, diagnosis=None, **options):
    """Match one woman's exams, each given as its type, date, category and any biopsy flags."""
    findings = [
        {"exam_type": TYPES[kind], "exam_date": day, "birads": category}
        | dict.fromkeys(flags, True)
        for kind, day, category, *flags in map(str.split, exams)
    ]
    options = {"complete_through": "2024-01-01"} | options
    result = match(findings, [{"diagnosis_date": diagnosis or "2010-01-01"}], **options)
    return pl.DataFrame(result.records)


def by_source(result, source="bcsc"):
    return fractions(result, "benchmarks", source=source)


def practice(seed):
    """Return women who come back early and late, with work-ups and one or two cancers."""
    chance, exams, registry = random.Random(seed), [], []
    for woman in range(150):
        day, place = (
            datetime.date(2018, 1, 1),
            {"patient_id": woman, "side": "L", "quadrant": "UOQ"},
        )
        for _ in range(chance.randint(1, 4)):
            day += datetime.timedelta(chance.choice([100, 269, 270, 300, 340, 365, 366, 400]))
            category = chance.choice("1120003345")
            screen = {"exam_type": "screening", "birads": category, "biopsy_done": False}
            exams.append(place | screen | {"exam_date": day})
            for _ in range(chance.choice([1, 1, 2] if category == "0" else [0, 0, 1])):
                day += datetime.timedelta(chance.choice([5, 5, 20, 90, 91, 180, 181]))
                reading = {"birads": chance.choice("023445"), "biopsy_done": chance.random() < 0.7}
                exams.append(place | reading | {"exam_date": day, "exam_type": "diagnostic"})
            if chance.random() < 0.25:
                delay = datetime.timedelta(chance.choice([0, 10, 300, 340, 350, 365]))
                registry.append(place | {"diagnosis_date": day + delay})
    chance.shuffle(exams)
    return exams, registry


@pytest.mark.parametrize("months", [12, 24])
@pytest.mark.parametrize("definition", ["paper", "bcsc"])
def test_every_benchmark_stands_beside_the_counts_of_a_plain_twin(definition, months):
    (exams, registry), through = practice(months), datetime.date(2021, 6, 30)
    records = oddsmill.match(
        pl.DataFrame(exams),
        registry=pl.DataFrame(registry),
        complete_through=twins.months_later(through, months - 12),
        months=months,
    ).records
    records = pl.DataFrame(records).with_columns(site=pl.col("patient_id") % 2)
    result = oddsmill.audit(records, definition=definition, by="site")
    for site in (None, 0, 1):
        where = {} if site is None else {"by": "site", "group": str(site)}
        seen = [exam for exam in exams if site in (None, exam["patient_id"] % 2)]
        for source in ("bcsc", "nmd"):
            expected = twins.benchmarked(seen, registry, through, source)
            assert fractions(result, "benchmarks", source=source, **where) == expected
            beside = {
                name: (row["numerator"], row["denominator"])
                for name, row in measures(result, exam_type="screening", **where).items()
                if row[source] is not None
            }
            assert (
                beside == expected if source == definition else beside.items() <= expected.items()
            )


def test_category_3_is_a_recall_beside_the_benchmarks_in_the_summary_and_the_report(tmp_path):
    same = {"exam_date": "2020-01-01", "exam_type": "screening", "cancer_in_window": False}
    exams = {"patient_id": range(10), "birads": [0, 3, 3] + [1] * 7, "site": "A"}
    pl.DataFrame(exams | same).write_csv(tmp_path / "a.csv")
    done = samples.command("audit", "a.csv", "--by", "site", "--out", "audit", cwd=tmp_path)
    lines = [line.split() for line in done.stdout.splitlines() if "interpretation" in line]
    assert "the practice recalls 30.0% of screens" in done.stdout
    assert [(line[3], line[-1]) for line in lines] == [
        ("10.0%", "10"),
        ("30.0%", "11.6%"),
        ("30.0%", "10.0%"),
    ]
    report = oddsmill.report(tmp_path / "audit")
    rows = [row for row in report.html.split("<tr") if "11.6%" in row.split("</tr>")[0]]
    assert ["30.0%" in row for row in rows] == [True]
    drawn = report.figures["audit"].axes[1].lines[-2:]
    assert [line.get_xdata()[0] for line in drawn] == [0.3, 0.116]
    assert report.figures["audit_by_site"].axes[0].lines[0].get_ydata() == [0.3]


def test_a_report_shows_no_benchmark_for_an_audit_that_did_not_count_by_them():
    result = oddsmill.audit(matched(RETURNING, "2021-03-05"))
    beside_any = pl.DataFrame(result["audit"]).with_columns(bcsc=0.116, nmd=0.116).to_arrow()
    tables = {"audit": beside_any, "population": result["population"]}
    report = oddsmill.report(Result(tables, result.summary, {}))
    assert ("11.6%" in report.html, "audit" in report.figures) == (False, False)


@pytest.mark.parametrize("has_dates", [True, False])
def test_follow_up_ends_at_the_next_screen(has_dates):
    records = matched(RETURNING, "2021-03-05")
    records = records if has_dates else records.drop("cancer_date")
    paper, bcsc = (oddsmill.audit(records, definition=name) for name in ("paper", "bcsc"))
    assert (fractions(bcsc)["sensitivity"], measures(bcsc)["sensitivity"]["bcsc"]) == (
        (1, 1),
        0.869,
    )
    assert (fractions(paper)["sensitivity"], measures(paper)["sensitivity"]["bcsc"]) == (
        (1, 2),
        None,
    )
    assert (by_source(paper)["sensitivity"], by_source(paper)["specificity"]) == ((1, 1), (1, 1))


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize(
    ("screens", "tumours", "months", "early", "minimal"),
    [
        ("2020-03-10 2021-02-20", ["2020-04-05 0 5", "2021-03-05 3 50"], 12, (1, 2), (1, 2)),
        ("2020-03-10 2021-02-20", ["2020-04-05 0 5", "2021-02-20 3 50"], 24, (1, 2), (1, 2)),
        ("2020-03-10", ["2020-04-05 0 5", "2021-12-10 3 50"], 24, (1, 1), (1, 1)),
        (
            "2020-03-10",
            ["2020-04-05 0 5", "2021-03-10 1 15", "2021-03-11 3 50"],
            24,
            (1, 1),
            (0, 1),
        ),
        ("2020-03-10", ["2020-04-05 ? 999", "2021-12-10 3 50"], 24, (0, 0), (0, 0)),
    ],
)
def test_stage_and_size_come_only_from_tumours_that_the_definition_counts(
    screens, tumours, months, early, minimal, described, as_text, tmp_path
):
    registry = [
        {"diagnosis_date": day, "stage": stage.strip("?"), "size_mm": int(size)}
        | ({"behaviour": 2 if stage == "0" else 3} if described else {})
        for day, stage, size in map(str.split, tumours)
    ]
    findings = [{"exam_date": day, "exam_type": "screening"} for day in screens.split()]
    result = match(findings, registry, months=months, complete_through="2024-01-01")
    records = pl.DataFrame(result.records)
    assert records.select("cancer_stage", "cancer_size_mm").row(0) == (3, 50)
    records.write_csv(tmp_path / "a.csv")
    bcsc, paper = (
        fractions(oddsmill.audit(tmp_path / "a.csv" if as_text else records, definition=name))
        for name in ("bcsc", "paper")
    )
    assert (bcsc["early_stage"], bcsc["minimal_cancers"]) == (early, minimal)
    assert paper["early_stage"] == paper["minimal_cancers"] == (0, len(findings))


def test_a_list_of_tumours_that_is_not_understood_is_a_blank():
    records = matched(RETURNING, "2021-03-05").with_columns(cancer_tumours=pl.lit("two"))
    with pytest.warns(ResultWarning, match="2 values of 'cancer_tumours'"):
        assert by_source(oddsmill.audit(records))["sensitivity"] == (1, 1)


def test_a_next_screen_ends_follow_up_although_its_own_is_incomplete(tmp_path):
    for diagnosis, expected in (("2021-03-05", (0, 0)), ("2021-02-01", (0, 1))):
        records = matched(RETURNING, diagnosis, complete_through="2021-06-30")
        records.write_csv(tmp_path / "a.csv")
        assert by_source(oddsmill.audit(tmp_path / "a.csv"))["sensitivity"] == expected
    with pytest.warns(ResultWarning, match="For 1 screens .* withheld"):
        result = oddsmill.audit(records.drop("cancer_date"), definition="bcsc")
    assert list(by_source(result)) == [RECALLS]
    assert measures(result)["sensitivity"]["bcsc"] is None


def test_a_screen_within_nine_months_of_an_exam_is_none_for_the_bcsc():
    result = oddsmill.audit(matched(["S 2020-01-01 1", "S 2020-07-01 0"]), definition="bcsc")
    assert (by_source(result)[RECALLS], by_source(result, "nmd")[RECALLS]) == ((0, 1), (1, 2))
    assert (measures(result)[RECALLS]["nmd"], result.summary["screens_too_early"]) == (None, 1)


def test_a_window_of_under_a_year_gives_no_benchmark_for_cancers(tmp_path):
    records = matched(RETURNING, "2021-03-05", months=6, out=tmp_path)
    with pytest.warns(ResultWarning, match="months=12"):
        assert set(oddsmill.audit(records).benchmarks["measure"].to_pylist()) == {RECALLS}
    # The folder's manifest gives the window of records that do not.
    records.drop("window_months").write_parquet(tmp_path / "a.parquet")
    with pytest.warns(ResultWarning, match="months=12"):
        assert list(by_source(oddsmill.audit(tmp_path / "a.parquet"))) == [RECALLS]


def test_exams_of_unknown_type_have_no_benchmark_until_they_are_called_screens():
    records = matched(["? 2020-03-10 1", "? 2021-02-20 4"], "2021-03-05")
    result = oddsmill.audit(records, definition="bcsc")
    assert (len(result.benchmarks), measures(result)[RECALLS]["bcsc"]) == (0, None)
    assert fractions(result)["sensitivity"] == (1, 1)
    assert "11.6%" not in oddsmill.report(result).html
    assert by_source(oddsmill.audit(records, unknown_type="screening"))["sensitivity"] == (1, 1)


@pytest.mark.parametrize(
    ("exams", "recommended", "done"),
    [
        (["S 2020-01-01 0", "D 2020-01-10 4 biopsy_done"], 1, 1),
        (["S 2020-01-01 0", "D 2020-01-10 4"], 1, 0),
        (["S 2020-01-01 0", "D 2020-01-10 2"], 0, 0),
        (
            ["S 2020-01-01 0", "D 2020-01-10 0", "D 2020-01-20 5", "D 2020-03-01 6 biopsy_done"],
            1,
            1,
        ),
        (["S 2020-01-01 0", "D 2020-01-10 3", "D 2020-06-20 4 biopsy_done"], 0, 0),
        (["S 2020-01-01 0", "D 2020-01-10 3 biopsy_recommended"], 1, 0),
        (["S 2020-01-01 0 biopsy_recommended biopsy_done"], 1, 1),
        (["S 2020-01-01 4", "D 2020-01-10 2"], 0, 0),
        (["S 2020-01-01 4", "D 2020-06-01 2"], 1, 0),
        (["S 2020-01-01 4 biopsy_done", "D 2020-02-01 2"], 1, 1),
        (["S 2020-01-01 1", "D 2020-01-10 5 biopsy_done"], 0, 0),
    ],
)
def test_ppv2_and_ppv3_go_by_the_final_assessment(exams, recommended, done):
    records = matched([*exams, "D 2015-01-01 4 biopsy_done"], "2020-07-01")
    result = oddsmill.audit(records)
    for found in (by_source(result), fractions(result, exam_type="screening")):
        assert (found["ppv2"], found["ppv3"]) == ((recommended,) * 2, (done,) * 2)


@pytest.mark.parametrize("flags", [{}, {"biopsy_recommended": False, "biopsy_done": False}])
def test_screens_without_their_work_up_have_no_ppv2(flags):
    records = matched(["S 2018-01-01 5", "S 2020-01-01 0"], "2020-02-01").with_columns(**flags)
    result = oddsmill.audit(records)
    assert not {"ppv2", "ppv3"} & {*fractions(result), *by_source(result)}
    assert "lack the work-up" in result.summary["notes"][-1]
