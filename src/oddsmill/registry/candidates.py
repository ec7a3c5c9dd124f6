"""The first passes of `match`: the findings that repeat, and those that could be a tumour."""

import functools
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
import polars as pl

from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Accounting, Gather
from oddsmill.kernels.arrays import Bytes, Codes, Integers, allocate
from oddsmill.kernels.findings import admit, hash_findings, list_admitted
from oddsmill.registry.fields import (
    NO_CATEGORY,
    Unread,
    exam_type_of,
    ids_of,
    one_exam_if_unclear,
    rank_of,
    read_codes,
)
from oddsmill.registry.linking import Window, after_diagnosis, contest, join_key, link
from oddsmill.registry.match_reader import MatchReader, rows_of
from oddsmill.sources.batch import Batch
from oddsmill.studies.repeats import Hashes, repeats
from oddsmill.system.classes import dataclass

# A sieve's size, which lets about one other row in a hundred through.
BYTES_PER_KEY, MOST_BYTES = 8, 1 << 28


@dataclass(frozen=True)
class Links:
    """What a finding's status depends on beyond its row. Rows count from the store's start."""

    tumours: pl.DataFrame  # each `row` with a tumour in its window, as `link` judges it
    repeats: Integers
    after_diagnosis: Integers


@dataclass(frozen=True)
class BatchKeys:
    hashes: Hashes  # of each row's keys
    marks: Codes  # the low bits of those, in the order of the rows
    candidates: pl.DataFrame  # the rows of patients who could be in the registry
    unread: Unread


@dataclass(frozen=True)
class ReadKeys(Accounting[list[BatchKeys]]):
    reader: MatchReader
    as_integers: bool
    # The sieve of the tumours' `join_key`s. `is_in` would build its table for each batch, and the
    # few other patients whom this lets through are dropped later.
    registered: Bytes

    def reduce(self, batch: Batch) -> list[BatchKeys]:
        names, unread = self.reader.names, Unread()
        keys = self.reader.with_places(batch, unread)
        # The category spares rows from being compared.
        ranks = np.zeros(keys.height, np.int8)
        if names.birads:
            categories = self.reader.coded(batch, names.birads)
            ranks = read_codes(categories, names.birads, rank_of, NO_CATEGORY, unread)
        joined = join_key(keys["patient"], self.as_integers)
        patients = _hashes(joined)
        rows = _sift(patients.astype(np.int32), self.registered)
        exam = {n: ids_of(cells[rows]) for n, cells in self.reader.kept(batch, *names.exam).items()}
        if "exam_type" in exam:
            texts = exam["exam_type"].cast(pl.String)
            kinds = {text: exam_type_of(text) for text in texts.drop_nulls().unique()}
            exam["exam_type"] = texts.replace(
                {t: str(k) for t, k in kinds.items() if k is not None}
            )
        numbers = rows + batch.partition.first_row
        candidates = keys[rows].with_columns(joined[rows], row=numbers, **exam)
        hashes, marks = allocate(len(ranks), np.int64), allocate(len(ranks), np.int32)
        days = keys["date"].to_physical().fill_null(0).to_numpy()
        sides, quadrants = (keys[name].to_numpy().view(np.uint8) for name in ("side", "quadrant"))
        hash_findings(patients, days, sides, quadrants, ranks.view(np.uint8), hashes, marks)
        return [BatchKeys(Hashes.of(hashes), marks, candidates, unread)]

    def rows_used(self, state: list[BatchKeys]) -> int:
        return sum(len(keys.marks) for keys in state)


def link_findings(
    engine: Engine, reader: MatchReader, tumours: pl.DataFrame, window: Window, executor: Executor
) -> tuple[Links, dict[str, int], Unread]:
    """Find the repeats and link the rest. Return also the counts of tumours."""
    as_integers = ids_of(pl.Series([], dtype=reader.types[reader.patient])).dtype == pl.Int64
    tumours = tumours.with_columns(join_key(tumours["patient"], as_integers))
    registered = _sieve_of(_hashes(tumours["key"].drop_nulls()))
    read = engine.run(ReadKeys(reader, as_integers, registered))
    findings = pl.concat(keys.candidates for keys in read).join(
        tumours, "key", "semi", maintain_order="left"
    )
    findings = one_exam_if_unclear(findings, reader.names.exam, "patient", "date")
    # Linking keeps one core busy, so it goes on while the workers look for repeats.
    with ThreadPoolExecutor(1) as aside:
        linked = aside.submit(link, findings, tumours, reader.names.exam, window)
        diagnosed = aside.submit(after_diagnosis, findings, tumours)
        repeated = _find_repeats(engine, reader, read, executor)
    judged, claims, counts = linked.result()
    judged = contest(judged, claims, repeated)
    links = Links(judged, repeated.to_numpy(), diagnosed.result().to_numpy())
    return links, counts, sum((keys.unread for keys in read), Unread())


def _hashes(keys: pl.Series) -> Integers:
    return keys.hash().to_numpy().view(np.int64)


def _sieve_of(hashes: Integers) -> Bytes:
    sieve = np.zeros(min(1 << (BYTES_PER_KEY * len(hashes)).bit_length(), MOST_BYTES), np.uint8)
    admit(hashes.astype(np.int32), sieve)
    return sieve


def _sift(marks: Codes, sieve: Bytes) -> Integers:
    """Return the rows whose marks could be the low bits of the sieve's hashes."""
    rows = allocate(len(marks), np.int64)
    return rows[: list_admitted(marks, sieve, rows)].copy()


def _find_repeats(
    engine: Engine, reader: MatchReader, read: list[BatchKeys], executor: Executor
) -> pl.Series:
    """Return the rows that equal an earlier one. Only rows whose keys seem equal are compared."""
    shared = np.concatenate(list(repeats([keys.hashes for keys in read], executor, np.copy)))
    if not len(shared):
        return pl.Series(dtype=pl.Int64)
    among, sieve = pl.Series(shared.astype(np.int32)).implode(), _sieve_of(shared)

    def sift(keys: BatchKeys, first: int) -> pl.DataFrame:
        rows = _sift(keys.marks, sieve)
        return pl.DataFrame({"row": rows + first, "mark": keys.marks[rows]})

    bounds = np.cumsum([0, *(len(keys.marks) for keys in read)])
    found = (
        pl.concat(executor.map(sift, read, bounds))
        .filter(pl.col("mark").is_in(among))["row"]
        .to_numpy()
    )
    suspects = np.split(found, np.searchsorted(found, bounds[1:]))
    partitions = [partition for partition in engine.partitions if len(suspects[partition.number])]
    digest = Gather(functools.partial(_digest, reader, suspects), "Comparing")
    rows = pl.concat(part.state[0] for part in engine.each(digest, partitions))
    return rows.filter(~pl.struct("hash1", "hash2").is_first_distinct())["row"]


def _digest(reader: MatchReader, suspects: list[Integers], batch: Batch) -> pl.DataFrame:
    rows = suspects[batch.partition.number]
    frame = rows_of(reader.whole(batch), rows - batch.partition.first_row)
    # Two hashes make a chance agreement rarer than a fault in the memory.
    content = {f"hash{seed}": frame.hash_rows(seed) for seed in (1, 2)}
    return pl.DataFrame({"row": rows, **content})
