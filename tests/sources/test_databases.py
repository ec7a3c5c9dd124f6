import datetime
import math
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from multiprocessing import get_context
from pathlib import Path

import polars as pl
import pytest

import oddsmill
from oddsmill.sources import frames
from oddsmill.sources.databases import postgres as postgres_module
from oddsmill.sources.databases import sqlite as sqlite_module
from tests import samples
from tests.databases import load
from tests.postgres import PASSWORD
from tests.samples import close

RECORDS = samples.records(400)
EVERY = "SELECT * FROM exams ORDER BY id"
PLACE = {"side": pl.lit("L"), "quadrant": pl.lit("UOQ")}
SLOPE = samples.model({"column": "x", "slope": 0.01})


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sqlite_module, "BATCH_ROWS", 3)
    monkeypatch.setattr(postgres_module, "BLOCK_BYTES", 64)


@pytest.fixture(params=["held", "spooled"])
def out(request, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "HELD_BYTES", 0)
    return tmp_path / "out" if request.param == "spooled" else None


def values(database, query, out=None):
    """Return the column x of a query, as a run keeps it."""
    query = f"SELECT x, 0.5 AS p FROM ({query}) given"
    run = samples.run(database.address(), query=query, risk="p", keep="x", out=out)
    return pl.Series(run.table["x"])


def listing(*cells):
    return " UNION ALL ".join(f"SELECT {cell} AS x" for cell in cells)


def failure(address, query, kind=oddsmill.InputError):
    """Return all that a traceback or a debugger could show of an error's messages."""
    with pytest.raises(kind) as raised:
        samples.run(address, query=query, model=SLOPE)
    assert raised.value.__context__ is None
    return "".join(traceback.format_exception_only(raised.value))


def test_a_query_gives_the_risks_of_the_same_frame_in_its_own_order(database, out):
    load(database, "exams", RECORDS)
    query = "WITH e AS (SELECT * FROM exams) SELECT * FROM e ORDER BY id DESC; -- all"
    found = samples.run(database.address(), query=query, keep=["id", "site"], out=out)
    assert found.table.equals(samples.run(RECORDS.reverse(), keep=["id", "site"]).table)


def test_every_verb_gives_what_it_gives_for_a_frame(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_module, "BATCH_ROWS", 100)
    monkeypatch.setattr(postgres_module, "BLOCK_BYTES", 10_000)
    records = RECORDS.with_columns(
        cancer=((pl.col("id") % 5 == 0) | (pl.col("age") > 80)).cast(pl.Int64),
        patient_id=pl.format("p{}", pl.col("id") // 2),
        exam_date=pl.date(2019, 1 + pl.col("id") % 12, 15),
        birads=pl.col("density"),
    ).with_columns(cancer_in_window="cancer", **PLACE)
    tumours = pl.DataFrame({"patient_id": ["p3"], "diagnosis_date": [datetime.date(2019, 9, 1)]})
    load(database, "exams", records)
    load(database, "tumours", tumours.with_columns(**PLACE))
    study = {"outcome": "cancer", "model": samples.model()}
    for verb, table, options in [
        (oddsmill.fit, "coefficients", {"outcome": "cancer", "predictors": ["size", "site"]}),
        (oddsmill.evaluate, "auc", {"bootstrap": 0, **study}),
        (oddsmill.sweep, "sweep", {"thresholds": [0.05], **study}),
        (oddsmill.explain, "risks", {"where": {"id": 7}, **study}),
        (oddsmill.audit, "audit", {}),
    ]:
        out = {} if verb is oddsmill.explain else {"out": tmp_path / "results" / table}
        query = "SELECT * FROM exams WHERE patient_id <> 'MRN4711' ORDER BY id"
        found = verb(database.address(), query=query, **options, **out)
        assert found[table].equals(verb(records, **options)[table])
    oddsmill.report(tmp_path / "results" / "auc", out=tmp_path / "results" / "page.html")
    for path in filter(Path.is_file, (tmp_path / "results").rglob("*")):
        assert not re.search(b"MRN4711|s3cret", path.read_bytes())
    matched = oddsmill.match(
        database.address(),
        query="SELECT patient_id, exam_date, side, quadrant, id FROM exams ORDER BY id",
        registry=database.address(),
        registry_query="SELECT * FROM tumours",
        complete_through="2021-12-31",
        out=tmp_path / "out",
    )
    assert pl.DataFrame(matched.table).filter("cancer")["id"].to_list() == [6, 7]


def test_a_querys_rows_can_be_prepared(database, out):
    load(
        database,
        "exams",
        RECORDS[:40].rename({"margins": "edge"}).with_columns(age=pl.col("age") * 12),
    )
    steps = {"rename": {"edge": "margins", "age": "months"}, "derive": {"age": "months / 12"}}
    found = samples.risks(database.address(), query=EVERY, filter="id >= 9", out=out, **steps)
    assert found == samples.risks(RECORDS[9:40])


def test_a_commit_during_the_read_is_not_seen(database, monkeypatch):
    load(database, "exams", pl.DataFrame({"x": range(9)}))
    is_sqlite = hasattr(database, "path")
    kind = sqlite_module.Sqlite if is_sqlite else postgres_module.Postgres
    database.run("PRAGMA journal_mode = WAL" if is_sqlite else "")
    select = kind.select

    def write_first(*arguments):
        (database.run_apart if is_sqlite else database.run)("UPDATE exams SET x = x + 100")
        return select(*arguments)

    monkeypatch.setattr(kind, "select", write_first)
    assert values(database, "SELECT x FROM exams").to_list() == list(range(9))
    assert database.rows("SELECT min(x) FROM exams") == [(100,)]


@pytest.mark.parametrize(
    "query", ["DELETE FROM exams RETURNING x", "SELECT x FROM exams; DELETE FROM exams"]
)
def test_a_query_changes_nothing(database, query):
    load(database, "exams", pl.DataFrame({"x": [1]}))
    failure(database.address(), query)
    assert database.rows("SELECT x FROM exams") == [(1,)]


def test_a_function_cannot_write_either(postgres):
    postgres.run("CREATE SEQUENCE s")
    assert "read-only" in failure(postgres.address(), "SELECT nextval('s') AS x")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT 1 AS x, 2 AS x", "two columns named 'x'"),
        ("SELECT 1 AS y", "has no column 'x'"),
        ("SELECT 1 AS x WHERE 1 = 0", "holds no records"),
        ("SELECT x FROM absent", "(absent)"),
        ("SELECT agee AS x", "(agee)"),
    ],
)
def test_a_wrong_query_is_explained(database, query, words):
    database.run("CREATE TABLE t (a integer)")
    assert words in failure(database.address(), query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT x FROM exams WHERE who = 'MRN4711' 'MRN4711' AND",
        "SELECT x FROM exams WHERE who = 'MRN4711",
        "SELECT x FROM exams WHERE who = MRN4711",
        'SELECT x FROM exams WHERE who = exams."Smith"',
        "SELECT CAST(who AS integer) + json_extract('{}', who) AS x FROM exams",
        "SELECT CAST(who AS integer) + abs(-9223372036854775807 - x) AS x FROM exams",
    ],
)
def test_an_error_quotes_no_literal_and_no_cell(database, query):
    load(database, "exams", pl.DataFrame({"x": [0] * 20 + [1], "who": ["1"] * 20 + ["MRN4711"]}))
    message = failure(database.address(), query).lower()
    assert "mrn4711" not in message
    assert "smith" not in message


def test_the_absent_extra_is_named(monkeypatch):
    for module in ("database", "query_source"):
        monkeypatch.delitem(sys.modules, f"oddsmill.sources.databases.{module}", raising=False)
    for module in ("manager", "sqlite", "postgresql"):
        monkeypatch.setitem(sys.modules, f"adbc_driver_{module}", None)
    with pytest.raises(oddsmill.UsageError, match=r"oddsmill\[databases\]"):
        samples.run("sqlite:///a.db", query="SELECT 1")


def test_a_result_holds_neither_the_password_nor_the_query(postgres, tmp_path):
    query = "SELECT 1 AS x WHERE 'MRN4711' > ''"
    run = samples.run(postgres.address(), query=query, model=SLOPE, out=tmp_path)
    assert run.summary.inputs[0].file == f"postgresql://127.0.0.1:{postgres.port}/postgres"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert PASSWORD[:6].encode() not in stored
    assert b"MRN4711" not in stored


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("postgresql://clinic:s3cret@PLACE/postgres", "password authentication failed"),
        ("postgres://PLACE/postgres?user=clinic&password=s3cret", "password authentication"),
        ("postgresql+psycopg://clinic:s3cret%zz@PLACE/postgres", "percent-encoded"),
        ("postgresql://clinic:s3cret@s3cret@PLACE/postgres", "%40"),
        ("postgresql://clinic:12/s3cret@PLACE/postgres", "%40"),
        ("postgresql://clinic:s3cret/postgres", "%40"),
        ("postgresql://PLACE/postgres?password=a&s3cret=b", "Check the address"),
        ("mysql://clinic:s3cret@PLACE/exams", "mysql://"),
        (["postgresql://clinic:s3cret@PLACE/postgres", "a.csv"], "by itself"),
    ],
)
def test_no_error_shows_a_password(postgres_server, address, words):
    if isinstance(address, str):
        address = address.replace("PLACE", f"127.0.0.1:{postgres_server.port}")
    message = failure(address, "SELECT 1 AS x", oddsmill.OddsmillError)
    assert words in message
    assert "s3cret" not in message


@pytest.mark.parametrize("line", ["export out {} --to x", "score a.csv --risk p --out {}"])
def test_a_command_refuses_a_stray_address_and_does_not_repeat_it(line, tmp_path):
    address = "postgresql://clinic:s3cret@127.0.0.1/db"
    done = samples.command(*line.format(address).split(), cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "s3cret" not in done.stderr


def test_an_address_in_place_of_a_path_loses_its_password():
    with pytest.raises(oddsmill.OddsmillError, match=r"clinic:\*\*\*@") as raised:
        oddsmill.verify(Path("postgresql://clinic:s3 cret@127.0.0.1/db"))
    assert "cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["NULL"] * 4 + ["'007'"], pl.String, [None] * 4 + ["007"]),
        (["1"] * 4 + ["2.5"], pl.Float64, [1] * 4 + [2.5]),
        (["''", "NULL", "3", "''"], pl.Int64, [None, None, 3, None]),
        (["9007199254740993", "1"], pl.Int64, [2**53 + 1, 1]),
        (["9007199254740993", "0.5"], pl.String, ["9007199254740993", "0.5"]),
        (["51.23456789", "0.1", "4", "'4A'"], pl.String, ["51.23456789", "0.1", "4", "4A"]),
        (["NULL", "NULL", "NULL", "x'ff'"], pl.Binary, [None, None, None, b"\xff"]),
    ],
)
def test_sqlite_gives_a_column_the_type_that_fits_all_its_values(
    sqlite, out, cells, dtype, expected
):
    sqlite.run(f"CREATE TABLE t (x); INSERT INTO t {listing(*cells)}")
    found = values(sqlite, "SELECT x FROM t", out)
    assert found.to_list() == expected
    assert found.dtype == dtype


def test_reals_among_text_keep_every_bit(sqlite):
    numbers = [math.pi * 10.0**power for power in range(-20, 20)] + [0.1 + 0.2, 1 / 3]
    sqlite.run(f"CREATE TABLE t (x); INSERT INTO t {listing(*map(repr, numbers), repr('NA'))}")
    stored = [x for (x,) in sqlite.rows("SELECT x FROM t")[:-1]]
    assert list(map(float, values(sqlite, "SELECT x FROM t")[:-1])) == stored
    run = samples.run(sqlite.address(), query="SELECT x FROM t", model=SLOPE)
    assert run.table["risk"].to_pylist() == close(
        [1 / (1 + math.exp(-x / 100)) for x in stored] + [None]
    )
    assert "mixes types" in run.summary.notes[0]


@pytest.mark.parametrize(
    ("cells", "words"),
    [(["x'00'", "1"], "mixes blobs"), (["CAST(x'4d52e9' AS TEXT)"], "not UTF-8")],
)
def test_sqlite_values_that_fit_no_type_are_refused(sqlite, cells, words):
    sqlite.run(f"CREATE TABLE t (x); INSERT INTO t {listing(*cells)}")
    with pytest.raises(oddsmill.InputError, match=words):
        values(sqlite, "SELECT x FROM t")


def test_an_sqlite_path_may_be_relative_or_absolute_and_is_never_created(sqlite, monkeypatch):
    monkeypatch.chdir(sqlite.path.parent)
    assert "does not exist" in failure(sqlite.address(), "SELECT 1 AS x")
    assert not sqlite.path.exists()
    sqlite.path.write_text("id,x\n" * 200)
    assert "not a database" in failure(sqlite.address(), "SELECT 1 AS x")
    sqlite.path.write_text("")
    for address in (f"sqlite:///{sqlite.path.name}", f"sqlite://{sqlite.path}"):
        assert samples.risks(address, query="SELECT 0 AS x", model=SLOPE) == [0.5]


def test_a_result_is_no_more_open_than_its_sqlite_file(sqlite, tmp_path):
    load(sqlite, "exams", RECORDS[:3])
    sqlite.path.chmod(0o600)
    samples.run(sqlite.address(), query=EVERY, out=tmp_path / "out")
    assert next((tmp_path / "out").glob("part-*")).stat().st_mode & 0o77 == 0


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("numeric", ["1", None, "-123456789012345678"], [1, None, -123456789012345678]),
        ("numeric", ["12345678901234567890123"], [Decimal("12345678901234567890123")]),
        ("numeric", ["10000"] * 9 + ["-.00001"], [Decimal(10000)] * 9 + [Decimal("-.00001")]),
        ("numeric", ["0." + "3" * 50, "-Infinity"], [1 / 3, -math.inf]),
        ("numeric", ["1" * 40], ["1" * 40]),
        ("money", ["1234.5"], [Decimal("1234.50")]),
        ("years", ["51.5"], [Decimal("51.5")]),
        ("shape", ["4", "round"], ["4", "round"]),
        ("char(5)", ["007"], ["007"]),
        ("uuid", ["a" * 32], ["aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"]),
        ("boolean", ["yes", None], [True, None]),
        ("date", ["0001-01-01", None], [datetime.date.min, None]),
        ("timestamp", ["9999-12-31 23:59:59.999999"], [datetime.datetime.max]),
        ("interval", ["50 years"], ["50 years"]),
        ("integer[]", ["{1,2}"], ["{1,2}"]),
    ],
)
def test_postgres_types_keep_their_values(postgres, out, kind, cells, expected):
    rows = ", ".join("(NULL)" if cell is None else f"('{cell}')" for cell in cells)
    postgres.run(
        "CREATE TYPE shape AS ENUM ('round', '4'); CREATE DOMAIN years AS numeric(4, 1);"
        f"CREATE TABLE t (x {kind}); INSERT INTO t VALUES {rows}"
    )
    assert list(map(type, found := values(postgres, "TABLE t", out))) == list(map(type, expected))
    assert found.to_list() == expected


def test_a_numeric_is_scored_as_the_nearest_float_and_nan_is_no_blank(postgres):
    model = samples.model({"column": "x", "cuts": [0.3], "effects": [-1, 0]})
    for cells in (["0.3", "0.29"], ["0.3", "0.29", "'NaN'"]):
        found = samples.risks(postgres.address(), query=listing(*cells), model=model)
        assert found == close([0.5, 1 / (1 + math.e), None][: len(cells)])


def test_an_instant_has_the_date_that_the_server_gives_it(postgres, monkeypatch, out):
    monkeypatch.setenv("PGTZ", "America/New_York")
    query = "SELECT timestamptz '2020-03-01 03:30+00' AS x"
    [instant] = values(postgres, query, out)
    assert instant == datetime.datetime(2020, 3, 1, 3, 30, tzinfo=datetime.UTC)
    assert [(str(instant.date()),)] == postgres.rows(f"SELECT x::date FROM ({query}) q")
    # To PostgreSQL this is west of Greenwich.
    monkeypatch.setenv("PGTZ", "+03:00")
    assert "PGTZ" in failure(postgres.address(), query)


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize("value", ["infinity", "-infinity"])
def test_an_infinite_date_is_refused(postgres_server, kind, value):
    assert "infinity" in failure(postgres_server.address(), f"SELECT {kind} '{value}' AS x")


def test_a_database_in_another_encoding_gives_its_text(postgres):
    postgres.run("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    address, query = postgres.address(database="latin"), "SELECT chr(233) AS x, 0.5 AS p"
    assert samples.run(address, query=query, risk="p", keep="x").table["x"].to_pylist() == ["é"]


def test_a_connection_that_ends_midway_publishes_nothing(postgres, tmp_path):
    query = (
        "SELECT n AS x FROM generate_series(1, 9000) n "
        "WHERE CASE WHEN n = 8000 THEN pg_terminate_backend(pg_backend_pid()) ELSE true END"
    )
    with pytest.raises(oddsmill.InputError, match="Run again"):
        samples.run(postgres.address(), query=query, model=SLOPE, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_a_database_needs_is_named(sqlite, monkeypatch):
    load(sqlite, "exams", RECORDS[:3])
    assert "`query=" in failure(sqlite.address(), None, oddsmill.UsageError)
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with pool, pytest.raises(oddsmill.UsageError, match="not a database"):
        samples.run(sqlite.address(), query=EVERY, executor=pool)
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite", None)
    assert "oddsmill[databases]" in failure(sqlite.address(), EVERY, oddsmill.UsageError)


def test_a_query_of_several_blocks_is_scored_in_memory(database, monkeypatch):
    monkeypatch.setattr(frames, "BLOCK_ROWS", 2)
    load(database, "exams", pl.DataFrame({"x": range(9)}))
    assert values(database, "SELECT x FROM exams").sort().to_list() == list(range(9))
