"""Write and read one file of a table."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import xxhash

from oddsmill.results.filesystem import write_file
from oddsmill.system.imports import compute, deferred, pq

if TYPE_CHECKING:
    import pyarrow as pa

    from oddsmill.results.disk import Disk
else:
    pa = deferred("pyarrow")  # `verify` only digests files.

flat_parquet = deferred("oddsmill.results.flat_parquet")
spacing = deferred("oddsmill.results.spacing")

# Ends each file of a kept or held night, so that not even `DIR/**/*.parquet` takes it.
KEPT = ".kept"
JOINED_BYTES = 1 << 16


class Part(TypedDict):
    file: str
    rows: int
    bytes: int
    digest: str


class _Pieces(io.RawIOBase):
    """Holds a file's bytes without copying them."""

    def __init__(self) -> None:
        self.pieces, self.size = list[Any](), 0

    def write(self, data: Any) -> int:
        self.pieces.append(data)
        self.size += len(data)
        return len(data)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size


def write_part(
    table: pa.Table, folder: Path, name: str, disk: Disk | None = None, stores_schema: bool = True
) -> Part:
    """Write an uncompressed Arrow IPC file, or Parquet with page checksums, as the suffix says.

    Unless Parquet `stores_schema`, its coded text is read back as plain text.
    """
    file, digest = _Pieces(), xxhash.xxh3_128()
    if name.endswith(".parquet"):
        flat_parquet.write_parquet(table, file, stores_schema)
    else:
        _write_arrow(table, file)
    (disk.write if disk else write_file)(folder / name, file.pieces)
    for piece in file.pieces:
        digest.update(piece)
    return Part(
        file=name, rows=len(table), bytes=sum(map(len, file.pieces)), digest=digest.hexdigest()
    )


def write_ahead(
    known: Mapping[str, pa.ChunkedArray], later: Mapping[str, pa.DataType], path: Path, disk: Disk
) -> None:
    """Start on an Arrow part whose `later` columns are not known yet. `write_part` completes it.

    In a file of one batch, the first columns lie at the same places whatever values follow.
    """
    if all(column.num_chunks == 1 for column in known.values()):
        unknown = pa.allocate_buffer(8 * (rows := max(map(len, known.values()))))
        blanks = [pa.Array.from_buffers(kind, rows, [None, unknown]) for kind in later.values()]
        table = pa.Table.from_arrays([*known.values(), *blanks], [*known, *later])
        _write_arrow(table, file := _Pieces())
        disk.write_ahead(path, file.pieces, unknown)


def _write_arrow(table: pa.Table, file: _Pieces) -> None:
    # Each call of `file` must wait for the interpreter's lock. Large pieces pass the buffer by.
    sink = pa.output_stream(file, buffer_size=JOINED_BYTES)
    with sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    file.pieces = spacing.spaced(file.pieces)


def draft_name(format: str) -> str:
    """A repeated task never shares a file."""
    return f"{os.urandom(8).hex()}.{format}"


def write_records(table: pa.Table, drafts: Path | None, is_filtered: bool = False) -> Any:
    """Do as `write_draft` for a store of records, whose coded text stands for plain text."""
    if drafts:
        table = _without_unused_levels(table) if is_filtered else table
        # Parquet's own types have no durations, and no time zones but UTC.
        is_special = any(hasattr(kind, "unit") for kind in table.schema.types)
        return write_part(table, drafts, draft_name("parquet"), None, is_special)
    as_text = compute.CastOptions(pa.large_string())
    for at, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            text = compute.call_function("cast", [table[at]], as_text)
            table = table.set_column(at, field.with_type(text.type), text)
    return table


def _without_unused_levels(table: pa.Table) -> pa.Table:
    """A file holds whole dictionaries, and so would hold the ids of rows that were left out."""
    for at, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            coded = table[at].combine_chunks()
            used = compute.call_function("dictionary_encode", [coded.indices])
            levels = compute.call_function("take", [coded.dictionary, used.dictionary])
            coded = pa.DictionaryArray.from_arrays(used.indices, levels, safe=False)
            table = table.set_column(at, field.with_type(coded.type), coded)
    return table


def write_draft(table: pa.Table, drafts: Path | None, format: str) -> Any:
    """Return the part, or with no folder the table."""
    return write_part(table, drafts, draft_name(format)) if drafts else table


def suffix_of(name: str) -> str:
    """Return the suffix that tells a file's format."""
    return "." + name.removesuffix(KEPT).rpartition(".")[2]


def read_part(folder: Path, part: Part, checks_digest: bool = False) -> pa.Table:
    """Map an Arrow file or decode a Parquet one. Raise ValueError if it is seen to have changed."""
    with pa.memory_map(str(folder / part["file"])) as file:
        if file.size() != part["bytes"]:
            raise ValueError(f"it has {file.size():,} bytes, not {part['bytes']:,}")
        if checks_digest and xxhash.xxh3_128_hexdigest(file.read_buffer()) != part["digest"]:
            raise ValueError("its content has changed")
        if suffix_of(part["file"]) == ".parquet":
            table = pq.ParquetFile(file, page_checksum_verification=True).read()
        else:
            table = pa.ipc.open_file(file).read_all()
    if table.num_rows != part["rows"]:
        raise ValueError(f"it has {table.num_rows:,} rows, not {part['rows']:,}")
    return table


def read_schema(folder: Path, part: Part) -> pa.Schema:
    with pa.memory_map(str(folder / part["file"])) as file:
        is_parquet = suffix_of(part["file"]) == ".parquet"
        return pq.read_schema(file) if is_parquet else pa.ipc.open_file(file).schema


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def is_intact(folder: Path, part: Part) -> bool:
    try:
        return digest_file(folder / part["file"]) == part["digest"]
    except OSError:
        return False


def join_parts(tables: list[pa.Table]) -> pa.Table:
    """Stack parts. pyarrow groups and joins a dictionary column only if it has one dictionary."""
    joined = pa.concat_tables(tables, promote_options="default") if tables[1:] else tables[0]
    return joined.unify_dictionaries()
