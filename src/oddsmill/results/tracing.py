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
SUPERSEDED = "superseded"
WHOLE = re.compile(r"^(-?[0-9]+)\.0*$")


class Found(NamedTuple):
    """What one part holds of the record."""

    columns: list[str]
    matches: int
    rows: list[dict[str, Any]]  # the first matches
    blanks_before: list[int]  # for each, the rows before it that have no risk
    blanks: int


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
        if (count := sum(part.matches for part in found)) > MOST_MATCHES:
            raise InputError(
                f"{count:,} records of run {night.run} have that {self.names}. Add another "
                "`where=`, to leave one."
            )
        rows = [row for part in found for row in part.rows]
        if not rows:
            has_columns = self._where.keys() <= set(found[0].columns)
            yield {"state": "absent" if has_columns else "column not kept"}
        is_set_aside = any(row[risk] is None for row in rows)
        reasons = iter(self._reasons(night, found, risk) if is_set_aside else ())
        for row in rows:
            reason = None if row[risk] is not None else next(reasons, "see the table 'rejected'")
            if reason == SUPERSEDED and rows[1:]:
                continue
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

    def _reasons(self, night: KeptRun, found: list[Found], risk: str) -> list[str]:
        """`rejected` has a row for each row without a risk, in the same order."""
        starts = itertools.accumulate((part.blanks for part in found), initial=0)
        places = [
            start + before
            for start, part in zip(starts, found, strict=False)
            for row, before in zip(part.rows, part.blanks_before, strict=True)
            if row[risk] is None
        ]
        parts, reasons, start = night.parts("rejected"), [], 0
        if sum(part["rows"] for part in parts) != sum(part.blanks for part in found):
            return []
        for part in parts:
            if own := [place - start for place in places if 0 <= place - start < part["rows"]]:
                table = night.read_part(part).select(["reason", "column"])
                for row in (table.slice(place, 1).to_pylist()[0] for place in own):
                    is_plain = row["reason"] == SUPERSEDED or not row["column"]
                    reasons.append(row["reason"] + ("" if is_plain else f" in {row['column']!r}"))
            start += part["rows"]
        return reasons

    def _search(self, night: KeptRun, risk: str) -> list[Found]:
        def search(part: Part) -> Found:
            if part["digest"] not in self._found:
                self._found[part["digest"]] = self._find(night.read_part(part), risk)
            return self._found[part["digest"]]

        return list(self._threads.map(search, night.parts()))

    def _find(self, table: pa.Table, risk: str) -> Found:
        columns, blanks = table.column_names, table[risk].null_count
        if not self._where.keys() <= set(columns):
            return Found(columns, 0, [], [], blanks)
        first, *others = (_equals(name, table[name], value) for name, value in self._where.items())
        for other in others:
            first = compute.call_function("and", [first, other])
        places = compute.call_function("indices_nonzero", [first])
        shown = places[:MOST_MATCHES].to_pylist()
        scores = table.select([name for name in columns if name.startswith(KINDS)])
        rows = [scores.slice(place, 1).to_pylist()[0] for place in shown]
        before = [table[risk].slice(0, place).null_count for place in shown]
        return Found(columns, len(places), rows, before, blanks)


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
