"""The sliders of a sweep, in two browsers, against the sweep's tables."""

import re

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.reporting.thresholds import ThresholdSection
from tests.reporting.browsers import sheets, visit
from tests.reporting.conftest import words_of

pytestmark = pytest.mark.xdist_group("reporting")
PREVALENCES = [0.002, 0.008, 0.05]
GRID = {"scores": "risk", "from_prevalence": 0.05, "prevalences": PREVALENCES, "scaling": "mean"}
END, RIGHT = "\ue010", "\ue014"
STATE = """[
    ...[...document.querySelectorAll('input')].map(slider => slider.value),
    document.querySelector('.readout p').textContent.trim(),
]"""


@pytest.fixture(scope="module")
def records():
    generator = np.random.default_rng(0)
    cancer = generator.random(6000) < 0.05
    signal = generator.normal(2 * cancer)
    return pl.DataFrame(
        {
            "cancer": cancer,
            "risk": 1 / (1 + 19 * np.exp(2 - 2 * signal)),
            "birads": np.array([1, 3, 0, 4])[
                np.digitize(generator.normal(1.5 * cancer), [0, 1, 2])
            ],
        }
    )


@pytest.fixture(scope="module")
def swept(records):
    result = oddsmill.sweep(
        records, outcome="cancer", thresholds="0:0.2:101", rud=1 / 49, by="birads", **GRID
    )
    result.summary["synthetic"] = "The records are synthetic."
    return result


@pytest.fixture(scope="module")
def evaluated(records):
    return oddsmill.evaluate(records, outcome="cancer", birads="birads", bootstrap=0)


@pytest.fixture(scope="module")
def path(swept, evaluated, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    oddsmill.report([swept, evaluated], out=path)
    path.with_name("other.html").write_text("<!doctype html><title>Elsewhere</title>")
    return path


@pytest.fixture(scope="module")
def tab(chromium, path):
    return visit(chromium, path)


@pytest.fixture
def page(tab, path):
    """The page, freshly loaded. A new tab for each test would cost more than the tests do."""
    page, events = tab
    page.goto(path.as_uri())
    yield page
    assert [event for event in events if event != path.with_name("other.html").as_uri()] == []


def row_at(swept, stop, step):
    return pl.DataFrame(swept.sweep).filter(prevalence=PREVALENCES[stop]).row(step, named=True)


def sentence(row):
    recalled, found = (round(10 * row[f"{name}_per_1000"]) for name in ("recalls", "cancers"))
    return (
        f"Of 10,000 records, {recalled:,} are recalled and {found} of "
        f"{10_000 * row['prevalence']:.0f} cancers are found, if the risk score recalls at a risk "
        f"of {100 * row['threshold']:g}% or more and the prevalence is "
        f"{100 * row['prevalence']:g}%."
    )


def slide(page, stop, step):
    page.get_by_role("slider", name="Prevalence of cancer in your clinic").fill(str(stop))
    page.get_by_role("slider", name="Threshold for recall").fill(str(step))


def points(line):
    return np.array(re.findall(r"-?[\d.]+", line), float).reshape(-1, 2).T


def drawn(page, name):
    return points(page.locator(f"[data-path={name}] path").get_attribute("d"))


def test_every_place_of_the_sliders_gives_the_sweeps_counts_in_one_size_of_group(page, swept):
    seen = page.evaluate("""() => {
        const [prevalence, threshold] = document.querySelectorAll("input"), seen = [];
        for (let place = 0; place < 303; place++) {
            [prevalence.value, threshold.value] = [Math.floor(place / 101), place % 101];
            threshold.dispatchEvent(new Event("input", {bubbles: true}));
            seen.push(document.querySelector(".readout p").textContent.trim());
        }
        return seen;
    }""")
    assert seen == list(map(sentence, swept.sweep.to_pylist()))


@pytest.mark.parametrize(("stop", "step"), [(0, 5), (2, 50)])
def test_the_charts_and_the_radiologists_follow_the_sliders(page, swept, records, stop, step):
    slide(page, stop, step)
    row, prevalence = row_at(swept, stop, step), PREVALENCES[stop]
    fpf, tpf = (records.filter(cancer=c)["birads"].is_in([0, 4]).mean() for c in (False, True))
    recalled, found = (int(text.replace(",", "")) for text in (
        page.locator(f"[data-text=their_{name}]").inner_text() for name in ("recalled", "found")
    ))  # fmt: skip
    assert found == round(10_000 * prevalence * tpf)
    assert recalled == round(10_000 * (prevalence * tpf + (1 - prevalence) * fpf))

    # The model's curve starts at a threshold of 0, with all cancers. That fixes the scales.
    (x, y), grid = drawn(page, "score0"), pl.DataFrame(swept.sweep).filter(prevalence=prevalence)
    benefits, thresholds = (grid[name].to_numpy()[::2] for name in ("net_benefit", "threshold"))
    scale = np.polyfit(benefits, y, 1)
    np.testing.assert_allclose(np.polyval(scale, benefits), y, atol=0.1)
    theirs = prevalence * tpf - (1 - prevalence) * fpf * thresholds / (1 - thresholds)
    np.testing.assert_allclose(np.polyval(scale, theirs[:5]), drawn(page, "readers")[1][:5], atol=1)
    at = np.interp(row["threshold"], thresholds, x)
    assert drawn(page, "choice")[0] == pytest.approx([at, at], abs=0.1)

    bins = pl.DataFrame(swept.histograms).filter(prevalence=prevalence)
    x, y = drawn(page, "cases")
    heights = y[0] - y[1:-1:2]
    np.testing.assert_allclose(
        heights / heights.max(), bins["cases"] / bins["cases"].max(), atol=0.01
    )
    edge = bins["low"].to_list().index(round(row["threshold"], 9))
    assert drawn(page, "cut")[0][0] == pytest.approx(x[2 * edge], abs=0.1)


def test_the_script_puts_the_lines_where_the_page_without_it_has_them(page, path):
    for name in ("cut", "choice", "dot", "score0"):
        written = re.search(f'data-path="{name}"><path d="([^"]*)', path.read_text())[1]
        np.testing.assert_allclose(drawn(page, name), points(written), atol=0.1)


@pytest.mark.parametrize("size", [{"width": 360, "height": 640}, {"width": 1200, "height": 600}])
def test_a_slider_that_gets_the_focus_has_its_results_on_screen(page, size):
    page.set_viewport_size(size)
    page.locator("nav a").last.focus()
    for label in ("5%", "2%"):
        page.keyboard.press("Tab")
        assert page.locator(":focus").get_attribute("aria-valuetext") == label
        above, below = (page.locator(part).bounding_box() for part in (".sliders", ".readout"))
        assert 0 <= above["y"] <= below["y"] - above["height"]
        assert below["y"] + below["height"] <= size["height"]


def test_after_back_in_chromium_the_figures_are_those_of_the_handles(page, path, swept):
    slide(page, 0, 11)
    page.goto(path.with_name("other.html").as_uri())
    page.go_back()
    page.evaluate("new Promise(done => setTimeout(done, 50))")
    assert page.evaluate(STATE) == ["0", "11", sentence(row_at(swept, 0, 11))]


def test_after_back_in_firefox_the_figures_are_those_of_the_handles(firefox, path, swept):
    firefox.ask("Navigate", url=path.as_uri())
    firefox.press("#part-1-prevalence", "\ue012")
    firefox.press("#part-1-threshold", RIGHT)
    firefox.ask("Navigate", url=path.with_name("other.html").as_uri())
    firefox.ask("Back")
    assert firefox.evaluate(STATE) == ["1", "11", sentence(row_at(swept, 1, 11))]


def check_print(pdf, swept):
    pages, row = sheets(pdf), row_at(swept, 2, 100)
    assert len(pages) > 1
    assert all("Thisreportholdssyntheticdata" in page for page in pages)
    assert f"{round(10 * row['recalls_per_1000']):,}arerecalled" in "".join(pages)
    assert "Thresholdforrecall" not in "".join(pages)
    folded = swept.best_by_group["records"][0].as_py()
    assert f"{folded:,.0f}" in "".join(pages).partition("Bybirads")[2]


def test_chromium_prints_the_chosen_figures_and_calls_every_page_synthetic(page, swept):
    slide(page, 2, 100)
    check_print(page.pdf(), swept)


def test_firefox_prints_the_chosen_figures_and_calls_every_page_synthetic(firefox, path, swept):
    firefox.ask("Navigate", url=path.as_uri())
    firefox.press("#part-1-threshold", END)
    check_print(firefox.pdf(), swept)


def test_without_outcomes_the_control_scales_risks_and_no_column_is_of_dashes(records):
    result = oddsmill.sweep(records, thresholds=[0.02, 0.1], **GRID)
    page, recalled = oddsmill.report(result), result.sweep["recalls_per_1000"][2].as_py()
    assert page.headlines == [
        f"Of 1,000 of these records, {recalled:.0f} are recalled, if the risk score recalls at a "
        "risk of 2% or more, scaled to 0.8%."
    ]
    text = words_of(page)
    assert "Prevalence that the risks are scaled to" in text
    assert "more recalls than are shown" in text
    assert not re.search("in your clinic|Cancers found|\N{EN DASH}", text)


def test_radiologists_who_read_other_records_are_not_set_beside_the_model(records, evaluated):
    result = oddsmill.sweep(records[1:], outcome="cancer", scores="risk", thresholds=0.1)
    page = oddsmill.report([result, evaluated]).html
    assert ("their_found" in page, "radiologists are not shown" in page) == (False, True)


def test_radiologists_who_never_say_0_recall_at_4a_4b_and_4c():
    birads, cancer = ["1", "3", "4A", "4B", "4C", "5", "2", "2"], [0, 1, 0, 1, 1, 1, 0, 0]
    frame = pl.DataFrame({"birads": birads, "y": cancer, "risk": 0.5})
    swept = oddsmill.sweep(frame, outcome="y", scores="risk", thresholds=0.1)
    evaluated = oddsmill.evaluate(frame, outcome="y", birads="birads", bootstrap=0)
    shown = ThresholdSection(swept, "records", [evaluated]).control.first
    assert (shown["their_recalled"], shown["their_found"]) == ("500", "375")


def test_a_best_threshold_off_the_grid_joins_it(records):
    result = oddsmill.sweep(records, outcome="cancer", thresholds=[0.01, 0.1], rud=1 / 30, **GRID)
    assert (
        ThresholdSection(result, "records").control.packed["shared"]["threshold"] == "1%|3.226%|10%"
    )
