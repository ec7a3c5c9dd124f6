"""`oddsmill.ingest`."""

import polars as pl

from oddsmill.engine.runs import start_run, warn_of_set_aside
from oddsmill.engine.scans import Scans
from oddsmill.errors import UsageError
from oddsmill.options.declaring import takes
from oddsmill.options.registry import IngestOptions
from oddsmill.prepare.conversion_ledger import ConversionLedger
from oddsmill.prepare.recipe import read_recipe
from oddsmill.prepare.tidying import Tidier
from oddsmill.results.result import Result
from oddsmill.sources.places import as_places


@takes(IngestOptions)
def ingest(options: IngestOptions) -> Result:
    """Turn CSV, TSV and Excel files into a typed Parquet store with checksums.

    A later run into the same `out=` converts only the files that are new or changed.

    Returns:
        A `Result` with `records`, their `columns`, and the `rejected` rows that did not fit a type.

    Example:
        >>> _ = Path("export.csv").write_text("Age;Size\\n61;1,5\\n47;12\\n")
        >>> oddsmill.ingest("export.csv")["records"].to_pydict()
        {'age': [61, 47], 'size': [1.5, 12.0]}
    """
    files, spec = options.files, options.spec or options.prepare
    if as_places(files) is None:
        raise UsageError("ingest takes CSV, TSV or Excel files.")
    recipe = read_recipe(spec, options, **options.pick("columns", "sheet", "date_order", "decimal"))
    scans = Scans(None if options.full else options.out)
    tidier = Tidier(files, recipe, options.out, scans=scans if options.out else None)
    steps = tidier.steps
    with start_run(options, tidier.store.files + (steps.files if steps else [])) as run:
        run.take_part()
        engine = run.engine(tidier.store)
        joined = [lookup.digest for lookup, _ in steps.joins] if steps else []
        shaping = [(steps.recipe if steps else recipe).model_dump(), joined]
        ledger = ConversionLedger(run.staged, shaping, options.full) if run.staged else None
        parts, account = tidier.run(engine, run.drafts, ledger), engine.account
        if run.staged:
            scans.stage(run.staged)
            run.parts = {} if account.rejected else {"rejected": []}
        else:
            run.parts = {"records": [part.part for part in parts], "rejected": account.rejected}
        run.notes += tidier.store.notes + tidier.doubts
        counts = [column for part in parts for column in part.columns]
        table = pl.DataFrame(counts, ["column", "type", "filled", "blank"], orient="row")
        table = table.group_by("column", "type", maintain_order=True).sum()
        facts = {**account.describe(), "records": account.used, **tidier.store.describe()}
        facts |= {
            "filtered": account.excused,
            "reused_rows": sum(partition.rows for partition in tidier.reused),
            **({"preparation": steps.describe()} if steps else {}),
        }
        chosen = recipe.model_dump(exclude={"recode", "derive", "join", "filter"})
        result = run.finish({"columns": table}, chosen, facts)
    return warn_of_set_aside(result)
