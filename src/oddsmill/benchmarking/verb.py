"""`oddsmill.benchmark`."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from oddsmill.benchmarking.sample import take_first, take_sample
from oddsmill.benchmarking.synthetic import MixedTable
from oddsmill.benchmarking.trial import Trial
from oddsmill.engine.runs import start_run
from oddsmill.errors import UsageError
from oddsmill.options.benchmarking import BenchmarkOptions, BenchmarkSettings
from oddsmill.options.checks import load_model
from oddsmill.options.declaring import takes
from oddsmill.prepare.opening import open_records
from oddsmill.results import manifest
from oddsmill.results.result import Result
from oddsmill.sources.databases.addresses import address_in
from oddsmill.sources.finding import find_files
from oddsmill.sources.needs import Needs
from oddsmill.sources.places import as_places, table_of
from oddsmill.sources.privacy import PathMask
from oddsmill.sources.text.options import TextOptions

SCRATCH = "oddsmill-benchmark-"
FILE_ROWS = 1_000_000
SYNTHETIC = "The records that were timed are synthetic."


@takes(BenchmarkOptions)
@PathMask().errors()
def benchmark(options: BenchmarkOptions) -> Result:
    """Time `score` on a sample of a store, against Polars and against only reading and writing.

    The store is only read. The scores go to a private folder, which is deleted.

    Returns:
        A `Result` with the tables `ways`, `workers`, `stages` and `slow_columns`.

    Example:
        >>> result = oddsmill.benchmark(rows=1000, workers=1, quiet=True)
        >>> result.ways["way"].to_pylist()
        ['oddsmill', 'Polars', 'floor']
    """
    synthetic, places = MixedTable(), as_places(options.records)
    is_drawn = not options.gives("records")
    is_addressed = bool(address_in(options.records) or table_of(places))
    if places is None and not (is_drawn or is_addressed):
        raise UsageError("benchmark times files. Write the records to Parquet, and give the path.")
    model = synthetic.model() if is_drawn else load_model(options.model)
    needs = Needs.of_terms(model.terms, kept=synthetic.kept if is_drawn else options.keep)
    # Nothing is written before it is known to lie apart from the store.
    written = options.out or Path(tempfile.gettempdir(), SCRATCH)
    is_listed = places is not None and not is_addressed
    files = find_files(places or [], written, needs.required).files if is_listed else []
    if is_listed and not files:
        raise UsageError("`records=` names no file.")
    with start_run(BenchmarkSettings(**options.pick("out", "workers"))) as run:
        # What a killed run leaves in a result's work folder, the next one deletes.
        work = run.staged.staging.parent if run.staged else None
        with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=work) as folder:
            scratch = Path(folder)
            text = TextOptions.of_terms(model.terms)
            if is_addressed:
                store = open_records(options, needs, written, text)  # type: ignore[arg-type]
                sample, count = take_first(options.records, store, options.rows), len(store.sources)
            else:
                files = files or find_files([_write(synthetic, options.rows, scratch)]).files
                sample, count = take_sample(files, needs, text, options.rows, scratch), len(files)
            trial = Trial(sample, model, needs, options, scratch / "out")
            tables, facts = trial.run(options.quiet)
        run.notes += trial.notes
        if not all(isinstance(file.path, Path) for file in files):
            run.notes.append("Objects were copied to a disk first, so no time is the network's.")
        facts |= {"files": len(sample.rows), "store_files": count}
        facts |= {"is_sample": not sample.is_whole}
        earlier = manifest.inherited([{"file": str(file.path.absolute())} for file in files[:1]])
        if words := SYNTHETIC if is_drawn else earlier.get("synthetic"):
            facts["synthetic"] = words
        described = {"model": [{"name": model.name, "digest": model.digest}], "keep": needs.kept}
        return run.finish(tables, described | options.pick("rows"), facts)


def _write(table: MixedTable, rows: int, scratch: Path) -> Path:
    folder = scratch / "records"
    folder.mkdir()
    for first in range(0, rows, FILE_ROWS):
        records = table.frame(first, min(FILE_ROWS, rows - first)).to_arrow()
        pq.write_table(records, folder / f"part-{first}.parquet", store_schema=False)
    return folder
