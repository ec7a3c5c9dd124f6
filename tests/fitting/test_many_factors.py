"""Factors that share codes, and records that repeat each other."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm

import oddsmill
from oddsmill.regression import column_summaries, probes, repeats, rows
from oddsmill.regression.rows import Rows
from oddsmill.risks.design import Encoding, as_categories
from oddsmill.sources import batch, packs
from tests.fitting.registry import by_level, fit

SIZE = 6000
FLAGS = [f"flag{number}" for number in range(14)]


@pytest.fixture(autouse=True)
def merges(monkeypatch):
    """Lists how many rows each merging of codes left."""
    left, merge = [], probes.merge_repeats

    def counted(*given):
        left.append(len((found := merge(*given))[1]))
        return found

    monkeypatch.setattr(probes, "merge_repeats", counted)
    monkeypatch.setattr(probes, "FUSED_ROWS", 0)
    monkeypatch.setattr(packs, "ROWS_A_CODE", 1)
    monkeypatch.setattr(batch, "PACKED_ROWS", 0)
    for module in (repeats, rows):
        monkeypatch.setattr(module, "TRIED_ROWS", 500)
    return left


def screenings(share):
    """This share of the records has a finding, and only those have flags."""
    generator = np.random.default_rng(5)
    has_finding = generator.random(SIZE) < share
    flags = has_finding & (generator.random((len(FLAGS), SIZE)) < 0.4)
    shape = generator.integers(3, size=SIZE)
    log_odds = np.linspace(-0.5, 0.8, len(FLAGS)) @ flags + 0.4 * shape - 1.5
    return pl.DataFrame(
        {name: pl.Series([None, "yes"])[1 * flag] for name, flag in zip(FLAGS, flags, strict=True)}
    ).with_columns(
        shape=pl.Series(["oval", "round", "irregular"])[shape],
        age=generator.normal(55, 9, SIZE).astype(np.float32),
        w=generator.integers(4, size=SIZE),
        patient=generator.integers(SIZE // 2, size=SIZE),
        y=1 * (generator.logistic(size=SIZE) < log_odds),
    )


@pytest.mark.parametrize("share", [0.15, 1])
@pytest.mark.parametrize(
    "way", ["plain", "weight", "patient", "number", "interaction", "set aside", "folds"]
)
def test_each_level_has_its_counts_and_statsmodels_estimate(merges, way, share):
    given = records = screenings(share)
    options = {
        "weight": {"weight": "w"},
        "patient": {"patient": "patient"},
        "interaction": {"interactions": "shape:flag3"},
        "folds": {"folds": 2},
    }.get(way, {})
    if way == "set aside":
        given = records.with_columns(shape=pl.when(pl.col("patient") % 50 > 0).then("shape"))
        records = given.drop_nulls("shape")
    if way == "weight":
        records = records[np.repeat(np.arange(SIZE), records["w"])]
    numbers, reference = ["age"] * (way == "number"), records["shape"].mode().item()
    result = fit(given, predictors=[*FLAGS, "shape", *numbers], not_present=FLAGS, **options)

    others = sorted({"oval", "round", "irregular"} - {reference})
    levels = [*((flag, "yes") for flag in FLAGS), *(("shape", level) for level in others)]
    columns = {key: records[key[0]].eq_missing(key[1]).to_numpy() for key in levels}
    for key, column in columns.items():
        assert by_level(result, "records")[key] == column.sum()
        assert by_level(result, "cases")[key] == column @ records["y"].to_numpy()
    columns |= {(name, None): records[name].to_numpy() for name in numbers}
    for level in others if way == "interaction" else ():
        columns["shape:flag3", f"{level}:yes"] = columns["shape", level] & columns["flag3", "yes"]
    design = np.column_stack([np.ones(records.height), *columns.values()])
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": records["patient"].to_numpy()}}
    expected = sm.Logit(records["y"].to_numpy(), design).fit(
        disp=False, tol=1e-13, **errors if way == "patient" else {}
    )
    for name, values in {"coefficient": expected.params, "se": expected.bse}.items():
        found = [by_level(result, name)[key] for key in [("(intercept)", None), *columns]]
        assert found == pytest.approx(values, rel=1e-6)
    if way in ("plain", "weight", "interaction", "set aside"):
        assert (merges[0] < SIZE / 3) == (share < 1)


@pytest.mark.parametrize("unused", [0, packs.MOST_CODES])
@pytest.mark.parametrize(
    ("values", "levels"),
    [([" a", "b ", " c "], ["a", "b", "c"]), ([1e-7, 2.0, 1e16], ["0.0000001", "2", f"{10**16}"])],
)
def test_levels_are_named_as_scoring_reads_them(values, levels, unused):
    others = pl.int_range(3, 3 + unused, eager=True).cast(pl.Series(values).dtype)
    records = screenings(0).select(
        "y",
        kind=pl.concat([others, pl.Series(values * (SIZE // 3))[unused:]]),
        w=1 * (pl.int_range(pl.len()) >= unused),
    )
    result = fit(records, predictors="kind", categorical="kind", weight="w")
    assert {level for column, level in by_level(result) if column == "kind"} == set(levels)
    scores = oddsmill.score(records[unused:], model=result.model)
    assert scores["risk"].to_numpy().mean() == pytest.approx(records["y"][unused:].mean())


def texts_that_outgrow_their_packs():
    """Levels that come early, late, all along, by the hundred, and among many nulls."""
    generator, row = np.random.default_rng(3), np.arange(SIZE)
    codes = {
        "few": generator.integers(1, 41, size=SIZE),
        "late": np.where(row < 4500, 1, generator.integers(1, 20, size=SIZE)),
        "early": generator.integers(30, size=SIZE),
        "sorted": row // 300,
        "many": generator.integers(packs.MOST_CODES + 20, size=SIZE),
        "seldom": generator.integers(1, 3, size=SIZE) * (generator.random(SIZE) < 0.03),
        "rare": 1 * (generator.random(SIZE) < 0.01),
    }
    names = pl.Series([None, *("long " * (n % 9) + f"é{n}" for n in range(1000))])
    columns = {name: names.gather(column) for name, column in codes.items()}
    return pl.DataFrame(columns).with_columns(y=generator.integers(2, size=SIZE))


@pytest.mark.parametrize("kind", [None, pa.string(), pa.large_string()], ids=str)
def test_text_that_is_read_into_packs_has_the_counts_that_polars_finds(monkeypatch, kind):
    monkeypatch.setattr(batch.Batch, "coded", only_many(batch.Batch.coded))
    records = texts_that_outgrow_their_packs()
    records = pl.concat([records[5:], pl.concat([records] * 3, rechunk=True)[3:]], rechunk=False)
    names, table = records.columns[:-1], records.to_arrow()
    given = table.cast(pa.schema(dict.fromkeys(names, kind) | {"y": "i8"})) if kind else records
    result = fit(given, predictors=names, not_present=names, categorical="many", ridge=1)
    counts, cases = (by_level(result, column) for column in ("records", "cases"))
    for name in names:
        levels = pl.col(name).fill_null("not present")
        for level, *expected in records.group_by(levels).agg(pl.len(), pl.sum("y")).rows():
            assert [counts[name, level], cases[name, level]] == expected


def only_many(coded):
    def checked(self, column):
        assert column == "many"
        return coded(self, column)

    return checked


def test_a_blank_in_packed_text_sets_aside_its_own_row():
    records = texts_that_outgrow_their_packs()
    options = {"not_present": "seldom", "blank": {"few": "long é1"}, "max_rejected": 0.2}
    result = fit(records, predictors=["seldom", "few", "early"], ridge=1, **options)
    is_blank = records["early"].is_null() | (records["few"] == "long é1")
    assert sorted({*result.rejected["row"].to_pylist()}) == is_blank.arg_true().to_list()


def test_text_that_is_not_utf_8_is_refused(tmp_path):
    records = screenings(0).select("y", shape=pl.col("shape").replace("oval", "ovXl"))
    records.write_ipc(path := tmp_path / "records.arrow", compat_level=pl.CompatLevel.oldest())
    path.write_bytes(path.read_bytes().replace(b"ovXl", b"ov\xffl"))
    with pytest.raises(oddsmill.InputError, match=r"not UTF-8|damaged"):
        fit(path, predictors="shape")


@pytest.mark.parametrize("folds", [None, 2])
def test_many_numbers_stay_in_the_frame_or_keep_their_size(monkeypatch, folds):
    held, pack = [], Rows.packed

    def noted(*given):
        held.extend((found := pack(*given))[0].block.dense)
        return found

    monkeypatch.setattr(Rows, "packed", noted)
    monkeypatch.setattr(column_summaries, "SKIMMED_ROWS", 0)
    values = np.random.default_rng(1).integers(60, size=(16, SIZE), dtype=np.int8)
    numbers = {f"x{at}": column for at, column in enumerate(values)}
    records = screenings(0.15).with_columns(**numbers)
    result = fit(records, predictors=[*FLAGS, *numbers], not_present=FLAGS, folds=folds)
    assert {column.dtype for column in held} == {values.dtype}
    assert np.shares_memory(held[0], records["x0"].to_numpy()) == (not folds)
    flags = records.select(pl.col(FLAGS).is_not_null()).to_numpy()
    design = np.column_stack([np.ones(SIZE), flags, *values])
    expected = sm.Logit(records["y"].to_numpy(), design).fit(disp=False, tol=1e-13)
    found = [by_level(result)[name, None] for name in numbers]
    assert found == pytest.approx(expected.params[-len(numbers) :], rel=1e-6)


def test_records_too_varied_for_one_word_are_not_merged_by_their_codes(merges):
    flags = {f"copy{n}": pl.int_range(pl.len()) // 30 == n for n in range(65)}
    records = screenings(0).select("y", **flags)
    result = fit(records, predictors=list(flags))
    assert merges == [SIZE]
    rates = [records["y"][30 * n : 30 * n + 30].mean() for n in range(65)]
    odds = np.array([records["y"][30 * 65 :].mean(), *rates])
    log_odds = np.log(odds / (1 - odds))
    found = [by_level(result)[name, "true"] for name in flags]
    assert found == pytest.approx(log_odds[1:] - log_odds[0], abs=1e-9)


@pytest.mark.parametrize("factors", [1, 4, 12, 13, 17, 40])
def test_packed_rows_are_the_distinct_ones_by_length(factors):
    generator, size = np.random.default_rng(factors), 701
    # Long rows differ only in their last entries.
    flags = generator.random((size, factors)) < [*[0.99] * factors, 0.5, 0.5, 0.5][-factors:]
    features = [(), *(((number, 1),) for number in range(factors))]
    values = {number: as_categories(column, 2) for number, column in enumerate(flags.T)}
    [block] = Encoding(features, dict.fromkeys(values, 2)).encode(values, size)
    outcomes, folds, counts = generator.integers(2, size=(3, size), dtype=np.uint8)
    packed, places = Rows(block, outcomes, folds, counts + 1.0).packed()
    lists = np.split(packed.block.entries, packed.block.lengths.cumsum()[:-1].astype(int))
    assert [list(lists[place]) for place in places] == [list(1 + f.nonzero()[0]) for f in flags]
    assert np.array_equal([packed.outcomes[places], packed.folds[places]], [outcomes, folds])
    assert len(packed) == len(np.unique(np.column_stack([flags, outcomes, folds]), axis=0))
    assert np.array_equal(packed.counts, np.bincount(places, counts + 1))
    assert list(packed.block.lengths) == sorted(packed.block.lengths)
