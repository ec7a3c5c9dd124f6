"""The part of a store that is timed. It is read where it lies, so its layout is the store's."""

import bisect
import itertools
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from oddsmill.sources.finding import NULL_PARTITION, RecordFile
from oddsmill.sources.needs import Needs
from oddsmill.sources.places import open_files
from oddsmill.sources.source import Opened, Request
from oddsmill.sources.store import OPENERS, Store
from oddsmill.sources.text.options import TextOptions
from oddsmill.sources.text.streams import codec_of, wide_encoding
from oddsmill.system.classes import dataclass

MOST_FILES = 1000
# Text is read whole to count its rows, and is slow, so it has a limit in bytes too.
MOST_TEXT_BYTES = 128 << 20


@dataclass(frozen=True)
class Sample:
    """Some files, and how many of the first rows of each. `score` takes it as records.

    Those of a table or a database are opened through its `address`.
    """

    files: list[RecordFile]
    rows: list[int]
    is_whole: bool
    address: Any = None

    def scan(self, needs: Needs) -> pl.LazyFrame:
        """Return the rows as Polars reads them. It may fail on files that `score` takes."""
        first, paths = self.files[0], [file.local_path for file in self.files]
        is_hive = not first.folder_values.keys().isdisjoint(needs.required)
        if first.format == "parquet":
            records = pl.scan_parquet(paths, glob=False, hive_partitioning=is_hive)
        elif first.format == "ipc":
            records = pl.scan_ipc(paths, glob=False, hive_partitioning=is_hive)
        else:
            with first.path.open("rb") as file:
                separator = chr(max(b",;\t|", key=file.readline(1 << 16).count))
            numbers = dict.fromkeys(set(needs.numbers) - set(needs.kept), pl.Float64)
            records = pl.scan_csv(
                paths, glob=False, separator=separator, infer_schema=False, schema_overrides=numbers
            )
        return records if self.is_whole else records.head(sum(self.rows))


def take_sample(
    files: Sequence[RecordFile], needs: Needs, text: TextOptions, rows: int, scratch: Path
) -> Sample:
    """Take files at random until they hold `rows`. The last is cut at the end of a block."""
    taken, counts, text_bytes, is_cut = list[RecordFile](), list[int](), MOST_TEXT_BYTES, False
    for found in random.Random(0).sample(files, min(len(files), MOST_FILES)):
        file = stored = _on_disk(found, scratch / str(len(taken)))
        if file.format == "csv":
            text_bytes -= file.local_path.stat().st_size
            if text_bytes < 0 and taken:
                break
            file = _first_lines(file, scratch) if text_bytes < 0 else file
        [source] = open_files([file], needs, text)
        taken.append(file)
        counts.append(source.bounds[bisect.bisect_left(source.bounds, min(rows, source.rows))])
        rows, is_cut = rows - counts[-1], file != stored or counts[-1] < source.rows
        if rows <= 0 or is_cut:
            break
    return Sample(taken, counts, len(taken) == len(files) and not is_cut)


def take_first(address: Any, store: Store, rows: int) -> Sample:
    """Take a table's data files in order until they hold `rows`, or all that a query gives."""
    ends = list(itertools.accumulate(source.rows for source in store.sources))
    taken = store.sources[: bisect.bisect_left(ends, rows) + 1]
    paths = [source.path for source in taken if "table" in store.facts]
    files = [RecordFile(path, "parquet", {}) for path in paths if isinstance(path, Path)]
    return Sample(files, [source.rows for source in taken], taken == store.sources, address)


def _on_disk(found: RecordFile, folder: Path) -> RecordFile:
    """Copy an object with its partition folders, so that every way reads it from the same disk."""
    if isinstance(found.path, Path):
        return found
    for column, value in found.folder_values.items():
        folder /= f"{quote(column, '')}={NULL_PARTITION if value is None else quote(value, '')}"
    folder.mkdir(parents=True)
    shutil.copyfile(found.path.on_disk(), copy := folder / f"records{found.path.suffix}")
    return found._replace(path=copy)


def _first_lines(found: RecordFile, scratch: Path) -> RecordFile:
    """Copy the start of a long text file, if it is neither compressed nor UTF-16."""
    with found.path.open("rb") as file:
        head = file.read(MOST_TEXT_BYTES)
    # A line break that follows an odd number of quotes lies inside a cell.
    end, quotes = len(head), head.count(b'"')
    while (earlier := head.rfind(b"\n", 0, end)) > 0:
        end, quotes = earlier, quotes - head.count(b'"', earlier, end)
        if quotes % 2 == 0:
            break
    if earlier <= 0 or codec_of(head) or wide_encoding(head):
        return found
    (scratch / found.path.name).write_bytes(head[: end + 1])
    return found._replace(path=scratch / found.path.name)


def _open_sample(records: Any, request: Request) -> Opened | None:
    if not isinstance(records, Sample):
        return None
    if records.address:
        opened = next(filter(None, (opener(records.address, request) for opener in OPENERS)))
        return opened._replace(sources=opened.sources[: len(records.rows)])
    sources = open_files(records.files, request.needs, request.text)
    # The blocks that are left out become empty.
    sources[-1].bounds = [min(row, records.rows[-1]) for row in sources[-1].bounds]
    return Opened("The store" if records.is_whole else "The sample", sources)


OPENERS.insert(0, _open_sample)
