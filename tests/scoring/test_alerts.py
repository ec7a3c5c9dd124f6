"""Nights as cron runs them, on synthetic records."""

import datetime
import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.cli import app
from oddsmill.scoring import ledger, watch
from scripts import measure_alerts, measure_upkeep
from tests import samples

ROWS = 3000
TERMS = [*samples.MODEL["terms"][:3], {"column": "age", "slope": 0.02}]
MODEL = samples.MODEL | {"intercept": -7.0, "terms": TERMS}
MONTHS = pl.col("age") * 12


def drop(number, *changes, rows=ROWS):
    frame = samples.records(rows, seed=number)
    return frame.with_columns(*changes, id=pl.col("id") + 10**6 * number, day=number)


class Nights:
    def __init__(self, capsys):
        self._capsys = capsys
        Path("records").mkdir()
        self.use(MODEL)

    def use(self, model):
        Path("model.json").write_text(json.dumps(model))

    def send(self, number, *changes, rows=ROWS):
        drop(number, *changes, rows=rows).write_parquet(f"records/{number:02}.parquet")

    def run(self, *more, threshold=0.05):
        """Return the kinds of the alerts, once those printed are seen to be those listed."""
        words = f"score records --model model.json --keep id --out scores --threshold {threshold}"
        self.status = app([*words.split(), "--quiet", "--json", *more], standalone_mode=False)
        printed, self.errors = self._capsys.readouterr()
        self.summary = json.loads(printed)
        self.messages = [alert["message"] for alert in self.summary["alerts"]]
        lines = [line.split(": ", 1) for line in self.errors.splitlines()]
        assert [words for kind, words in lines if kind in ("Alert", "Drift")] == self.messages
        return [alert["kind"] for alert in self.summary["alerts"]]

    def take(self, number, *changes, options=()):
        self.send(number, *changes)
        return self.run(*options)

    def accept(self):
        assert app(["accept", "scores", "--quiet"], standalone_mode=False) in (0, None)
        self._capsys.readouterr()


@pytest.fixture
def empty(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Nights(capsys)


@pytest.fixture
def nights(empty):
    for number in range(6):
        empty.send(number)
        # Files that are written within one tick of the clock would be equally old.
        os.utime(f"records/{number:02}.parquet", (10**9 + number,) * 2)
    assert (empty.run(), empty.errors) == ([], "")
    return empty


def flags():
    return pl.DataFrame(oddsmill.read("scores"))["flagged"].sum()


def test_an_edited_model_says_how_the_flags_moved_and_a_retry_says_it_again(nights):
    before = flags()
    nights.use(MODEL | {"intercept": -5.0})
    assert nights.take(6) == ["model"]
    told = nights.messages
    assert f"from {before:,} in 18,000 records to {flags():,} in 21,000" in told[0]
    assert (nights.run(), nights.messages, nights.status) == (["model"], told, 0)
    assert nights.take(7) == []
    assert nights.run(threshold=0.5) == ["options"]
    assert "'threshold' has changed" in nights.messages[0]


@pytest.mark.parametrize("name", ["again.parquet", "batch=2/05.parquet", "again.csv"])
def test_a_file_that_is_sent_twice_is_named(nights, name):
    path = Path("records", name)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".csv":
        for file in Path("records").iterdir():
            pl.read_parquet(file).write_csv(file.with_suffix(".csv"))
            file.unlink()
        shutil.rmtree("scores")
        nights.run()
        drop(5).write_csv(path, quote_style="always")
    else:
        shutil.copy("records/05.parquet", path)
    assert nights.run() == nights.run() == ["repeated"]
    assert f"3,000 records came again, and got a second score: {path} repeats" in nights.messages[0]
    path.unlink()
    assert nights.run() == []


def test_a_copy_is_seen_among_files_that_share_parts(empty):
    for number in range(8):
        empty.send(number, rows=300)
    assert (empty.run("--workers", "4"), len(list(Path("scores").glob("*.arrow")))) == ([], 4)
    drop(3, rows=300).write_parquet("records/again.parquet", compression="gzip")
    assert empty.run() == ["repeated"]


def test_files_with_equal_risks_and_other_ids_are_not_repeats(empty):
    drop(0).with_columns(pl.col("id") + ROWS).write_parquet("records/others.parquet")
    assert empty.take(0) == []
    Path("records/others.parquet").unlink()
    assert empty.run() == ["gone"]


@pytest.mark.parametrize(
    ("gone", "arrives"), [((0, 1, 2, 3), False), ((0, 1, 2, 3), True), ((2,), True)]
)
def test_files_that_vanish_are_named_once(nights, gone, arrives):
    for number in gone:
        Path(f"records/{number:02}.parquet").unlink()
    assert (nights.take(6) if arrives else nights.run()) == ["gone"]
    assert nights.messages[0].startswith(f"{len(gone)} of 6 files")
    assert f"{ROWS * len(gone):,} of the 18,000 records" in nights.messages[0]
    assert "02.parquet" in nights.messages[0]
    assert (nights.run(), nights.take(7)) == (["gone"], [])


@pytest.mark.parametrize(("gone", "kinds"), [(0, []), (2, ["gone"])])
def test_of_files_with_one_time_only_the_first_by_name_is_the_oldest(empty, gone, kinds):
    for number in range(6):
        empty.send(number)
        os.utime(f"records/{number:02}.parquet", (10**9, 10**9))
    assert empty.run() == []
    Path(f"records/{gone:02}.parquet").unlink()
    assert empty.take(6) == kinds


def test_a_rolling_window_is_quiet_until_its_records_change(nights):
    for number, rows in enumerate([3000, 400, 6000, 3000, 200, 3000, 3000, 500], 6):
        Path(f"records/{number - 6:02}.parquet").unlink()
        nights.send(number, rows=rows)
        assert (nights.run(), nights.errors) == ([], "")
    Path("records/08.parquet").unlink()
    assert nights.take(14, MONTHS) == ["number"]


def test_a_clearing_is_reported_the_first_time_and_when_it_takes_more(empty):
    found = []
    for number in range(16):
        for path in sorted(Path("records").iterdir())[: {7: -4, 11: -4, 15: -2}.get(number, 0)]:
            path.unlink()
        empty.send(number, rows=300)
        found += [(number, kind) for kind in empty.run()]
    assert found == [(7, "gone"), (15, "gone")]


def test_a_folder_that_holds_only_tonights_drop_is_quiet_whatever_its_size(empty):
    for number, rows in enumerate([ROWS, ROWS, 50, ROWS]):
        Path(f"records/{number - 1:02}.parquet").unlink(missing_ok=True)
        empty.send(number, rows=rows)
        assert empty.run() == []


def test_files_that_share_parts_and_are_compacted_raise_only_their_own_alerts(empty):
    for number, part in enumerate(drop(0, rows=6000).iter_slices(40)):
        part.write_parquet(f"records/a{number:03}.parquet")
    assert empty.run() == []
    shutil.copy("records/a077.parquet", "records/b.parquet")
    assert empty.run() == ["repeated"]
    for name in ("b", "a000"):
        Path(f"records/{name}.parquet").unlink()
    assert empty.take(1) == []
    small = sorted(Path("records").glob("a1*"))
    pl.read_parquet(small).write_parquet("records/merged.parquet")
    for path in small:
        path.unlink()
    assert empty.take(2) == []


def test_a_site_that_is_missing_is_named_but_not_for_ever(nights):
    merged = pl.col("site").replace("north", "7")
    found = [nights.take(number, merged) for number in range(6, 9)]
    assert nights.summary["alerts"][0]["site"] == "north"
    assert "Nothing has come from site 'north'" in nights.messages[0]
    assert [*found, nights.take(9, merged), nights.take(10)] == [["missing"]] * 3 + [[], []]


def test_a_night_on_which_nothing_arrives_is_an_alert_unless_it_was_asked_to_redo(
    nights, monkeypatch
):
    assert nights.run() == []
    monkeypatch.setattr(watch, "RETRY", datetime.timedelta(0))
    assert nights.run() == ["nothing"]
    Path("records/03.parquet").rename("records/moved.parquet")
    assert (nights.run(), nights.run("--full"), nights.take(6)) == (["nothing"], [], [])


def test_a_run_on_the_next_day_is_more_than_a_retry(nights, monkeypatch):
    nights.take(6, MONTHS)
    monkeypatch.setattr(watch, "RETRY", datetime.timedelta(0))
    assert nights.run() == ["nothing", "number"]


def test_age_in_months_is_one_alert_and_never_the_baseline(nights):
    assert nights.take(6, MONTHS) == ["number"]
    [alert], drift = nights.summary["alerts"], nights.summary["drift"]
    assert (alert["column"], alert["site"]) == ("age", None)
    assert {change["kind"] for change in drift} == {"number", "risk", "flagged"}
    assert (nights.run(), nights.summary["drift"]) == (["number"], drift)
    assert (nights.take(7), nights.take(8, MONTHS)) == ([], ["number"])
    assert nights.take(8) == []  # corrected in place
    Path("records/06.parquet").unlink()
    assert nights.run() == []


@pytest.mark.parametrize(
    "age",
    [pl.col("age") + 8, 60 + (pl.col("age") - 60) * 2, pl.col("age") * (pl.col("id") % 10 > 0)],
    ids=["shifted", "same mean", "zeros"],
)
def test_numbers_are_compared_by_their_distribution_at_each_site(nights, age):
    changed = pl.when(pl.col("site") == "007").then(age).otherwise("age").alias("age")
    assert nights.take(6, changed) == ["number"]
    assert nights.messages[0].startswith("At site '007', the numbers in 'age'")


@pytest.mark.parametrize(
    ("mean", "deviation", "digits", "medians"),
    [
        (37, 0.4, 1, "about 37 to about 37.38"),
        (139, 2, 0, "about 139 to about 141"),
        (7.24, 0.04, 2, "about 7.238 to about 7.277"),
        (1960, 1, 0, "about 1,960 to about 1,961"),
        (-75, 1, 0, "about -75.06 to about -74.06"),
        (64, 0.1, 9, ""),
        (2e-5, 4e-6, 9, ""),
    ],
    ids=["temperature", "sodium", "pH", "year", "negative", "on an edge", "tiny"],
)
def test_a_narrow_column_cannot_move_by_a_deviation_unseen(empty, mean, deviation, digits, medians):
    def take(number, shift):
        values = np.random.default_rng(number).normal(mean + shift * deviation, deviation, ROWS)
        values[::100], values[1::100] = 0, 999
        return empty.take(number, pl.Series("age", values.round(digits)))

    empty.use(MODEL | {"terms": [{"column": "age", "slope": 1e-5}]})
    assert [take(0, 0), take(1, 0), take(2, 1)] == [[], [], ["number"]]
    assert "'age' have risen" in empty.messages[0]
    assert medians in empty.messages[0]
    assert take(3, 0) == []


def test_a_new_site_may_have_other_patients_but_not_other_units(nights):
    assert nights.take(6, pl.col("age") + 8, pl.col("site").replace("7", "8"))[:2] == [
        "missing",
        "site",
    ]
    assert "At site '8', the numbers" not in json.dumps(nights.summary["drift"])
    at_new = pl.col("id") % 4 == 0
    site = pl.when(at_new).then(pl.lit("9")).otherwise("site").alias("site")
    assert nights.take(7, site, pl.when(at_new).then(MONTHS).otherwise("age")) == ["site", "number"]


@pytest.mark.parametrize("replaces", [False, True])
def test_drift_is_found_on_the_night_that_the_model_changes(nights, replaces):
    bands = {"column": "age", "cuts": [50], "effects": [0, 1]}
    nights.use(MODEL | {"terms": [*TERMS[:1], bands], "name": "other"})
    for path in Path("records").iterdir() if replaces else ():
        path.unlink()
    nights.send(0 if replaces else 6, MONTHS, pl.col("margins").replace("spiculated", None))
    assert nights.run() == ["model", *["gone"] * replaces, "number", "vanished"]
    assert nights.take(7) == []


def test_a_change_that_lasts_becomes_normal_and_another_is_still_found(nights):
    found = [nights.take(number, MONTHS) for number in range(6, 14)]
    assert found == [["number"]] * 7 + [[]]
    assert "The change in 'age' has lasted" in nights.errors
    assert (nights.take(14, MONTHS), nights.errors) == ([], "")
    assert nights.take(15, MONTHS * 30) == ["number"]


def test_a_vanished_level_is_announced_on_three_nights(nights):
    change = pl.col("margins").replace("spiculated", None)
    assert [nights.take(n, change) for n in range(6, 11)] == [["vanished"]] * 3 + [[], []]


@pytest.mark.parametrize(("then", "found"), [(MONTHS, []), ("age", []), (MONTHS * 30, ["number"])])
def test_an_accepted_change_may_stay_or_go_but_excuses_no_other(nights, then, found):
    assert (nights.take(6, MONTHS, options=["--hold"]), nights.status) == (["number"], 4)
    assert (nights.run("--hold"), nights.status) == (["number"], 4)
    nights.accept()
    assert [nights.take(number, then, options=["--hold"]) for number in (7, 8)] == [found] * 2


@pytest.mark.parametrize("window", ["day = {}", "day BETWEEN {0} - 2 AND {0}"])
@pytest.mark.parametrize("is_one_file", [False, True])
def test_a_filter_that_moves_each_night_is_quiet_until_the_records_change(
    empty, window, is_one_file
):
    drops = [drop(number, MONTHS if number == 5 else "age") for number in range(6)]
    for number, frame in enumerate([pl.concat(drops)] if is_one_file else drops):
        frame.write_parquet(f"records/{number}.parquet")
    found = [empty.run("--filter", window.format(day)) for day in range(2, 6)]
    assert found == [[], [], [], ["number"]]


def test_a_preparation_that_changes_the_old_records_is_drift(nights):
    assert nights.run("--derive", "age=age * 12") == ["number"]


@pytest.mark.parametrize("kept", [0, 2, 99], ids=["tonight's", "rolling", "growing"])
def test_frames_are_compared_too(tmp_path, kept):
    drops = [drop(n, MONTHS if n == 4 else "age", rows=ROWS + 40 * n) for n in range(6)]

    def night(number):
        frame = pl.concat(drops[max(number - kept, 0) : number + 1])
        run = samples.run(frame, model=samples.model(**MODEL), threshold=0.05, out=tmp_path / "out")
        return [alert.kind for alert in run.summary.alerts]

    found = [night(number) for number in (0, 1, 2, 3, 3, 4, 4, 5)]
    # The bad records are still inside the rolling frame, and cannot be told from the new ones.
    assert found == [[], [], [], [], [], ["number"], ["number"], ["number"] * (kept == 2)]


def test_a_site_that_is_missing_from_a_file_which_is_overwritten_is_named(empty):
    found = []
    for number, absent in enumerate(["", "7", "7", ""]):
        drop(number).filter(pl.col("site") != absent).write_parquet("records/today.parquet")
        found.append(empty.run())
    assert found == [[], ["missing"], ["missing"], []]


@pytest.mark.parametrize("is_appended", [False, True])
def test_max_rejected_applies_to_the_new_rows_alone(nights, is_appended):
    bad = drop(6, pl.lit(None, pl.Float64).alias("size"), rows=300)
    pl.concat([drop(5)] * is_appended + [bad]).write_parquet(f"records/0{6 - is_appended}.parquet")
    with pytest.raises(
        oddsmill.InputError, match="300 of 300 new rows cannot be scored, more than"
    ):
        nights.run()
    assert oddsmill.read("scores").num_rows == 18_000
    assert (nights.run("--max-rejected", "1"), nights.status) == (["blank"], 3)
    assert (nights.take(7), nights.status) == ([], 3)


@pytest.mark.parametrize(("every", "is_refused"), [(8, True), (12, False)])
def test_max_rejected_leaves_out_the_files_that_share_a_part_with_a_rewritten_one(
    empty, every, is_refused
):
    for number in range(16):
        empty.send(number, pl.when(pl.col("id") % 20 > 0).then("size") if number != 1 else "size")
    empty.run("--max-rejected", "0.1", "--workers", "4")
    assert len(list(Path("scores").glob("*.arrow"))) == 4
    empty.send(1, pl.when(pl.col("id") % every > 0).then("size"))
    if is_refused:
        with pytest.raises(oddsmill.InputError, match="375 of 3,000 new rows cannot be scored"):
            empty.run("--max-rejected", "0.1")
    else:
        empty.run("--max-rejected", "0.1")
        assert empty.summary["work"]["scored_files"] == 4


@pytest.fixture
def sharing(empty, monkeypatch):
    monkeypatch.setattr("oddsmill.scoring.ledger.SHARED_ROWS", 10_000)
    monkeypatch.setattr("oddsmill.sources.partitions.FEWEST_ROWS", 1000)
    return empty


@pytest.mark.parametrize("is_chained", [False, True])
@pytest.mark.parametrize("change", ["shortened", "extended"])
def test_a_change_is_seen_in_files_of_several_row_groups_that_share_parts(
    sharing, monkeypatch, change, is_chained
):
    """An earlier release chained its parts: each began in the file in which the last one ended."""
    for number in range(16):
        drop(number).write_parquet(f"records/{number:02}.parquet", row_group_size=700)
    with monkeypatch.context() as patch:
        if is_chained:
            pack = ledger.pack
            patch.setattr(ledger, "pack", lambda *a, **k: pack(*a, **k | {"joins_whole_files": 0}))
        sharing.run("--workers", "5")
    if change == "shortened":
        drop(8)[:500].write_parquet("records/08.parquet")
        assert sharing.run() == ["gone"]
        assert is_chained or sharing.summary["work"]["scored_files"] == 3
    else:
        faulty = drop(20, pl.when(pl.col("id") % 2 > 0).then("size"), rows=500)
        pl.concat([drop(8), faulty]).write_parquet("records/08.parquet")
        with pytest.raises(oddsmill.InputError, match="250 of 500 new rows cannot be scored"):
            sharing.run("--max-rejected", "0.4")


def test_a_repeat_is_named_where_the_workers_shares_end_in_a_files_first_rows(sharing):
    for number, rows in enumerate([4000] * 9 + [4200]):
        sharing.send(number, rows=rows)
    sharing.run("--workers", "2")
    shutil.copy("records/09.parquet", "records/again.parquet")
    assert sharing.run() == ["repeated"]


def test_a_file_that_keeps_its_size_and_both_its_ends_may_still_have_changed(empty):
    records, path = drop(0, rows=20_000), Path("records/all.csv")
    records.write_csv(path)
    size = path.stat().st_size
    assert empty.run() == []
    path.touch()
    assert empty.run("--workers", "1") == []
    older = pl.when(pl.col("id").is_between(1000, 15_000)).then(99).otherwise("age")
    records.with_columns(age=older).write_csv(path)
    assert (empty.run(), path.stat().st_size) == (["number"], size)


def test_a_corrected_file_is_not_refused_for_the_faults_that_it_had(nights):
    blank = pl.when(pl.col("id") % 4 > 0).then("size")
    nights.take(6, blank, options=["--max-rejected", "1"])
    nights.take(6, blank, pl.col("age").replace(89, 88))
    assert nights.status == 3


def test_without_drift_the_model_and_the_files_are_still_watched(empty, monkeypatch):
    monkeypatch.setattr(watch, "RETRY", datetime.timedelta(0))
    assert (
        empty.take(0, options=["--no-drift"]) == empty.take(1, MONTHS, options=["--no-drift"]) == []
    )
    assert empty.run("--no-drift") == ["nothing"]
    empty.use(MODEL | {"intercept": -5.0})
    shutil.copy("records/00.parquet", "records/02.parquet")
    assert empty.run("--no-drift") == ["model", "repeated"]


def test_a_result_of_the_release_has_its_next_night_judged(tmp_path):
    root = Path(shutil.copytree(Path(__file__).parents[1] / "releases/0.1.0", tmp_path / "old"))
    records = pl.DataFrame(oddsmill.read(root / "findings"))
    (tmp_path / "records").mkdir()
    shutil.copy(next(root.glob("findings/*.parquet")), tmp_path / "records")
    records.with_columns(pl.col("age").cast(pl.Float64) * 12).write_parquet(
        tmp_path / "records/z.parquet"
    )
    models = [root / "fit/first.json", root / "fit/second.json"]
    options = {"keep": "record_id", "intervals": True, "max_rejected": 1, "out": root / "scores"}
    run = oddsmill.score(tmp_path / "records", model=models, **options)
    assert [(alert.kind, alert.column) for alert in run.summary.alerts] == [("number", "age")]


def test_simulated_nights_raise_no_false_alarm_and_spoilt_ones_do():
    small, three, _ = measure_alerts.DESIGNS.values()
    designs = [small, small, three]
    assert not any(k for seed, d in enumerate(designs) for k in measure_alerts.alarms(d, seed))
    spoilt = measure_alerts.alarms(three, 0, lambda frame: frame.with_columns(MONTHS))
    assert all("number" in next(spoilt) for _ in range(3))


@pytest.mark.parametrize(
    ("routine", "nights", "found"),
    [
        (measure_upkeep.archive, 9, []),
        (measure_upkeep.prune_weekly, 15, []),
        (measure_upkeep.close_at_weekends, 14, [(5, "missing"), (6, "missing")]),
    ],
)
def test_upkeep_is_reported_only_until_it_is_seen_to_be_a_routine(routine, nights, found):
    assert list(measure_upkeep.alarms(routine, 0, nights)) == found


@pytest.mark.parametrize(("left", "kinds"), [(1000, ["gone"]), (ROWS - 5, [])])
def test_a_file_that_is_written_again_shorter_has_lost_records(nights, left, kinds):
    nights.take(50)
    drop(50).head(left).write_parquet("records/50.parquet")
    assert nights.take(51) == kinds
    assert all("2,000 records are gone" in message for message in nights.messages)


@pytest.mark.parametrize("left", [0, 1000])
def test_a_file_that_is_emptied_or_cut_is_reported_whatever_another_does(nights, left):
    drop(2).head(left).write_parquet("records/02.parquet")
    drop(4).reverse().write_parquet("records/04.parquet")
    assert nights.take(6) == ["gone"]
    assert f"{ROWS - left:,} records are gone from 1 file" in nights.messages[0]


def test_records_may_be_divided_among_more_files(nights):
    for number, part in enumerate(pl.read_parquet("records").iter_slices(ROWS // 2)):
        part.write_parquet(f"records/{number:02}.parquet")
    assert nights.run() == []
