import html
import io
import re
import shlex

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill import OutputError, UsageError
from oddsmill.figures import wording
from tests import samples
from tests.reporting.browsers import visit
from tests.reporting.conftest import HOSTILE

pytestmark = pytest.mark.xdist_group("reporting")


def test_the_demo_prints_commands_that_give_its_results(demo, tmp_path):
    root, printed = demo
    commands = [shlex.split(line)[2:] for line in printed.splitlines() if line.startswith("$ ")]
    verbs = "simulate match fit evaluate simulate score sweep audit report"
    assert ([words[0] for words in commands], "synthetic" in printed) == (verbs.split(), True)
    samples.command(*commands[5][:-1], tmp_path, cwd=root.parent, check=True)
    assert oddsmill.read(tmp_path).equals(oddsmill.read(root / "scores"))
    assert oddsmill.read(tmp_path).num_rows == 1_000_000


def test_the_demo_fits_a_phone_and_says_which_figures_are_another_clinics(chromium, demo):
    page, events = visit(chromium, demo[0] / "report.html", viewport={"width": 360, "height": 640})
    assert (events, page.evaluate("document.documentElement.scrollWidth")) == ([], 360)
    lines = page.locator(".headlines p:not(.caveats)").all_inner_texts()
    assert [
        line.startswith("In other records (clinic)") for line in lines if "Model 2" in line
    ] == [*(False, False, True)]
    assert page.locator(".glossary dt").all_inner_texts() == [
        *("A record", "To flag", "The prevalence", "A scaled risk")
    ]
    assert not re.search(r"\de[+-]\d|\.\d{9}", page.locator("body").inner_text())
    assert (demo[0] / "report.html").stat().st_size < 450_000


def test_the_page_is_complete_without_scripts(chromium, demo):
    page, _ = visit(chromium, demo[0] / "report.html", java_script_enabled=False)
    assert (page.locator(".readout:visible").count(), page.locator("input:visible").count()) == (
        1,
        0,
    )
    assert page.locator("svg:visible").count() >= 14
    assert page.locator("td:visible", has_text=re.compile("^0.2%$")).count() == 1
    assert "synthetic" in page.locator("header").inner_text()


def test_markup_stays_text_on_the_page_and_in_figures(chromium, hostile):
    report, root = hostile
    page, events = visit(chromium, root / "report.html")
    assert (events, page.locator("script").count(), page.locator("h1").inner_text()) == (
        [],
        1,
        HOSTILE,
    )
    labels = page.locator("svg text").all_text_contents()
    assert "_" + HOSTILE in labels
    assert any(label.startswith("mass shape: <script>") for label in labels)
    for figure in report.figures.values():
        figure.savefig(io.BytesIO(), format="png", dpi=20)


def test_the_page_names_its_model_and_inputs_but_no_patient(hostile):
    report, root = hostile
    assert "SECRET" not in report.html
    assert oddsmill.read(root / "fit").model.digest[:8] in report.html
    assert re.search("40,000 rows in 2 files: [^<]*store<", report.html)
    assert {"drift", "audit_by_site", "simulated_power", "binormal"} <= report.figures.keys()
    assert html.escape(report.html) in report._repr_html_()


def test_the_opening_sentence_is_a_count_of_the_records():
    frame = pl.DataFrame({"risk": [0.5] * 62 + [0.001] * 938, "y": [1] * 7 + [0] * 992 + [1]})
    swept = oddsmill.sweep(frame, outcome="y", scores="risk", thresholds=0.02)
    [sentence] = oddsmill.report(swept, unit="women").headlines
    assert "1,000 women, 62 are recalled and 7 of 8 cancers are found" in sentence
    assert "rests on only 8 cancers" in sentence


def test_the_control_says_what_it_moves_and_the_best_score_is_drawn():
    frame = pl.DataFrame(
        {f"s{n}": [0.1, 0.2, 0.3, 0.4] for n in range(9)} | {"best": [0.1, 0.9, 0.2, 0.8]}
    )
    frame = frame.with_columns(y=pl.col("best") > 0.5)
    options = {"outcome": "y", "scores": frame.columns[:-1]}
    swept = oddsmill.sweep(
        frame,
        rud=0.02,
        prevalences=[0.01, 0.05],
        clinical_prevalence=0.02,
        from_prevalence=0.5,
        **options,
    )
    page = oddsmill.report([swept, oddsmill.evaluate(frame, bootstrap=0, **options)])
    assert "risks are scaled to</label>" in page.html
    assert "operating_point" not in page.figures
    assert "best" in [text.get_text() for text in page.figures["roc"].axes[0].get_legend().texts]


def test_print_leaves_out_no_table(chromium, demo):
    page, _ = visit(chromium, demo[0] / "report.html", java_script_enabled=False)
    page.emulate_media(media="print")
    assert page.locator("table:visible").count() == page.locator("table").count()


def test_rounding_hides_no_missed_cancer():
    assert wording.frequencies("women", 107, 7.7, 8.4).endswith("77 of 84 cancers are found")
    assert [wording.percent(share) for share in (0.9996, 0.00004, 0.5)] == [
        "99.96%",
        "0.004%",
        "50%",
    ]


def test_the_size_of_the_page_does_not_follow_the_records():
    generator = np.random.default_rng(0)
    frame = pl.DataFrame({"risk": generator.random(400_000)})
    frame = frame.with_columns(y=pl.col("risk") > generator.random(frame.height))
    results = [
        oddsmill.evaluate(frame, outcome="y", scores="risk", bootstrap=0),
        oddsmill.sweep(
            frame,
            outcome="y",
            scores="risk",
            thresholds="0:1:5001",
            prevalences="0.01:0.5:50",
            from_prevalence=0.5,
        ),
    ]
    assert results[0].roc.num_rows > 100_000
    assert len(oddsmill.report(results).html) < 600_000


def test_results_with_little_in_them_give_a_page():
    frame = pl.DataFrame({"risk": [0.1, 0.2, 0.7, 0.9], "y": [0, 1, 0, 1], "birads": [1, 3, 4, 5]})
    results = [
        oddsmill.evaluate(frame, outcome="y", birads="birads", specificity=[], sensitivity=[]),
        oddsmill.evaluate(frame, outcome="y", scores="risk"),
        oddsmill.sweep(frame, scores="risk", thresholds=[0, 0.5, 1]),
        oddsmill.sweep(frame, outcome="y", scores="risk", rud=1),
        oddsmill.sweep(binormal=(1.1, 0.8), thresholds="0:1:5", prevalences=[0.01, 0.05]),
        oddsmill.fit(frame, outcome="y", update=samples.model({"column": "risk", "slope": 1})),
    ]
    page = oddsmill.report(results)
    assert page.html.count("<section") == 8
    assert not re.search(r"\b(nan|None|inf)\b", " ".join(page.headlines))


def test_what_is_no_result_or_no_page_is_refused(tmp_path, demo):
    with pytest.raises(OutputError, match="holds no oddsmill result"):
        oddsmill.report(tmp_path)
    with pytest.raises(UsageError, match=r"report\.html"):
        oddsmill.report(demo[0] / "fit", out=demo[0] / "fit" / "model1.json")


def test_a_notebook_shows_tables_as_text_and_no_single_record(hostile):
    shown = oddsmill.read(hostile[1] / "evaluate")._repr_html_()
    assert html.escape(HOSTILE) in shown
    assert "<summary>roc" not in shown
    assert "500 rows scored" in samples.run(samples.records(500))._repr_html_()


def notes_of(result):
    found = re.findall('<p class="note">(.*)</p>', oddsmill.report(result).html)
    return html.unescape(" ".join(found))


def test_a_warning_keeps_its_finding_and_loses_its_advice_in_pythons_terms(hostile):
    notes = notes_of(hostile[1] / "evaluate")
    assert "was fitted to these same records" in notes
    assert "`" not in notes


def test_an_interval_that_is_missing_or_has_no_width_is_noted():
    frame = pl.DataFrame({"risk": [0.1, 0.2, 0.7, 0.9], "y": [0, 0, 1, 1]})
    options = {"outcome": "y", "scores": "risk", "bootstrap": 0}
    assert "too few to give an interval" in notes_of(oddsmill.evaluate(frame[:3], **options))
    assert "has no width" in notes_of(oddsmill.evaluate(frame, interval="wald", **options))
    assert notes_of(oddsmill.evaluate(frame, **options)) == ""


@pytest.mark.parametrize(("risk", "is_noted"), [(0.11, False), (0.2, True)])
def test_scaled_risks_that_miss_their_prevalence_are_noted(tmp_path, risk, is_noted):
    frame, options = pl.DataFrame({"p": [risk] * 3}), {"from_prevalence": 0.1, "prevalence": 0.1}
    run = oddsmill.score(frame, risk="p", out=tmp_path / "out", **options)
    assert ("far from the prevalence" in notes_of(run)) == is_noted


def test_scores_in_memory_are_reported():
    assert "500 got a risk" in oddsmill.report(samples.run(samples.records(500))).html
