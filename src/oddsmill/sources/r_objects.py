"""Read the attributes that R stores beside a column. Nothing is evaluated.

The format is that of R's `serialize`, as text or as XDR.
"""

import io
import struct
from dataclasses import field
from typing import Any

from oddsmill.system.classes import dataclass

SYMBOL, PAIRLIST, CHARACTERS, LOGICAL, INTEGER, REAL, TEXT, LIST = 1, 2, 9, 10, 13, 14, 16, 19
COMPACT, NULL, REFERENCE = 238, 254, 255
HAS_ATTRIBUTES, HAS_TAG = 1 << 9, 1 << 10
LONGEST_SEQUENCE = 1 << 16


@dataclass
class RObject:
    values: list[Any] = field(default_factory=list)
    attributes: dict[str, "RObject"] = field(default_factory=dict)

    def attribute(self, name: str) -> "RObject":
        return self.attributes.get(name, RObject())

    def by_name(self) -> dict[str, Any]:
        return dict(zip(self.attribute("names").values, self.values, strict=False))


def unserialize(stored: bytes) -> RObject:
    """Raise `ValueError` for anything but vectors, lists and their attributes."""
    try:
        return _Reader(stored).read()
    except (struct.error, LookupError, TypeError, RecursionError) as error:
        raise ValueError("not a plain R object") from error


class _Reader:
    def __init__(self, stored: bytes) -> None:
        self._file, self._symbols = io.BytesIO(stored), list[RObject]()
        self._is_text = {b"A\n": True, b"X\n": False}[self._file.read(2)]
        version, _, _ = (self._integer() for _ in range(3))
        if version > 2:
            self._characters()  # the writer's encoding

    def read(self) -> RObject:
        flags = self._integer()
        kind = flags & 0xFF
        if kind == NULL:
            return RObject()
        if kind == REFERENCE:
            return self._symbols[(flags >> 8) - 1]
        if kind == SYMBOL:
            self._symbols.append(self.read())
            return self._symbols[-1]
        if kind == PAIRLIST:
            tag = self.read().values[0] if flags & HAS_TAG else ""
            first, rest = self.read(), self.read()
            return RObject([first, *rest.values], {tag: first, **rest.attributes})
        if kind == COMPACT:
            form, state, attributes = self.read(), self.read(), self.read()
            return RObject(_expanded(form.values[0].values[0], state), attributes.attributes)
        if kind == CHARACTERS:
            return RObject([self._characters()])
        item = {LOGICAL: self._integer, INTEGER: self._integer, REAL: self._real, LIST: self.read}
        item[TEXT] = lambda: self.read().values[0]
        values = [item[kind]() for _ in range(self._integer())]
        return RObject(values, self.read().attributes if flags & HAS_ATTRIBUTES else {})

    def _integer(self) -> int:
        if self._is_text:
            return int(self._file.readline().replace(b"NA", b"-2147483648"))
        return int(struct.unpack(">i", self._file.read(4))[0])

    def _real(self) -> float:
        if self._is_text:
            return float(self._file.readline().replace(b"NA", b"NaN"))
        return float(struct.unpack(">d", self._file.read(8))[0])

    def _characters(self) -> str | None:
        if (length := self._integer()) < 0:
            return None
        if not self._is_text:
            return self._file.read(length).decode(errors="replace")
        escaped = self._file.readline()[:-1].replace(rb"\?", b"?")
        return escaped.decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _expanded(form: str, state: RObject) -> list[Any]:
    """Return the values of a sequence such as 97:99, or of a vector that R has only wrapped."""
    if form.startswith("wrap_"):
        return list(state.values[0].values)
    if not form.startswith("compact_") or state.values[0] > LONGEST_SEQUENCE:
        raise ValueError("not a plain R object")
    length, first, step = state.values
    return [first + step * number for number in range(int(length))]
