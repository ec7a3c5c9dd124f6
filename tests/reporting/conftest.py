import html
import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import oddsmill
from tests import samples
from tests.reporting import browsers

HOSTILE = "<script>alert(1)</script> $a_{b$ & \\"


def installed(name):
    return shutil.which(name) or pytest.skip(
        f"{name} is not installed: the page is not tried in it"
    )


@pytest.fixture(scope="module")
def chromium():
    path = installed("chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=browsers.CHROMIUM_OFFLINE)


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browsers.open_firefox(installed("firefox-esr"), tmp_path_factory.mktemp("home")) as opened:
        yield opened


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    done = samples.command("demo", cwd=root)
    assert (done.returncode, done.stderr) == (0, "")
    return root / "oddsmill-demo", done.stdout


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A result of each verb, with markup in its levels, sites, scores and models."""
    root = tmp_path_factory.mktemp("hostile")
    drawn = oddsmill.simulate_registry(20_000, prevalence=0.05, sites=2)
    frame = pl.DataFrame(drawn.records).with_columns(
        pl.col("site", "mass_shape").replace({"001": HOSTILE, "irregular": HOSTILE}),
        patient_id="SECRET" + pl.col("patient_id").cast(pl.String),
        cancer_in_window=pl.col("cancer").any().over("patient_id", "exam_date"),
    )
    labels = {"outcome": "cancer"}
    fitted = oddsmill.fit(
        frame,
        predictors=["mass_shape", "age"],
        not_present="mass_shape",
        out=root / "fit",
        **labels,
    )
    model = fitted.model.model_copy(update={"name": "_" + HOSTILE})
    with pytest.warns(oddsmill.ResultWarning, match="same records"):
        oddsmill.evaluate(
            frame,
            model=model,
            birads="birads",
            binormal=True,
            bootstrap=0,
            out=root / "evaluate",
            **labels,
        )
    oddsmill.sweep(
        frame,
        model=model,
        thresholds="0:1:21",
        prevalences=[0.01, 0.05],
        out=root / "sweep",
        **labels,
    )
    oddsmill.audit(frame, by="site", out=root / "audit")
    store = root / "store" / "patient_id=SECRET1"
    store.mkdir(parents=True)
    for name, records in (("a", frame), ("b", frame.with_columns(mass_shape=None))):
        records.write_parquet(store / f"{name}.parquet")
        oddsmill.score(store, model=model, threshold=0.1, out=root / "score")
    grid = {
        "classifiers": {HOSTILE: {"a": 1}},
        "true_prevalences": [0.1, 0.2],
        "records": 99,
        "assumed_prevalences": 0.1,
    }
    grid["pairs"] = [{"first": HOSTILE, "second": HOSTILE, "correlation": 0.5}]
    oddsmill.simulate_sweep(grid, quiet=True, out=root / "grid")
    folders = [root / name for name in ("fit", "evaluate", "sweep", "audit", "score", "grid")]
    return oddsmill.report(folders, out=root / "report.html", title=HOSTILE), root


def words_of(report):
    """Return the page's text, without its style and script."""
    body = re.sub("<(style|script).*?</\\1>|<[^>]+>", " ", report.html, flags=re.DOTALL)
    return " ".join(html.unescape(body).split())
