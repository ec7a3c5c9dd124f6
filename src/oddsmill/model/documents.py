"""Small files that people edit or open."""

import contextlib
import difflib
import os
import secrets
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from oddsmill.errors import InputError, OddsmillError, OutputError
from oddsmill.model.terms import describe_fault

LARGEST_TOML = 1 << 20
Checked = TypeVar("Checked", bound=BaseModel)


def to_text(data: bytes) -> str:
    """Decode Unicode with a byte-order mark, UTF-8 or Windows text."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def read_toml(
    path: str | os.PathLike[str], fault: type[OddsmillError] = InputError
) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            data = file.read(LARGEST_TOML + 1)
        if len(data) > LARGEST_TOML:
            raise fault(f"{path} is over {LARGEST_TOML >> 20} MiB, the limit for a TOML file.")
        return tomllib.loads(to_text(data))
    except OSError as error:
        raise fault(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise fault(f"{path} is not valid TOML: {error}.") from None


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file whole. A failure leaves any earlier one as it was."""
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(4)}.oddsmill-draft")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise OutputError(f"Cannot write {path}: {error.strerror}.") from None


def check_document(kind: type[Checked], content: dict[str, Any], origin: object) -> Checked:
    """Raise an `InputError` that names each wrong key or value."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:3]:
            keys = [key + 1 if isinstance(key, int) else key for key in fault["loc"]]
            near = difflib.get_close_matches(str(keys[-1]) if keys else "", kind.model_fields, 1)
            hint = f" (is it {near[0]!r}?)" if near and fault["type"] == "extra_forbidden" else ""
            faults.append(describe_fault(fault, keys) + hint)
        raise InputError(f"In {origin}, {'; '.join(faults)}.") from None
