import datetime
import json
import pickle
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import oddsmill
from oddsmill import InputError, UsageError
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import open_store
from oddsmill.sources.tables import deletes
from oddsmill.system import extras
from tests import samples
from tests.sources.tables.writing import Delta, assert_scores_as, scored, with_ids

RECORDS = samples.records(300)
MAPPED = {name: (kind, f"col-{n}", n) for n, (name, kind) in enumerate(RECORDS.schema.items(), 1)}


def by_deltalake(root, version=None):
    table = pa.table(DeltaTable(root, version).scan())
    return pl.DataFrame(table)


@pytest.fixture
def table(tmp_path):
    made = Delta(tmp_path / "t").declare(RECORDS.schema)
    made.add("a.parquet", RECORDS[:200], row_group_size=30)
    made.add("b.parquet", RECORDS[200:])
    return made


@pytest.mark.parametrize("mode", ["none", "name", "id"])
@pytest.mark.parametrize("partitions", [[], ["site", "density", "margins"]])
def test_every_version_has_the_rows_that_deltalake_reads(tmp_path, mode, partitions):
    root, settings = tmp_path / "a b%20", {"delta.columnMapping.mode": mode}
    records = RECORDS.with_columns(pl.col("site").replace("north", "n/ %20=?"))
    write_deltalake(root, records[:200], partition_by=partitions, configuration=settings)
    write_deltalake(root, records[200:], mode="append")
    DeltaTable(root).create_checkpoint()
    DeltaTable(root).delete("age > 80")
    DeltaTable(root).update({"size": "size + 1"}, predicate="id < 9")
    assert scored(root).height == (RECORDS["age"] <= 80).sum()
    assert_scores_as(root, by_deltalake(root), keep=("id", "site", "density"))
    assert_scores_as(root, records[:200], as_of=0, decoder="polars")


@pytest.mark.parametrize("storage", "uip")
@pytest.mark.parametrize("gone", [[0, 7, 199], range(25, 125), range(200), range(0, 200, 2)])
def test_a_deletion_vector_removes_its_rows(table, storage, gone, monkeypatch):
    monkeypatch.setattr(deletes, "STORED_ROWS", 41)
    table.delete("a.parquet", gone, storage)
    live = RECORDS.filter(~pl.col("id").is_in(list(gone)))
    assert by_deltalake(table.root).sort("id").equals(live)
    assert_scores_as(table.root, live)
    assert_scores_as(table.root, RECORDS, as_of=2)


def test_rows_are_traced_to_their_places_in_the_file(tmp_path):
    made = Delta(tmp_path / "t").declare(RECORDS.schema)
    made.add("a.parquet", RECORDS[:6].with_columns(size=pl.Series([None, 1.0, 1, 1, None, 1])))
    made.delete("a.parquet", [0, 2, 3])
    result = samples.run(made.root)
    assert result.table["row"].to_pylist() == [1, 4, 5]
    assert result.rejected["row"].to_pylist() == [4]


def test_a_night_scores_only_new_files_and_new_deletes(table, tmp_path):
    def night():
        result = samples.run(table.root, out=tmp_path / "out", keep="id", workers=1)
        assert pl.DataFrame(result.table).equals(scored(by_deltalake(table.root), ["id"]))
        return result.summary

    first = night()
    assert first["column_chunks"]["polars"] == 0 < first["column_chunks"]["pages"]
    table.add("0.parquet", samples.records(50, 1).with_columns(pl.col("id") + 300))
    assert night()["work"]["scored_rows"] == 50
    table.delete("0.parquet", [3])
    assert night()["work"]["scored_rows"] == 49
    table.delete("0.parquet", [4])
    assert night()["work"]["scored_rows"] == 49
    table.declare({**RECORDS.schema, "unused": "long"})
    last = night()
    assert last["work"]["scored_rows"] == 0
    assert last["table"] == {
        "format": "Delta",
        "location": str(table.root),
        "id": "test",
        "snapshot": "6",
        "committed": "1970-01-07T00:00:00.001Z",
    }


@pytest.mark.parametrize("mode", ["name", "id"])
def test_columns_follow_their_mapping_through_changes_of_the_schema(tmp_path, mode):
    made, out = Delta(tmp_path / "t", mode=mode).declare(MAPPED), tmp_path / "out"
    stored = RECORDS.rename({name: physical for name, (_, physical, _) in MAPPED.items()})
    # By id, the names in a file count for nothing.
    stored = stored if mode == "name" else stored.rename({"col-1": "col-6", "col-6": "col-1"})
    made.add("a.parquet", with_ids(stored, {name: n for n, name in enumerate(stored.columns, 1)}))
    assert_scores_as(made.root, RECORDS, out=out)
    made.declare(MAPPED | {"id": MAPPED["age"], "age": MAPPED["id"]})
    assert_scores_as(made.root, RECORDS.rename({"id": "age", "age": "id"}), keep=["age"], out=out)
    assert_scores_as(made.root, RECORDS, as_of=1, out=out)
    made.declare(MAPPED | {"margins": ("string", "col-9", 9)})
    assert_scores_as(made.root, RECORDS.with_columns(margins=pl.lit(None, pl.String)), out=out)
    [note] = [note for note in samples.run(made.root).summary["notes"] if "blank in all" in note]
    assert "'margins'" in note


def test_widened_and_nested_columns_get_the_tables_types(tmp_path):
    def struct(**fields):
        keys = ("delta.columnMapping.physicalName", "delta.columnMapping.id")
        listed = [
            {"name": n, "type": t, "nullable": True, "metadata": dict(zip(keys, m, strict=True))}
            for n, (t, *m) in fields.items()
        ]
        return {"type": "struct", "fields": listed}

    point = struct(new=("long", "old", 11), old=("long", "other", 12))
    element = struct(new=("long", "old", 13), old=("long", "other", 14))
    types = {
        "a": ("long", pa.array([1, None], pa.int8()), [1, None]),
        "b": ("double", pa.array([0.1, 2], pa.float32()), [float(np.float32(0.1)), 2]),
        "c": ("decimal(12,2)", pa.array([1, 2], pa.int32()), [Decimal("1.00"), Decimal("2.00")]),
        "d": ("timestamp_ntz", pa.array([0, None], pa.date32()), [datetime.datetime(1970, 1, 1)]),
        "e": (point, pa.array([None, {"old": 5}]), [None, {"new": 5, "old": None}]),
        "f": (
            {"type": "array", "elementType": element, "containsNull": True},
            pa.array([[{"old": 5}, None], None]),
            [[{"new": 5, "old": None}, None], None],
        ),
    }
    made = Delta(tmp_path / "t", ["columnMapping", "typeWidening", "timestampNtz"], "name")
    made.declare({c: (kind, c, n) for n, (c, (kind, *_)) in enumerate(types.items(), 1)})
    made.add("a.parquet", pa.table({c: stored for c, (_, stored, _) in types.items()}))
    model = samples.model({"column": "b", "slope": 1})
    found = samples.run(made.root, model=model, keep=list(types)).table
    for column, (*_, expected) in types.items():
        assert found[column].to_pylist()[: len(expected)] == expected
    assert found["a"].type == pa.int64()


def test_a_file_of_a_wider_type_than_its_table_is_refused(tmp_path):
    made = Delta(tmp_path / "t").declare({**RECORDS.schema, "size": "long"})
    made.add("a.parquet", RECORDS)
    with pytest.raises(InputError, match=r"a\.parquet is damaged.*size is double, but int64"):
        scored(made.root)


def test_the_log_has_the_last_word_on_a_partition(tmp_path):
    made = Delta(tmp_path / "t").declare(RECORDS.schema, ["age", "site"])
    (made.root / "site=wrong").mkdir()
    made.add("site=wrong/a.parquet", RECORDS, {"age": "70", "site": "007"})
    assert_scores_as(made.root, RECORDS.with_columns(age=70, site=pl.lit("007")))


def test_a_time_gives_the_last_version_before_it(table):
    assert_scores_as(table.root, RECORDS[:200], as_of="1970-01-03T00:30+01:00")
    assert_scores_as(table.root, RECORDS, as_of="1970-01-03T00:30Z")
    for as_of, error, words in (
        ("1969-12-31T00:00Z", InputError, "keeps no version from as early"),
        (3, InputError, "no version 3. Its latest is 2"),
        (0, InputError, "holds no records"),
        ("1970-01-03", UsageError, "a time with its zone"),
    ):
        with pytest.raises(error, match=words):
            scored(table.root, as_of=as_of)


@pytest.mark.parametrize("feature", ["catalogManaged", "variantShredding", "somethingNew"])
def test_an_unknown_feature_is_refused_by_name(tmp_path, feature):
    made = Delta(tmp_path / "t", [feature]).declare(RECORDS.schema)
    made.add("a.parquet", RECORDS)
    with pytest.raises(InputError, match=f"(?i){feature.replace('M', '.?M')}"):
        scored(made.root)


def test_features_that_the_protocol_lacks_give_no_wrong_rows(tmp_path):
    made = Delta(tmp_path / "t", [], "name").declare(MAPPED)
    with pytest.raises(InputError, match=r"(?i)mapping"):
        scored(made.root)
    made = Delta(tmp_path / "u", []).declare(RECORDS.schema)
    made.add("a.parquet", RECORDS)
    made.delete("a.parquet", [0])
    with pytest.raises(InputError, match="a deletion vector, but its protocol has none"):
        scored(made.root)
    assert_scores_as(made.root, RECORDS, as_of=1)


def test_damage_is_refused(table):
    path = table.delete("a.parquet", [1, 2])
    path.write_bytes(path.read_bytes()[:-5] + b"\7" + path.read_bytes()[-4:])
    with pytest.raises(InputError, match="fails its checksum"):
        scored(table.root)
    table.delete("a.parquet", [200])
    with pytest.raises(InputError, match=r"deletes rows that .*a\.parquet does not have"):
        scored(table.root)
    RECORDS[:5].write_parquet(table.root / "b.parquet")
    with pytest.raises(InputError, match="it has 5 rows, and its table counts 100"):
        scored(table.root, as_of=2)
    (table.root / "a.parquet").unlink()
    with pytest.raises(InputError, match=r"Cannot read .*a\.parquet"):
        scored(table.root, as_of=1)


@pytest.mark.parametrize("part", ["data", "vector", "sidecar.json", "sidecar.parquet", "hint"])
def test_no_address_in_the_log_is_contacted(table, elsewhere, part):
    address = f"{elsewhere}/x.parquet?X-Amz-Signature=secret"
    if part == "data":
        table.add("c.parquet", RECORDS, address=address)
    elif part == "vector":
        table.delete("a.parquet", [1], "p", address)
    elif part == "hint":
        listed = {"path": "a.json", "sidecarFiles": [{"path": address}]}
        (table.root / "_delta_log/_last_checkpoint").write_text(
            json.dumps({"v2Checkpoint": listed})
        )
    else:
        name = f"{2:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11{part[7:]}"
        action = {"sidecar": {"path": address, "sizeInBytes": 9, "modificationTime": 0}}
        if part.endswith("json"):
            (table.root / "_delta_log" / name).write_text(json.dumps(action))
        else:
            pq.write_table(pa.Table.from_pylist([action]), table.root / "_delta_log" / name)
    with pytest.raises(InputError, match=f"files at {elsewhere}, an address that you did not name"):
        scored(table.root)


def test_a_local_file_outside_the_table_is_read_with_a_note(table, tmp_path):
    table.add("../c d.parquet", RECORDS, address=(tmp_path / "c d.parquet").as_uri())
    result = samples.run(table.root)
    assert len(result.table) == 600
    assert any("outside its folder" in note for note in result.summary["notes"])


def test_a_result_may_not_overlap_its_table(table):
    for out in (table.root / "scores", table.root.parent):
        with pytest.raises(UsageError, match="overlaps"):
            samples.run(table.root, out=out)


def test_a_missing_extra_gives_the_line_to_run(table, monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "delta", ("absent_library",))
    with pytest.raises(UsageError, match=r"pip install 'oddsmill\[delta\]'"):
        scored(table.root)


@pytest.mark.parametrize("decoder", ["pages", "polars"])
def test_a_filter_sees_the_tables_names_types_and_live_rows(tmp_path, decoder):
    made = Delta(tmp_path / "t", mode="name").declare(MAPPED, ["density"])
    stored = RECORDS.rename({name: physical for name, (_, physical, _) in MAPPED.items()})
    for (density,), rows in stored.group_by("col-5"):
        name = f"{density}.parquet"
        made.add(name, rows.drop("col-5"), {"col-5": str(density)}, row_group_size=10)
    made.delete("2.parquet", range(5, 40, 2))
    options = {"filter": "density >= 2 AND id > 70 AND age < 70", "decoder": decoder}
    live = by_deltalake(made.root)
    expected = live.filter(pl.col("density") >= 2, pl.col("id") > 70, pl.col("age") < 70)
    found = scored(
        made.root,
        ["number"],
        rename={"id": "number"},
        **options | {"filter": options["filter"].replace("id", "number")},
    )
    assert found.rows() == scored(expected, ["id"]).rows()
    places = samples.run(made.root, **options).table.select(["file", "row"]).to_pylist()
    ids = [pq.read_table(at["file"])["col-1"][at["row"]].as_py() for at in places]
    assert sorted(ids) == sorted(expected["id"])


def test_sources_travel_to_a_cluster(table):
    table.delete("a.parquet", [1])
    store = open_store(table.root, Needs(kept=("id", "site")))
    sources = pickle.loads(pickle.dumps(store.sources))
    assert [source.read(["id"], 0, 2)["id"].to_list() for source in sources] == [[0, 2], [200, 201]]


def test_every_verb_reads_the_live_rows(tmp_path):
    day = datetime.date(2020, 1, 1)
    records = RECORDS.with_columns(
        cancer=pl.col("id") % 5 == 0,
        patient_id=pl.col("id").cast(pl.String),
        exam_date=day,
        side=pl.lit("L"),
        quadrant=pl.lit("UOQ"),
        birads=pl.lit("2"),
        cancer_in_window=pl.col("id") % 5 == 0,
    )
    made = Delta(tmp_path / "t").declare({**records.schema, "exam_date": "date"})
    made.add("a.parquet", records)
    made.delete("a.parquet", range(0, 300, 3))
    made.delete("a.parquet", range(150))
    live, model = records.filter(pl.col("id") % 3 > 0), samples.model()
    tumours = live[:9].select("patient_id", "side", "quadrant", diagnosis_date="exam_date")
    write_deltalake(tmp_path / "tumours", tumours)

    def match(findings, **more):
        registry = tmp_path / "tumours" if more else tumours
        return oddsmill.match(findings, registry=registry, complete_through="2022-01-31", **more)

    for verb in (
        lambda r, **k: oddsmill.fit(r, outcome="cancer", predictors=["size", "site"], **k),
        lambda r, **k: oddsmill.evaluate(r, outcome="cancer", model=model, by="site", **k),
        lambda r, **k: oddsmill.sweep(r, outcome="cancer", model=model, rud=0.1, **k),
        lambda r, **k: oddsmill.explain(r, model=model, where={"id": 7}, **k),
        oddsmill.audit,
        match,
    ):
        found, expected = verb(made.root, as_of=2), verb(live)
        assert "inputs" not in found.summary or found.summary["table"]["snapshot"] == "2"
        assert all(found[name].equals(expected[name]) for name in expected if name != "rejected")
    with pytest.raises(UsageError, match="Delta"):
        oddsmill.ingest(made.root)
