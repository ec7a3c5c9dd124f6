"""From a registry's entries to its breast cancers."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from oddsmill.cells.ids import column_name
from oddsmill.engine.engine import Engine
from oddsmill.engine.reducer import Accounting
from oddsmill.errors import InputError
from oddsmill.registry import anatomy, pathology
from oddsmill.registry.fields import Unread, look_up
from oddsmill.registry.match_reader import MatchReader
from oddsmill.registry.pathology import IN_SITU, Morphology
from oddsmill.sources.batch import Batch
from oddsmill.sources.faults import BLANK, Faults
from oddsmill.sources.values import to_numbers
from oddsmill.system.classes import dataclass

# The usual names and NAACCR's, such as histologicTypeIcdO3, without their case and gaps.
NAMED = r"(tumou?r)?(icdo3?)?({})(code)?(icdo3?)?(code)?"
HISTOLOGY = re.compile(NAMED.format("histology|histologic(al)?type|morphology"))
BEHAVIOUR = re.compile(NAMED.format("behaviou?r"))
SITE = re.compile(NAMED.format("primarysite|topography"))
KEYS = {"patient": pl.String, "date": pl.Date, "side": pl.Int8, "quadrant": pl.Int8}
EMPTY = pl.DataFrame(
    schema=KEYS
    | dict.fromkeys(("stage", "size_mm"), pl.Float64)
    | dict.fromkeys(("in_situ", "excluded"), pl.Boolean)
    | {"unclear": pl.String}
)


@dataclass(frozen=True)
class Cancers:
    tumours: pl.DataFrame  # each once: its `KEYS`, `stage`, `size_mm` and `in_situ`
    details: list[str]  # those of the last three that the registry gives
    excluded: int  # entries that are no breast cancer
    unread: Unread


@dataclass(frozen=True)
class ReadEntries(Accounting[list[tuple[pl.DataFrame, Unread]]]):
    registry: MatchReader
    label = None

    def reduce(self, batch: Batch) -> list[tuple[pl.DataFrame, Unread]]:
        unread, rows = Unread(), batch.partition.rows
        stages = sizes = np.full(rows, np.nan)
        if "stage" in self.registry.types:
            stages = look_up(batch.coded("stage"), pathology.stage_of, np.float64, np.nan, -1)
        if "size_mm" in self.registry.types:
            # An entry with no size is still a cancer, so these faults are not the batch's.
            numbers, faults = to_numbers(batch.kept("size_mm")["size_mm"]), Faults(rows)
            numbers.set_aside("size_mm", faults)
            sizes = numbers.floats.to_numpy()
            unread["size_mm"] = int((faults.frame()["reason"] != BLANK).sum())
        keys = self.registry.with_places(batch, unread, anatomy.laterality_of, anatomy.site_of)
        entries = keys.with_columns(
            stage=pl.Series(np.where(stages >= 0, stages, np.nan)).fill_nan(None),
            size_mm=pathology.millimetres(pl.Series(sizes)),
        )
        entries = _judge(entries, self.registry, batch)
        unread["stage"] += int((~entries["excluded"]).filter(stages < 0).sum())
        return [(entries, unread)]

    def rows_used(self, state: list[tuple[pl.DataFrame, Unread]]) -> int:
        return sum(entries.height for entries, _ in state)


def read_cancers(engine: Engine, registry: MatchReader) -> Cancers:
    read = engine.run(ReadEntries(registry)) if engine.store.rows else [(EMPTY, Unread())]
    entries, unread = pl.concat(part for part, _ in read), sum((n for _, n in read), Unread())
    cancers = entries.filter(~pl.col("excluded"))
    described = _named(HISTOLOGY, registry.types) + _named(BEHAVIOUR, registry.types)
    if len(unclear := cancers["unclear"].drop_nulls()):
        raise InputError(
            f"{len(unclear):,} entries of the registry may or may not be cancers: their "
            f"{' or '.join(map(repr, unclear.unique().sort()))} is not understood. Recode it with "
            "oddsmill ingest to ICD-O-3, such as 8500/3 or C50.4, or to a stage from 0 to 4, or "
            "drop the column if all are breast cancers."
        )
    if nameless := cancers["patient"].null_count():
        raise InputError(
            f"{nameless:,} entries of the registry have no {registry.names.patient!r}, so any "
            "finding could be their cancer. Complete them, or remove them."
        )
    tumours = cancers.group_by(*KEYS, maintain_order=True).agg(**pathology.worst_of())
    details: list[str] = [name for name in ("stage", "size_mm") if name in registry.types]
    details += ["in_situ"] if described else []
    return Cancers(tumours, details, entries.height - cancers.height, unread)


def _judge(entries: pl.DataFrame, registry: MatchReader, batch: Batch) -> pl.DataFrame:
    """Say which entries are no breast cancer: one is invasive, or in situ and not lobular."""
    primary_sites = _named(SITE, registry.types)
    sites = [registry.names.quadrant, *primary_sites]
    readers = {
        **dict.fromkeys(_named(BEHAVIOUR, registry.types), pathology.behaviour_of),
        **dict.fromkeys(_named(HISTOLOGY, registry.types), pathology.histology_of),
        **dict.fromkeys({"stage"} & registry.types.keys(), pathology.morphology_in_stage),
    }
    described = {name: _morphology(batch, name, read) for name, read in readers.items()}
    in_sites = [_morphology(batch, name, pathology.morphology_in_site) for name in sites]
    # The stage has the least say.
    said = [part for name, part in described.items() if name != "stage"] + in_sites
    said += [described["stage"]] if "stage" in described else []
    behaviour = pl.coalesce(part["behaviour"] for part in said)
    is_lobular = pl.coalesce(part["is_lobular"] for part in said)
    in_situ = pl.coalesce(behaviour == IN_SITU, pl.col("stage") == 0)
    elsewhere = {
        name: pl.Series(look_up(batch.coded(name), anatomy.is_other_organ, np.int8, 0, -1))
        for name in sites
    }
    is_elsewhere = pl.any_horizontal(answers == 1 for answers in elsewhere.values())
    # An invasive tumour is a cancer whatever its histology.
    is_settled = (behaviour > IN_SITU) | (behaviour.is_not_null() & is_lobular.is_not_null())
    doubts = {
        name: ~is_settled.fill_null(False) & part["is_unread"] for name, part in described.items()
    }
    doubts |= {name: pl.lit(elsewhere[name]) < 0 for name in primary_sites}
    return entries.with_columns(
        in_situ=in_situ,
        excluded=(is_elsewhere | (behaviour < IN_SITU) | (in_situ & is_lobular)).fill_null(False),
        unclear=pl.coalesce(
            *(pl.when(doubt).then(pl.lit(name)) for name, doubt in doubts.items()),
            pl.lit(None, pl.String),
        ),
    )


def _morphology(batch: Batch, name: str, read: Callable[[str], Morphology | None]) -> pl.DataFrame:
    def cells(key: str) -> Any:
        return (found := read(key)) and (*found, False)

    parts = look_up(batch.coded(name), cells, np.float64, (None, None, 0), (None, None, 1))
    schema = {"behaviour": pl.Int8(), "is_lobular": pl.Boolean(), "is_unread": pl.Boolean()}
    return pl.DataFrame(parts, list(schema), orient="row").fill_nan(None).cast(pl.Schema(schema))


def _named(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(column_name(name).replace("_", ""))]
