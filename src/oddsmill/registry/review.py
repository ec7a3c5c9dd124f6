"""The list of doubtful findings that a person decides, as CSV for a spreadsheet."""

import functools
import itertools
from typing import Any

import polars as pl
import xxhash

from oddsmill.cells.levels import LOOSE_MARKERS, NO, YES, level_key
from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers
from oddsmill.engine.reducer import Gather
from oddsmill.errors import InputError, OutputError
from oddsmill.registry import anatomy
from oddsmill.results.filesystem import copy
from oddsmill.results.publishing import Publication
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import open_store
from oddsmill.sources.text.headers import header_key
from oddsmill.studies.statuses import BENIGN, CANCER, STATUSES

FILE = "_review.csv"
KEY, DECISION = "review_key", "decision"
UNUSED = "unused decision"
DECISIONS = dict.fromkeys(YES | {CANCER}, CANCER) | dict.fromkeys(NO, BENIGN)
EMPTY = pl.DataFrame(
    schema=dict.fromkeys((KEY, DECISION, "status"), pl.String())
    | {"tumour_date": pl.Date(), "tumour_side": pl.String(), "tumour_quadrant": pl.String()}
)
# A spreadsheet would run such text as a formula.
FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def list_rows(
    findings: pl.DataFrame, statuses: Any, links: pl.DataFrame, decisions: dict[str, str]
) -> pl.DataFrame:
    """Return findings in doubt, each beside the tumour that it could be."""
    keys = _keys_of(findings)
    added = {
        KEY: keys,
        DECISION: [decisions.get(key) for key in keys],
        "status": [STATUSES[code] for code in statuses],
        "tumour_date": links["date_right"],
        "tumour_side": [anatomy.SIDE_NAMES.get(bits) for bits in links["side_right"]],
        "tumour_quadrant": [anatomy.QUADRANT_NAMES.get(bits) for bits in links["quadrant_right"]],
    }
    renamed = findings.rename(lambda name: f"input_{name}" if name in added else name)
    return pl.DataFrame(added, EMPTY.schema).hstack(renamed)


def _keys_of(findings: pl.DataFrame) -> list[str]:
    """Name findings by their content, which survives a new export and a spreadsheet's edits."""
    key_of = functools.cache(level_key)

    def pairs(column: pl.Series) -> list[Any]:
        # These seldom repeat, and are their own keys.
        own: Any = str if column.dtype.is_integer() or column.dtype == pl.Date else key_of
        name, cells = header_key(column.name), column.to_list()
        return [cell is not None and (name, own(str(cell))) for cell in cells]

    contents = (sorted(filter(None, row)) for row in zip(*map(pairs, findings), strict=True))
    return [f"F{xxhash.xxh3_64_hexdigest(repr(content).encode())}" for content in contents]


def with_unused(review: pl.DataFrame, decisions: dict[str, str]) -> pl.DataFrame:
    """Carry on the decisions that no finding needed this time, so that none is ever lost."""
    used = set(review[KEY])
    unused = [(key, decision, UNUSED) for key, decision in decisions.items() if key not in used]
    rows = pl.DataFrame(unused, dict.fromkeys((KEY, DECISION, "status"), pl.String), orient="row")
    return pl.concat([review, rows], how="diagonal")


def to_csv(review: pl.DataFrame) -> str:
    def disarmed(text: pl.Expr) -> pl.Expr:
        return pl.when(text.str.contains(FORMULA)).then("'" + text).otherwise(text)

    plain = [
        n for n, t in review.schema.items() if not (t.is_nested() or t in (pl.Binary, pl.Duration))
    ]
    names = pl.select(disarmed(pl.lit(pl.Series(plain)))).to_series()
    review = review.select(plain).with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    review = review.with_columns(disarmed(pl.col(pl.String)).name.keep())
    review.columns = names.to_list()
    # Where the separator is a semicolon, an unquoted cell could still be cut before a formula.
    return review.write_csv(include_bom=True, quote_style="non_numeric")


def _cells(batch: Batch) -> list[tuple[str, ...]]:
    return pl.DataFrame(batch.kept(KEY, DECISION)).cast(pl.String).fill_null("").rows()


def read_decisions(reviewed: object, workers: Workers) -> dict[str, str]:
    store = open_store(reviewed, Needs(kept=(KEY, DECISION)), may_be_empty=True)
    batches = Engine(store, workers).run(Gather(_cells)) if store.rows else []
    decisions: dict[str, str] = {}
    for number, (key, text) in enumerate(itertools.chain(*batches), 1):
        if (word := level_key(text)) in LOOSE_MARKERS:
            continue
        place, key = f"Row {number} of {store.sources[0].name}", key.strip().capitalize()
        if word not in DECISIONS:
            raise InputError(f"{place} has a {DECISION} that is not cancer, benign or blank.")
        if decisions.setdefault(key, DECISIONS[word]) != DECISIONS[word]:
            raise InputError(f"{place} contradicts an earlier row with the same {KEY}.")
    return decisions


def protect_edits(
    result: Publication, decisions: dict[str, str], is_reviewed: bool, workers: Workers
) -> None:
    """Refuse to replace a list that holds decisions which this run was not given.

    Publishing checks that the list has not been saved again since.
    """
    path = result.folder / FILE
    held = read_decisions(path, workers) if result.earlier.files and path.exists() else {}
    lost = held.keys() - decisions.keys()
    # A decision that a run wrote there can be corrected from another file. One that a person
    # wrote may be the later word.
    if FILE in result.taken_in:
        lost = {key for key, decision in held.items() if decisions.get(key) != decision}
    if lost:
        raise OutputError(
            f"{path} holds {len(lost):,} decisions that this run would lose. Give it as "
            "`reviewed=`, or move it."
        )
    if not is_reviewed:
        result.taken_in.clear()
    result.refuse_edits()


def keep_edited(result: Publication) -> str | None:
    """Copy a list that was edited, as the next one has only its decisions. Return the name."""
    if digest := result.taken_in.get(FILE):
        name = FILE.replace(".", f"-{digest[:8]}.")
        if not (result.folder / name).exists():
            draft = result.drafts / name
            copy(result.folder / FILE, draft)
            draft.rename(result.folder / name)
        return name
    return None
