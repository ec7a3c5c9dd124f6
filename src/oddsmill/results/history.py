"""`oddsmill.history`."""

import datetime
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from oddsmill.errors import InputError, OutputError, ResultWarning, UsageError, warn_caller
from oddsmill.options.declaring import takes
from oddsmill.options.results import HistoryOptions
from oddsmill.results import manifest
from oddsmill.results.nights import KeptRun, kept_run, latest_run
from oddsmill.results.result import Result
from oddsmill.results.tracing import Tracer

TEXT, COUNT, NUMBER = pa.string(), pa.int64(), pa.float64()
OF_RUN = {"run": TEXT, "started": pa.timestamp("s", "UTC"), "status": TEXT}
OF_MODEL = {"model": TEXT, "model_digest": TEXT}
RUNS = pa.schema(
    OF_RUN
    | {"kept": pa.bool_()}
    | dict.fromkeys(("rows", "scored", "set_aside", "new_files", "changed_files"), COUNT)
    | {"gone_files": COUNT, **OF_MODEL, "mean_risk": NUMBER, "threshold": NUMBER, "flagged": COUNT}
    | {"changes": pa.list_(TEXT), "alert_count": COUNT, "alerts": pa.list_(TEXT), "accepted": TEXT}
)
RECORD = pa.schema(
    OF_RUN
    | {"state": TEXT, "reason": TEXT}
    | dict.fromkeys(("risk", "risk_low", "risk_high", "scaled_risk", "threshold"), NUMBER)
    | {"flagged": pa.bool_(), **OF_MODEL, "model_file": TEXT}
)


@takes(HistoryOptions)
def history(options: HistoryOptions) -> Result:
    """List the runs of a folder of scores, oldest first, and what changed in each.

    Returns:
        A `Result`. Its table `runs` has a row for each run and model. With `where=`, `record` has
        that record's risk on each night that is kept, with the model that gave it.

    Example:
        >>> model = oddsmill.Model(intercept=-5, terms=[{"column": "age", "slope": 0.1}])
        >>> for age in (50, 51):
        ...     records = pl.DataFrame({"id": [7], "age": [age]})
        ...     _ = oddsmill.score(records, model=model, keep="id", out="nights", history=30)
        >>> record = oddsmill.history("nights", where={"id": 7}).record
        >>> [round(risk, 3) for risk in record["risk"].to_pylist()]
        [0.5, 0.525]
    """
    while True:
        latest = latest_run(options.folder)
        result = _history(options, latest)
        # A run that publishes meanwhile takes files away, which would pass for damage.
        if latest_run(options.folder).manifest == latest.manifest:
            break
    for message in result.summary["warnings"]:
        warn_caller(ResultWarning(message))
    return result


def _history(options: HistoryOptions, latest: KeptRun) -> Result:
    current = manifest.load(options.folder / manifest.NAME)
    kept = {latest.run, *([*current.kept, current.run] if current else ())}
    log = latest.log()
    for entry in log:
        entry["started"] = datetime.datetime.fromisoformat(entry["started"])
        entry |= {"kept": entry["run"] in kept, "alerts": [a["message"] for a in entry["alerts"]]}
    runs = [
        (entry["work"] or {}) | entry | score | {"model": score["name"]}
        for entry in log
        for score in entry["scores"]
    ]
    tables, warnings = {"runs": pa.Table.from_pylist(runs, RUNS)}, list[str]()
    if options.where:
        nights = [{key: entry[key] for key in OF_RUN} for entry in log if entry["kept"]]
        record = _record(options, latest, nights, warnings)
        tables["record"] = pa.Table.from_pylist(record, RECORD)
    summary = {"verb": "history", "folder": str(options.folder), "notes": [], "warnings": warnings}
    return Result(tables, summary, {})


def _record(
    options: HistoryOptions, latest: KeptRun, nights: list[dict[str, Any]], warnings: list[str]
) -> list[dict[str, Any]]:
    rows, folder = [], Path(options.folder)
    with ThreadPoolExecutor(options.workers) as threads:
        tracer, current = (
            Tracer(options.where or {}, threads),
            manifest.load(folder / manifest.NAME),
        )
        for night in nights:
            try:
                run = night["run"]
                found = kept_run(folder, current, run) if current and run != latest.run else latest
                rows += [night | row for row in tracer.trace(found)]
            except OutputError as error:
                warnings.append(str(error))
                rows.append(night | {"state": "damaged"})
    states = {row["state"] for row in rows}
    if states == {"column not kept"}:
        raise UsageError(
            f"No night of {folder} has {tracer.names} among its columns: {list(tracer.columns)}. "
            "`score()` keeps a column that `key=` or `keep=` names."
        )
    if states <= {"absent", "column not kept"}:
        raise InputError(f"No night that {folder} keeps has a record with that {tracer.names}.")
    return rows
