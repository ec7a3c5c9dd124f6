"""Synthetic tables of every type of column that kernels read."""

import numpy as np
import pyarrow as pa

from tests import samples, twins

INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def random_column(generator, rows, name):
    """Return a column and its term, across bit widths, run lengths, blanks and faults."""
    size = generator.choice([1, 2, 2, 2, 3, 4, 7, 8, 15, 16, 31, 32, 200, 300, 3000])
    codes = generator.integers(size, size=rows)
    codes *= generator.random(rows) < generator.choice([0.002, 0.04, 0.4, 1])
    codes = codes.repeat(generator.choice([1, 1, 30]))[:rows]
    blank = generator.random(rows) < generator.choice([0, 0, 0, 0.01, 0.5, 0.97, 1])
    if generator.random() < 0.2:
        blank[: rows // 2] = True
    draw = generator.random()
    if draw < 0.45:
        values = np.array([f"level {code}" + "é" * (code % 9) for code in range(size)])
    elif draw < 0.5:
        size, values, codes = 2, np.array([False, True]), codes % 2
    elif draw < 0.75:
        values = (np.arange(size) / 4 - 3).astype(generator.choice([np.float32, np.float64]))
    else:
        kind = INTEGERS[generator.integers(len(INTEGERS))]
        values = (np.arange(size) - 3).astype(kind)
    column = pa.array(generator.permutation(values)[codes], mask=blank)
    field = pa.field(name, column.type, nullable=blank.any() or generator.random() < 0.5)
    if values.dtype.kind in "iuf" and generator.random() < 0.8:
        bands = {"cuts": [-1, 5], "effects": [0.3, 0, 0.9]}
        slope = {"slope": 1e-20 if values.dtype.kind == "u" else 1e-3}
        curve = {"log": True, "shift": 3, "knots": [1, 3], "hinges": [0.02, -0.03]}
        filled = {"blanks": [7], "missing": 2}
        limits = generator.choice([{}, {}, {"range": [-3, 290]}, {"blanks": [7]}, filled])
        limits = limits if blank.mean() < 0.1 else filled
        return field, column, {"column": name, **generator.choice([bands, slope, curve]), **limits}
    effects = generator.normal(size=size) * (generator.random(size) < 0.6)
    levels = dict(zip((str(value).lower() for value in values), effects.tolist(), strict=True))
    if len(levels) > 4 and generator.random() < 0.3:
        levels.popitem()
    term = {"column": name, "levels": levels}
    if blank.mean() > 0.1 or generator.random() < 0.5:
        term["missing"] = next(iter(levels))
    return field, column, term


def kept_columns(generator, rows):
    numbers = generator.integers(-100, generator.choice([-90, 100, 1 << 20]), rows)
    texts = ["é" * (n % 2) + "x" * (n % 41) + str(n) * (n % 3) for n in numbers.tolist()]
    columns = {
        "text": np.array(texts),
        # Ids of one length, but for a rare short one and a long one that makes up for it.
        "id": np.array([f"{n:0{21 + (n % 3001 == 11) - (n % 3001 == 10)}}" for n in range(rows)]),
        "date": numbers.astype("datetime64[D]"),
        "time": numbers.astype("datetime64[us]"),
        "small": numbers.astype(np.int8),
        "unsigned": numbers.astype(np.uint32),
        "half": numbers.astype(np.float32) / 3,
        "whole": numbers / 3,
        "flag": numbers > 0,
    }
    shares = generator.choice([0, 0, 0.05, 0.9, 1], len(columns))
    return {
        name: pa.array(values, mask=generator.random(rows) < share)
        for (name, values), share in zip(columns.items(), shares, strict=True)
    }


def random_table(generator, rows):
    """Return a table, the terms of a model for it, and the columns to keep."""
    drawn = [random_column(generator, rows, f"c{number}") for number in range(8)]
    fields, columns, terms = zip(*drawn, strict=True)
    table, kept = pa.table(list(columns), pa.schema(fields)), kept_columns(generator, rows)
    for name, column in kept.items():
        table = table.append_column(name, column)
    return table, terms, list(kept)


def assert_as_the_twin(run, table, terms, keep):
    last = slice(max(len(table) - 20, 0), len(table))
    expected = twins.risks({"intercept": 0, "terms": terms}, table[last].to_pylist())
    assert run.table["risk"][last].to_pylist() == samples.close(expected)
    for name in keep:
        assert run.table[name].cast(table[name].type).equals(table[name]), name
