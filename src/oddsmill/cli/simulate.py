"""Print what `simulate registry` and `simulate sweep` made."""

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import describe_records, shows_result, some_rows
from oddsmill.cli.table_printing import MISSING, Cell, figure, show_table, text
from oddsmill.options.simulation import REGISTRY_FILE
from oddsmill.results.result import Result

# What may vary over a grid, and its heading.
SETTINGS = {
    **{name: name.replace("_", " ") for name in ("a", "b", "second_a", "second_b", "rud", "gain")},
    **{name: name.replace("_", " ") for name in ("true_intercept", "true_slope", "reweighting")},
    **{"factor": "factor", "training_prevalence": "training", "ridge": "ridge"},
}


@shows_result
def show_registry(result: Result, output: Output) -> None:
    print(f"Synthetic: {describe_records(result.summary)}.")
    print(f"The true model: {output.path / 'model.json'}")
    through = result.summary["complete_through"]
    print(f"The cancer registry: {output.path / REGISTRY_FILE}, complete through {through}")


@shows_result
def show_sweep(result: Result, output: Output) -> None:
    summary = result.summary
    resumed = f", {summary['resumed_studies']:,} of them by a run that was stopped"
    print(f"{summary['studies']:,} studies were run{resumed * bool(summary['resumed_studies'])}.")
    print("Each mean has its Monte Carlo error in brackets.")
    if "scenarios" in result:
        _show_scenarios(result)
    if "refits" in result:
        _show_refits(result)
    _show_sizes(result)


def _varied(result: Result, name: str) -> dict[str, Cell]:
    """Return the settings that differ between a table's rows."""
    table, shown = result[name], {}
    for column in (column for column in SETTINGS if column in table.column_names):
        values = {*table[column].to_pylist()}
        if len(values - {None}) > 1 or (
            column in ("reweighting", "factor", "ridge") and values != {None}
        ):
            is_text = any(isinstance(value, str) for value in values)
            shown[SETTINGS[column]] = _name(column) if is_text else figure(column, ".4g")
    return shown


def _name(column: str) -> Cell:
    return lambda row: MISSING if row.get(column) is None else text(column)(row)


def _show_sizes(result: Result) -> None:
    title, rows = some_rows(result, "sizes", "The smallest size that meets each target", most=40)
    if not rows:
        return
    names = {name: _name(name) for name in ("classifier", "second", "refit") if name in rows[0]}
    shares = [
        name for name in ("assumed_prevalence", "threshold", "correlation") if name in rows[0]
    ]
    columns = {
        **names,
        "target": text("target"),
        **_varied(result, "sizes"),
        "prevalence": figure("true_prevalence", ".4g"),
        **{
            n.split("_")[0]: figure(n, ".4g")
            for n in shares
            if len({row[n] for row in rows} - {None}) > 1
        },
        **{name.replace("_", " "): figure(name, "g") for name in ("at_least", "at_most")},
        "records": lambda row: f"{row['records']:,}" if row["records"] else "none",
        "value": _mean("value", ".4f"),
        "close call": lambda row: "yes" if row["is_close"] else MISSING,
    }
    show_table(title, rows, columns)


def _show_scenarios(result: Result) -> None:
    title, rows = some_rows(result, "scenarios", "", most=40)
    study = {
        **_varied(result, "scenarios"),
        "records": figure("records", ","),
        "prevalence": figure("true_prevalence", ".4g"),
    }
    one = {
        "classifier": text("classifier"),
        **study,
        "assumed": figure("assumed_prevalence", ".4g"),
        "threshold": figure("threshold", ".4g"),
        "area": _mean("auc", ".4f"),
        **{name.upper(): _mean(name, ".4f") for name in ("tpf", "fpf")},
        "utility lost per 1,000": _mean("utility_lost_per_1000", ".3f"),
        "SD of best threshold": figure("best_threshold_sd"),
        "coverage": figure("coverage", ".1%"),
        "O/E": _mean("observed_over_expected", ".3f"),
        "slope": _mean("slope", ".3f"),
    }
    show_table(f"One classifier{title}", [row for row in rows if row["second"] is None], one)
    pair = {
        "classifier": text("classifier"),
        "against": text("second"),
        "correlation": figure("correlation", "g"),
        **study,
        "difference in area": _mean("difference", ".4f"),
        "power": _mean("power", ".1%"),
    }
    show_table(f"Pairs{title}", [row for row in rows if row["second"] is not None], pair, left=2)


def _show_refits(result: Result) -> None:
    title, rows = some_rows(result, "refits", "Refits, judged on the population", most=40)
    has_several = len({row["threshold"] for row in rows}) > 1
    columns = {
        "refit": text("refit"),
        **_varied(result, "refits"),
        "records": figure("records", ","),
        "prevalence": figure("true_prevalence", ".4g"),
        **({"threshold": figure("threshold", ".4g")} if has_several else {}),
        "failed": figure("failed", ".1%"),
        "slope": _mean("calibration_slope", ".3f"),
        "SD of slope": figure("calibration_slope_sd", ".3f"),
        "area lost": _mean("auc_loss", ".4f"),
        "net benefit lost": _mean("net_benefit_loss", ".5f"),
        "error of risks": _mean("mean_absolute_error", ".4f"),
    }
    show_table(title, rows, columns)


def _mean(name: str, style: str) -> Cell:
    value, error = figure(name, style), figure(f"{name}_mcse", style)
    return lambda row: value(row) + f" ({error(row)})" * (error(row) != MISSING)
