import datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oddsmill import InputError, UsageError
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import open_store
from tests import samples, twins

RECORDS = samples.records(300)
AB = samples.model({"column": "x", "levels": {"a": -1, "b": 1}})


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            pq.write_table(pa.table(content), folder / name)
    return folder


def write_ipc(new, path, **options):
    table = RECORDS.to_arrow()
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(table, max_chunksize=70)


WRITERS = {
    "a.parquet": RECORDS.write_parquet,
    "x[1].PARQUET": lambda path: pq.write_table(RECORDS.to_arrow(), path, row_group_size=7),
    "000000_0": lambda path: duckdb.from_arrow(RECORDS.to_arrow()).write_parquet(str(path)),
    "a.arrow": RECORDS.write_ipc,
    "a.feather": lambda path: write_ipc(pa.ipc.new_file, path, compression="zstd"),
    "a.arrows": lambda path: write_ipc(pa.ipc.new_stream, path),
    "a.csv": RECORDS.write_csv,
    "a.tsv": lambda path: RECORDS.write_csv(path, separator="\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_bits(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for place in (tmp_path, tmp_path / name, str(tmp_path / "*"), [tmp_path, tmp_path / name]):
        assert samples.risks(place) == samples.risks(RECORDS)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.lazy(),
        lambda frame: frame.to_arrow(),
        lambda frame: frame.to_arrow().to_reader(11),
        lambda frame: pl.concat(frame.iter_slices(40)),
        lambda frame: frame.cast({"margins": pl.Categorical, "density": pl.Float32}),
        lambda frame: frame.cast({"margins": pl.Binary, "density": pl.Decimal(5, 2)}),
        lambda frame: frame.cast(pl.String),
    ],
)
def test_frames_and_streams_equal_the_twin(convert):
    part = RECORDS.slice(13, 251)
    expected = twins.risks(samples.MODEL, part.to_dicts())
    assert samples.risks(convert(part)) == samples.close(expected)


def test_dictionaries_that_differ_give_the_same_risk_for_a_value(tmp_path):
    files = {
        f"{number}.parquet": {"x": pa.DictionaryArray.from_arrays([0, 1], list(levels))}
        for number, levels in enumerate(["ab", "ba"])
    }
    a, b, second_b, second_a = samples.risks(write_all(tmp_path, files), model=AB)
    assert (a, b) == (second_a, second_b) == pytest.approx((twins.logistic(-1), twins.logistic(1)))


@pytest.mark.parametrize("decoder", ["pages", "polars"])
def test_files_may_differ_in_order_types_and_writer(tmp_path, decoder):
    a, b, c, d = RECORDS.iter_slices(75)
    d = d.with_columns(margins=None)
    a.write_parquet(tmp_path / "1.parquet")
    b.select(b.columns[::-1]).cast(pl.String).write_parquet(tmp_path / "2.parquet")
    types = {"margins": pl.Enum(list(samples.MARGINS)), "density": pl.Float64, "age": pl.UInt8}
    c.cast(types).write_parquet(tmp_path / "3.parquet")
    pq.write_table(d.to_arrow(), tmp_path / "4.parquet", use_dictionary=False)
    a.clear().write_parquet(tmp_path / "5.parquet")
    table = samples.run(tmp_path, keep=["id", "margins"], decoder=decoder).table
    assert table["risk"].to_pylist() == samples.risks(pl.concat([a, b, c, d]))
    assert table["id"].to_pylist() == [str(number) for number in range(300)]


def test_folder_values_of_stay_text(tmp_path):
    sites = ["01001", "1001", "2A001", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]
    write_all(tmp_path, {f"site={site}/part.parquet": {"x": ["a"]} for site in sites})
    levels = {"01001": 1, "1001": 2, "2A001": 3, "a/b": 4}
    model = samples.model({"column": "site", "levels": levels})
    table = samples.run(tmp_path, model=model, keep="site").table
    expected = {None: None} | {site: twins.logistic(effect) for site, effect in levels.items()}
    assert dict(zip(*table.to_pydict().values(), strict=True)) == pytest.approx(expected)


def test_files_come_in_natural_order_and_unfinished_ones_are_passed_over(tmp_path):
    names = ["part-10.parquet", "part-2.parquet", "_temporary/a.parquet", ".b.parquet", "c.tmp"]
    write_all(tmp_path, {name: {"x": ["a"], "name": [name]} for name in names})
    for place in (tmp_path, tmp_path / "**" / "*"):
        run = samples.run(place, model=AB, keep="name")
        assert run.table["name"].to_pylist() == ["part-2.parquet", "part-10.parquet"]
        assert "c.tmp" in run.summary.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("2.parquet", {"X ": ["a"], "y": [1]}, "has no column 'x'"),
        ("2.parquet", b"", "is empty"),
        ("2.parquet", b"PAR1" + bytes(99), "truncated"),
        ("2.parquet", b"PAR1\xff\xff\xff\xff\x04\0\0\0PAR1", "damaged"),
        ("2.parquet", {"x": [["a"]]}, "holds List values"),
        ("2.parquet", {"x": [b"\xff"]}, "not UTF-8"),
        ("2.arrow", b"ARROW1\0\0", "damaged"),
        ("2.csv", b"", "is empty"),
    ],
)
def test_a_bad_file_among_good_ones_is_named(tmp_path, name, content, cause):
    write_all(tmp_path, {"1.parquet": {"x": ["a"]}, name: content, "3.parquet": {"x": ["a"]}})
    with pytest.raises(InputError, match=f"{name} .*{cause}") as caught:
        samples.run(tmp_path, model=AB)
    assert "\n" not in str(caught.value)


def test_a_stream_that_lost_its_last_batches_is_refused(tmp_path):
    WRITERS["a.arrows"](tmp_path / "a.arrows")
    (tmp_path / "a.arrows").write_bytes((tmp_path / "a.arrows").read_bytes()[:-8])
    with pytest.raises(InputError, match="cut short"):
        samples.run(tmp_path)


def test_a_near_miss_for_a_missing_column_is_suggested():
    with pytest.raises(InputError, match=r"no column 'margins'.*It has 'Margin'"):
        samples.run(RECORDS.rename({"margins": "Margin"}))


def test_empty_and_absent_stores_are_refused(tmp_path):
    for place in (tmp_path, tmp_path / "*.parquet", RECORDS.clear(), []):
        with pytest.raises(InputError, match="holds no records"):
            samples.run(place)
    with pytest.raises(InputError, match="absent does not exist"):
        samples.run(tmp_path / "absent")
    with pytest.raises(InputError, match="Delta table"):
        samples.run(write_all(tmp_path, {"_delta_log/0.json": b"{}"}))
    with pytest.raises(UsageError, match="not set"):
        samples.run({"x"})


def test_a_place_that_holds_nothing_is_refused_among_others(tmp_path):
    write_all(tmp_path, {"000000_0": {"x": ["a"]}})
    with pytest.raises(InputError, match=r"feb\*\.parquet holds no records"):
        samples.run([tmp_path, tmp_path / "feb*.parquet"], model=AB)
    with pytest.raises(InputError, match="000001_0 is empty"):
        samples.run(write_all(tmp_path, {"000001_0": b""}), model=AB)


def test_only_the_stores_own_folders_give_folder_values_of(tmp_path):
    write_all(tmp_path, {"x=a/store/1.parquet": {"y": [1]}, "s/x=b/y=1/1.parquet": {"z": [1]}})
    for place in ("s", "s/x=b/y=1", "s/x=b/y=1/1.parquet", "s/*/*/*.parquet"):
        assert samples.risks(tmp_path / place, model=AB) == samples.close([twins.logistic(1)])
    with pytest.raises(InputError, match="no column 'x'"):
        samples.run(tmp_path / "x=a" / "store", model=AB)


def test_a_type_that_polars_lacks_matters_only_if_the_column_is_needed(tmp_path):
    odd = pa.array([0], pa.timestamp("ms", "+05:30"))
    table = pa.table({"id": [7], "x": pa.array(["b"], pa.json_()), "odd": odd})
    pq.write_table(table, tmp_path / "a.parquet")
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table)
    for records in (tmp_path / "a.parquet", tmp_path / "a.arrow", table):
        [row] = samples.run(records, model=AB, keep="id").table.to_pylist()
        assert row == pytest.approx({"id": 7, "risk": twins.logistic(1)})
        with pytest.raises(InputError, match=r"'odd'.*cannot be read"):
            samples.run(records, model=AB, keep="odd")


def test_an_unused_mixed_column_of_a_pandas_frame_is_left_alone():
    frame = pd.DataFrame({"x": ["b", "b"], "mixed": [1, "P77"]})
    assert samples.risks(frame, model=AB) == samples.close([twins.logistic(1)] * 2)
    with pytest.raises(InputError, match="values of one type") as caught:
        samples.run(frame, model=AB, keep=frame.columns)
    assert "P77" not in str(caught.value)


def test_kept_ids_keep_every_digit(tmp_path):
    ids = [2**62 + 1, None]
    write_all(tmp_path, {"1.parquet": {"x": ["a"] * 2, "id": ids}})
    write_all(tmp_path, {"2.parquet": {"x": ["a"], "id": pa.array([7], pa.int8())}})
    assert samples.run(tmp_path, model=AB, keep="id").table["id"].to_pylist() == [*ids, 7]
    write_all(tmp_path, {"2.parquet": {"x": ["a"], "id": [7.0]}})
    with pytest.raises(InputError, match=r"1\.parquet.*would change 1 of its values"):
        samples.run(tmp_path, model=AB, keep="id")
    write_all(tmp_path, {"2.parquet": {"x": ["a"], "id": [datetime.date(2020, 1, 1)]}})
    with pytest.raises(InputError, match="cannot be kept"):
        samples.run(tmp_path, model=AB, keep="id")


@pytest.mark.parametrize("group", [300_000, 1000])
def test_one_big_file_is_shared_among_workers(tmp_path, group):
    pq.write_table(pa.table({"x": range(300_000)}), tmp_path / "a.parquet", row_group_size=group)
    sizes = [
        partition.rows
        for partition in plan_partitions(open_store(tmp_path, Needs(("x",))), workers=4)
    ]
    assert sum(sizes) == 300_000
    assert max(sizes) <= 75_000


def test_small_files_share_partitions(tmp_path):
    write_all(tmp_path, {f"{number}.parquet": {"x": ["a"]} for number in range(200)})
    assert len(plan_partitions(open_store(tmp_path, Needs(("x",))), workers=2)) == 2


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.csv"])
def test_an_input_that_changes_after_it_was_opened_is_noticed(tmp_path, name):
    WRITERS[name](tmp_path / name)
    [partition] = plan_partitions(open_store(tmp_path, Needs(("margins",))), workers=1)
    (tmp_path / name).write_bytes(b"cut")
    with pytest.raises(InputError, match="changed while it was read"):
        partition.read(["margins"])
