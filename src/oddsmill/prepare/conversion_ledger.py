"""What `ingest` made of each stretch of rows, kept so that the next run converts only the others.

A part keeps its name for as long as its bytes stay, since `score` knows its inputs by their paths.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import polars as pl
import pyarrow as pa

from oddsmill.engine.account import Account
from oddsmill.engine.engine import Reduced
from oddsmill.engine.reuse import LEDGERS, Reuse, Spans, digest_of, spans_of
from oddsmill.prepare.conversion import TypedPart
from oddsmill.prepare.readings import Contents, Plan
from oddsmill.results import journal
from oddsmill.results.parts import Part
from oddsmill.results.publishing import Publication
from oddsmill.sources.local import LASTING_PART
from oddsmill.sources.partitions import MOST_FILES, Partition, pack
from oddsmill.sources.source import Piece
from oddsmill.sources.store import Store
from oddsmill.system.classes import dataclass
from oddsmill.version import code_version

ENDING = ".parts.lines"
# Up to this many new files get parts of their own. A part takes some milliseconds, however small.
SEPARATE_PARTS = 32
# Parts are numbered from the middle and far apart, so that a new one fits before or between any.
# It takes only a small share of a gap, since the next new one most often follows it.
NUMBERS, SPACING, SHARE_OF_GAP = 10**15, 10**8, 1000


@dataclass(frozen=True)
class Converted:
    folder: Path
    recipe: str
    pieces: Spans
    parts: list[Part]  # of records, and then any of rows set aside
    contents: dict[str, Any]
    plan: str
    account: dict[str, Any]
    excused: int
    columns: list[Any]
    files: Sequence[str] = ()  # if the part is or was shared, a token for the path of each piece

    def reduced(self) -> Reduced[TypedPart]:
        account = replace(Account.from_json(self.account), excused=self.excused)
        account.rejected = self.parts[1:]
        columns = list(map(tuple, self.columns))
        return Reduced(TypedPart(self.parts[0], self.parts[0]["rows"], columns), account)


class ConversionLedger:
    def __init__(self, result: Publication, facts: Any, full: bool) -> None:
        """`facts` are all that shapes the parts, beside the files and the types found in them."""
        self._result = result
        self._recipe = digest_of(code_version(), pl.__version__, pa.__version__, facts)
        names = (name for name in result.earlier.other_files if name.endswith(ENDING) and not full)
        lines = (line for name in names for line in journal.entries(result.folder / name))
        self._earlier = [Converted(result.folder, **line) for line in lines]
        self._reuse = Reuse(result, (each for each in self._earlier if each.recipe == self._recipe))
        # Files that shared a part stay together, or `score` would take the others for lost.
        self._shared = {
            file: found[2]
            for each in self._earlier
            if (found := LASTING_PART.fullmatch(each.parts[0]["file"]))
            for file in each.files
        }

    def plan(self, store: Store, workers: int) -> list[tuple[Partition, Converted | None]]:
        """Return the store's partitions, each with what an earlier run made of it."""
        sources, steps = {source.identity: source for source in store.sources}, []
        covered = list(self._reuse.cover(store.sources))
        kinds = zip(map(type, covered), self._sharers(covered), strict=True)
        grouped = itertools.groupby(zip(kinds, covered, strict=True), lambda pair: pair[0])
        runs: list[Any] = [(*kind, [step for _, step in run]) for kind, run in grouped]
        new = [run for kind, origin, run in runs if kind is Piece and not origin]
        files = 1 if sum(map(len, new)) <= SEPARATE_PARTS else MOST_FILES
        packed = iter(pack(new, store.needs, workers, False, files))
        for kind, origin, run in runs:
            if kind is Piece:
                partitions = pack([run], store.needs, 1, False)[0] if origin else next(packed)
                steps += [(partition.pieces, None) for partition in partitions]
            else:
                steps += [([Piece(sources[n], *ends) for n, *ends in e.pieces], e) for e in run]
        return [(Partition(pieces, store.needs), earlier) for pieces, earlier in steps]

    def stage(
        self, done: Sequence[tuple[Partition, Contents, Reduced[TypedPart]]], plan: Plan
    ) -> None:
        result = self._result
        by_digest = {each.parts[0]["digest"]: each for each in self._earlier}
        published = set(result.earlier.files)

        def located(part: Part) -> tuple[Path, Part]:
            return result.folder if part["file"] in published else result.drafts, part

        def lasting(part: Part) -> Part:
            """A part that was made again, and came out the same, stays the file that it was."""
            twin = None if part["file"] in published else by_digest.get(part["digest"])
            return twin.parts[0] if twin and self._reuse.is_intact(twin) else part

        parts = [lasting(reduced.state.part) for *_, reduced in done]
        numbers = _numbered([(m := LASTING_PART.fullmatch(p["file"])) and int(m[1]) for p in parts])
        origins = list(self._origins(partition for partition, *_ in done))
        named = zip(numbers, origins, parts, strict=True)
        stems = [f"part-{n:015d}-{origin}-{part['digest'][:8]}" for n, origin, part in named]
        records = result.stage_parts("records", map(located, parts), stems)
        faulty = (part for *_, reduced in done for part in reduced.account.rejected)
        rejected = iter(result.stage_parts("rejected", map(located, faulty)))
        with result.stage_file(f"{LEDGERS}{result.run}{ENDING}").open("xb") as file:
            for (partition, contents, reduced), part, origin in zip(
                done, records, origins, strict=True
            ):
                account, names = reduced.account, partition.names
                first, *others = partition.pieces
                is_shared = others or origin == self._shared_origin(first)
                line = {
                    "recipe": self._recipe,
                    "pieces": spans_of(partition),
                    "parts": [part, *itertools.islice(rejected, len(account.rejected))],
                    "contents": contents.to_json(names),
                    "plan": digest_of(plan.describe(names)),
                    "account": account.to_json(),
                    "excused": account.excused,
                    "columns": reduced.state.columns,
                    "files": list(map(digest_of, partition.locations)) if is_shared else [],
                }
                file.write(journal.to_line(line))

    def _shared_origin(self, step: Piece | Converted) -> str | None:
        is_small = isinstance(step, Piece) and step.rows <= step.source.partition_rows
        return self._shared.get(digest_of(cast(Piece, step).source.location)) if is_small else None

    def _sharers(self, steps: Sequence[Piece | Converted]) -> list[str | None]:
        """Return the origin of the shared part that each piece was in, or has come into."""
        origins, last = list(map(self._shared_origin, steps)), 0
        for at, origin in enumerate(origins):
            if origin:
                if origin == origins[last]:
                    origins[last:at] = [origin] * (at - last)
                last = at
        return origins

    def _origins(self, partitions: Iterable[Partition]) -> Iterator[str]:
        """Yield a token for each part, which stays when a file of it is corrected or goes."""
        taken = set[str | None]([None])
        for file, parts in itertools.groupby(partitions, lambda partition: partition.locations[0]):
            for number, partition in enumerate(parts):
                first, *others = partition.pieces
                is_cut = first.rows < first.source.rows and not others
                origin = None if is_cut else self._shared_origin(first)
                taken.add(origin := digest_of(file, number)[:12] if origin in taken else origin)
                yield str(origin)


def _numbered(earlier: Sequence[int | None]) -> list[int]:
    """Return rising numbers, which are the earlier ones as far as those allow."""
    numbers, waiting = list[int](), 0
    for high in [*earlier, NUMBERS]:
        low = numbers[-1] if numbers else -1
        if high is None or high <= low:
            waiting += 1
            continue
        if not numbers:
            low = max((NUMBERS // 2 if high == NUMBERS else high) - SPACING * (waiting + 1), -1)
        gap = high - low
        step = min(SPACING, gap // (waiting + 1), gap // SHARE_OF_GAP + 1 if numbers else gap)
        if waiting and not step:
            return _numbered([None] * len(earlier))
        numbers += [*(low + step * (n + 1) for n in range(waiting)), high]
        waiting = 0
    return numbers[:-1]
