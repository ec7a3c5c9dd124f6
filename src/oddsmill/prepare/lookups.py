"""A table that is joined to the records, many to one. It is held in memory."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash

from oddsmill.cells.levels import without_blanks
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers, threads
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError, UsageError
from oddsmill.options.shared import Selects
from oddsmill.prepare.casts import MismatchError, Value, as_operand, first_reasons
from oddsmill.prepare.recipe import Join, Recipe
from oddsmill.prepare.recoding import Recoding
from oddsmill.sources.batch import Batch
from oddsmill.sources.databases.addresses import address_in
from oddsmill.sources.kept import kept_types
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import Store, open_store

NO_MATCH = "no row to join"
# Integer keys index a list of rows, if they span no more than this many places for each key.
MOST_SPARSE = 16
# A join hashes the whole table for each batch, so a longer one is hashed once and searched.
MOST_JOINED = 1 << 16
TIMES = {pl.Date, pl.Datetime}


class Lookup:
    def __init__(
        self,
        join: Join,
        recipe: Recipe,
        wanted: Collection[str] | None,
        spell: Callable[[pl.Series], pl.Series] | None = None,
    ) -> None:
        """Read the keys and the `wanted` columns, or all, with the recipe's names and codes.

        Keys are matched as `spell` gives them.
        """
        self.on, self._allows_unmatched = join.on, join.unmatched == "blank"
        names = [*join.on, *(join.columns or wanted or ())]
        olds = [old for old, new in recipe.rename.items() if new in names]
        needs = Needs(optional=tuple(dict.fromkeys([*olds, *names])), whole_frame=True)
        if address_in(join.records) and not join.query:
            raise UsageError("A join to a database needs the key 'query', which selects its table.")
        store = open_store(join.records, needs, selects=Selects(query=join.query))
        self.name = store.mask(store.sources[0].name)
        self.files, self.inputs = store.files, store.describe(tokens=True)
        self.headers = list(dict.fromkeys(n for s in store.sources for n in s.column_names))
        renamed = {header: recipe.rename.get(header, header) for header in self.headers}
        takes_all = wanted is None and join.columns is None
        used = {header: name for header, name in renamed.items() if takes_all or name in names}
        for name in (*join.on, *(join.columns or ()), *used.values()):
            if (count := list(used.values()).count(name)) != 1:
                raise InputError(
                    f"{self.name}, which is joined, has {count or 'no'} columns named {name!r}."
                )
        with store.mask.errors():
            frame = _read(join, store, used, recipe).rename(used)
        frame = frame.with_columns(spell(frame[name]) for name in join.on if spell)
        self._table = pl.DataFrame({c.name: self._plain(c) for c in frame}).rechunk()
        self.columns = [name for name in frame.columns if name not in join.on]
        self._indexes: dict[tuple[bool, ...], _Index] = {}
        if repeats := self._index(
            [self._table[name].dtype != pl.Int64 for name in join.on]
        ).repeats:
            raise InputError(
                f"{self.name} repeats {' and '.join(map(repr, join.on))} in {repeats:,} rows, so a "
                "record would be joined to several. Keep one row for each."
            )

    @functools.cached_property
    def hashes(self) -> pl.Series:
        """A number for each row, which changes with its values and their types."""
        return self._table.hash_rows(xxhash.xxh32_intdigest(repr(self._table.schema).encode()))

    @property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.hashes.to_numpy().tobytes())

    def find(self, *keys: Value) -> Value:
        """Return the table's row for each key. An integer matches the text that spells it."""
        for name, key in zip(self.on, keys, strict=True):
            if {key.cells.dtype.base_type(), self._table[name].dtype.base_type()} == TIMES:
                raise InputError(
                    f"{name!r} is a date on one side of the join to {self.name} and a time on the "
                    "other, so no key would match. Store both as dates."
                )
        as_text = [key.kind != "integer" for key in keys]
        rows = self._index(as_text).find(list(map(plain_key, (key.cells for key in keys), as_text)))
        found = Value(rows, first_reasons(*(key.failed for key in keys)))
        return found if self._allows_unmatched else found.fail(rows.is_null(), NO_MATCH)

    def take(self, column: str, rows: Value) -> Value:
        return Value(self._table[column].gather(rows.cells), rows.failed)

    def __len__(self) -> int:
        return len(self._table)

    def _index(self, as_text: list[bool]) -> "_Index":
        if (form := tuple(as_text)) not in self._indexes:
            self._indexes[form] = _Index(list(map(plain_key, self._table[list(self.on)], as_text)))
        return self._indexes[form]

    def _plain(self, cells: pl.Series) -> pl.Series:
        try:
            if (value := Value.of(cells)).failed is None:
                return value.cells
        except MismatchError:
            pass
        raise InputError(
            f"The {cells.dtype} column {cells.name!r} of {self.name} cannot be joined."
        )


class _Index:
    def __init__(self, keys: list[pl.Series]) -> None:
        frame = pl.DataFrame({f"key {n}": key for n, key in enumerate(keys)})
        self._keys, self._places = frame.with_row_index().drop_nulls(), None
        if len(keys) == 1 and keys[0].dtype == pl.Int64 and len(self._keys):
            rows, numbers = (column.to_numpy() for column in self._keys)
            self._ends = low, high = int(numbers.min()), int(numbers.max())
            if high - low < MOST_SPARSE * len(rows):
                places = np.full(high - low + 1, -1, np.int32)
                places[numbers - low] = rows
                self._places = pl.Series(places).cast(pl.UInt32, strict=False)
        self._hashes = None
        if self._places is None and len(self._keys) > MOST_JOINED:
            hashes = self._keys.drop("index").hash_rows().to_numpy()
            hashes = hashes[order := hashes.argsort()]
            if (hashes[1:] != hashes[:-1]).all():
                self._hashes, self._order = hashes, order.astype(np.uint32)

    @property
    def repeats(self) -> int:
        if self._hashes is not None:
            return 0
        keys = self._keys.drop("index")
        return len(keys) - (keys.n_unique() if self._places is None else self._places.count())

    def find(self, keys: list[pl.Series]) -> pl.Series:
        frame = pl.select(as_operand(key).alias(f"key {n}") for n, key in enumerate(keys))
        if self._hashes is not None:
            hashes, places = frame.hash_rows().to_numpy(), np.empty(len(frame), np.int64)
            order = hashes.argsort()  # In order, the searches stay in the cache.
            places[order] = self._hashes[:-1].searchsorted(hashes[order])
            near = self._keys[self._order[places]]
            is_same = pl.all_horizontal(pl.lit(key == near[key.name]) for key in frame)
            return near.select(pl.when(is_same).then("index")).to_series()
        if self._places is None:
            return frame.join(self._keys, frame.columns, "left", maintain_order="left")["index"]
        place = pl.when(pl.first().is_between(*self._ends)).then(pl.first() - self._ends[0])
        return self._places.gather(frame.select(place.cast(pl.UInt32)).to_series())


def plain_key(cells: pl.Series, as_text: bool) -> pl.Series:
    """Return keys as text, or as the integers that they spell."""
    if cells.dtype == pl.Int64 and not as_text:
        return cells
    texts = without_blanks(Value(cells).to("text", None).cells, [""])
    if texts.str.ends_with(".0").any():  # as pandas writes integers beside blanks
        texts = texts.str.replace(r"^(-?[0-9]+)\.0$", "$1")
    if as_text:
        return texts
    numbers = texts.cast(pl.Int64, strict=False)
    return pl.select(pl.when(numbers.cast(pl.String) == texts).then(numbers)).to_series()


def _read(join: Join, store: Store, names: dict[str, str], recipe: Recipe) -> pl.DataFrame:
    """Read and recode the columns that have new `names`. Text is typed as `ingest` types it."""
    records, columns = join.records, list(names)
    recode = {old: recipe.recode[new] for old, new in names.items() if new in recipe.recode}
    with threads(1) as executor:
        if not store.sources[0].is_untyped:
            needs = Needs(kept=tuple(columns))
            is_taken_in = join.query or store.sources[0].location is None
            store = Store(store.sources, needs, ()) if is_taken_in else open_store(records, needs)
            read = Gather(functools.partial(_kept, kept_types(store)))
            frame: pl.DataFrame = pl.concat(Engine(store, Workers(executor, 1)).run(read))
            return frame.with_columns(Recoding(recode[n]).of_cells(frame[n], ()) for n in recode)
        from oddsmill.prepare.tidying import Tidier

        drop = tuple(name for name in store.sources[0].types if name not in columns)
        types: Any = {old: "text" for old, new in names.items() if new in join.on}
        plain = Recipe(date_order=recipe.date_order, drop=drop, types=types, recode=recode)
        tidier = Tidier(records, plain, None, needed=columns)
        tidier.require(columns)
        parts = tidier.run_whole(Engine(tidier.store, Workers(executor, 1)), None)
        return pl.concat(map(pl.DataFrame, parts), how="diagonal_relaxed").select(columns)


def _kept(types: Mapping[str, pl.DataType], batch: Batch) -> pl.DataFrame:
    return pl.DataFrame(pa.table(batch.kept_arrays(types)))
