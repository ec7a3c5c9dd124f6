import re

import polars as pl
import pytest

from oddsmill import InputError, UsageError
from oddsmill.sources.privacy import PathMask
from tests import samples

AN_ID = re.compile(r"zq\d", re.IGNORECASE)


def patients(count, each, column="site", first=0):
    ids = "ZQ" + (first + pl.int_range(pl.len()) // each).cast(pl.String)
    return samples.records(count * each).with_columns(ids.alias(column))


def leaks(run):
    """Search all that describes the run. Its record-level tables may lead back to the records."""
    texts = [repr(run.summary), str(run.levels.to_pylist())]
    texts += [path.read_text() for path in (run.out / "_run.json", *run.out.glob("_ledger/*"))]
    return bool(AN_ID.search(" ".join(texts)))


@pytest.mark.parametrize("column", ["patient_id", "MRN", "Patient No."])
def test_a_column_named_like_ids_is_no_site(tmp_path, column):
    with pytest.raises(UsageError, match="would write ids"):
        samples.run(patients(3, 15, column), by=column, out=tmp_path / "out")
    with pytest.raises(UsageError, match="would write ids"):
        samples.run(patients(1, 15, column), by=column, prevalence={"ZQ0": 0.1})


@pytest.mark.parametrize(("count", "each"), [(45, 1), (45, 4), (3000, 8), (10_050, 12)])
@pytest.mark.parametrize("by", [None, "code"])
def test_sites_that_are_ids_by_their_counts_are_counted_as_one(tmp_path, by, count, each):
    records = patients(count, each, by or "site")
    run = samples.run(records, by=by, out=tmp_path)
    assert not leaks(run)
    assert "could be ids" in run.summary.notes[0]
    assert sum(run.levels["records"].to_pylist()) == 4 * records.height
    assert run.table["risk"].to_pylist() == samples.risks(records)


def night(root, name, records):
    (root / "store").mkdir(exist_ok=True)
    records.write_parquet(root / "store" / f"{name}.parquet")
    return samples.run(root / "store", out=root / "out")


def test_a_few_more_ids_stay_hidden_on_a_later_night(tmp_path):
    night(tmp_path, "a", patients(11_000, 1))
    run = night(tmp_path, "b", patients(3, 400, first=11_000))
    assert (leaks(run), run.summary.work.reused_rows) == (False, 11_000)


def test_a_night_whose_sites_turn_into_ids_names_none(tmp_path):
    night(tmp_path, "a", samples.records(5000))
    assert not leaks(night(tmp_path, "b", patients(45, 4)))


def test_sites_get_their_names_once_they_have_records_enough(tmp_path):
    assert leaks(night(tmp_path, "a", patients(40, 2))) is False
    run = night(tmp_path, "b", patients(40, 30))
    assert run.levels.equals(samples.run(tmp_path / "store", out=tmp_path / "fresh").levels)
    assert (len(run.levels["site"].unique()), run.summary.drift) == (40, [])


@pytest.mark.parametrize(("column", "count"), [("patient_id", 3), ("site", 25), ("code", 25)])
def test_partition_folders_of_ids_are_masked(tmp_path, column, count):
    def write(name, records):
        folder = tmp_path / "store" / f"{column}={name}"
        folder.mkdir(parents=True, exist_ok=True)
        records.drop("site").write_parquet(folder / "a.parquet")

    for number in range(count):
        write(f"ZQ{number}", samples.records(4).with_columns(density=9 - 8 * (number > 0)))
    assert not leaks(samples.run(tmp_path / "store", out=tmp_path / "out"))
    [an_input, *_] = (tmp_path / "store").glob("*/*.parquet")
    assert (tmp_path / "out" / "_run.json").stat().st_mode == an_input.stat().st_mode
    write("ZQ1", samples.records(5))
    run = samples.run(tmp_path / "store", out=tmp_path / "out")
    work = run.summary.work
    assert (leaks(run), work.changed_files, work.new_files, work.gone_files) == (False, 1, 0, 0)
    with pytest.raises(InputError, match=f"{column}=#/a.parquet") as caught:
        samples.run(tmp_path / "store", max_rejected=0)
    assert not AN_ID.search(str(caught.value))


def test_a_table_of_prevalences_by_id_scales_but_is_not_repeated(tmp_path):
    table = {f"ZQ{number}": 0.01 + number / 1000 for number in range(45)}
    run = samples.run(patients(45, 4), prevalence=table, out=tmp_path)
    assert not leaks(run)
    assert run.summary.scores[0].prevalence == pytest.approx(0.032)


def test_a_model_with_a_level_for_each_patient_does_not_list_them(tmp_path):
    model = samples.model({"column": "patient_id", "levels": {"ZQ0": 0, "ZQ1": 1}})
    assert not leaks(samples.run(patients(2, 9, "patient_id"), model=model, out=tmp_path))


@pytest.mark.parametrize(
    "advice",
    ["give `patient=`.", "give `patient=` or `independent=True`, as in a/b.", "`fit(patient=COL)`"],
)
def test_the_mask_tells_options_from_folders(advice):
    assert PathMask()(advice) == advice
    masked = PathMask()(f"{advice} See patient_id=17/a.csv and `x/id=4/b`: {advice}")
    assert masked == f"{advice} See patient_id=#/a.csv and `x/id=#/b`: {advice}"
