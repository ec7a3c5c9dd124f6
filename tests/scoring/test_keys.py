import os
import random
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill.scoring.keys import checking, hashing, searching
from oddsmill.sources.batch import Batch

MODEL = oddsmill.Model(intercept=-5, prevalence=0.2, terms=[{"column": "age", "slope": 0.1}])


def write(path, ids, ages=None, **others):
    path.parent.mkdir(exist_ok=True)
    frame = pl.DataFrame({"id": ids, "age": ages or [50] * len(ids), **others})
    if path.suffix == ".csv":
        frame.write_csv(path)
    else:
        frame.write_parquet(path, row_group_size=7)


def score(records, out=None, **options):
    options = {"key": "id", "threshold": 0.5, "details": True, "quiet": True, **options}
    return oddsmill.score(records, model=MODEL, out=out, **options)


def superseded(result):
    rejected = result.rejected.to_pylist()
    return [(Path(r["file"] or "").name, r["row"]) for r in rejected if r["reason"] == "superseded"]


def test_a_repeated_key_stops_the_run_with_files_and_counts_and_no_ids(tmp_path):
    records, out = tmp_path / "records", tmp_path / "out"
    write(records / "a.parquet", ["QX71", "QX72", "QX73"])
    before = score(records, out).table
    write(records / "b.parquet", ["QX72", "QX74", "QX73", "QX73"])
    words = "2 of its values are on 5 rows, of which 2 in .*a.parquet, 3 in .*b.parquet"
    with pytest.raises(oddsmill.InputError, match=words) as raised:
        score(records, out)
    assert "QX" not in str(raised.value)
    assert oddsmill.read(out) == before


def test_repeats_that_were_allowed_are_refused_once_they_are_not(tmp_path):
    write(tmp_path / "in" / "a.parquet", [1, 2, 1])
    score(tmp_path / "in", tmp_path / "out", latest_wins=True)
    with pytest.raises(oddsmill.InputError, match="1 of its values are on 2 rows"):
        score(tmp_path / "in", tmp_path / "out")


def test_an_error_names_a_few_files_and_masks_folders_of_ids(tmp_path):
    for number in range(9):
        write(tmp_path / f"patient_id=P77{number}" / f"{number}.parquet", [1])
    with pytest.raises(
        oddsmill.InputError, match=r"some in 5 more files, 1 in \S*8.parq"
    ) as raised:
        score(tmp_path)
    assert "P77" not in str(raised.value)
    write(tmp_path / "code=P77" / "a.parquet", [1, 2])
    with pytest.raises(oddsmill.InputError, match=r"2 in \S*/code=#/a.parquet"):
        score(tmp_path / "code=P77", key="code")


@pytest.mark.parametrize(
    "ids",
    [
        [1, None, None],
        [1.0, float("nan"), None],
        ["a", "", None],
        ["a", "          ", "\N{NO-BREAK SPACE}" * 5],
        ["a", "NA", " unknown  "],
    ],
)
def test_a_blank_key_stops_the_run_also_when_the_latest_wins(tmp_path, ids):
    write(tmp_path / "a.parquet", [7])
    write(tmp_path / "b.parquet", ids)
    with pytest.raises(oddsmill.InputError, match=r"blank on 2 rows, of which 2 in \S*b.parquet"):
        score(tmp_path, latest_wins=True)


@pytest.mark.parametrize(
    "later",
    [
        pa.array([123456789, 8], pa.int32()),
        pa.array([123456789, 8], pa.uint64()),
        pa.array([123456789.0, 8.0]),
        pa.array([Decimal(123456789), Decimal(8)], pa.decimal128(12, 2)),
        pa.array(["123456789", "007"]),
        pa.array([" 123456789\t", "7.5"]),
        pa.array(["123456789.00", "70"]).dictionary_encode(),
        pa.array(["123456789.000000000", "700000000"]),
    ],
)
def test_one_key_is_the_same_however_a_file_stores_it(tmp_path, later):
    write(tmp_path / "in" / "a.parquet", [7, 123456789])
    score(tmp_path / "in", tmp_path / "out")
    pq.write_table(pa.table({"id": later, "age": [1, 2]}), tmp_path / "in" / "b.parquet")
    result = score(tmp_path / "in", tmp_path / "out", latest_wins=True)
    assert superseded(result) == [("a.parquet", 1)]


def test_each_byte_of_a_key_of_any_length_reaches_its_hash():
    keys = {"1" * at + "x" + "1" * (size - at) for size in range(1, 70) for at in range(size + 1)}
    keys |= {key + "0" * 9 for key in keys}
    hashes, blank = hashing.hash_keys(pa.array(keys, pa.large_string()), np.array(hashing.EXTENT))
    assert (len(set(hashes)), len(blank)) == (len(keys), 0)


def test_letter_case_and_every_digit_tell_keys_apart():
    for ids in (
        ["ab", "AB"],
        [2**63 - 1, 2**63 - 2],
        pl.Series([2**64 - 1, 2**63], dtype=pl.UInt64),
    ):
        assert score(pl.DataFrame({"id": ids, "age": [1, 2]})).summary.scored == 2


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([1.5, 2.0], "1 of its values are not whole"),
        (pl.Series([2**24, 2**24 + 1], dtype=pl.Float32), "may have been rounded"),
        (["1.23457E+11"] * 2, "have been rounded"),
        ([True, False], "A key is text or an integer"),
    ],
)
def test_keys_that_could_merge_records_are_refused(ids, words):
    with pytest.raises(oddsmill.InputError, match=words):
        score(pl.DataFrame({"id": ids, "age": [1, 2]}), latest_wins=True)


def test_wrong_usage_is_refused():
    frame = pl.DataFrame({"row": [1], "age": [1]})
    with pytest.raises(oddsmill.UsageError, match="needs `key=`"):
        score(frame, key=None, latest_wins=True)
    with pytest.raises(oddsmill.UsageError, match="clashes"):
        score(frame, key="row")


def test_superseded_rows_take_no_part_in_the_limit_the_flags_or_the_mean():
    frame = pl.DataFrame({"id": [1, 1, 1, 2, 3, 3], "age": [None, 90, 50, 40, 60, None]})
    with pytest.raises(
        oddsmill.InputError, match=r"1 of 3 rows cannot be scored.*: 1 blank in 'age'\."
    ):
        score(frame, latest_wins=True, max_rejected=0.3)
    result = score(frame, latest_wins=True, max_rejected=0.34, prevalence=0.1, scaling="mean")
    summary = result.summary
    assert (summary.rows, summary.scored, summary.set_aside, summary.superseded) == (6, 2, 4, 3)
    assert result.rejected.select(["row", "id", "reason"]).to_pydict() == {
        "row": [0, 1, 4, 5],
        "id": [1, 1, 3, 3],
        "reason": ["superseded"] * 3 + ["blank"],
    }
    assert sum(result.table["scaled_risk"].drop_null().to_pylist()) == pytest.approx(0.2)


def test_the_filter_comes_first_and_a_superseded_row_may_fail_to_be_prepared(tmp_path):
    texts = ["x", "50", "50", "50", "50"]
    write(tmp_path / "a.parquet", [1, 2, 1, None, 2], text=texts, ok=[1, 1, 1, 0, 0])
    steps = {"filter": "ok = 1", "derive": {"age": "CAST(text AS INTEGER)", "k": "id + 1"}}
    result = score(tmp_path, key="k", latest_wins=True, max_rejected=0, **steps)
    assert superseded(result) == [("a.parquet", 0)]
    assert result.table["risk"].to_pylist() == [None, 0.5, 0.5]


@pytest.mark.parametrize("collides", [False, True])
def test_each_night_equals_a_fresh_run_and_a_plain_dictionary(tmp_path, monkeypatch, collides):
    if collides:
        hash_keys = hashing.hash_keys

        def poor_hashes(keys, extent):
            hashes, blank = hash_keys(keys, extent)
            return hashes & np.int64(-(2**61)) | 3, blank

        monkeypatch.setattr(hashing, "hash_keys", poor_hashes)
        monkeypatch.setattr(checking, "MOST_SUSPECTS", 5)
    draw, files = random.Random(collides), {}
    records, out = tmp_path / "records", tmp_path / "out"
    for _ in range(9):
        name = draw.choice(["0.parquet", "1.csv", "2.parquet", "3.parquet", "4.csv"])
        if len(files) > 2 and draw.random() < 0.35:
            name = draw.choice(sorted(files))
            (records / name).unlink()
            del files[name]
        else:
            low = draw.choice([0, 30, 1000])
            files[name] = [f"record-{low + draw.randrange(60)}" for _ in range(20)]
            write(records / name, files[name], [draw.randrange(100) for _ in range(20)])
        rows = [(name, row, key) for name in sorted(files) for row, key in enumerate(files[name])]
        latest = {key: (name, row) for name, row, key in rows}
        night, fresh = score(records, out, latest_wins=True), score(records, latest_wins=True)
        assert superseded(night) == [(n, row) for n, row, key in rows if latest[key] != (n, row)]
        assert (night.table, night.rejected) == (fresh.table, fresh.rejected)
        assert (night.summary.scores, night.summary.scored) == (fresh.summary.scores, len(latest))
    if collides:
        assert score(pl.DataFrame({"id": range(99), "age": 1})).summary.scored == 99


def test_a_night_reads_only_the_files_that_it_must(tmp_path, monkeypatch):
    records, out, read = tmp_path / "records", tmp_path / "out", []
    for number in range(3):
        write(records / f"{number}.parquet", list(range(number, 90, 4)))
        score(records, out, latest_wins=True)
    original = Batch.kept_arrays
    monkeypatch.setattr(
        Batch,
        "kept_arrays",
        lambda batch, types: read.extend(batch.partition.locations) or original(batch, types),
    )
    write(records / "3.parquet", [3, 7, 5])
    result = score(records, out, latest_wins=True)
    assert {re.findall(r"\d", name)[-1] for name in read} == {"3"}
    assert (superseded(result), result.summary.work.scored_files) == ([("1.parquet", 1)], 1)
    read.clear()
    assert score(records, out, latest_wins=True).summary.work.scored_files == 0
    (records / "3.parquet").unlink()
    result = score(records, out, latest_wins=True)
    assert (len(read), superseded(result), result.summary.work.scored_files) == (1, [], 1)


def test_the_order_of_the_places_decides_which_row_is_later(tmp_path):
    places = [tmp_path / name / f"{name}.parquet" for name in "ab"]
    for place in places:
        write(place, [1])
    assert superseded(score(places, tmp_path / "out", latest_wins=True)) == [("a.parquet", 0)]
    assert superseded(score(places[::-1], tmp_path / "out", latest_wins=True)) == [("b.parquet", 0)]


def test_a_damaged_index_is_made_again(tmp_path):
    write(tmp_path / "in" / "a.parquet", list(range(50)))
    score(tmp_path / "in", tmp_path / "out")
    index = min((tmp_path / "out" / "_key_index").iterdir())
    index.write_bytes(bytes(index.stat().st_size))
    os.utime(index, ns=(0, (tmp_path / "out" / "_run.json").stat().st_mtime_ns + 1))
    write(tmp_path / "in" / "b.parquet", [9])
    with pytest.raises(oddsmill.InputError, match="repeats"):
        score(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("as_text", [False, True])
def test_many_partitions_and_tasks_find_what_polars_does(monkeypatch, as_text):
    monkeypatch.setattr(searching, "TASK_ROWS", 50_000)
    ids = pl.Series(np.random.default_rng(5).integers(-(10**6), 10**7, 300_000))
    ids = ids.cast(pl.String) + "/" + (ids % 3).cast(pl.String).str.zfill(9) if as_text else ids
    result = score(pl.DataFrame({"id": ids, "age": 1}), latest_wins=True, workers=3)
    assert result.rejected["row"].to_pylist() == (~ids.is_last_distinct()).arg_true().to_list()


SHAPES = [
    {},
    {"prevalence": {"A": 0.1, "B": 0.3}, "keep": ["site"]},
    {"challenger": oddsmill.Model(intercept=-4, terms=[{"column": "size", "slope": 0.2}])},
    {"filter": "size IS NULL OR size > 0", "derive": {"age": "age + 1"}},
]


@pytest.mark.parametrize("shape", SHAPES)
def test_corrections_are_written_into_old_parts_without_scoring_them(tmp_path, shape):
    records, out, draw = tmp_path / "records", tmp_path / "out", random.Random(3)
    options = {"latest_wins": True, "max_rejected": 1, **shape}
    for night in range(4):
        ids = draw.sample(range(60), 30)
        ages, sizes = ([draw.choice([None, *range(0, 90, 9)]) for _ in ids] for _ in range(2))
        write(
            records / f"{night}.parquet", ids, ages, size=sizes, site=draw.choices("AAABBC", k=30)
        )
        result, fresh = score(records, out, **options), score(records, **options)
        assert (result.table, result.rejected) == (fresh.table, fresh.rejected)
        for fact in ("scores", "reasons", "challenger"):
            assert result.summary[fact] == fresh.summary[fact]
        assert (result.summary.work.scored_files, result.summary.work.resumed_rows) == (1, 0)


def test_a_damaged_part_is_scored_again_and_not_corrected(tmp_path):
    records, out = tmp_path / "records", tmp_path / "out"
    write(records / "a.parquet", [1, 2])
    score(records, out, latest_wins=True)
    status = (part := next(out.glob("*.arrow"))).stat()
    part.write_bytes(part.read_bytes().replace(np.float64(0.5).tobytes(), bytes(8)))
    os.utime(part, ns=(status.st_atime_ns, status.st_mtime_ns))
    write(records / "b.parquet", [1])
    assert score(records, out, latest_wins=True).table["risk"].to_pylist() == [None, 0.5, 0.5]


def test_the_key_zero_is_found_again_like_any_other(tmp_path):
    write(tmp_path / "in" / "a.parquet", [0, 1])
    score(tmp_path / "in", tmp_path / "out")
    write(tmp_path / "in" / "b.parquet", [0, 2])
    with pytest.raises(oddsmill.InputError, match="1 of its values are on 2 rows"):
        score(tmp_path / "in", tmp_path / "out")


def test_a_new_flag_is_listed_although_another_key_differs_only_in_letter_case(tmp_path):
    for key in ("a1", "A1"):
        write(tmp_path / "in" / f"{ord(key[0])}.parquet", [key], [60])
        score(tmp_path / "in", tmp_path / "out")
    assert oddsmill.worklist(tmp_path / "out", new=True).worklist["id"].to_pylist() == ["A1"]
