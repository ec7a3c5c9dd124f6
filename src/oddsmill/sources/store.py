"""Open a store: find its sources, and check that each has what the job needs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oddsmill.errors import InputError, UsageError
from oddsmill.options.shared import Selects
from oddsmill.sources.databases.addresses import open_database
from oddsmill.sources.needs import Needs
from oddsmill.sources.places import open_places, open_table
from oddsmill.sources.privacy import PathMask
from oddsmill.sources.source import Opened, Request, Source
from oddsmill.sources.text.options import TextOptions
from oddsmill.sources.types import NO_VALUES
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import deferred

frames = deferred("oddsmill.sources.frames")
# Each kind of source has an opener, which returns None for records of another kind.
OPENERS: list[Callable[[Any, Request], Opened | None]] = [
    open_table,
    open_database,
    open_places,
    lambda *given: frames.open_frame(*given),
]
SELECTS_FROM = {"query": "a database", "as_of": "a Delta or Iceberg table"}


@dataclass(frozen=True)
class Store:
    sources: Sequence[Source]
    needs: Needs
    ignored: Sequence[Any]  # paths or objects
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    opening_notes: Sequence[str] = ()
    joined_files: Sequence[str] = ()
    shadow_tables: Sequence[object] = ()  # digests of those that only a challenger is joined to

    @functools.cached_property
    def mask(self) -> PathMask:
        return PathMask(self.sources)

    @functools.cached_property
    def rows(self) -> int:
        return sum(source.rows for source in self.sources)

    @property
    def filtered(self) -> int:
        return sum(source.filtered for source in self.sources)

    @property
    def files(self) -> list[str]:
        return [*(str(s.location) for s in self.sources if s.path), *self.joined_files]

    @property
    def notes(self) -> list[str]:
        read = [note for source in self.sources for note in source.notes]
        ignored = [
            f"{path} was not read: it does not look like a finished file of records."
            for path in self.ignored
        ]
        return [*map(self.mask, self.opening_notes)] + [
            self.mask(notes[0])
            + (f" The like holds for {len(notes) - 1:,} more files." if notes[1:] else "")
            for notes in (read, ignored)
            if notes
        ]

    @property
    def sample_paths(self) -> list[Path]:
        """Return a few files that stand for the places where the store lies."""
        if self.sources[0].location is None:
            raise UsageError(
                "A cluster reads files. Write the frame to Parquet, and give its path."
            )
        near = (Path(str(s.location)) for s in self.sources if s.path and not s.is_distant)
        places = {path.parts[:3]: path for path in near}
        return list(places.values())[:8]

    def for_needs(self, needs: Needs) -> "Store":
        """Return the store for other uses of the same columns."""
        needs = dataclasses.replace(needs, order=tuple(self.needs.columns))
        sources = [source.for_needs(needs) for source in self.sources]
        return dataclasses.replace(self, sources=sources, needs=needs)

    def describe(self, tokens: bool = False) -> dict[str, Any]:
        """Return the inputs for `_run.json`."""
        inputs: list[dict[str, Any]] = []
        for source in self.sources:
            inputs.append({"file": source.location, "rows": source.rows + source.filtered})
            if source.filtered:
                inputs[-1]["filtered"] = source.filtered
            if tokens:
                inputs[-1]["token"] = source.token
            if source.location and (shown := self.mask(source.location)) != source.location:
                inputs[-1] |= {"file": shown, "masked": True}
        ignored = [self.mask(str(path.absolute())) for path in self.ignored]
        return {"inputs": inputs, "ignored_files": ignored, **self.facts}


@PathMask().errors()
def open_store(
    records: Any,
    needs: Needs,
    out: Path | None = None,
    may_be_empty: bool = False,
    text: TextOptions | None = None,
    selects: Selects | None = None,
) -> Store:
    """Open paths or a frame. `out` is a folder that will be written, and must lie apart."""
    name, store = find_store(records, needs, out, text, selects)
    checked = None
    for source in store.sources:
        if (source.layout, source.folder_values.keys()) != checked:
            check_columns(source, needs, source if selects else None)
            checked = (source.layout, source.folder_values.keys())
    if store.rows == 0 and not may_be_empty:
        raise InputError(f"{name} holds no records.")
    return store


@PathMask().errors()
def find_store(
    records: Any, needs: Needs, out: Path | None, text: TextOptions | None, selects: Selects | None
) -> tuple[str, Store]:
    """Return the records' name and their store, whose columns are yet to be checked."""
    check_names(needs)
    selected = selects.pick(*Selects.declared) if selects else {}
    request = Request(needs, out, text or TextOptions(), **selected)
    attempts = (opener(records, request) for opener in OPENERS)
    if (opened := next(filter(None, attempts), None)) is None:
        raise UsageError(
            "Records must be a path, a list of paths, a Polars frame or an Arrow stream, "
            f"not {type(records).__name__}."
        )
    for name, value in selected.items():
        if value is not None and name not in opened.honours:
            raise UsageError(f"`{name}=` needs records from {SELECTS_FROM[name]}.")
    return opened.name, Store(opened.sources, needs, opened.ignored, opened.facts, opened.notes)


def check_names(needs: Needs) -> None:
    for column in needs.columns:
        if column == "*" or (column.startswith("^") and column.endswith("$")):
            raise UsageError(f"Columns are named one by one, and {column!r} reads as a pattern.")


def check_columns(source: Source, needs: Needs, stored: Source | None = None) -> None:
    """If the verb can rename columns, `stored` is the source that has their own names."""
    if missing := source.lacking(needs):
        raise missing_columns(stored or source, missing, needs, stored is not None)
    for column in needs.predictors + needs.labels + needs.measures:
        if (kind := source.kinds.get(column)) in NO_VALUES:
            raise InputError(
                f"The column {column!r} of {source.name} holds {kind} values, which "
                "are neither levels nor numbers. Convert it to text or numbers."
            )


def missing_columns(
    stored: Source, missing: list[str], needs: Needs, can_rename: bool = True
) -> InputError:
    import difflib

    # Only a near match is quoted: the "header" of a CSV file that lacks one is a patient's record.
    column, is_predictor = missing[0], missing[0] in needs.predictors
    spare = {each.casefold(): each for each in stored.types if each not in (*needs.columns, column)}
    near = difflib.get_close_matches(column.casefold(), spare, n=1, cutoff=0.7)
    others = ", ".join(map(repr, missing[1:4])) + (" and more" if len(missing) > 4 else "")
    remedy = (
        "Add the column, or supply it with `rename=` or `derive=`"
        if can_rename
        else "Add the column"
    )
    if near:
        renaming = f"Add `rename={ {spare[near[0]]: column} }`"
        remedy = f"It has {spare[near[0]]!r}. {renaming if can_rename else 'Rename that column'}"
    return InputError(
        f"{stored.name} has no column {column!r}, which "
        + ("is needed for scoring. " if is_predictor else "was asked for. ")
        + (f"It also lacks {others}. " if others else "")
        + remedy
        + (", or use a model that does not need it." if is_predictor else ".")
    )
