"""A frame is scored in one prepared pass, which must agree with a file of the same records."""

import math
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import oddsmill
from oddsmill.risks import log_odds
from tests import samples, twins

ROWS = 21_000
WORDS = ["none", "coarse heterogeneous", "fine linear branching and pleomorphic", "round"]
TERMS = [
    *samples.MODEL["terms"],
    *(
        {"column": f"shape{n}", "levels": dict(zip(WORDS, (0, n, -0.3, 0.7), strict=True))}
        for n in range(5)
    ),
    {"column": "prior", "levels": {"no": 0, "yes": 0.4}, "missing": "no"},
    {"column": "births", "slope": -0.1, "range": (0, 12), "blanks": (9,)},
    {"column": "weight", "slope": 0.01, "range": (30, 150.1)},
    {"column": "months", "slope": 0.2, "log": True, "missing": 12, "blanks": (99,)},
]


def spoiled(rows):
    """Late rows bring new spellings, and each kind of fault."""
    draw, frame = np.random.default_rng(3), samples.records(rows)
    frame = frame.with_columns(
        **{f"shape{n}": pl.Series(WORDS).gather(draw.integers(4, size=rows)) for n in range(5)},
        prior=draw.random(rows) < 0.3,
        births=draw.integers(8, size=rows, dtype=np.uint8),
        weight=draw.uniform(40, 120, rows).astype(np.float32),
        months=draw.integers(1, 100, rows),
    )
    changes = {
        "margins": [" Spiculated", "fuzzy", "", "n/a"],
        "shape1": [None, "ROUND", "coarse heterogeneouz"],
        "density": [7, None],
        "prior": [None],
        "size": [None, math.inf],
        "age": [None],
        "births": [9, 13, None],
        "weight": [150.1, 150.2],
        "months": [None, 0, -4],
    }
    return frame.with_columns(
        frame[name].scatter(np.sort(draw.choice(rows, len(values), replace=False)), values)
        for name, values in changes.items()
    )


def in_uneven_chunks(frame):
    table = frame.to_arrow()
    columns = [
        pa.chunked_array([whole[:0], whole[: 1001 * n + 3], whole[1001 * n + 3 :]])
        for n, whole in enumerate(column.combine_chunks() for column in table.columns)
    ]
    return pa.table(columns, table.column_names)


def with_dictionaries(frame):
    table = in_uneven_chunks(frame)
    for name in ("margins", "shape1", "shape2", "density"):
        chunks = [chunk.dictionary_encode() for chunk in table[name].chunks]
        table = table.set_column(table.column_names.index(name), name, pa.chunked_array(chunks))
    return table


def with_enums(frame):
    texts = frame.select(pl.col(pl.String))
    return frame.cast({c.name: pl.Enum(c.drop_nulls().unique().sort()) for c in texts})


def with_shared_categories(frame):
    return frame.with_columns(pl.col(pl.String).cast(pl.Categorical(pl.Categories.random())))


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "records.parquet"
    spoiled(ROWS).write_parquet(path)
    return samples.run(path, model=samples.model(*TERMS), keep="id")


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        pl.DataFrame.to_arrow,
        in_uneven_chunks,
        with_dictionaries,
        with_enums,
        with_shared_categories,
    ],
)
def test_a_frame_has_the_bits_and_reasons_of_a_file(convert, from_file, monkeypatch):
    monkeypatch.delattr(log_odds, "add_effects")
    records, model = convert(spoiled(ROWS)), samples.model(*TERMS)
    for _ in range(2):  # The second call knows every value.
        found = samples.run(records, model=model, keep="id")
        assert found.table.equals(from_file.table)
        assert found.rejected.drop_columns("file").equals(from_file.rejected.drop_columns("file"))
    assert len(from_file.rejected) == 15


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_nan_in_pandas_is_a_blank_in_numbers_levels_and_kept_columns(dtype):
    floats = dict.fromkeys(["size", "age", "births", "weight", "months"], dtype)
    for density in (pl.String, dtype):  # The second needs `add_effects`.
        records = spoiled(500).cast(floats | {"density": density, "prior": pl.String})
        expected, found = (
            samples.run(each, model=samples.model(*TERMS), keep=["size", "months"])
            for each in (records, records.to_pandas())
        )
        assert found.table.equals(expected.table)
        assert found.rejected.equals(expected.rejected)
        assert found.table["size"].null_count == 1


def test_one_model_serves_frames_whose_cells_and_types_differ():
    model = samples.model()
    for seed, density in enumerate([pl.Int64, pl.String, pl.UInt8, pl.Float64, pl.Int64]):
        records = samples.records(40, seed)
        expected = twins.risks(samples.MODEL, records.to_dicts())
        found = samples.risks(records.cast({"density": density}), model=model)
        assert found == samples.close(expected)


def test_long_texts_at_the_same_place_in_another_frame_are_read_again():
    names = [f"calcification {number}" for number in range(9)]
    model = samples.model({"column": "kind", "levels": {n: i for i, n in enumerate(names)}})
    for effect, name in enumerate(names):
        found = samples.risks(pl.DataFrame({"kind": [name]}), model=model)
        assert found == samples.close([1 / (1 + math.exp(-effect))])


def test_string_views_in_many_chunks_may_have_an_empty_one():
    views = pa.array(WORDS * 10, pa.string_view())
    records = pa.table({"shape0": pa.chunked_array(views[n : n + (n != 5)] for n in range(40))})
    model = samples.model(TERMS[4])
    assert samples.risks(records, model=model) == samples.risks(pl.DataFrame(records), model=model)


@pytest.mark.parametrize("others", [0, 600])
def test_categories_may_get_other_codes_between_calls(others):
    model = samples.model({"column": "kind", "levels": {"a": 0, "b": 1}})
    for first in ("ab", "ba", "cba"):
        dtype = pl.Categorical(pl.Categories.random())
        listed = pl.Series([*map(str, range(others)), *first], dtype=dtype)
        records = pl.DataFrame({"kind": pl.Series(["a", "b", None] * 200, dtype=listed.dtype)})
        expected = [0.5, 1 / (1 + math.exp(-1)), None] * 200
        assert samples.risks(records, model=model) == samples.close(expected)


def test_a_column_with_very_many_unknown_values_is_still_scored():
    model = samples.model({"column": "kind", "levels": {"a": 0}})
    records = pl.DataFrame({"kind": [*map(str, range(900)), "a"]})
    assert samples.risks(records, model=model) == [None] * 900 + [0.5]
    assert samples.risks(records[-2:], model=model) == [None, 0.5]


def test_levels_cannot_be_changed_behind_the_effects_that_were_remembered():
    model = samples.model()
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(TypeError, match="cannot be changed"):
            each.terms[0].levels["spiculated"] = 3
        assert each.terms[0].levels == samples.MARGINS


def test_a_new_model_takes_nothing_from_one_that_is_gone():
    records = pl.DataFrame({"kind": ["a"]})
    for effect in range(20):
        model = oddsmill.Model(intercept=0, terms=[{"column": "kind", "levels": {"a": effect}}])
        assert samples.risks(records, model=model) == samples.close([1 / (1 + math.exp(-effect))])
        del model


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas])
def test_a_small_frame_gives_the_table_of_a_run_whatever_came_before(convert):
    records, model = convert(samples.records(30)), samples.model()
    for options in (
        {},
        {"keep": "site"},
        {"keep": "id", "threshold": 0.1},
        {"keep": "id", "threshold": 0.3},
    ):
        expected = oddsmill.score(records, model=model, details=True, **options).table
        assert oddsmill.score(records, model=model, **options).equals(expected)


@pytest.mark.parametrize("convert", [pl.DataFrame, in_uneven_chunks, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int64])
def test_slopes_that_are_added_four_at_a_time_keep_their_order_and_faults(dtype, convert):
    draw, names = np.random.default_rng(1), [f"x{n}" for n in range(11)]
    cells, slopes = draw.integers(-400, 400, (11, ROWS)) / 4, draw.normal(0, 0.01, 11)
    cells[draw.integers(11, size=40), draw.choice(ROWS, 40, replace=False)] = [np.nan, 101] * 20
    frame = pl.DataFrame(dict(zip(names, cells, strict=True)), nan_to_null=True).cast(dtype)
    terms = [
        {"column": name, "slope": slope, "range": (-100, 100)}
        for name, slope in zip(names, slopes, strict=True)
    ]
    found = samples.run(convert(frame), model=oddsmill.Model(intercept=-1, terms=terms))
    total = -1.0
    for slope, column in zip(slopes, frame.cast(pl.Float64), strict=True):
        total = total + slope * np.where(column.to_numpy() > 100, np.nan, column.to_numpy())
    np.testing.assert_allclose(found.table["risk"], 1 / (1 + np.exp(-total)), rtol=1e-14)
    reasons = sorted(found.rejected["reason"].to_pylist())
    assert reasons == ["blank"] * 20 + ["out of range"] * 20
