"""Print what `evaluate` found."""

import math

import polars as pl

from oddsmill.cli import table_printing
from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import describe_records, shows_result, some_rows
from oddsmill.cli.table_printing import Cell, Row, figure, p_value, show_table, text, with_interval
from oddsmill.results.result import Result

SHOWN_CONTRASTS = 5


@shows_result
def show(result: Result, output: Output) -> None:
    given = result.summary["options"]
    clustered = ", clustered by patient" * bool(given["patient"])
    level = f"{given['confidence'] * 100:g}%"
    print(f"{describe_records(result.summary)}. Intervals are {level}{clustered}.")
    if weight := given["sampling_weight"]:
        print(f"Every figure below is weighted by {weight!r}, and has a sandwich error.")
    score = {"score": text("score")}
    errors = "analytic" if given["bootstrap"] is None else "bootstrap"
    method = "Obuchowski" if clustered else "sandwich" if weight else "DeLong"
    show_table(
        *some_rows(result, "auc", "Areas"),
        {
            **score,
            f"ROC area ({given['interval']} interval)": with_interval("auc", ".4f", ""),
            f"SE ({method})": figure("se"),
            f"to FPF {given['max_fpf']:g}": figure("partial_auc"),
            "avg precision": figure("average_precision"),
            "PR area": figure("pr_area"),
        },
    )
    show_table(
        *some_rows(result, "comparisons", "Paired differences"),
        {
            **score,
            "against": text("against"),
            f"ROC area ({method})": with_interval("difference", "+.4f", ""),
            "p": p_value("p"),
            f"PR area ({errors})": with_interval("pr_difference", "+.3f", "pr_"),
            "p ": p_value("pr_p"),
        },
        left=2,
    )
    if result["auc"].num_rows > 2:
        [joint] = result["joint_test"].to_pylist()
        statistic, p = figure("chi_square", ".2f")(joint), p_value("p")(joint)
        print(f"  All ROC areas equal: chi-square {statistic} on {joint['df']} df, p {p}")
    title, points = some_rows(result, "operating_points", "")
    for fixed, found in (("specificity", "sensitivity"), ("sensitivity", "specificity")):
        show_table(
            f"{found.title()} at a fixed {fixed}, interpolated{title}",
            [row for row in points if row["fixed"] == fixed],
            {
                **score,
                "at": figure(fixed, ".1%"),
                f"{found} ({errors})": with_interval(found, ".1%", ""),
                "Wilson*": table_printing.interval(
                    "conditional_wilson_low", "conditional_wilson_high", ".1%"
                ),
                "cancers": figure("tp", ",.0f"),
                "false alarms": figure("fp", ",.0f"),
                "usable threshold (sens., spec.)": lambda row: _usable(row, result),
            },
        )
    if points:
        print("  * Conditional on the threshold: only for one that was chosen on other records.")
    calibration = {
        "observed/expected": with_interval("observed_over_expected", ".2f"),
        "intercept": with_interval("intercept", "+.2f"),
        "slope": _slope,
        "Brier": figure("brier", ".4g"),
    }
    show_table(*some_rows(result, "calibration", "Calibration"), score | calibration)
    if "groups" in result:
        _show_groups(result, calibration)
    show_table(
        *some_rows(result, "binormal", "Binormal fits"),
        {
            **score,
            "kind": text("kind"),
            "status": text("status"),
            "a": figure("a"),
            "SE": figure("a_se"),
            "b": figure("b"),
            "SE ": figure("b_se"),
            "area": figure("auc"),
            "SE  ": figure("auc_se"),
        },
        left=3,
    )


def _show_groups(result: Result, calibration: dict[str, Cell]) -> None:
    title, rows = some_rows(result, "groups", "By group")
    if "calibration_by_group" in result:
        found = {(r["score"], r["group"]): r for r in result["calibration_by_group"].to_pylist()}
        nothing = dict.fromkeys(result["calibration_by_group"].column_names[2:])
        owns = ((row, found.get((row["score"], row["group"]), nothing)) for row in rows)
        rows = [{**row, **own, "reason": row["reason"] or own["reason"]} for row, own in owns]
    columns = {
        "score": text("score"),
        "group": text("group"),
        "cases": figure("cases", ","),
        "ROC area": with_interval("auc", ".3f", ""),
        **{k: v for k, v in calibration.items() if k != "Brier" and "calibration" in result},
        "why blank": figure("reason", ""),
    }
    show_table(title, rows, columns, left=2)
    title, rows = some_rows(result, "pooled", "Pooled over the groups, with random effects")
    columns = {
        "score": text("score"),
        "measure": _measure,
        "groups": figure("groups", ","),
        "pooled": with_interval("value", ".3f", ""),
        "in a new group": table_printing.interval("prediction_low", "prediction_high", ".3f"),
        "I2": figure("i2", ".0%"),
        "p (all equal)": p_value("p"),
    }
    show_table(title, [row for row in rows if row["value"] is not None], columns, left=2)
    if rows[0]["share_patients"]:
        print("  Groups share patients, which I2, its p and the operating points do not allow for.")
    contrasts = result["contrasts"]
    rows = contrasts.sort_by("p").slice(0, SHOWN_CONTRASTS).to_pylist()
    columns = {
        "score": text("score"),
        "measure": _measure,
        "group": text("group"),
        "against": text("against"),
        "difference": with_interval("difference", "+.3f", ""),
        "p (Holm)": p_value("holm_p"),
    }
    rows = [row for row in rows if row["p"] is not None]
    show_table(f"Clearest of {contrasts.num_rows:,} contrasts", rows, columns, left=4)


def _measure(row: Row) -> str:
    return str(row["measure"] if row["at"] is None else f"{row['measure']} at {row['at']:.1%}")


def _slope(row: Row) -> str:
    return "withheld" if row["contradicted"] else with_interval("slope", ".2f")(row)


def _usable(row: Row, result: Result) -> str:
    if row.get("category"):
        threshold = f"category {row['category']}"
    else:
        # The digits that are left out must be worth little beside the step to the next corner.
        corners = pl.DataFrame(result["roc"]).filter(score=row["score"])["threshold"].to_numpy()
        below = corners[corners < row["threshold"]].max(initial=-math.inf)
        threshold = table_printing.rounded_down(row["threshold"], (row["threshold"] - below) / 100)
    return f"{threshold} ({row['threshold_sensitivity']:.1%}, {row['threshold_specificity']:.1%})"
