"""Find one record in each night that a folder keeps."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import pyarrow as pa

from oddsmill.errors import InputError
from oddsmill.results.nights import KeptRun
from oddsmill.results.parts import Part
from oddsmill.system.imports import compute

MOST_MATCHES = 20
KINDS = ("risk", "risk_low", "risk_high", "scaled_risk", "flagged")
WHOLE = re.compile(r"^(-?[0-9]+)\.0*$")


class Found(NamedTuple):
    """What one part holds of the record."""

    columns: list[str]
    matches: int
    rows: list[tuple[dict[str, Any], int]]  # the last matches, each with the blanks before it
    blanks: int  # rows that have no risk


class Tracer:
    """A part that several nights share is searched once."""

    def __init__(self, where: Mapping[str, Any], threads: Executor) -> None:
        self._where, self._threads, self._found = where, threads, dict[str, Found]()
        self.columns: dict[str, None] = {}  # of any night

    def trace(self, night: KeptRun) -> Iterator[dict[str, Any]]:
        """Yield a row for each score of each match, or one that says why there is none."""
        scores = night.summary["scores"]
        suffixes = [f"_{score['name']}" if scores[1:] else "" for score in scores]
        found = self._search(night, risk := f"risk{suffixes[0]}")
        self.columns |= dict.fromkeys(found[0].columns)
        starts = itertools.accumulate((part.blanks for part in found), initial=0)
        rows = [
            (row, start + before)
            for start, part in zip(starts, found, strict=False)
            for row, before in part.rows
        ]
        if night.summary["options"].get("key") in self._where:
            rows = rows[-1:]  # It superseded any others.
        elif (count := sum(part.matches for part in found)) > MOST_MATCHES:
            raise InputError(
                f"{count:,} records of run {night.run} have that {self.names}. Add another "
                "`where=`, to leave one."
            )
        if not rows:
            has_columns = self._where.keys() <= set(found[0].columns)
            yield {"state": "absent" if has_columns else "column not kept"}
        for row, blanks_before in rows:
            reason = _reason(night, blanks_before) if row[risk] is None else None
            for score, suffix in zip(scores, suffixes, strict=True):
                copy = night.manifest.models.get(score["name"])
                yield {
                    "state": "set aside" if reason else "scored",
                    "reason": reason,
                    **{kind: row.get(kind + suffix) for kind in KINDS},
                    "threshold": score["threshold"],
                    "model": score["name"],
                    "model_digest": score["model_digest"],
                    "model_file": copy and str(night.folder / copy),
                }

    @property
    def names(self) -> str:
        return " and ".join(map(repr, self._where))

    def _search(self, night: KeptRun, risk: str) -> list[Found]:
        def search(part: Part) -> Found:
            if part["digest"] not in self._found:
                self._found[part["digest"]] = self._find(night.read_part(part), risk)
            return self._found[part["digest"]]

        return list(self._threads.map(search, night.parts()))

    def _find(self, table: pa.Table, risk: str) -> Found:
        columns, blanks = table.column_names, table[risk].null_count
        if not self._where.keys() <= set(columns):
            return Found(columns, 0, [], blanks)
        first, *others = (_equals(name, table[name], value) for name, value in self._where.items())
        for other in others:
            first = compute.call_function("and", [first, other])
        places = compute.call_function("indices_nonzero", [first])
        shown = places[max(len(places) - MOST_MATCHES, 0) :].to_pylist()
        scores = table.select([name for name in columns if name.startswith(KINDS)])
        rows = [scores.slice(place, 1).to_pylist()[0] for place in shown]
        before = [table[risk].slice(0, place).null_count for place in shown]
        return Found(columns, len(places), list(zip(rows, before, strict=True)), blanks)


def _reason(night: KeptRun, place: int) -> str:
    """`rejected` has a row for each row without a risk, in the same order."""
    for part in night.parts("rejected"):
        if place < part["rows"]:
            table = night.read_part(part).select(["reason", "column"])
            [row] = table.slice(place, 1).to_pylist()
            return str(row["reason"] + (f" in {row['column']!r}" if row["column"] else ""))
        place -= part["rows"]
    return "unknown"


def _equals(name: str, cells: pa.ChunkedArray, value: Any) -> pa.ChunkedArray:
    """Match as keys do: letter case and leading zeros count, and padding and a final .0 do not."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_nested(kind) or pa.types.is_duration(kind):
        raise InputError(f"The column {name!r} holds values of type {kind}. Pick by another.")
    forms: list[Any] = []
    text, is_text = WHOLE.sub(r"\1", str(value).strip()), "string" in str(kind)
    with contextlib.suppress(ValueError, pa.ArrowException):
        if "binary" in str(kind):
            kind = pa.large_binary()
            forms.append(value if isinstance(value, bytes) else str(value).encode())
            forms.append(bytes.fromhex(str(value).replace("-", "")))
        elif is_text:
            kind, forms = pa.large_string(), [text, *[f"{text}.0"] * text.lstrip("-").isdigit()]
        else:
            forms.append(pa.scalar(text).cast(kind))
    cells = cells.cast(kind)
    cells = compute.call_function("utf8_trim_whitespace", [cells]) if is_text else cells
    options = compute.SetLookupOptions(pa.array(forms, kind))
    return compute.call_function("is_in", [cells], options)
