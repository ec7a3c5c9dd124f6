"""The passes that find which rows pass the filter, and what each file's rows are joined to.

They come before the job's own, which then sees a store of only those rows.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError
from oddsmill.prepare.preparation import in_rows
from oddsmill.prepare.prepared import PreparedSource, Selection, check_prepared, prepared
from oddsmill.prepare.skipping import judge
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import Partition, pack
from oddsmill.sources.source import Piece


def select(engine: Engine, known: Mapping[str, Any] | None, job: str) -> dict[str, Any]:
    """Do as `select_rows` says."""
    store = engine.store
    sources = list(map(prepared, store.sources))
    steps = sources[0].plan.steps
    tables = [lookup.digest for lookup, _ in steps.joins] if known is not None else []
    keys = [
        source.identity and xxhash.xxh3_128_hexdigest(f"{job} {tables} {source.identity}".encode())
        for source in sources
    ]
    earlier = [(known or {}).get(key or "") for key in keys]
    fresh = [source for source, found in zip(sources, earlier, strict=True) if not found]
    selections = _filter(engine, fresh) if steps.filter else [s.selection for s in fresh]
    new = iter(selections)
    sources = [
        source.select(Selection(*found) if found else next(new))
        for source, found in zip(sources, earlier, strict=True)
    ]
    check_prepared([source for source in sources if source.rows], store.needs)
    if tables:
        _digest_joins(engine, [s for s, found in zip(sources, earlier, strict=True) if not found])
    engine.store = dataclasses.replace(store, sources=sources)
    if store.rows and not engine.store.rows:
        raise InputError(f"The filter leaves none of the {store.rows:,} records.")
    return {
        key: [source.selection.counts, source.selection.has_failures, source.selection.joined]
        for key, source in zip(keys, sources, strict=True)
        if key and (steps.filter or tables)
    }


def _filter(engine: Engine, sources: Sequence[PreparedSource]) -> list[Selection]:
    selections, pieces = {}, list[Piece]()
    for given, source in zip(sources, _for_survey(sources), strict=True):
        assert source.plan.steps.filter
        sizes = np.diff(source.bounds)
        may, must = (
            each | np.zeros(len(sizes), bool) for each in judge(given, source.plan.steps.filter)
        )
        selections[source] = Selection((sizes * must).tolist())
        is_open = may & ~must & (sizes > 0)
        if is_open.any():
            source.plan.check(source.stored)
        edges = np.flatnonzero(np.diff(is_open, prepend=False, append=False)).reshape(-1, 2)
        pieces += [Piece(source, source.bounds[first], source.bounds[end]) for first, end in edges]
    begun = collections.defaultdict[Any, list[NDArray[np.bool_]]](list)
    for partition, (bits, has_failures) in _each(engine, _passes, pieces):
        mask = np.unpackbits(bits, count=partition.rows).view(np.bool_)
        for piece, at in zip(partition.pieces, partition.bounds, strict=False):
            source, shift = prepared(piece.source), at - piece.start
            selection = selections[source]
            selection.has_failures |= has_failures
            for block in source.blocks(piece.start, piece.stop):
                first, end = source.bounds[block : block + 2]
                part = mask[max(first, piece.start) + shift : min(end, piece.stop) + shift]
                begun[source, block].append(part)
                if end <= piece.stop:
                    whole = np.concatenate(begun.pop((source, block)))
                    selection.counts[block] = count = int(np.count_nonzero(whole))
                    if 0 < count < len(whole):
                        selection.masks[block] = np.packbits(whole)
    return list(selections.values())


def _passes(batch: Any) -> tuple[NDArray[np.uint8], bool]:
    return np.packbits(batch.passes()), batch.evaluate.fails(batch.plan.steps.filter)


def _digest_joins(engine: Engine, sources: Sequence[PreparedSource]) -> None:
    pieces = [Piece(source, 0, source.rows) for source in _for_survey(sources) if source.rows]
    for partition, sums in _each(engine, _joined_sums, pieces):
        for piece, total in zip(partition.pieces, sums, strict=True):
            selection = prepared(piece.source).selection
            selection.joined = (selection.joined + total) % (1 << 64)


def _joined_sums(batch: Any) -> list[int]:
    """Add a hash of each record's place and of the rows that it is joined to, for each piece."""
    partition, plan = batch.partition, batch.plan
    mixed = np.zeros(partition.rows, np.uint64)
    for lookup, node in plan.used_joins:
        hashes = lookup.hashes.gather(batch.evaluate(node).cells).fill_null(1)
        mixed += in_rows(hashes, partition.rows).to_numpy()
    sums = []
    for piece, (at, end) in zip(
        partition.pieces, itertools.pairwise(partition.bounds), strict=True
    ):
        places = piece.source.stored_rows(np.arange(piece.start, piece.stop)).view(np.uint64)
        sums.append(int(pl.Series(mixed[at:end] + places).hash().to_numpy().sum()))
    return sums


def _for_survey(sources: Sequence[PreparedSource]) -> list[PreparedSource]:
    plans = {plan: plan.for_survey() for plan in {source.plan for source in sources}}
    return [source.with_plan(plans[source.plan]) for source in sources]


def _each(engine: Engine, read: Any, pieces: Sequence[Piece]) -> Iterator[tuple[Partition, Any]]:
    stretches: list[list[Piece]] = []
    for piece in pieces:
        if not stretches or stretches[-1][-1].source is piece.source:
            stretches.append([])
        stretches[-1].append(piece)
    partitions = [p for each in pack(stretches, Needs(), engine.workers.count, False) for p in each]
    for part, partition in zip(
        engine.each(Gather(read, None), partitions), partitions, strict=True
    ):
        yield partition, part.state[0]
