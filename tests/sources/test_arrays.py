"""Arrow's buffers, read where they lie, give what the same records give from Parquet."""

import decimal
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oddsmill
from oddsmill import InputError
from oddsmill.sources import arrays
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs, Use
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import open_store
from oddsmill.sources.values import to_numbers
from tests import samples, twins
from tests.random_tables import assert_as_the_twin, random_table


def with_text_as(table, kind):
    types = [kind if each == pa.string() else each for each in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, types, strict=True)))


def as_enums(table):
    frame = pl.DataFrame(table)
    texts = frame.select(pl.selectors.string())
    return frame.cast({c.name: pl.Enum(["unused", *c.drop_nulls().unique()]) for c in texts})


def in_chunks(table):
    """Slices begin in the middle of a bitmap's byte."""
    edges = sorted({0, min(3, len(table)), len(table) // 2, len(table)})
    return pa.concat_tables(table[a:b] for a, b in itertools.pairwise(edges))


FORMS = {
    "strings": in_chunks,
    "large strings": lambda table: in_chunks(with_text_as(table, pa.large_string())),
    "views": lambda table: in_chunks(with_text_as(table, pa.string_view())),
    "dictionaries": lambda t: in_chunks(with_text_as(t, pa.dictionary(pa.int32(), pa.string()))),
    "polars": lambda table: pl.DataFrame(in_chunks(table)),
    "enums": as_enums,
    "categories": lambda table: pl.DataFrame(table).cast({pl.String: pl.Categorical}),
}


@pytest.mark.parametrize("form", FORMS)
def test_random_tables_give_the_bits_rejects_and_counts_of_parquet(tmp_path, monkeypatch, form):
    for seed, rows in enumerate([1, 9, 700, 5000, 5000, 9000]):
        monkeypatch.setattr(arrays, "PAGE_ROWS", (6000, 2048)[seed % 3 == 0])
        table, terms, keep = random_table(np.random.default_rng([seed, len(form)]), rows)
        table = table.append_column("site", pa.array(np.arange(rows) % 3))
        pq.write_table(table, tmp_path / "a.parquet")
        run, stored = (
            samples.run(
                records, model=samples.model(*terms), keep=keep, out=tmp_path / f"{seed}{n}"
            )
            for n, records in enumerate([FORMS[form](table), tmp_path / "a.parquet"])
        )
        assert_as_the_twin(run, table, terms, keep)
        assert run.table.equals(stored.table)
        assert run.rejected.drop_columns("file").equals(stored.rejected.drop_columns("file"))
        assert run.levels.equals(stored.levels)


@pytest.mark.parametrize("writer", [pq.write_table, None])
def test_levels_bands_and_blank_numbers_are_counted_as_a_group_by_does(tmp_path, writer):
    generator = np.random.default_rng(0)
    columns = {
        "site": generator.choice(list("ABC"), 9000),
        "rare": generator.choice(list("abc"), 9000, p=[0.996, 0.002, 0.002]),
        "pair": generator.choice(list("ab"), 9000, p=[0.99, 0.01]),
        "band": pa.array(generator.integers(4, size=9000) / 2, mask=generator.random(9000) < 0.1),
        "size": pa.array(generator.normal(size=9000), mask=generator.random(9000) < 0.1),
    }
    records = table = pa.table(columns)
    if writer:
        writer(table, records := tmp_path / "a.parquet")
    model = samples.model(
        {"column": "rare", "levels": {"a": 0, "b": 1}},
        {"column": "pair", "levels": {"a": 0, "b": 1}},
        {"column": "band", "cuts": [1], "effects": [0, 1], "range": [0, 1.2]},
        {"column": "size", "slope": 1},
    )
    named = pl.DataFrame(table).with_columns(
        pl.col("rare").replace("c", "(unknown)"),
        band=(pl.col("band") < 1).replace_strict({True: "<1", False: ">=1", None: "(blank)"}),
        size=pl.col("size").is_null().replace_strict({True: "(blank)", False: "(a number)"}),
    )
    expected = named.unpivot(index="site").group_by("site", "variable", "value").len()
    levels = samples.run(records, model=model, out=tmp_path / "out").levels
    assert sorted(pl.DataFrame(levels).rows()) == sorted(expected.rows())


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int64])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("has_nulls", [False, True])
def test_a_run_of_slopes_is_added_in_order_and_each_keeps_its_range(
    tmp_path, dtype, is_stored, has_nulls
):
    numbers = np.random.default_rng(0).normal(50, 15, (5000, 9))
    records = frame = pl.DataFrame(numbers, list("abcdefghi"), orient="row").cast(dtype)
    if has_nulls:
        records = frame = frame.select(pl.when((pl.all() * 8).floor() % 50 != 2).then(pl.all()))
    if is_stored:
        pq.write_table(frame.to_arrow(), records := tmp_path / "a.parquet", use_dictionary=False)
    terms = [
        {"column": name, "slope": (n - 4) / 99, "range": [n, 90 + n]}
        for n, name in enumerate(frame.columns)
    ]
    run = samples.run(records, model=samples.model(*terms))
    expected = twins.risks({"intercept": 0, "terms": terms}, frame.to_dicts())
    assert run.table["risk"].to_pylist() == samples.close(expected)
    culprits = [
        next((t["column"] for t in terms if twins.effect(t, row[t["column"]]) is None), None)
        for row in frame.to_dicts()
    ]
    assert run.rejected["column"].to_pylist() == list(filter(None, culprits))


def test_kept_columns_outlast_a_change_to_their_frame_or_file(tmp_path):
    model, path = samples.model({"column": "x", "slope": 1}), tmp_path / "a.arrow"
    frame = pl.DataFrame({"id": [1001, 1002], "x": [0.5, 1.5]})
    frame.write_ipc(path)
    records = frame.to_pandas()
    tables = [oddsmill.score(each, model=model, keep="id") for each in (records, path)]
    records.loc[0, "id"] = 7
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert [table["id"].to_pylist() for table in tables] == [[1001, 1002]] * 2


def test_a_wrapped_column_is_unwrapped_after_a_file_that_holds_it_as_text(tmp_path):
    months = pd.period_range("2020-01", periods=2, freq="M")
    for name, column in ("a", months.astype(str)), ("b", months):
        pd.DataFrame({"x": column}).to_feather(tmp_path / f"{name}.arrow")
    model = samples.model({"column": "x", "levels": {"2020-01": 0, "2020-02": 1}})
    assert samples.risks(tmp_path, model=model) == samples.close([0.5, twins.logistic(1)] * 2)


def test_many_chunks_may_have_more_levels_than_their_indices_hold():
    levels = [[f"v{5 * chunk + n}" for n in range(5)] for chunk in range(40)]
    chunks = [pa.DictionaryArray.from_arrays(pa.array(range(5), pa.int8()), v) for v in levels]
    model = samples.model({"column": "x", "levels": {f"v{n}": n / 99 for n in range(200)}})
    risks = samples.risks(pa.table({"x": pa.chunked_array(chunks)}), model=model, keep="x")
    assert risks == samples.close([twins.logistic(n / 99) for n in range(200)])


def test_an_arrow_files_numbers_held_as_text_are_named_as_slow(tmp_path):
    pl.DataFrame({"x": ["1.5"], "y": [1.5]}).write_ipc(tmp_path / "a.arrow")
    [partition] = plan_partitions(open_store(tmp_path, Needs(numbers=("x", "y"))), workers=1)
    batch = Batch(partition, (), use_pages=True)
    assert [batch.encoded(Use(name, False)).floats(name)[0] for name in "xy"] == [1.5, 1.5]
    assert list(batch.slow_columns()) == ["x"]


@pytest.mark.parametrize(("digits", "scale"), [(3, 1), (9, 4), (15, 9), (18, 3), (9, 25)])
def test_a_decimal_is_the_float_that_its_text_gives(digits, scale):
    units = np.random.default_rng(0).integers(-(10**digits), 10**digits, 2000).tolist()
    decimals = [decimal.Decimal(unit).scaleb(-scale) for unit in units]
    numbers = to_numbers(pl.Series([*decimals, None], dtype=pl.Decimal(38, scale)))
    assert numbers.floats.to_list() == [*map(float, decimals), None]


def test_texts_that_differ_in_one_byte_or_in_length_are_told_apart():
    texts = [
        ("x" * size)[:at] + "y" + "x" * (size - at - 1)
        for size in range(1, 35)
        for at in range(size)
    ]
    texts += ["x" * size for size in range(1, 35)]
    model = samples.model({"column": "x", "levels": {t: n / 999 for n, t in enumerate(texts)}})
    expected = samples.close([twins.logistic(n / 999) for n in range(len(texts))] * 2)
    table = pa.table({"x": texts * 2})
    assert samples.risks(table, model=model) == expected
    assert samples.risks(pl.DataFrame(table), model=model) == expected


@pytest.mark.parametrize("offset", [-1, 1, 1 << 30])
def test_an_arrow_file_whose_text_points_outside_its_buffer_is_refused(tmp_path, offset):
    table = pa.table({"x": ["aaa", "bbbb", "aaa", "aaa"]})
    with pa.ipc.new_file(path := tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table)
    sound, damaged = (np.array([0, 3, end, 10, 13], np.int32).tobytes() for end in (7, offset))
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    with pytest.raises(InputError, match=r"a\.arrow is damaged"):
        oddsmill.score(path, model=samples.model({"column": "x", "levels": {"aaa": 0, "bbbb": 1}}))


@pytest.mark.parametrize("keep", [[], ["x"]])
def test_text_that_is_not_utf_8_is_refused(tmp_path, keep):
    column = pa.array([b"a", b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"x": column, "y": ["a", "a"]}), tmp_path / "a.parquet")
    model = samples.model({"column": "y" if keep else "x", "levels": {"a": 0}})
    with pytest.raises(InputError, match=r"'x' of .*a\.parquet is not UTF-8"):
        oddsmill.score(tmp_path, model=model, keep=keep)


def byte_indices(indices, entries):
    """Return a frame of such indices, and a model with an effect for each entry."""
    levels = {f"level {number}": number / 7 - 2 for number in range(entries)}
    column = pa.DictionaryArray.from_arrays(indices, list(levels), safe=False)
    return pa.table({"x": column}), samples.model({"column": "x", "levels": levels})


@pytest.mark.parametrize("entries", [1, 8, 9, 16, 17, 32, 33, 127])
@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_indices_of_one_byte_get_the_effects_of_their_entries(kind, entries):
    indices = np.random.default_rng(0).integers(entries, size=9003).astype(kind)
    frame, model = byte_indices(indices, entries)
    expected = [twins.logistic(index / 7 - 2) for index in indices[5:].tolist()]
    assert samples.risks(frame[5:], model=model) == samples.close(expected)


@pytest.mark.parametrize("index", [5, 8, -1])
def test_an_index_of_one_byte_that_has_no_entry_is_refused(index):
    indices = np.zeros(300, np.int8)
    indices[100] = index
    frame, model = byte_indices(indices, 5)
    with pytest.raises(InputError):
        samples.run(frame, model=model)
