"""Turn files of text into typed tables, by what their columns are seen to hold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from oddsmill.engine.engine import Engine, Reduced
from oddsmill.engine.reuse import digest_of
from oddsmill.engine.scans import Scans
from oddsmill.errors import InputError
from oddsmill.prepare.cleaning import Cleaner
from oddsmill.prepare.conversion import Convert, Inspect, Inspected, TypedPart
from oddsmill.prepare.conversion_ledger import ConversionLedger
from oddsmill.prepare.naming import Naming
from oddsmill.prepare.preparation import Preparation
from oddsmill.prepare.readings import Contents, Planner
from oddsmill.prepare.recipe import Recipe
from oddsmill.sources.needs import Needs
from oddsmill.sources.partitions import Partition, plan_partitions
from oddsmill.sources.store import check_columns, open_store
from oddsmill.sources.text.delimited import TextSource
from oddsmill.sources.text.options import TextOptions

# Parts are planned for so many, since the result must not depend on the true number.
NOMINAL_WORKERS = 8


class Tidier:
    """With `needed` columns, headers are found by those and left as they are."""

    def __init__(
        self,
        files: Any,
        recipe: Recipe,
        out: Path | None,
        needed: Sequence[str] = (),
        scans: Scans | None = None,
    ) -> None:
        needs = Needs(optional=tuple(needed))
        text = TextOptions(
            recipe.columns,
            recipe.sheet,
            only_text=True,
            keeps_repeated_headers=not needed,
            scans=scans,
        )
        self.store = open_store(files, needs, out, may_be_empty=bool(needed), text=text)
        self._sources = cast(Sequence[TextSource], self.store.sources)
        naming = Naming(self._sources, recipe, keeps_headers=bool(needed))
        has_steps = recipe.derive or recipe.join or recipe.filter
        self.steps = Preparation(recipe, None, types=False) if has_steps else None
        self._cleaner, self._planner = Cleaner(recipe, naming, self.steps), Planner(recipe, naming)
        self.columns = naming.columns
        self.reused: list[Partition] = []
        self.doubts: list[str] = []  # about the types that were found

    def require(self, columns: Sequence[str]) -> None:
        for source in self.store.sources:
            check_columns(source, Needs(kept=tuple(columns)))

    def run_whole(self, engine: Engine, drafts: Path | None) -> list[Any]:
        """Return the tables or their drafts, or an error if any row would be lost."""
        parts = [converted.part for converted in self.run(engine, drafts)]
        for reason in engine.account.reasons:
            raise InputError(f"{reason.first_file} has rows that cannot be read: {reason}.")
        return parts

    def run(
        self, engine: Engine, drafts: Path | None, ledger: ConversionLedger | None = None
    ) -> list[TypedPart]:
        """Convert each part by its own contents, and again if those of the whole store differ."""
        if ledger:
            planned = ledger.plan(self.store, NOMINAL_WORKERS)
        else:
            planned = [(p, None) for p in plan_partitions(self.store, NOMINAL_WORKERS, taper=False)]
        new = [partition for partition, earlier in planned if not earlier]
        inspected = engine.each(Inspect(self._cleaner, self._planner, drafts), new)
        seen = {partition: part.state for part, partition in zip(inspected, new, strict=True)}
        whole = Contents()
        for partition, earlier in planned:
            if earlier:
                seen[partition] = Inspected(Contents.from_json(earlier.contents, partition.names))
            whole.add(seen[partition].contents)
        plan = self._planner.plan(whole, [s for s in self._sources if s.rows], is_guess=False)
        self.doubts += self._planner.doubts(whole) if planned else ()
        steps: list[Partition | Reduced[TypedPart]] = []
        for partition, earlier in planned:
            guess, converted = seen[partition].guess, seen[partition].converted
            if earlier and earlier.plan == digest_of(plan.describe(partition.names)):
                self.reused.append(partition)
                steps.append(earlier.reduced())
            else:
                steps.append(converted if guess and converted and plan.covers(guess) else partition)
        parts = list(engine.each(Convert(self._cleaner, plan, drafts), steps))
        if ledger:
            done = zip(planned, parts, strict=True)
            ledger.stage([(p, seen[p].contents, part) for (p, _), part in done], plan)
        return [part.state for part in parts]
