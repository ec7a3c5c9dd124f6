"""Small files that people edit or open."""

import contextlib
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from oddsmill.errors import InputError, OddsmillError, OutputError
from oddsmill.model.schema import Frozen, ValidationError, describe_fault, fields_of
from oddsmill.system.access import access_of_inputs, access_of_replaced

# Latin-1 has a letter for the five bytes that Windows-1252 lacks.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
LARGEST_TOML = 1 << 20
# The memory that tomllib takes for a key grows with the square of its parts.
MOST_KEY_PARTS = 16
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_PART}\.){{{MOST_KEY_PARTS}}}", re.MULTILINE)
Checked = TypeVar("Checked", bound=Frozen)


def to_text(data: bytes) -> str:
    """Decode Unicode with a byte-order mark, UTF-8 or Windows text."""
    if data.isascii():
        return data.decode()
    from charset_normalizer import from_bytes

    # The first encoding that fits must win. Left to rate how natural the text looks, the library
    # takes a short UTF-8 line of symbols for Windows text, so it is shown just one character.
    rating: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": math.inf}
    return str(
        from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False, **rating).best()
    )


def read_toml(
    path: str | os.PathLike[str], fault: type[OddsmillError] = InputError
) -> dict[str, Any]:
    import tomllib

    try:
        with Path(path).open("rb") as file:
            data = file.read(LARGEST_TOML + 1)
        if len(data) > LARGEST_TOML:
            raise fault(f"{path} is over {LARGEST_TOML >> 20} MiB, the limit for a TOML file.")
        if DEEP_KEY.search(text := to_text(data)):
            raise fault(f"{path} has a key of over {MOST_KEY_PARTS} dotted parts, the limit.")
        return tomllib.loads(text)
    except OSError as error:
        raise fault(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise fault(f"{path} is not valid TOML: {error}.") from None


def replace_file(path: str | os.PathLike[str], content: bytes, inputs: Iterable[str] = ()) -> None:
    with replacing(path, inputs) as draft:
        draft.write_bytes(content)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], inputs: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a draft in a private folder, which then takes the file's place in one step.

    It is no more open than that file or than the `inputs`. A failure leaves the file as it was.
    """
    import tempfile

    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(".oddsmill-draft", ".", target.parent) as private:
            draft = Path(private, "draft")
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            (access_of_replaced(target) & access_of_inputs(inputs, target)).restrict(draft)
            draft.replace(target)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from None


def check_document(kind: type[Checked], content: dict[str, Any], origin: object) -> Checked:
    """Raise an `InputError` that names each wrong key or value."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        import difflib

        faults = []
        for fault in error.errors()[:3]:
            keys = [key + 1 if isinstance(key, int) else key for key in fault["loc"]]
            near = difflib.get_close_matches(str(keys[-1]) if keys else "", fields_of(kind), 1)
            hint = f" (is it {near[0]!r}?)" if near and fault["type"] == "extra_forbidden" else ""
            faults.append(describe_fault(fault, keys) + hint)
        raise InputError(f"In {origin}, {'; '.join(faults)}.") from None
