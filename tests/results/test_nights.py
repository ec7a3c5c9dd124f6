"""Holding, accepting and keeping nights. Expected risks come from the model's formula."""

import contextlib
import datetime
import itertools
import json
import math
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import oddsmill
from oddsmill import HeldError, InputError, OutputError, ResultWarning, UsageError
from oddsmill.cli.building import build_app
from oddsmill.results import nights, publishing
from oddsmill.scoring import batches
from tests import samples

USUAL, EDITED, ROWS = -5, -1, 400
BLANKS = pl.Series([None] * ROWS, dtype=pl.Int64)


def model(intercept=USUAL, name="ages"):
    terms = [{"column": "age", "slope": 0.02, "range": [0, 120], "missing": 50}]
    return oddsmill.Model(name=name, intercept=intercept, terms=terms)


def risk(number, intercept=USUAL):
    return 1 / (1 + math.exp(-intercept - 0.02 * (40 + number % 40)))


class Registry:
    """File n has the ids from 1,000 n. Each night brings one, so none is empty."""

    def __init__(self, root):
        self.store, self.out, self.files = root / "store", root / "out", 0
        self.store.mkdir()

    def add(self, age=None):
        ids = pl.int_range(1000 * self.files, 1000 * self.files + ROWS, eager=True)
        frame = pl.DataFrame({"id": ids, "age": 40 + ids % 40 if age is None else age})
        frame.with_columns(site=pl.lit("a")).write_parquet(self.store / f"{self.files}.parquet")
        self.files += 1

    def score(self, intercept=USUAL, **options):
        options = {"keep": "id", "threshold": 0.1, "workers": 1, **options}
        return oddsmill.score(self.store, model=model(intercept), out=self.out, **options)

    def night(self, intercept=USUAL, **options):
        self.add()
        return self.score(intercept, **options)

    def hold(self, **options):
        """A file without ages makes an alert."""
        self.add(age=BLANKS)
        with pytest.raises(HeldError, match="is held") as held:
            self.score(EDITED, hold=True, **options)
        return held.value.result

    def statuses(self):
        return oddsmill.history(self.out).runs["status"].to_pylist()

    def kept_rows(self):
        return [len(run.table()) for run in nights.kept_runs(self.out)]

    def published(self):
        files = (path for path in self.out.rglob("*") if ".oddsmill-" not in str(path))
        return {path: (path.stat().st_ino, path.read_bytes()) for path in files if path.is_file()}

    def is_tidy(self):
        """No file is left but those that `verify` knows, the manifests and the lock."""
        files = [path for path in self.out.parent.rglob("*") if path.is_file()]
        files = [p for p in files if self.store not in p.parents and p.name != publishing.LOCK]
        found = oddsmill.verify(self.out, workers=1)
        others = [path for path in files if not path.name.startswith(("_run.json", "run-"))]
        return bool(found) and len(others) == found.files


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path)


@pytest.fixture(params=["swap", "move"])
def way(request, monkeypatch):
    if request.param == "move":
        monkeypatch.setattr(publishing, "exchange", lambda first, second: False)


def command(*words):
    return CliRunner().invoke(build_app(words[0]), list(map(str, words)), catch_exceptions=False)


def flip(path):
    """Damage a file as a disk would, which keeps its size and time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_held_night_leaves_the_result_and_is_accepted_unscored(registry, way, monkeypatch):
    first = registry.night(hold=True)
    before = registry.published()
    held = registry.hold(history=3)
    assert registry.published() == before
    assert len(first.table) == ROWS
    assert held.table["risk"][3].as_py() == pytest.approx(risk(3, EDITED))
    assert oddsmill.read(registry.out, run=held.summary.run).equals(held.table)
    assert registry.statuses() == ["published", "held"]
    shutil.rmtree(registry.store)
    monkeypatch.setattr(batches, "score_batch", None)
    accepted = oddsmill.accept(registry.out)
    assert (accepted.summary.run, accepted.summary.held) == (held.summary.run, False)
    assert oddsmill.read(registry.out).equals(held.table)
    assert accepted.model == model(EDITED)
    assert registry.statuses() == ["published", "accepted"]
    assert registry.kept_rows() == [ROWS, 2 * ROWS]
    assert registry.is_tidy()
    with pytest.raises(OutputError, match=r"Nothing is held .* was accepted at"):
        oddsmill.accept(registry.out)


def test_a_retry_or_a_second_night_reuses_the_held_one_and_takes_its_place(registry):
    registry.night()
    first = registry.hold()
    with pytest.raises(HeldError) as retry:
        registry.score(EDITED, hold=True)
    assert retry.value.result.summary.alerts == first.summary.alerts
    assert retry.value.result.summary.work.scored_rows == 0
    second = registry.hold()
    assert second.summary.work.scored_rows == ROWS
    assert registry.is_tidy()
    with pytest.raises(OutputError, match=f"is {second.summary.run}, and not {first.summary.run}"):
        oddsmill.accept(registry.out, run=first.summary.run)
    assert len(oddsmill.accept(registry.out, run=second.summary.run).table) == 3 * ROWS
    assert registry.statuses() == ["published", "dropped", "dropped", "accepted"]
    assert registry.score(EDITED).summary.work.scored_rows == 0


def test_a_good_night_is_published_and_drops_the_held_one(registry, way):
    registry.night()
    registry.hold()
    (registry.store / "1.parquet").unlink()
    assert registry.night(hold=True).summary.work.scored_rows == ROWS
    assert registry.statuses() == ["published", "dropped", "published"]
    assert registry.is_tidy()
    with pytest.raises(OutputError, match="had no alert"):
        oddsmill.accept(registry.out)


def test_a_failed_night_leaves_the_held_one(registry):
    registry.night()
    held = registry.hold()
    registry.add(age=999)
    with pytest.raises(InputError):
        registry.score(hold=True)
    assert oddsmill.accept(registry.out).summary.run == held.summary.run


def test_a_held_first_night_has_no_result_until_it_is_accepted(registry):
    registry.add()
    shutil.copy(registry.store / "0.parquet", registry.store / "again.parquet")
    with pytest.raises(HeldError):
        registry.score(hold=True)
    with pytest.raises(OutputError, match="first night is held"):
        oddsmill.read(registry.out)
    with pytest.raises(OutputError, match="holds a result of 'score'"):
        oddsmill.simulate_registry(10, out=registry.out)
    assert registry.statuses() == ["held"]
    assert registry.is_tidy()
    assert len(oddsmill.accept(registry.out).table) == 2 * ROWS


@pytest.mark.parametrize("is_held", [True, False])
def test_an_accepted_change_is_the_baseline(registry, way, is_held):
    registry.night(history=2)
    registry.add(age=110)
    registry.add(age=110)
    (registry.store / "0.parquet").unlink()
    (registry.store / "2.parquet").unlink()
    if is_held:
        with pytest.raises(HeldError):
            registry.score(hold=True, history=2)
    else:
        assert registry.score(history=2).summary.alerts
    oddsmill.accept(registry.out)
    assert registry.kept_rows() == [ROWS, ROWS]
    registry.add(age=110)
    assert registry.score(hold=True, history=2).summary.alerts == []
    assert registry.is_tidy()


def test_a_damaged_held_night_is_not_accepted_and_is_scored_again(registry):
    registry.night()
    registry.hold()
    held = nights.held_run(registry.out)
    flip(held.folder / held.parts()[1]["file"])
    with pytest.raises(OutputError, match="its content has changed"):
        oddsmill.accept(registry.out)
    assert len(oddsmill.verify(registry.out).damaged) == 1
    with pytest.raises(HeldError) as again:
        registry.score(EDITED, hold=True)
    assert again.value.result.summary.work.scored_rows == ROWS
    assert oddsmill.accept(registry.out)


def test_the_last_nights_are_kept_and_share_their_parts(registry, way):
    runs = [registry.night(history=3).summary.run for _ in range(5)]
    assert registry.kept_rows() == [3 * ROWS, 4 * ROWS, 5 * ROWS]
    parts = [run.folder / p["file"] for run in nights.kept_runs(registry.out) for p in run.parts()]
    assert len({path.stat().st_ino for path in parts}) == 5
    listed = oddsmill.history(registry.out).runs.to_pydict()
    assert (listed["run"], listed["kept"]) == (runs, [False, False, True, True, True])
    assert listed["rows"] == [ROWS * n for n in range(1, 6)]
    assert len(oddsmill.read(registry.out, run=runs[2])) == 3 * ROWS
    with pytest.raises(UsageError, match="keeps no run"):
        oddsmill.read(registry.out, run=runs[1])
    assert registry.is_tidy()


def test_only_a_run_with_history_deletes_kept_nights(registry):
    for _ in range(3):
        registry.night(history=2)
    assert "none of its 2 nights was deleted" in registry.night().summary.notes[-1]
    registry.night()
    assert len(registry.kept_rows()) == 4
    registry.night(history=1)
    assert not registry.night().summary.notes
    assert registry.kept_rows() == [7 * ROWS]
    assert not (registry.out / "_history").exists()


def test_a_key_keeps_the_previous_night(registry):
    for _ in range(3):
        registry.night(key="id")
    assert registry.kept_rows() == [2 * ROWS, 3 * ROWS]
    assert "key_index" not in nights.kept_runs(registry.out)[0].manifest.tables
    registry.hold(key="id")
    oddsmill.accept(registry.out)
    assert registry.kept_rows() == [3 * ROWS, 4 * ROWS]
    shutil.copy(registry.store / "3.parquet", registry.store / "again.parquet")
    with pytest.raises(InputError, match="repeats"):
        registry.score(key="id")


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_no_glob_finds_a_kept_or_held_part(registry, format):
    registry.night(-4, history=3, format=format)
    registry.night(history=3, format=format)
    registry.hold(history=3, format=format)
    found = [path for path in registry.out.rglob("*") if path.suffix in (".arrow", ".parquet")]
    assert {path.parent.name for path in found} <= {"out", "_rejected", "_levels"}
    read = pl.read_ipc if format == "arrow" else pl.read_parquet
    assert read(registry.out / f"*.{format}")["id"].n_unique() == 2 * ROWS
    assert len(oddsmill.score(registry.out, risk="risk")) == 2 * ROWS
    assert registry.kept_rows() == [ROWS, 2 * ROWS]


def test_a_record_has_its_risk_and_model_for_each_night(registry):
    registry.night(history=9)
    registry.night(history=9)
    registry.night(-4, history=9)
    changed = pl.read_parquet(registry.store / "1.parquet")
    changed[2, "age"] = -1
    changed[7, "age"] = 999
    changed.write_parquet(registry.store / "1.parquet")
    registry.score(-4, history=9)
    found = oddsmill.history(registry.out, where="id=1007")
    record = found.record.to_pydict()
    assert record["state"] == ["absent", "scored", "scored", "set aside"]
    assert record["risk"] == samples.close([None, risk(1007), risk(1007, -4), None], 1e-12)
    assert record["reason"][3] == "out of range in 'age'"
    assert [oddsmill.Model.load(file).intercept for file in record["model_file"][1:]] == [
        -5,
        -4,
        -4,
    ]
    assert found.runs["changes"].to_pylist() == [[], [], ["model 'ages' changed in intercept"], []]
    for where, error, words in (
        ({"id": 777_777}, InputError, "has a record with that 'id'"),
        ({"id": "x"}, InputError, "has a record with that 'id'"),
        ({"mrn": 1}, UsageError, "among its columns"),
        ({"flagged": "false"}, InputError, "Add another"),
    ):
        with pytest.raises(error, match=words) as raised:
            oddsmill.history(registry.out, where=where)
        assert "777777" not in str(raised.value)


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Binary])
def test_text_keys_match_exactly(tmp_path, kind):
    records = pl.DataFrame(
        {"id": pl.Series(["7", "007", "a7", "A7"]).cast(kind), "age": [40, 41, 42, 43]}
    )
    models = [model(), model(-4, "other")]
    oddsmill.score(records, model=models, keep="id", out=tmp_path)
    for key, number in (("007", 1), ("A7", 3)):
        found = oddsmill.history(tmp_path, where={"id": key}).record["risk"].to_pylist()
        assert found == samples.close([risk(number), risk(number, -4)], 1e-12)


def test_a_superseded_row_is_not_the_record(registry):
    registry.add()
    later = pl.DataFrame({"id": [3] * 30 + [4], "age": [999] * 29 + [49, -1], "site": "a"})
    later.write_parquet(registry.store / "1.parquet")
    registry.score(key="id", latest_wins=True)
    found = oddsmill.history(registry.out, where="id=3").record["risk"].to_pylist()
    assert found == samples.close([risk(9)], 1e-12)
    reasons = oddsmill.history(registry.out, where="id=4").record["reason"].to_pylist()
    assert reasons == ["out of range in 'age'"]


def test_damage_to_a_kept_night_is_found_and_stops_nothing_else(registry):
    first = registry.night(-4, history=3).summary.run
    registry.night(history=3)
    flip(registry.out / (name := nights.kept_runs(registry.out)[0].parts()[0]["file"]))
    with pytest.raises(OutputError, match="backup"):
        oddsmill.read(registry.out, run=first)
    assert list(oddsmill.verify(registry.out).damaged) == [name]
    (registry.out / name).unlink()
    registry.night(history=3)
    assert oddsmill.verify(registry.out).damaged == {name: "it is missing"}
    assert "from a backup" in command("verify", registry.out).stderr
    with pytest.warns(ResultWarning, match="backup"):
        states = oddsmill.history(registry.out, where="id=3").record["state"].to_pylist()
    assert states == ["damaged", "scored", "scored"]
    registry.night(history=3)
    assert registry.is_tidy()


def test_scoring_a_damaged_part_again_repairs_the_nights_that_share_it(registry, way):
    for _ in range(2):
        registry.night(history=3)
    flip(min(registry.out.glob("*.arrow")))
    assert len(oddsmill.verify(registry.out).damaged) == 2
    assert registry.night(history=3).summary.work.scored_files == 2
    assert registry.is_tidy()


def test_kept_and_held_files_are_as_closed_as_the_records(registry):
    registry.night(history=3)
    (registry.store / "0.parquet").chmod(0o600)
    registry.hold(history=3)
    for step in (
        lambda: registry.out / ".oddsmill-held",
        lambda: oddsmill.accept(registry.out).out,
    ):
        files = [path for path in step().rglob("*") if path.is_file()]
        assert {path.stat().st_mode & 0o077 for path in files} == {0}


def test_a_result_holds_its_preparation_without_ids_and_a_token_for_each_input(tmp_path):
    records = pl.DataFrame({"Ref": [90001, 90002], "years": ["old", "50"], "site": "a"})
    records.write_parquet(tmp_path / "a.parquet")
    steps = {
        "rename": {"Ref": "ref"},
        "recode": {"years": {"old": "80"}},
        "derive": {"age": "CAST(years AS DOUBLE) + 1 -- for 90001"},
        "filter": "age > 18",
    }

    def score(**more):
        options = {"prepare": steps | more, "key": "ref", "out": tmp_path / "out"}
        oddsmill.score(tmp_path / "a.parquet", model=model(), **options)
        return nights.current_run(tmp_path / "out")

    run = score()
    again = oddsmill.score(records, model=run.models["ages"], prepare=run.preparation, keep="ref")
    assert again.equals(run.table())
    assert "90001" not in json.dumps(run.preparation)
    private = score(filter="ref <> 90002", recode=steps["recode"] | {"ref": {"90001": "90003"}})
    assert private.preparation["hidden"] == ["recode ref", "filter"]
    assert "9000" not in json.dumps(private.preparation)
    assert "preparation changed" in nights.read_log(tmp_path / "out")[-1]["changes"]
    assert private.summary.inputs[0].token == run.summary.inputs[0].token
    records.reverse().write_parquet(tmp_path / "a.parquet")
    assert score().summary.inputs[0].token != run.summary.inputs[0].token


def test_the_copy_of_a_join_leads_back_to_a_file_and_has_no_query(tmp_path):
    records = pl.DataFrame({"patient_id": [90001, 90002], "name": ["Ann", "Bea"]})
    records.select("patient_id", months=600).write_parquet(tmp_path / "ages.parquet")
    with contextlib.closing(sqlite3.connect(tmp_path / "ages.db")) as database:
        database.executescript("CREATE TABLE t AS SELECT 90001 AS patient_id, 600 AS months")

    def copy(filter=None, **join):
        steps = {"join": [{"on": "patient_id", **join}], "derive": {"age": "months / 12"}}
        oddsmill.score(records, model=model(), prepare=steps, filter=filter, out=tmp_path / "out")
        return nights.current_run(tmp_path / "out").preparation

    again = oddsmill.score(records, model=model(), prepare=copy(records=tmp_path / "ages.parquet"))
    assert again["risk"].to_pylist() == samples.close([risk(10)] * 2, 1e-12)
    query = "SELECT * FROM t /* 90001 */"
    private = copy("name = 'Ann'", records=f"sqlite:///{tmp_path}/ages.db", query=query)
    assert (private["filter"], private["hidden"]) == ("name = ?", ["filter", "join on patient_id"])
    assert "90001" not in json.dumps(private)


def test_a_result_of_the_first_release_becomes_a_kept_night(tmp_path):
    release = Path(__file__).parents[1] / "releases" / "0.1.0"
    out = shutil.copytree(release / "scores", tmp_path / "scores")
    before = oddsmill.read(out)
    assert oddsmill.history(out).runs["status"].to_pylist() == ["published"] * 2
    options = {"model": release / "fit/first.json", "keep": "record_id", "history": 2}
    oddsmill.score(release / "findings", out=out, **options)
    assert nights.kept_runs(out)[0].table().equals(before)
    assert oddsmill.verify(out)
    record = oddsmill.history(out, where={"record_id": before["record_id"][0].as_py()}).record
    assert record["model"].to_pylist() == ["first", "second", "first"]
    assert record["risk"][0] == record["risk"][2] == before["risk_first"][0]


def test_the_commands(registry, tmp_path):
    registry.night()
    registry.add(age=BLANKS)
    model(EDITED).save(tmp_path / "model.json")
    job = ["score", registry.store, "--model", tmp_path / "model.json", "--out", registry.out]
    held = command(*job, "--keep", "id", "--hold", "--history", 5, "--quiet")
    run = nights.held_run(registry.out).run
    assert (held.exit_code, held.stdout) == (4, "")
    assert f"oddsmill accept {registry.out} --run {run}" in held.stderr
    assert command("accept", registry.out, "--run", run).exit_code == 0
    listed = command("history", registry.out).stdout
    assert "files: 1 new; model 'ages' changed in intercept; threshold from 0.1 to none" in listed
    assert f"{risk(3, EDITED):.6g}" in command("history", registry.out, "--where", "id=3").stdout
    printed = json.loads(command("history", registry.out, "--where", "id=3", "--json").stdout)
    assert [row["status"] for row in printed["record"]] == ["published", "accepted"]


def test_a_reader_never_takes_a_pruned_night_for_damage(registry, way):
    registry.night(history=2)
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [registry.night(history=2) for _ in range(5)])
        while not writing.done():
            record = oddsmill.history(registry.out, where="id=3", workers=1).record
            assert set(record["state"].to_pylist()) == {"scored"}
            assert oddsmill.verify(registry.out, workers=1)
    assert len(writing.result()) == 5


def test_nights_are_kept_and_held_without_hard_links(registry, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    registry.night(history=3)
    registry.night(history=3)
    registry.hold(history=3)
    oddsmill.accept(registry.out)
    assert registry.kept_rows() == [ROWS, 2 * ROWS, 3 * ROWS]
    assert registry.is_tidy()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("step", ["prune", "hold", "accept"])
def test_death_at_any_step_leaves_whole_nights(registry, tmp_path, monkeypatch, way, step):
    """After the chosen change on disk there is no other, as after kill -9."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    registry.night(-4, history=2)
    registry.night(history=2)
    registry.hold(history=2)
    registry.add(age=BLANKS)
    saved, steps_left = shutil.copytree(registry.out, tmp_path / "store" / ".saved"), math.inf

    def hold():
        with pytest.raises(HeldError):
            registry.score(EDITED, hold=True, history=2)

    act = {
        "prune": lambda: registry.score(EDITED, history=2),
        "hold": hold,
        "accept": lambda: oddsmill.accept(registry.out, workers=1),
    }[step]

    def state():
        held = nights.held_run(registry.out)
        return *(rows // ROWS for rows in registry.kept_rows()), held and len(held.table()) // ROWS

    def mortal(function):
        def call(*arguments, **keywords):
            nonlocal steps_left
            steps_left -= 1
            if steps_left < 0:
                raise Killed
            return function(*arguments, **keywords)

        return call

    for name in ("rename", "unlink"):
        monkeypatch.setattr(os, name, mortal(getattr(os, name)))
    monkeypatch.setattr(publishing, "exchange", mortal(publishing.exchange))
    seen = set()
    for steps in itertools.count(0, 2):
        steps_left = steps
        try:
            act()
            break
        except Killed:
            steps_left = math.inf
        seen.add(state())
        with publishing.publication(registry.out, "score"):
            pass
        assert state() in seen
        assert registry.is_tidy()
        shutil.rmtree(registry.out)
        shutil.copytree(saved, registry.out)
    steps_left = math.inf
    after = {"prune": (2, 4, None), "hold": (1, 2, 4), "accept": (2, 3, None)}[step]
    assert seen == {(1, 2, 3), after}


@pytest.fixture
def a_day_apart(monkeypatch):
    monkeypatch.setattr("oddsmill.scoring.watch.RETRY", datetime.timedelta(0))


@pytest.mark.usefixtures("a_day_apart")
def test_a_run_that_changes_nothing_does_not_displace_the_previous_one(registry, way):
    options = {"key": "id", "threshold": risk(39) - 1e-9, "history": 2}

    def new_ids():
        return sorted(oddsmill.worklist(registry.out, new=True).worklist["id"].to_pylist())

    registry.night(**options)
    registry.score(**options)
    assert (registry.kept_rows(), new_ids()) == ([ROWS], list(range(39, ROWS, 40)))
    registry.night(**options)
    expected = [ROWS, 2 * ROWS], list(range(1039, 1000 + ROWS, 40))
    for more in ({"format": "parquet"}, {"full": True}, {}):
        os.utime(registry.store / "0.parquet")
        registry.score(**options, **more)
        assert (registry.kept_rows(), new_ids()) == expected
    with pytest.raises(HeldError, match="is held"):
        registry.score(**options, hold=True)
    oddsmill.accept(registry.out)
    assert (registry.kept_rows(), new_ids()) == expected
    assert registry.is_tidy()
    # Two records change places, which no count or mean shows.
    frame = pl.read_parquet(file := registry.store / "0.parquet")
    frame.with_columns(pl.col("id").replace({38: 39, 39: 38})).write_parquet(file)
    registry.score(**options)
    assert (registry.kept_rows(), new_ids()) == ([2 * ROWS] * 2, [38])


@pytest.mark.parametrize(("age", "status", "words"), [(50, 0, ""), (500, 3, "1 of 4 rows got no")])
def test_superseded_rows_are_no_cause_for_a_warning(registry, tmp_path, age, status, words):
    frame = pl.DataFrame({"id": [1, 1, 2, 3], "age": [50, 50, 50, age]})
    frame.write_parquet(registry.store / "a.parquet")
    model().save(tmp_path / "model.json")
    given = "--model", tmp_path / "model.json", "--key", "id", "--latest-wins", "--max-rejected", 1
    ran = command("score", registry.store, *given, "--out", registry.out, "--quiet")
    assert (ran.exit_code, bool(ran.output), words in ran.output) == (status, bool(words), True)
    assert "1 superseded" not in ran.output
    in_memory = oddsmill.score(frame.head(3), model=model(), key="id", latest_wins=True)
    assert in_memory["risk"].null_count == 1


def test_equal_parts_of_a_held_or_kept_night_are_all_read(tmp_path):
    (store := tmp_path / "store").mkdir()
    options = {"keep": "id", "history": 3, "out": (out := tmp_path / "out")}
    for name in ("a", "b"):
        samples.records(100).write_parquet(store / f"{name}.parquet")
    with pytest.raises(oddsmill.HeldError) as held:
        samples.run(store, hold=True, **options)
    run, ids = held.value.result.summary.run, [*range(100)] * 2
    assert held.value.result.table["id"].to_pylist() == ids
    oddsmill.accept(out)
    (store / "b.parquet").unlink()
    samples.run(store, **options)
    assert oddsmill.read(out, run=run)["id"].to_pylist() == ids
