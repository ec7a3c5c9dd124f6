"""Print what `sweep` found."""

from oddsmill.cli.output import Output
from oddsmill.cli.result_printing import describe_records, shows_result, some_rows
from oddsmill.cli.table_printing import Row, figure, rounded_down, show_table, text
from oddsmill.results.result import Result


@shows_result
def show(result: Result, output: Output) -> None:
    summary = result.summary
    print(
        f"{describe_records(summary)}." if "records" in summary else "Binormal curves, no records."
    )
    is_sampled = bool(summary["options"].get("sampling_weight"))
    if is_sampled:
        print("The tables' counts are sums of the sampling weights.")
    measures = {
        "scaled to": figure("prevalence", ".4g"),
        "clinical": figure("clinical_prevalence", ".4g"),
        "threshold": _threshold,
        "flagged": figure("flagged", ",.8g" if is_sampled else ","),
        **{name.upper(): figure(name, ".3f") for name in ("tpf", "fpf", "ppv", "npv")},
        "recalls*": figure("recalls_per_1000", ".1f"),
        "cancers*": figure("cancers_per_1000", ".2f"),
        "net benefit": figure("net_benefit", ".5f"),
    }
    score = {"score": text("score")}
    show_table(*some_rows(result, "sweep", "Thresholds"), score | measures)
    show_table(
        *some_rows(result, "sweep_by_group", "By group"),
        {**score, "group": text("group"), **measures},
        left=2,
    )
    show_table(
        *some_rows(result, "best", f"Best thresholds at RUD {summary['options']['rud'] or 0:.4g}"),
        {**score, "kind": text("kind"), **measures, "utility": figure("expected_utility", ".5g")},
        left=2,
    )
    print("  * Per 1,000 records.")
    show_table(
        *some_rows(result, "equivalent", "Thresholds that flag the same records"),
        {
            **score,
            "trained at": figure("training_prevalence", ".4g"),
            "unscaled threshold": figure("unscaled_threshold", ".6g"),
            **{
                name: measures[name] for name in ("scaled to", "threshold", "flagged", "TPF", "FPF")
            },
        },
    )


def _threshold(row: Row) -> str:
    """The empirical best stands on a risk, which it must still flag, so it is rounded down."""
    if row.get("kind") == "empirical":
        return rounded_down(row["threshold"])
    return format(row["threshold"], ".6g")
