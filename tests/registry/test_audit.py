import polars as pl
import pytest
from scipy.stats import binomtest

import oddsmill
from oddsmill import InputError, SetAsideWarning, UsageError
from tests import samples
from tests.registry import twins
from tests.registry.samples import THROUGH, crowded


def measures(result, **where):
    table = pl.DataFrame(result["audit"])
    rows = table.filter(**where) if "by" in where else table.filter(pl.col("by").is_null(), **where)
    return {row["measure"]: row for row in rows.to_dicts()}


def fractions(result, **where):
    return {
        name: (r["numerator"], r["denominator"]) for name, r in measures(result, **where).items()
    }


@pytest.mark.parametrize(("definition", "positive"), [("paper", "045"), ("bcsc", "0345")])
def test_exams_are_counted_as_by_a_plain_twin(definition, positive):
    findings, registry = crowded(1, patients=80)
    findings = findings.drop_nulls(["patient_id", "exam_date"])
    matched = oddsmill.match(findings, registry=registry, complete_through=THROUGH).records
    result = oddsmill.audit(matched, definition=definition, by="year")
    for year in (None, 2019, 2020):
        rows = [row for row in matched.to_pylist() if year in (None, row["exam_date"].year)]
        counts = twins.audit(rows, positive)
        tp, fp, fn, tn = (counts[read, sick] for read in (True, False) for sick in (True, False))
        assert fractions(result, **({"by": "year", "group": str(year)} if year else {})) == {
            "cancer_detection_rate": (tp, counts.total()),
            "cancers_per_1000": (tp + fn, counts.total()),
            "abnormal_interpretation_rate": (tp + fp, counts.total()),
            "sensitivity": (tp, tp + fn),
            "specificity": (tn, tn + fp),
            "ppv1": (tp, tp + fp),
        }
    rate = measures(result)["cancer_detection_rate"]
    interval = binomtest(rate["numerator"], rate["denominator"]).proportion_ci(method="wilsoncc")
    assert (rate["low"] / 1000, rate["high"] / 1000) == pytest.approx(interval)
    assert (rate["bcsc"], rate["small_volume"]) == (5.1, True)


FINDINGS = """patient_id,exam_date,side,quadrant,birads,exam_type,reader,age,breast_density,\
biopsy_recommended,biopsy_done
a,2019-01-01,L,UOQ,3,Screening,X,44,fatty,no,no
a,2019-01-01,L,LIQ,0,Screening,X,44,fatty,no,no
a,2019-01-01,L,LIQ,4B,Diagnostic,y,44,fatty,yes,yes
b,2019-01-01,,,1,Screening,x,65,dense,no,no
c,2019-01-01,R,UOQ,0,Diagnostic,y,50,Dense,no,no
d,2019-01-01,R,UOQ,5,Diagnostic,y,50,dense,yes,no
e,2019-01-01,R,UOQ,5,Diagnostic,y,,,yes,yes
e,2019-03-01,R,UOQ,6,Diagnostic,y,50,dense,no,no
f,2021-01-01,R,UOQ,5,Diagnostic,y,50,dense,yes,yes
"""
REGISTRY = """patient_id,diagnosis_date,side,quadrant,stage,size_mm
a,2019-02-01,L,LIQ,IA,9
b,2019-12-01,R,UOQ,IIB,30
e,2019-02-01,R,UOQ,Stage II,25
"""


@pytest.fixture
def matched(tmp_path):
    (tmp_path / "a.csv").write_text(FINDINGS)
    (tmp_path / "b.csv").write_text(REGISTRY)
    out = tmp_path / "matched"
    oddsmill.match(
        tmp_path / "a.csv", registry=tmp_path / "b.csv", complete_through=THROUGH, out=out
    )
    return out


def test_a_small_practice_worked_by_hand(matched):
    result = oddsmill.audit(matched, by="reader")
    screening = fractions(result, exam_type="screening")
    # The cancer after a negative exam is missed, although no finding matched it.
    assert (screening["sensitivity"], screening["minimal_cancers"]) == ((1, 2), (1, 1))
    diagnostic = fractions(result, exam_type="diagnostic")
    assert [diagnostic[name] for name in ("specificity", "ppv2", "ppv3", "early_stage")] == [
        (1, 2),
        (2, 3),
        (2, 2),
        (1, 2),
    ]
    assert fractions(result, by="reader", group="X") == screening
    assert measures(result, exam_type="diagnostic")["ppv2"]["bcsc"] is None
    population = {row[:2]: row[2:] for row in pl.DataFrame(result["population"]).rows()}
    assert population["all", "all"] == (5, 6, 4)
    assert population["age", "<45"] == (1, 2, 2)
    assert population["breast_density", "Dense"] == (3, 3, 1)
    assert population["category", "0"] == (2, 2, 1)
    summary = result.summary
    assert (summary["exams_without_follow_up"], summary["exams_of_known_cancers"]) == (1, 1)


def test_the_command_names_its_definition_and_benchmarks(matched, tmp_path):
    done = samples.command(
        "audit", matched, "--by", "reader", "--definition", "bcsc", "--out", tmp_path / "o"
    )
    assert done.returncode == 0
    for words in ("the BCSC: category 0, 3, 4, 5", "Lehman", "Small volume", "86.9%", "by reader"):
        assert words in done.stdout


def test_rows_with_no_category_are_set_aside_and_ids_are_no_groups(matched):
    frame = pl.DataFrame(oddsmill.read(matched)).with_columns(pl.col("birads").replace("3", "55"))
    with pytest.raises(InputError, match="1 unknown level in 'birads'"):
        oddsmill.audit(frame)
    with pytest.warns(SetAsideWarning):
        assert oddsmill.audit(frame, max_rejected=0.5).summary["exams"] == 6
    with pytest.raises(UsageError, match="names ids"):
        oddsmill.audit(frame, by="patient_id")


def test_a_fault_in_an_optional_column_costs_an_exam_nothing(tmp_path):
    (tmp_path / "a.csv").write_text(
        "patient_id;exam_date;BI-RADS;cancer_in_window;exam_id;biopsy_done;cancer_stage;"
        "cancer_size_mm\n"
        "1;2020-01-01;5;yes;E1;pending;I;8,5\n1;2020-01-01;2;yes;;no;I;8,5\n"
    )
    with pytest.warns(oddsmill.ResultWarning, match="1 values of 'biopsy_done'"):
        found = fractions(oddsmill.audit(tmp_path / "a.csv"))
    assert (found["sensitivity"], found["minimal_cancers"]) == ((1, 1), (1, 1))
