"""Each way to do the job: Parquet in, uncompressed Arrow IPC of id and risk out, on disk.

A way imports only what it needs, since whole processes are timed too. Each rival is the fastest
form found for it, and gives an unknown level no risk.
"""

import concurrent.futures
import contextlib
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

ID = "record_id"
# scikit-learn scores this many files only, and its times are scaled up.
SAMPLED_FILES = 2


def with_oddsmill(store: Path, out: Path, **options: object) -> None:
    import oddsmill

    model = store / "model.json"
    oddsmill.score(store / "records", model=model, keep=ID, out=out, quiet=True, **options)


def with_polars(store: Path, out: Path) -> None:
    """`replace_strict` beats a chain of `when` and a cast to Enum with `gather`."""
    import polars as pl

    model, records = _model(store), pl.scan_parquet(_files(store))
    types = records.collect_schema()
    log_odds = pl.lit(model["intercept"])
    for term in model["terms"]:
        column = pl.col(term["column"])
        if "slope" in term:
            log_odds += column * term["slope"]
        elif types[term["column"]].is_integer():
            effects = pl.lit(pl.Series(list(term["levels"].values())))
            log_odds += effects.gather(column.fill_null(int(term["missing"])))
        else:
            effects = {**term["levels"], None: term["levels"][term["missing"]]}
            log_odds += column.replace_strict(effects, return_dtype=pl.Float64)
    with _flushing(out):
        scores = records.select(ID, risk=1 / (1 + (-log_odds).exp()))
        scores.sink_ipc(out / "scores.arrow", compression="uncompressed")


def with_duckdb(store: Path, out: Path) -> None:
    """Testing for null first beats `coalesce`, which would materialise each dictionary column."""
    import duckdb
    import pyarrow as pa

    model = _model(store)
    terms = [f"'{model['intercept']!r}'::DOUBLE"]
    for term in model["terms"]:
        column = term["column"]
        if "slope" in term:
            terms.append(f"{column} * '{term['slope']!r}'::DOUBLE")
            continue
        tests = {f"= '{level}'": effect for level, effect in term["levels"].items()}
        tests = {"IS NULL": term["levels"][term["missing"]], **tests}
        cases = (
            f"WHEN {column} {test} THEN '{effect!r}'::DOUBLE" for test, effect in tests.items()
        )
        terms.append(f"CASE {' '.join(cases)} END")
    files = str(store / "records" / "*.parquet").replace("'", "''")
    query = f"SELECT {ID}, 1 / (1 + exp(-({' + '.join(terms)}))) AS risk FROM '{files}'"
    with _flushing(out), duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        batches = connection.sql(query).to_arrow_reader(1 << 17)
        with pa.ipc.new_file(out / "scores.arrow", batches.schema) as file:
            for batch in batches:
                file.write_batch(batch)


def with_scikit_learn(store: Path, out: Path) -> None:
    """One process for each file, since the encoder holds the interpreter lock."""
    import joblib

    with _flushing(out):
        joblib.Parallel(n_jobs=-1)(
            joblib.delayed(_scikit_learn_file)(_model(store), path, out)
            for path in _files(store)[:SAMPLED_FILES]
        )


def _scikit_learn_file(model: dict, path: Path, out: Path) -> None:
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    terms = model["terms"]
    columns = [term["column"] for term in terms]
    table = pq.read_table(path, columns=[ID, *columns], read_dictionary=columns)
    frame = table.select(columns).to_pandas()
    # The encoder is several times faster on integer codes than on strings. Code -1 is a blank.
    codes = pd.DataFrame(index=frame.index)
    for term, column in zip(terms, columns, strict=True):
        spellings = [*frame[column].cat.categories, term["missing"]]
        places = np.array([list(term["levels"]).index(level) for level in spellings], np.int8)
        codes[column] = places[frame[column].cat.codes]
    encoder = OneHotEncoder(categories=[range(len(term["levels"])) for term in terms])
    regression = LogisticRegression()
    regression.coef_ = np.array([[e for term in terms for e in term["levels"].values()]])
    regression.intercept_, regression.classes_ = np.array([model["intercept"]]), np.array([0, 1])
    risks = make_pipeline(encoder.fit(codes[:1]), regression).predict_proba(codes)[:, 1]
    _write(pa.table({ID: table[ID], "risk": risks}), out / f"{path.stem}.arrow")


def floor(store: Path, out: Path) -> None:
    """Read every byte, decode the ids, and write a result of the same size. Nothing is scored."""
    import polars as pl

    def copy(path: Path) -> None:
        buffer = bytearray(1 << 18)
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
        ids = pl.scan_parquet(path).select(ID).collect()
        _write(ids.with_columns(risk=pl.col(ID)).to_arrow(), out / f"{path.stem}.arrow")

    with _flushing(out), concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(copy, _files(store)))


WAYS: dict[str, Callable[[Path, Path], None]] = {
    "oddsmill": with_oddsmill,
    "oddsmill-no-drift": functools.partial(with_oddsmill, drift=False),
    "oddsmill-one-worker": functools.partial(with_oddsmill, workers=1),
    "oddsmill-polars-decoder": functools.partial(with_oddsmill, decoder="polars"),
    "polars": with_polars,
    "duckdb": with_duckdb,
    "scikit-learn": with_scikit_learn,
    "floor": floor,
}


@contextlib.contextmanager
def _flushing(out: Path) -> Iterator[None]:
    """Sync the output to disk while it is written and at the end, as oddsmill does."""
    done, synced = threading.Event(), {}

    def sync(path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)

    def sync_grown() -> None:
        for path in sorted(out.iterdir()):
            size = path.stat().st_size
            if synced.get(path) != size:
                sync(path)
                synced[path] = size

    def keep_syncing() -> None:
        while not done.wait(0.02):
            sync_grown()

    out.mkdir()
    thread = threading.Thread(target=keep_syncing)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    sync_grown()
    sync(out)


def _model(store: Path) -> dict:
    return json.loads((store / "model.json").read_bytes())


def _files(store: Path) -> list[Path]:
    return sorted((store / "records").iterdir())


def _write(table: object, path: Path) -> None:
    import pyarrow as pa

    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table)


if __name__ == "__main__":
    WAYS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
