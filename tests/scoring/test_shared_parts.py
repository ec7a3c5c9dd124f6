"""Each night is run into two folders. Files share parts in one, and have their own in the other."""

import contextlib
import functools
import shutil

import numpy as np
import polars as pl
import pytest

import oddsmill
from oddsmill.scoring import ledger
from oddsmill.scoring.tally import Tally
from tests import samples

TERMS = [*samples.MODEL["terms"][:3], {"column": "age", "slope": 0.02}]
MONTHS = pl.col("age") * 12
RECODED = pl.col("margins").replace("spiculated", "indistinct")
BLANK = pl.lit(None, pl.String).alias("margins")
SHIFTED = pl.col("age") + 8
CORRECTED = pl.when(pl.col("id") % 500 == 300).then(50).otherwise("age").alias("age")
CHANGES = {"number": MONTHS, "vanished": RECODED, "blank": BLANK}
UNUSUAL = {"margins": RECODED, "age": pl.col("age") // 2 + 15}


def faulty(every):
    return pl.when(pl.col("id") % every > 0).then("size")


@functools.cache
def records(number, rows):
    return samples.records(rows, seed=number).with_columns(pl.col("id") + 10**6 * number)


class Twins:
    def __init__(self, root, monkeypatch, files, rows=1000):
        self.store, self._root, self._patch, self._rows = root / "store", root, monkeypatch, rows
        self.options = {"model": samples.model(*TERMS, intercept=-7.0), "keep": "id"}
        self.options["workers"] = 4
        self.store.mkdir()
        for number in range(0, 2 * files, 2):
            self.send(number)

    def path(self, number):
        return self.store / f"{number:05}.parquet"

    def send(self, number, *changes, rows=None):
        records(number, rows or self._rows).with_columns(*changes).write_parquet(self.path(number))

    def extend(self, number, *changes, seed=9000):
        more = records(seed + number, self._rows // 2).with_columns(*changes)
        pl.concat([pl.read_parquet(self.path(number)), more]).write_parquet(self.path(number))

    def night(self, exactly=True, **options):
        """Return the kinds of the alerts, or the error, once both folders are seen to agree."""
        with self._patch.context() as patch:
            patch.setattr(ledger, "_shared_rows", lambda *_: 0)
            expected = self._run("apart", options)
        found = self._run("shared", options)
        if isinstance(expected, str) or isinstance(found, str):
            assert found == expected
            return found
        self.work, kinds = found.work, [alert.kind for alert in found.alerts]
        self.notes = found["notes"]
        assert kinds == [alert.kind for alert in expected.alerts]
        if exactly:
            assert (found["alerts"], found["notes"]) == (expected["alerts"], expected["notes"])
            assert found["drift"] == [pytest.approx(change) for change in expected["drift"]]
        return kinds

    def accept(self):
        for name in ("apart", "shared"):
            oddsmill.accept(self._root / name)

    def parts(self):
        return len(list(self._root.glob("shared/*.arrow")))

    def _run(self, name, options):
        options = {"threshold": 0.05, "out": self._root / name, **self.options, **options}
        try:
            return samples.run(self.store, **options).summary
        except oddsmill.HeldError as held:
            return held.result.summary
        except oddsmill.InputError as error:
            return str(error)


@pytest.fixture
def unscored(tmp_path, monkeypatch):
    return Twins(tmp_path, monkeypatch, 40)


@pytest.fixture
def twins(unscored):
    assert unscored.night() == []
    assert unscored.parts() < 10
    return unscored


@pytest.mark.parametrize("kind", CHANGES)
def test_a_rewritten_file_is_judged_without_its_neighbours(twins, kind):
    twins.send(24, CHANGES[kind])
    assert twins.night() == [kind]
    assert twins.work.scored_files > 1
    twins.send(24)
    twins.send(101)
    assert twins.night() == []
    # The message gives the baseline's shares, so both folders must have the same one.
    twins.send(103, RECODED, SHIFTED)
    assert twins.night() == ["number", "vanished"]


def test_one_rewritten_file_is_seen_among_hundreds(tmp_path, monkeypatch):
    twins = Twins(tmp_path, monkeypatch, 200, rows=300)
    twins.night()
    twins.send(240, RECODED)
    assert twins.night() == ["vanished"]
    pl.read_parquet(twins.path(100)).write_parquet(twins.path(999), compression="gzip")
    assert twins.night() == ["repeated"]


def test_a_new_file_between_old_ones_is_judged_alone(twins):
    twins.send(25, RECODED)
    assert twins.night() == ["vanished"]


def test_files_are_rewritten_in_several_parts_and_one_goes_from_another(twins):
    for number in (2, 6, 44):
        twins.send(number, SHIFTED)
    twins.path(70).unlink()
    assert twins.night() == ["gone", "number"]
    twins.send(101, RECODED)
    assert twins.night() == ["vanished"]


def test_files_of_all_kinds_share_parts_rather_than_make_too_many(twins, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_PARTS", 8)
    for number in range(0, 80, 4):
        twins.send(number, RECODED)
        twins.send(number + 1, SHIFTED)
    assert twins.night() == ["number", "vanished"]
    assert twins.parts() < 10


def test_an_unusual_file_may_be_corrected_or_written_again(tmp_path, monkeypatch):
    twins = Twins(tmp_path, monkeypatch, 40)
    twins.send(24, RECODED)
    twins.send(44, RECODED)
    twins.night()
    twins.send(24, RECODED, CORRECTED)
    pl.read_parquet(twins.path(44)).write_parquet(twins.path(44), compression="gzip")
    assert twins.night() == []


def test_the_rows_that_a_file_gains_are_judged_alone(twins):
    twins.extend(24, RECODED)
    assert twins.night() == ["vanished"]


@pytest.mark.parametrize(
    ("change", "kinds"),
    [(MONTHS, ["number"]), (RECODED, ["vanished"]), (BLANK, ["blank"]), (CORRECTED, [])],
)
@pytest.mark.parametrize("how", ["send", "extend"])
def test_a_change_is_seen_on_the_night_that_a_neighbour_goes(twins, change, kinds, how):
    getattr(twins, how)(24, change)
    twins.path(26).unlink()
    # What a recoding did to the risks is known only for all sites together.
    assert twins.night(exactly=change is not RECODED or how == "extend") == ["gone", *kinds]
    assert twins.notes == []
    twins.send(101, SHIFTED)
    assert twins.night() == ["number"]


@pytest.mark.parametrize("format", ["arrow", "parquet"])
@pytest.mark.parametrize("how", ["corrected", "written again", "extended"])
def test_an_unusual_file_is_not_compared_with_a_neighbour_that_goes(unscored, how, format):
    unscored.send(24, RECODED, faulty(50))
    unscored.night(format=format)
    if how == "extended":
        unscored.extend(24)
    else:
        unscored.send(24, RECODED, faulty(50), *[CORRECTED] * (how == "corrected"))
        pl.read_parquet(unscored.path(24)).write_parquet(unscored.path(24), compression="gzip")
    unscored.path(26).unlink()
    assert unscored.night(format=format) == ["gone"]


@pytest.mark.parametrize("gone_rows", [1000, 6000])
@pytest.mark.parametrize("how", ["some sizes", "all sizes", "reversed", "longer", "a new model"])
@pytest.mark.parametrize("column", UNUSUAL)
def test_an_unusual_file_may_change_in_many_rows_as_a_neighbour_goes(
    tmp_path, monkeypatch, column, how, gone_rows
):
    twins, size = Twins(tmp_path, monkeypatch, 20, rows=2000), pl.col("size")
    twins.options["workers"] = 1
    twins.send(24, UNUSUAL[column], rows=1000)
    twins.send(26, rows=gone_rows)
    twins.night()
    changes = {"some sizes": size + (pl.col("id") % 20 == 0), "reversed": pl.all().reverse()}
    frame = records(24, 1500 if how == "longer" else 1000).with_columns(UNUSUAL[column])
    frame.with_columns(changes.get(how, size * 1.01)).write_parquet(twins.path(24))
    if how == "a new model":
        twins.options["model"] = samples.model(*TERMS, intercept=-7.01)
    twins.path(26).unlink()
    assert twins.night(exactly=False) == ["model"] * (how == "a new model") + ["gone"]
    assert [repr(column) in note for note in twins.notes] == [True]


@pytest.mark.parametrize(
    ("change", "kinds"), [(RECODED, ["vanished"]), (MONTHS, ["number"]), (BLANK, ["blank"])]
)
def test_a_short_file_is_seen_to_change_as_a_long_neighbour_goes(unscored, change, kinds):
    unscored.send(24, rows=300)
    unscored.send(26, RECODED, rows=6000)
    unscored.night(workers=1)
    unscored.send(24, change, rows=300)
    unscored.path(26).unlink()
    assert unscored.night(exactly=False) == ["gone", *kinds]


def test_a_slight_shift_is_not_taken_to_start_from_a_gone_neighbours_numbers(unscored):
    unscored.send(4, MONTHS, rows=5000)
    unscored.send(6, rows=8000)
    unscored.night(workers=1)
    unscored.send(4, MONTHS + 8, rows=5000)
    unscored.path(6).unlink()
    assert unscored.night(exactly=False) == ["gone"]


def test_sorted_rows_that_move_as_a_neighbour_goes_have_not_changed_their_levels(unscored):
    levels = {"1": 0, "2": 0.1, "3": 0.2, "4": 0.7}
    unscored.options["model"] = samples.model({"column": "density", "levels": levels})
    rows = records(24, 1000).with_columns(density=pl.Series([1, 2, 3, 4, 4] * 200).sort())
    rows.write_parquet(unscored.path(24))
    unscored.night(workers=1)
    pl.concat([rows[200:], rows[:200]]).write_parquet(unscored.path(24))
    unscored.path(26).unlink()
    assert unscored.night(exactly=False) == ["gone"]


def test_a_change_that_a_gone_neighbours_counts_hide_is_seen_in_the_risks(unscored):
    large = pl.col("size") + 40
    unscored.send(26, large, rows=2000)
    unscored.night(workers=1)
    unscored.send(24, large)
    unscored.path(26).unlink()
    summary = unscored._run("shared", {})
    assert [alert.kind for alert in summary.alerts] == ["gone", "risk"]
    assert ["'size'" in note for note in summary["notes"]] == [True]


@pytest.mark.parametrize(("change", "kinds"), [(CORRECTED, []), (SHIFTED, ["number"])])
def test_the_site_of_a_neighbour_that_goes_is_not_missed(unscored, change, kinds):
    south = pl.lit("south").alias("site")
    for number in range(26, 40, 2):
        unscored.send(number, south)
    unscored.night()
    unscored.send(24, change)
    unscored.path(26).unlink()
    assert unscored.night() == ["gone", *kinds]


def test_a_file_that_keeps_its_risks_may_lose_its_sites_as_a_neighbour_goes(twins):
    twins.send(24, pl.lit(None, pl.String).alias("site"))
    twins.path(26).unlink()
    assert twins.night() == ["gone", "site"]


def test_a_few_rows_may_move_to_a_new_site_as_a_neighbour_goes(twins):
    twins.send(24, pl.when(pl.col("id") % 100 > 0).then("site").otherwise(pl.lit("south")))
    twins.path(26).unlink()
    assert twins.night(exactly=False) == ["gone", "site"]


def test_several_files_gain_rows_on_the_night_that_a_neighbour_goes(twins):
    for number in range(2, 18, 2):
        twins.extend(number, RECODED)
    twins.path(18).unlink()
    assert twins.night() == ["gone", "vanished"]


def test_a_copy_among_many_new_files_stays_out_of_the_baseline(twins):
    for number in range(100, 140):
        twins.send(number)
    shutil.copy(twins.path(24), twins.store / "00120b.parquet")
    assert twins.night() == ["repeated"]
    twins.send(201, RECODED)
    assert twins.night() == ["vanished"]


def test_a_new_model_has_a_baseline_of_all_files_but_those_with_drift(twins):
    twins.send(24, MONTHS)
    twins.night()
    twins.options["model"] = samples.model(*TERMS, intercept=-6.0)
    twins.send(44, RECODED)
    assert twins.night() == ["model", "vanished"]
    twins.send(101, SHIFTED)
    assert twins.night() == ["number"]


def test_the_neighbours_flags_are_taken_out_at_the_earlier_nights_scaling(unscored):
    model, large = samples.model(*TERMS, intercept=-7.0, prevalence=0.03), pl.col("size") + 40
    unscored.options |= {"model": model, "prevalence": 0.03, "scaling": "mean", "workers": 1}
    unscored.send(24, large)
    unscored.night()
    unscored.send(24, large, CORRECTED)
    for number in range(100, 104):
        unscored.send(number, large)
    assert unscored.night() == ["number"]


def test_held_and_accepted_nights_agree(twins):
    twins.send(24, RECODED)
    assert twins.night(hold=True) == twins.night(hold=True) == ["vanished"]
    twins.send(24)
    twins.send(26, MONTHS)
    assert twins.night(hold=True) == ["number"]
    twins.accept()
    twins.send(28, MONTHS)
    assert twins.night(hold=True) == []
    twins.send(101, RECODED)
    assert "vanished" in twins.night(hold=True)


def test_corrections_by_key_leave_the_neighbours_out(tmp_path, monkeypatch):
    twins = Twins(tmp_path, monkeypatch, 40)
    twins.options |= {"key": "id", "latest_wins": True, "max_rejected": 0.1}
    twins.night()
    records(26, 1000).write_parquet(twins.path(101))
    twins.send(24, RECODED)
    assert twins.night() == ["vanished"]
    records(46, 1000).write_parquet(twins.path(103))
    twins.send(44, faulty(8))
    assert twins.night().startswith("125 of 1,000 new rows cannot be scored")


@pytest.mark.parametrize("beside", ["nothing", "a gone file", "a new model"])
def test_max_rejected_counts_no_rows_or_faults_of_the_neighbours(tmp_path, monkeypatch, beside):
    twins = Twins(tmp_path, monkeypatch, 40)
    twins.send(22, faulty(2))
    twins.send(26, faulty(2))
    twins.options["max_rejected"] = 0.1
    twins.night()
    if beside == "a gone file":
        twins.path(26).unlink()
    if beside == "a new model":
        twins.options["model"] = samples.model(*TERMS, intercept=-6.0)
    twins.send(24, faulty(8))
    error = twins.night()
    assert error.startswith("125 of 1,000 new rows cannot be scored")
    assert "00024.parquet" in error
    twins.send(24, faulty(20))
    assert isinstance(twins.night(exactly=beside != "a gone file"), list)


def test_many_workers_do_not_cut_the_rows_by_which_a_file_is_known(tmp_path, monkeypatch):
    twins = Twins(tmp_path, monkeypatch, 9, rows=300)
    for path in twins.store.iterdir():
        pl.read_parquet(path).write_parquet(path, row_group_size=50)
    twins.night(workers=16)
    twins.extend(4, faulty(5))
    assert twins.night(max_rejected=0.1).startswith("30 of 150 new rows cannot be scored")


@pytest.fixture(params=["arrow", "parquet"])
def upgraded(unscored, monkeypatch, request):
    """The first release stored nothing by file, and none of its parts are used again."""
    unscored.send(24, faulty(4))
    unscored.options |= {"max_rejected": 0.1, "format": request.param, "full": True}
    whole, later = Tally.to_json, ("heads", "checksums", "faults")
    with monkeypatch.context() as patch:
        patch.setattr(Tally, "to_json", lambda t: {k: whole(t)[k] for k in whole(t).keys() - later})
        unscored.night()
    return unscored


def test_a_file_keeps_its_old_faults_in_a_folder_of_the_release(upgraded):
    upgraded.send(24, faulty(4), CORRECTED)
    assert upgraded.night() == []


def test_a_neighbours_faults_are_no_excuse_in_a_folder_of_the_release(upgraded):
    upgraded.send(26, faulty(8))
    assert upgraded.night().startswith("125 of 1,000 new rows cannot be scored")


@pytest.mark.parametrize(("seed", "kinds"), [(24, ["gone"]), (999, [])])
def test_a_cut_file_is_told_from_another_in_a_folder_of_the_release(upgraded, seed, kinds):
    records(seed, 1000).with_columns(faulty(4)).head(500).write_parquet(upgraded.path(24))
    assert upgraded.night() == kinds


def wander(twins, seed, nights):
    """Yield the outcome of each of some random nights, on which files either go or change."""
    generator, changes = np.random.default_rng(seed), [*CHANGES.values(), SHIFTED, faulty(3)]
    changes += [CORRECTED] * 5
    for night in range(nights):
        present = [int(path.stem) for path in sorted(twins.store.iterdir())]
        acts = ["new", "copy", *(["go"] if generator.random() < 0.3 else ["send", "extend"])]
        for act in generator.choice(acts, generator.integers(4)):
            number = present.pop(generator.integers(len(present)))
            change, free = changes[generator.integers(len(changes))], number
            while twins.path(free).exists() or ("go" in acts and free < 200):
                free += 1
            if act == "go":
                twins.path(number).unlink()
            elif act == "copy":
                shutil.copy(twins.path(number), twins.path(free))
            elif act == "extend":
                twins.extend(number, change, seed=1000 * (night + 1))
            else:
                twins.send(free if act == "new" else number, change)
        if generator.random() < 0.2:
            twins.options["model"] = samples.model(*TERMS, intercept=-7 - night / 100)
        yield twins.night(workers=int(generator.integers(1, 4)), full=generator.random() < 0.2)
        with contextlib.suppress(oddsmill.OddsmillError):
            if generator.random() < 0.2:
                twins.accept()


@pytest.mark.parametrize("seed", range(3))
def test_random_nights_agree(twins, seed):
    assert any(list(wander(twins, seed, 8)))
