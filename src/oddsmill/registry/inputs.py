"""Open findings or a registry with all their columns, typed as `ingest` would type them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import polars as pl

from oddsmill.engine.engine import Engine
from oddsmill.engine.runs import Run
from oddsmill.errors import InputError
from oddsmill.options.shared import Reads
from oddsmill.prepare.opening import is_prepared
from oddsmill.prepare.recipe import Recipe
from oddsmill.sources.finding import find_files
from oddsmill.sources.frames import FrameSource
from oddsmill.sources.needs import Needs
from oddsmill.sources.objects.addresses import shown
from oddsmill.sources.places import as_places, table_of
from oddsmill.sources.store import Store, check_columns, open_store
from oddsmill.sources.text.options import TextOptions
from oddsmill.system.classes import dataclass

LONGEST_CODED_BYTES, SAMPLED_SOURCES = 100, 8
# With fewer rows, measuring the texts would take longer than coding long ones.
FEW_ROWS = 5000


@dataclass(frozen=True)
class Opener:
    """Files of text are converted into the run's drafts, or with no folder into memory."""

    run: Run
    date_order: Any
    most_held: int = 0  # up to so many rows are converted into memory even so

    def open(
        self,
        records: Any,
        required: Sequence[str],
        known: Sequence[str],
        as_text: Sequence[str],
        options: Reads,
    ) -> tuple[Store, dict[str, Any]]:
        """Return a store that keeps every column, and its inputs for `_run.json`.

        The `known` columns begin with the patient and the date.
        """
        places, described, asked = as_places(records), None, Needs(kept=tuple(required))
        steps = None
        if is_prepared(options):
            from oddsmill.prepare.preparation import Preparation
            from oddsmill.prepare.stores import prepare_store, recipe_of

            steps = Preparation(recipe_of(options), None)
            renames, required = steps.recipe.rename, ()
            known = [*known, *renames, *steps.inputs(steps.made), *steps.recipe.recode]
            as_text = [*as_text, *steps.recipe.recode]
            as_text += [old for old, new in renames.items() if new in as_text]
        if places is not None and not table_of(records):
            is_text = {file.format in ("csv", "excel") for file in find_files(places).files}
            if len(is_text) > 1:
                raise InputError("The files mix text with Parquet or Arrow. Ingest the text first.")
            if is_text == {True}:
                records, described = self._tidied(places, required, known, as_text)
        # A long stream waits beside the result. Converted text lies inside it.
        out = None if places else self.run.settings.out
        needs = Needs(kept=tuple(required), whole_frame=True)
        store = open_store(records, needs, out, may_be_empty=True, selects=options)
        every = dict.fromkeys([*(n for s in store.sources for n in s.column_names), *required])
        needs = Needs(kept=tuple(every))
        if not isinstance(store.sources[0], FrameSource):
            store = open_store(records, needs, may_be_empty=True, selects=options)
        if steps:
            names = [steps.recipe.rename.get(n, n) for n in every if n not in steps.recipe.drop]
            every = dict.fromkeys([*names, *steps.made, *asked.kept])
            store = prepare_store(store, steps, needs := Needs(kept=tuple(every)), TextOptions())
        coded = tuple(
            name for name in every if name not in known[:2] and _pays_to_code(store, name, known)
        )
        needs = dataclasses.replace(needs, optional=coded)
        store = store.for_needs(needs) if steps else dataclasses.replace(store, needs=needs)
        for source in store.sources if described else ():
            source.name = ", ".join(map(shown, (places or ())[:3]))
        self.run.notes.extend(store.notes)
        return store, {**store.describe(), **(described or {})}

    def _tidied(
        self, places: Any, required: Sequence[str], known: Sequence[str], as_text: Sequence[str]
    ) -> tuple[Any, dict[str, Any]]:
        from oddsmill.prepare.tidying import Tidier

        recipe = Recipe(date_order=self.date_order, types=dict.fromkeys(as_text, "text"))
        tidier = Tidier(places, recipe, None, needed=known)
        tidier.require(required)
        filled = [source for source in tidier.store.sources if source.rows]
        every = Needs(kept=tuple(dict.fromkeys(n for s in filled for n in s.column_names)))
        for source in filled:
            check_columns(source, every)
        quiet = self.run.settings.quiet
        engine = Engine(tidier.store, self.run.engine(tidier.store).workers, quiet=quiet)
        drafts = self.run.drafts if tidier.store.rows > self.most_held else None
        parts = tidier.run_whole(engine, drafts)
        self.run.notes.extend(tidier.store.notes)
        if not parts:
            records: Any = pl.DataFrame(schema=dict.fromkeys(tidier.columns, pl.String))
        elif drafts:
            records = [drafts / part["file"] for part in parts]
        else:
            records = pl.concat(map(pl.DataFrame, parts), how="diagonal_relaxed")
        return records, tidier.store.describe()


def _pays_to_code(store: Store, name: str, known: Sequence[str]) -> bool:
    """Text is read as codes, and written from them. Ids and long texts seldom repeat."""
    dtype = store.sources[0].types.get(name)
    if dtype is None or name.lower().endswith("id"):
        return False
    sampled = store.sources[:: len(store.sources) // SAMPLED_SOURCES + 1]
    sampled = sampled if store.rows > FEW_ROWS else []
    widths = (width for source in sampled for width in source.row_bytes([name]))
    return name in known or (dtype == pl.String and max(widths, default=0) <= LONGEST_CODED_BYTES)
