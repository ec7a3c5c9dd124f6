import collections
import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import oddsmill
from tests import samples

LEVELS = {"not present": 0, "round": 0.3, "spiculated": 2.5}
COLUMNS = [f"c{number}" for number in range(36)]
MODEL = samples.model(
    *({"column": c, "levels": LEVELS, "missing": "not present"} for c in COLUMNS), intercept=-7
)


def exams(rows, seed, sites=40, shares=(0.9, 0.08, 0.02)):
    """Each site has a mix of its own, and each night another mix of sites."""
    generator = np.random.default_rng(seed)
    site = generator.choice(sites, rows, p=generator.dirichlet([20] * sites))
    levels = pl.Series([None, "round", "spiculated"])
    columns = {
        name: levels.gather(
            generator.choice(3, rows, p=shares) * (generator.random(rows) > site / 99)
        )
        for name in COLUMNS
    }
    return pl.DataFrame({"site": pl.Series(site).cast(pl.String).str.zfill(3), **columns})


def night(root, frame, name=None, **options):
    (root / "store").mkdir(exist_ok=True)
    name = len(list((root / "store").iterdir())) if name is None else name
    frame.write_parquet(root / "store" / f"{name}.parquet")
    options = {"model": MODEL, "threshold": 0.02, **options}
    return samples.run(root / "store", out=root / "out", **options).summary.drift


def at_site(column, value):
    return pl.when(pl.col("site") == "002").then(value).otherwise(column).alias(column)


def findings(drift):
    return {(change.kind, change.site, change.column, change.level) for change in drift}


def test_nights_with_no_real_change_stay_quiet_at_40_sites_and_36_columns(tmp_path):
    sizes = [200_000, 50_000, 40, 2000, 20_000, 300, 100_000, 5000, 5000, 20_000]
    assert [night(tmp_path, exams(rows, seed)) for seed, rows in enumerate(sizes)] == [[]] * 10


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (pl.col("c5").replace("spiculated", None), ("vanished", "002", "c5", "spiculated")),
        (pl.lit(None, pl.String), ("blank", "002", "c5", None)),
        (
            pl.when(pl.int_range(pl.len()) % 9 == 0).then(pl.lit("round")).otherwise("c5"),
            ("level", "002", "c5", "round"),
        ),
        (
            pl.when(pl.int_range(pl.len()) % 99 == 0).then(pl.lit("P77")).otherwise("c5"),
            ("level", "002", "c5", "(unknown)"),
        ),
    ],
)
def test_a_change_at_one_site_is_named(tmp_path, change, found):
    night(tmp_path, exams(80_000, 0, sites=4))
    drift = night(tmp_path, exams(16_000, 1, sites=4).with_columns(at_site("c5", change)))
    assert {change for change in findings(drift) if change[1]} == {found}
    assert all(name in drift[-1].message for name in found[1:] if name)
    assert "P77" not in (tmp_path / "out" / "_run.json").read_text()


def test_a_level_that_stays_away_over_small_nights_is_noticed_in_the_end(tmp_path):
    night(tmp_path, exams(40_000, 0, sites=4))
    change = at_site("c5", pl.col("c5").replace("spiculated", None))
    nights = [night(tmp_path, exams(800, seed, 4).with_columns(change)) for seed in range(1, 8)]
    assert nights[0] == []
    told = [findings(drift) for drift in nights if drift]
    assert told == [{("vanished", "002", "c5", "spiculated")}] * 3


def test_rows_added_to_one_rewritten_file_are_compared_on_their_own(tmp_path):
    earlier, change = exams(80_000, 0, sites=4), at_site("c5", pl.lit(None, pl.String))
    night(tmp_path, earlier, "all")
    assert night(tmp_path, earlier, "all") == []
    later = pl.concat([earlier, exams(2000, 1, sites=4).with_columns(change)])
    assert findings(night(tmp_path, later, "all")) == {("blank", "002", "c5", None)}


def test_a_small_shift_in_every_column_shows_in_expected_cancers_and_flags(tmp_path):
    night(tmp_path, exams(100_000, 0))
    before = pl.DataFrame(oddsmill.read(tmp_path / "out"))["risk"].mean()
    drift = night(tmp_path, exams(20_000, 1, shares=(0.894, 0.08, 0.026)))
    assert findings(drift[:2]) == {("risk", None, "model", None), ("flagged", None, "model", None)}
    now = pl.DataFrame(oddsmill.read(tmp_path / "out"))["risk"].tail(20_000).mean()
    assert (drift[0].earlier, drift[0].now) == (pytest.approx(before, rel=0.05), pytest.approx(now))


def test_a_new_model_is_no_drift_and_hides_none(tmp_path):
    night(tmp_path, exams(40_000, 0, sites=4))
    later = exams(8000, 1, sites=4).with_columns(at_site("c5", pl.lit(None, pl.String)))
    drift = night(tmp_path, later, model=MODEL.model_copy(update={"intercept": -5.0}))
    assert findings(drift) == {("blank", "002", "c5", None)}


def test_the_command_tells_a_person_and_a_monitor(tmp_path):
    night(tmp_path, exams(40_000, 0, sites=4))
    later = exams(8000, 1, sites=4).with_columns(at_site("c5", pl.lit(None, pl.String)))
    later.write_parquet(tmp_path / "store" / "1.parquet")
    MODEL.save(tmp_path / "model.json")
    words = ["score", "store", "--model", "model.json", "--threshold", 0.02, "--out", "out"]
    done = samples.command(*words, "--json", cwd=tmp_path)
    assert done.stderr.startswith("Drift: At site '002', 'c5' has gone blank")
    content = json.loads(done.stdout)
    assert (content["work"]["reused_rows"], content["drift"][0]["site"]) == (40_000, "002")
    assert sum(row["records"] for row in content["levels"]) == 36 * 48_000


def plain_counts(frame):
    counts = collections.Counter()
    for row in frame.iter_rows(named=True):
        margins, age = (row["margins"] or "not present").lower(), row["age"]
        levels = {
            "margins": margins if margins in samples.MARGINS else "(unknown)",
            "size": "(blank)" if row["size"] is None else "(a number)",
            "density": {None: "(blank)", 9: "(unknown)"}.get(row["density"], str(row["density"])),
            "age": "(blank)"
            if age is None
            else ["<45", "45 to <65", ">=65"][(age >= 45) + (age >= 65)],
        }
        counts.update((row.get("site"), *pair) for pair in levels.items())
    return counts


WRITERS = {
    "polars": lambda frame, path: frame.write_parquet(path),
    "pyarrow": lambda frame, path: pq.write_table(frame.to_arrow(), path, data_page_size=900),
    "plain": lambda frame, path: pq.write_table(
        frame.to_arrow(), path, dictionary_pagesize_limit=9, data_page_version="1.0"
    ),
    "csv": lambda frame, path: frame.write_csv(path.with_suffix(".csv")),
    "no site": lambda frame, path: frame.write_parquet(path),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("rare", [False, True])
def test_level_counts_equal_a_plain_count(tmp_path, writer, rare):
    frame, row = samples.records(70_000), pl.int_range(pl.len())
    frame = frame.with_columns(pl.col("margins").replace("indistinct", "Other"))
    frame = frame.with_columns(pl.when(row % 7 > 0).then(pl.col("size", "site")))
    frame = frame.with_columns(pl.when(row % 11 > 0).then(pl.col("age", "density").replace(4, 9)))
    if rare:
        margins = (
            pl.when(row % 301 == 0).then(pl.lit("Spiculated")).otherwise(pl.lit("not present"))
        )
        frame = frame.with_columns(margins=margins, density=1 + (row % 200 == 0), size=pl.lit(3.5))
    frame = frame.drop("site") if writer == "no site" else frame
    (tmp_path / "store").mkdir()
    WRITERS[writer](frame, tmp_path / "store" / "a.parquet")
    models = [samples.model(), samples.model(name="again")]
    levels = samples.run(tmp_path / "store", model=models, out=tmp_path / "out", workers=2).levels
    assert {row[:3]: row[3] for row in pl.DataFrame(levels).rows()} == plain_counts(frame)


def test_sites_come_from_partition_folders_or_from_another_column(tmp_path):
    frame = samples.records(900)
    frame.write_parquet(tmp_path / "store", partition_by="site")
    for path in (tmp_path / "store").rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("site").write_parquet(path)
    levels = samples.run(tmp_path / "store", out=tmp_path / "a").levels
    assert {row[:3]: row[3] for row in pl.DataFrame(levels).rows()} == plain_counts(frame)
    renamed = frame.rename({"site": "clinic"})
    assert samples.run(renamed, by="clinic", out=tmp_path / "b").levels.equals(levels)
    assert samples.run(frame, drift=False, out=tmp_path / "c").levels is None
    with pytest.raises(oddsmill.InputError, match="no column 'clinic'"):
        samples.run(frame, by="clinic", out=tmp_path / "d")


def blanked(rows, seed):
    return exams(rows, seed, sites=4).with_columns(at_site("c5", pl.lit(None, pl.String)))


def rerun(root, **options):
    options = {"model": MODEL, "threshold": 0.02, **options}
    return samples.run(root / "store", out=root / "out", **options).summary


BLANK_AT_002 = {("blank", "002", "c5", None)}


def test_a_corrected_old_row_or_another_option_hides_no_added_rows(tmp_path):
    earlier = exams(80_000, 0, sites=4)
    night(tmp_path, earlier, "all")
    earlier[0, "c5"] = "round" if earlier[0, "c5"] is None else None
    later = pl.concat([earlier[:-1], blanked(2000, 1)])
    drift = night(tmp_path, later, "all", threshold=0.5)
    assert {(change.site, change.column) for change in drift} == {("002", "c5")}


def test_files_that_are_moved_touched_or_trimmed_are_not_new(tmp_path):
    unlike = exams(40_000, 0, sites=4, shares=(0.5, 0.3, 0.2))
    (tmp_path / "store").mkdir()
    unlike.write_parquet(tmp_path / "store" / "b.parquet")
    night(tmp_path, exams(40_000, 1, sites=4), "a")
    assert night(tmp_path, unlike[1:], "b") == []
    (tmp_path / "store" / "b.parquet").rename(tmp_path / "store" / "c.parquet")
    assert rerun(tmp_path).drift == []
    (tmp_path / "store" / "c.parquet").unlink()
    assert rerun(tmp_path).drift == []
    (tmp_path / "store" / "a.parquet").chmod(0o600)
    assert findings(night(tmp_path, blanked(2000, 2), "d")[-1:]) == BLANK_AT_002
    (tmp_path / "store" / "d.parquet").unlink()
    assert night(tmp_path, exams(20, 3, sites=4), "e") == []


def test_a_file_that_is_replaced_is_compared_with_what_it_held(tmp_path):
    night(tmp_path, exams(20_000, 0, sites=4), "all")
    assert night(tmp_path, exams(20_100, 1, sites=4), "all") == []
    assert findings(night(tmp_path, blanked(20_000, 2), "all")[-1:]) == BLANK_AT_002


def test_records_that_lose_their_site_are_reported(tmp_path):
    night(tmp_path, exams(20_000, 0, sites=4))
    later = exams(2000, 1).drop("site").with_columns(c5=None)
    assert findings(night(tmp_path, later)) == {
        ("site", None, "site", None),
        ("blank", None, "c5", None),
    }


def test_a_night_that_cannot_be_compared_says_so(tmp_path):
    night(tmp_path, exams(100, 0))
    min((tmp_path / "out" / "_ledger").iterdir()).unlink()
    assert "Drift was not checked" in rerun(tmp_path).notes[0]
    assert "Drift was not checked" in oddsmill.report(tmp_path / "out").html
