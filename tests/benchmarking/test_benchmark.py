import contextlib
import json
import sqlite3
import tempfile

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill.benchmarking import sample, trial
from oddsmill.cli import app

MODEL = oddsmill.Model(
    intercept=-3,
    terms=[{"column": "age", "slope": 0.01}, {"column": "shape", "levels": {"a": 0, "b": 1}}],
)


def records(rows=300, first=0):
    number = pl.int_range(first, first + rows)
    shape = pl.when(number % 3 == 0).then(pl.lit("a")).otherwise(pl.lit("b"))
    return pl.select(id="SECRET" + number.cast(pl.String), age=number % 50 + 0.5, shape=shape)


def contents(folder):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """One round, and no process of its own for the memory. The temporary folder is returned."""
    monkeypatch.setattr(trial, "ROUNDS", 1)
    monkeypatch.setattr(trial, "time_process", lambda *_: (1.0, 100.0))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    return tmp_path / "temporary"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    for number in range(4):
        path = tmp_path / "store" / f"{number}.parquet"
        records(first=300 * number).write_parquet(path, row_group_size=100)
    return tmp_path / "store"


def run(given, **options):
    return oddsmill.benchmark(given, model=MODEL, quiet=True, **{"workers": 1, **options})


def test_the_command_times_a_synthetic_table_and_report_draws_it(tmp_path, monkeypatch, capsys):
    monkeypatch.undo()
    out = tmp_path / "speed"
    app(["benchmark", "--rows", "2000", "--workers", "3", "--out", str(out)], standalone_mode=False)
    assert "2,000 synthetic rows were timed (1 file), with 3 workers" in capsys.readouterr().out
    assert oddsmill.read(out, "workers")["workers"].to_pylist() == [1, 2, 3]
    stages = ["read", "decompress", "decode", "score", "write", "other"]
    assert oddsmill.read(out, "stages")["stage"].to_pylist() == stages
    assert 30 < json.loads((out / "_run.json").read_text())["peak_mib"] < 1000
    page = oddsmill.report(out)
    assert list(page.figures) == ["ways", "workers", "stages"]
    assert "are synthetic" in page.html
    assert "Polars query" in page.headlines[0]


def test_the_figures_follow_from_the_times(store):
    result = run(store, keep="id", workers=2)
    ours, polars, floor = result.ways.to_pylist()
    assert (result.summary["rows"], result.summary["is_sample"]) == (1200, False)
    assert ours["rows_per_second"] == pytest.approx(1200 / ours["seconds"])
    assert floor["bytes_per_second"] * floor["seconds"] == pytest.approx(
        result.summary["bytes_read"]
    )
    assert polars["ratio"] == pytest.approx(polars["seconds"] / ours["seconds"])
    one, two = result.workers.to_pylist()
    assert two["gain"] == pytest.approx(one["seconds"] / two["seconds"] - 1)
    # Only the columns that the job needs count as read.
    assert run(store).summary["bytes_read"] < result.summary["bytes_read"]


def test_the_store_is_untouched_and_no_id_or_path_is_left(store, tmp_path, temporary):
    before = contents(store)
    run(store, keep="id", out=tmp_path / "speed")
    run(store, keep="id")
    assert contents(store) == before
    assert not contents(temporary)
    written = b"".join(content or b"" for _, content in contents(tmp_path / "speed").values())
    assert b"SECRET" not in written
    assert bytes(store) not in written


@pytest.mark.parametrize("error", [KeyboardInterrupt, oddsmill.InputError])
def test_a_run_that_is_stopped_leaves_no_scores(store, tmp_path, temporary, monkeypatch, error):
    def stop(*_):
        raise error

    monkeypatch.setattr(trial, "floor", stop)
    for out in (None, tmp_path / "speed"):
        with pytest.raises(error):
            run(store, keep="id", out=out)
    assert not contents(temporary)
    assert not (tmp_path / "speed").exists()


def test_nothing_is_written_inside_the_store(store, monkeypatch):
    with pytest.raises(oddsmill.UsageError, match="overlaps"):
        run(store, out=store / "speed")
    monkeypatch.setattr(tempfile, "tempdir", str(store))
    with pytest.raises(oddsmill.UsageError, match="overlaps"):
        run(store)
    assert len(contents(store)) == 4


def test_a_large_store_is_sampled_up_to_the_end_of_a_row_group(store):
    result = run(store, keep="id", rows=450)
    facts = [result.summary[key] for key in ("rows", "files", "store_files", "is_sample")]
    assert facts == [500, 2, 4, True]
    assert "Polars" in result.ways["way"].to_pylist()


def test_an_arrow_file_is_sampled_up_to_the_end_of_a_batch(tmp_path):
    records().write_ipc(tmp_path / "a.arrow", record_batch_size=100)
    result = run(tmp_path / "a.arrow", keep="id", rows=150)
    assert (result.summary["rows"], result.ways.num_rows) == (200, 3)


@pytest.mark.parametrize("limit", range(1000, 1030, 10))
def test_a_long_text_file_is_cut_between_records(tmp_path, temporary, monkeypatch, limit):
    monkeypatch.setattr(sample, "MOST_TEXT_BYTES", limit)
    records().with_columns(note=pl.lit("a\nb\nc\nd\ne")).write_csv(
        tmp_path / "a.csv", separator=";"
    )
    result = run(tmp_path / "a.csv", keep=["id", "note"])
    assert result.summary["rows"] == (tmp_path / "a.csv").read_text()[:limit].count('e"\n')
    assert (result.summary["is_sample"], result.ways.num_rows) == (True, 3)
    assert not contents(temporary)


def test_a_predictor_may_come_from_partition_folders(tmp_path):
    records().write_parquet(tmp_path / "store", partition_by="shape")
    for path in (tmp_path / "store").rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("shape").write_parquet(path)
    assert run(tmp_path / "store", keep="id").ways.num_rows == 3


def test_the_query_agrees_on_categories_whose_order_differs_between_files(tmp_path):
    terms = [{"column": c, "levels": {f"{c}{n}": n / 7 for n in range(5)}} for c in "xy"]
    (tmp_path / "store").mkdir()
    for number in range(3):
        cells = {c: [f"{c}{(n + number) % 5}" for n in range(50)] for c in "yx"}
        table = pa.table({c: pa.array(texts).dictionary_encode() for c, texts in cells.items()})
        table = table.append_column("age", pa.array(range(50)))
        pq.write_table(table, tmp_path / "store" / f"{number}.parquet")
    model = oddsmill.Model(
        intercept=0,
        terms=[
            terms[1],
            {"column": "age", "slope": 0.1},
            terms[0],
            {"column": "age", "cuts": [9], "effects": [0, 1]},
        ],
    )
    assert oddsmill.benchmark(tmp_path / "store", model=model, workers=1).ways.num_rows == 3


def test_rows_set_aside_are_noted_and_the_ways_still_agree(tmp_path):
    records().with_columns(pl.col("shape").replace("a", "c")).write_parquet(tmp_path / "a.parquet")
    result = run(tmp_path / "a.parquet")
    assert result.ways.num_rows == 3
    assert result.summary["notes"][0].startswith("100 of 300 rows got no risk")


def test_there_is_no_ratio_to_a_query_that_cannot_do_the_job(tmp_path):
    records().write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    result = run(tmp_path / "a.csv")
    assert result.ways["way"].to_pylist() == ["oddsmill", "floor"]
    assert result.slow_columns["advice"].to_pylist() == [trial.FROM_TEXT] * 2
    assert trial.NO_RIVAL in result.summary["notes"]
    assert "Polars query" not in oddsmill.report(result).headlines[0]


def test_there_is_no_ratio_to_a_query_that_gives_other_risks(store, monkeypatch):
    monkeypatch.setattr(trial, "to_risk", lambda log_odds: log_odds.exp())
    assert run(store).ways["way"].to_pylist() == ["oddsmill", "floor"]


def test_it_fails_if_the_decoders_differ(store, monkeypatch):
    def score(given, model, decoder="pages", **options):
        other = model.model_copy(update={"intercept": -3 + 1e-13})
        return oddsmill.score(given, model=model if decoder == "pages" else other, **options)

    monkeypatch.setattr(trial, "score", score)
    with pytest.raises(oddsmill.OddsmillError, match=r"changes with `decoder.*'risk' differs"):
        run(store)


def test_a_column_that_polars_reads_is_named(tmp_path):
    options = {"use_dictionary": ["shape"], "column_encoding": {"age": "BYTE_STREAM_SPLIT"}}
    pq.write_table(records().to_arrow(), tmp_path / "a.parquet", **options)
    assert run(tmp_path / "a.parquet").slow_columns["column"].to_pylist() == ["age"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"records": "store"}, "together"),
        ({"model": MODEL}, "together"),
        ({"keep": "id"}, "goes with"),
        ({"records": [], "model": MODEL}, "names no file"),
        ({"records": records(), "model": MODEL}, "times files"),
    ],
)
def test_wrong_usage_is_refused(options, words):
    with pytest.raises(oddsmill.UsageError, match=words):
        oddsmill.benchmark(**options)


def test_polars_takes_the_same_preparation(tmp_path):
    stored = records().select("id", years=pl.col("age") - 1, Shape=pl.col("shape") == "b")
    stored.write_parquet(tmp_path / "a.parquet")
    steps = {"rename": {"Shape": "shape"}, "recode": {"shape": {"true": "b", "false": "a"}}}
    options = {"prepare": steps, "derive": {"age": "years + 1"}, "filter": "years > 9"}
    result = run(tmp_path / "a.parquet", keep="id", **options)
    assert result.ways["way"].to_pylist() == ["oddsmill", "Polars", "floor"]
    footer = pq.read_metadata(tmp_path / "a.parquet").row_group(0)
    assert result.summary.bytes_read == sum(
        footer.column(n).total_compressed_size for n in range(3)
    )


def test_a_tables_first_files_are_timed(tmp_path):
    for first in (0, 300, 600):
        records(first=first).write_delta(tmp_path / "table", mode="append")
    result = run(tmp_path / "table", keep="id", rows=400, as_of=2)
    assert [result.summary[fact] for fact in ("rows", "files", "store_files")] == [600, 2, 3]
    assert result.ways["way"].to_pylist() == ["oddsmill", "Polars", "floor"]


def test_a_query_is_timed_and_not_kept(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
        records().to_pandas().to_sql("exams", database)
    query = "SELECT * FROM exams WHERE id <> 'SECRET7'"
    result = run(f"sqlite:///{tmp_path}/a.db", query=query, out=tmp_path / "out")
    assert result.summary.rows == 299
    assert "SECRET" not in (tmp_path / "out" / "_run.json").read_text()


def test_a_missing_column_is_named(store):
    with pytest.raises(oddsmill.InputError, match="no column 'mrn'"):
        run(store, keep="mrn")
