"""Text that Polars reads as codes is the text that was written."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oddsmill.errors import InputError
from oddsmill.sources.needs import Needs
from oddsmill.sources.parquet import categories
from oddsmill.sources.partitions import plan_partitions
from oddsmill.sources.store import open_store
from tests import samples, twins
from tests.sources.tables.writing import Delta

ROWS = 3000
LEVELS = {"round": 0, "oval": 0.5, "é" * 20: -0.25}


@pytest.fixture(autouse=True)
def short_groups(monkeypatch):
    monkeypatch.setattr(categories, "FEWEST_ROWS", 1)


def column(blank_share):
    generator = np.random.default_rng(0)
    texts = generator.choice([*LEVELS, "", "unknown"], ROWS)
    return pa.array(texts, mask=generator.random(ROWS) < blank_share)


def partition_of(folder, *columns):
    [partition] = plan_partitions(open_store(folder, Needs(levels=columns), None), 1)
    return partition


@pytest.mark.parametrize("span", [(0, 2 * ROWS), (13, ROWS + 1501)])
def test_codes_stand_for_the_texts_and_nulls_of_the_files(tmp_path, span):
    table = pa.table({str(share): column(share) for share in (0, 0.1, 0.97, 1)})
    names = table.column_names
    for name in "ab":
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=1100)
    partition = partition_of(tmp_path, *names).slice(*span)
    assert all(categories.has_codes(partition, name) for name in names)
    found = categories.read_codes(partition, names)
    for name in names:
        texts = [text for chunk in found[name] for text in chunk.to_pylist()]
        assert texts == (2 * table[name].to_pylist())[slice(*span)]


def test_ids_are_left_as_text(tmp_path):
    pq.write_table(pa.table({"id": [f"MRN{n}" for n in range(ROWS)]}), tmp_path / "a.parquet")
    assert not categories.has_codes(partition_of(tmp_path, "id"), "id")


@pytest.mark.parametrize("missing", [{}, {"missing": "round"}, {"missing": "oval"}])
@pytest.mark.parametrize("blank_share", [0, 0.1, 0.97, 1])
def test_both_decoders_score_and_set_aside_the_same_rows(tmp_path, blank_share, missing):
    table = pa.table({"shape": column(blank_share)})
    pq.write_table(pa.concat_tables([table, pa.table({"shape": ["oval"]})]), tmp_path / "a.parquet")
    model = samples.model({"column": "shape", "levels": LEVELS, **missing})
    pages, polars = (samples.run(tmp_path, model=model, decoder=d) for d in ("pages", "polars"))
    assert pages.table.equals(polars.table)
    assert pages.rejected.equals(polars.rejected)


def test_text_that_is_not_utf8_is_refused(tmp_path):
    pq.write_table(
        pa.table({"shape": column(0.1)}), path := tmp_path / "a.parquet", compression="none"
    )
    path.write_bytes(path.read_bytes().replace(b"oval", b"ov\xffl"))
    with pytest.raises(InputError, match=r"a\.parquet"):
        samples.run(
            path, model=samples.model({"column": "shape", "levels": LEVELS}), decoder="polars"
        )


@pytest.mark.parametrize(("decoder", "codec"), [("polars", "snappy"), ("pages", "brotli")])
def test_a_tables_column_is_not_taken_for_the_one_that_had_its_name(tmp_path, decoder, codec):
    stored = pa.table({"shape": ["round"] * ROWS, "revised": ["oval"] * ROWS})
    table = Delta(tmp_path, mode="name")
    table.declare({"former": ("string", "shape", 1), "shape": ("string", "revised", 2)})
    table.add("a.parquet", stored, compression=codec)
    model = samples.model({"column": "shape", "levels": LEVELS})
    expected = [twins.logistic(LEVELS["oval"])] * ROWS
    assert samples.risks(tmp_path, model=model, decoder=decoder) == samples.close(expected)


def test_a_tables_text_may_be_stored_as_another_type(tmp_path):
    table = Delta(tmp_path).declare({"shape": "string"})
    table.add("a.parquet", pa.table({"shape": pa.array([b"oval"] * ROWS)}))
    model = samples.model({"column": "shape", "levels": LEVELS})
    assert samples.risks(tmp_path, model=model) == samples.close([twins.logistic(0.5)] * ROWS)
