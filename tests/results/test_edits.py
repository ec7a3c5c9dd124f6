import itertools
import os
import re
import xml.etree.ElementTree

import matplotlib.image
import polars as pl
import pytest

import oddsmill
from oddsmill import OutputError
from oddsmill.results import publishing
from tests import samples

RECORDS = samples.records(600).with_columns(cancer=pl.col("id") % 7 == 0)
MINE = '{"format": 1, "name": "mine", "intercept": -3, "terms": []}'


def fit(out, records=RECORDS):
    return oddsmill.fit(records, outcome="cancer", predictors="size", out=out)


@pytest.fixture(params=["swap", "move"])
def way(request, monkeypatch):
    if request.param == "move":
        monkeypatch.setattr(publishing, "exchange", lambda first, second: False)


@pytest.mark.parametrize("linked", [False, True])
def test_an_edited_model_stops_a_refit_before_any_work(tmp_path, monkeypatch, way, linked):
    out, model = tmp_path / "fit", tmp_path / "fit/model.json"
    published = fit(out).model
    if linked:  # as the first release left it
        model.unlink()
        os.link(next(out.glob("_tables/*.json")), model)
    model.write_text(MINE)
    with monkeypatch.context() as patch:
        patch.delattr("oddsmill.results.staging.Staging.stage_named")
        with pytest.raises(OutputError, match=r"fit/model\.json was edited.*Move or delete"):
            fit(out)
    assert linked or oddsmill.read(out).model == published
    model.rename(out / "mine.json")
    fit(out)
    assert (out / "mine.json").read_text() == MINE
    assert oddsmill.verify(out)


@pytest.mark.parametrize("step", ["stage_named", "_swap"])
def test_a_model_that_is_saved_during_the_refit_survives(tmp_path, monkeypatch, way, step):
    out, original = tmp_path / "fit", getattr(publishing.Publication, step)
    run = fit(out).summary["run"]

    def save_first(*arguments):
        (out / "model.json").write_text(MINE)
        return original(*arguments)

    monkeypatch.setattr(publishing.Publication, step, save_first)
    with pytest.raises(OutputError, match=r"fit/model\.json was edited"):
        fit(out)
    assert (out / "model.json").read_text() == MINE
    assert (oddsmill.read(out).summary["run"], list(tmp_path.iterdir())) == (run, [out])


@pytest.mark.parametrize("name", ["model.json", "_registry.csv"])
def test_edits_to_a_simulated_registry_survive(tmp_path, name):
    oddsmill.simulate_registry(99, out=tmp_path)
    (tmp_path / name).write_text(MINE)
    with pytest.raises(OutputError, match=f"{name} was edited"):
        oddsmill.simulate_registry(99, out=tmp_path)
    assert (tmp_path / name).read_text() == MINE


def test_a_damaged_table_is_no_edit(tmp_path):
    fit(tmp_path)
    (tmp_path / "coefficients.arrow").write_bytes(b"damaged")
    fit(tmp_path)
    assert oddsmill.verify(tmp_path)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("edits", [False, True])
def test_what_a_killed_run_moved_in_is_told_from_an_edit(tmp_path, monkeypatch, edits):
    monkeypatch.setattr(publishing, "exchange", lambda first, second: False)
    rename, out = os.rename, tmp_path / "out"

    def die_at_the_manifest(source, target):
        if target == out / "_run.json":
            patch.setattr(publishing.Publication, "tidy", lambda self: None)
            raise Killed
        rename(source, target)

    oddsmill.simulate_registry(999, out=out)
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", die_at_the_manifest)
        with pytest.raises(Killed):
            oddsmill.simulate_registry(999, seed=1, out=out)
    if edits:
        (out / "model.json").write_text(MINE)
        with pytest.raises(OutputError, match="was edited"):
            oddsmill.simulate_registry(999, out=out)
        assert (out / "model.json").read_text() == MINE
    else:
        oddsmill.simulate_registry(999, out=out)
        assert oddsmill.verify(out)


def test_the_demo_stops_before_its_first_step(tmp_path):
    fit(tmp_path / "a/fit")
    (tmp_path / "b").mkdir()
    for root, name in (("a", "fit/model.json"), ("b", "report.html")):
        (tmp_path / root / name).write_text(MINE)
        with pytest.raises(OutputError, match=name):
            oddsmill.demo(out=tmp_path / root)
        assert not (tmp_path / root / "findings").exists()


@pytest.mark.parametrize("name", ["a.html", "a.HTM", "a.png", "a.svg", "a.pdf"])
def test_a_drawing_replaces_only_an_untouched_drawing(tmp_path, name):
    path, numbers = tmp_path / name, itertools.count()

    def draw():
        if "htm" in name.lower():
            oddsmill.report(fit(None), out=path, title=f"Draft {next(numbers)}")
        else:
            where = {"id": next(numbers)}
            oddsmill.explain(RECORDS, model=samples.model(), where=where, figure=path)
        return path.read_bytes()

    path.touch()
    first, second = draw(), draw()
    assert first != second
    if reader := {"a.png": matplotlib.image.imread, "a.svg": xml.etree.ElementTree.parse}.get(name):
        reader(path)
    for theirs in (b"<html>Our clinic</html>", second[:99] + b"!" + second[99:], second + b"PS"):
        path.write_bytes(theirs)
        with pytest.raises(OutputError, match=f"{name} exists"):
            draw()
        assert path.read_bytes() == theirs
    assert list(tmp_path.iterdir()) == [path]


def test_a_page_with_no_seal_is_replaced_but_kept(tmp_path):
    page = re.sub("<!-- oddsmill .* -->\n", "", oddsmill.report(fit(None)).html)
    page = re.sub("Drawn by oddsmill [^,]+", "Drawn by oddsmill 0.1.0", page)
    (tmp_path / "a.html").write_text(page, encoding="utf-8")
    for _ in range(2):
        oddsmill.report(fit(None), out=tmp_path / "a.html")
    assert [path.read_text(encoding="utf-8") for path in tmp_path.glob("*.bak")] == [page]
