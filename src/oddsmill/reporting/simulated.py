"""The section for `simulate sweep`."""

import polars as pl

from oddsmill.figures import drawing, wording
from oddsmill.figures.wording import percent
from oddsmill.reporting.content import Columns, Row, Section, cell
from oddsmill.results.result import Result

# What may vary over a grid, as an axis and as a word in a legend.
AXES = {
    "true_prevalence": ("True prevalence", "true"),
    "records": ("Records in a study", "n"),
    "assumed_prevalence": ("Assumed prevalence", "assumed"),
    "threshold": ("Threshold", "threshold"),
    "a": ("Binormal a", "a"),
    "b": ("Binormal b", "b"),
    "second_a": ("Binormal a of the second", "second a"),
    "second_b": ("Binormal b of the second", "second b"),
    "correlation": ("Correlation", "r"),
    "rud": ("Ratio of utility differences", "RUD"),
    "gain": ("Utility of a cancer found", "gain"),
    "training_prevalence": ("Training prevalence", "training"),
    "true_intercept": ("True calibration intercept", "intercept"),
    "true_slope": ("True calibration slope", "slope"),
    "mix": ("Reweighting", ""),
}
# Where each way of changing the records leaves them as they are.
UNCHANGED = {"true_intercept": 0, "true_slope": 1}
AS_THEY_ARE = "as they are"
MOST_MIXES = 20
SHARES = ("true_prevalence", "assumed_prevalence", "training_prevalence", "threshold")
# Each measure that is drawn: its title, and its axis.
MEASURES = {
    "tpf": ("The operating point", "Cancers found (sensitivity)"),
    "fpf": ("False alarms", "Benign findings recalled"),
    "utility_lost_per_1000": (
        "The cost of assuming the wrong prevalence",
        "Utility lost per 1,000",
    ),
    "best_threshold_sd": ("The spread of a study's best threshold", "Standard deviation"),
    "coverage": ("Coverage of the interval for the ROC area", "Studies that hold the true area"),
    "power": ("The power of the paired test", "Studies that find a difference"),
    "auc": ("The ROC area", "ROC area"),
    "difference": ("The difference in area", "First less second"),
    "observed_over_expected": ("Observed over expected", "Cancers over the sum of the risks"),
    "slope": ("The calibration slope", "Calibration slope"),
    "net_benefit": ("Net benefit", "Net benefit"),
}
IN_PERCENT = (
    "tpf",
    "fpf",
    "best_threshold_sd",
    "coverage",
    "power",
    "tpf_width",
    "fpf_width",
    "slope_near_1",
    "mean_absolute_error",
    "failed",
)
WIDTHS = {
    "auc": "the ROC area",
    "slope": "the calibration slope",
    "observed_over_expected": "observed over expected",
    "net_benefit": "net benefit",
    "standardised_net_benefit": "standardised net benefit",
    "tpf": "sensitivity",
    "fpf": "specificity",
    "difference": "the difference in area",
}
MEASURES |= {f"{n}_width": (f"The interval for {of}", "Mean width") for n, of in WIDTHS.items()}
OF_REFITS = {
    "calibration_slope": ("A refit's calibration slope", "Mean slope"),
    "calibration_slope_sd": ("The spread of a refit's slope", "Standard deviation"),
    "folded_slope": ("A refit's slope, folded at 1", "Mean of the slope, or its inverse if less"),
    "slope_near_1": ("Refits with a slope from 0.9 to 1.1", "Share of all refits"),
    "auc_loss": ("The area that a refit loses", "Best ROC area less the refit's"),
    "net_benefit_loss": ("The net benefit that a refit loses", "Cancers found per record, net"),
    "mean_absolute_error": ("The error of a refit's risks", "Mean distance from the best risk"),
    "failed": ("Fits that fail", "Share of all refits"),
}
MEASURES |= OF_REFITS
OF_SHIFTS = ("observed_over_expected", "slope", "auc", "utility_lost_per_1000", "difference")


def simulation(result: Result, unit: str) -> Section:
    options, section = result.summary["options"], Section("Simulated studies")
    section.say(
        f"{result.summary['grid_size']:,} scenarios were each simulated {options['replicates']:,} "
        "times. A band reaches two Monte Carlo errors to each side."
    )
    section.notes += result.summary.get("notes", [])
    if "scenarios" in result:
        _add_scenarios(section, result)
    if "refits" in result:
        _add_refits(section, _settings(pl.DataFrame(result["refits"])), options["targets"])
    if "sizes" in result:
        _add_sizes(section, _settings(pl.DataFrame(result["sizes"])))
    return section


def _settings(table: pl.DataFrame) -> pl.DataFrame:
    """Name each reweighting, and blank the prevalences that only follow from other settings."""
    if "set_prevalence" not in table.columns:
        return table
    factor = pl.col("factor").map_elements(lambda number: f" x {number:g}", pl.String)
    mix = (pl.col("reweighting") + factor.fill_null("")).fill_null(AS_THEY_ARE)
    table = table.with_columns(mix=mix, own_prevalence="true_prevalence")
    if "assumed_prevalence" in table.columns:
        assumed = pl.col("assumed_prevalence")
        follows = pl.col("set_prevalence").is_null() & (assumed == pl.col("true_prevalence"))
        table = table.with_columns(pl.when(~follows).then(assumed).name.keep())
    return table.with_columns(true_prevalence="set_prevalence")


def _add_scenarios(section: Section, result: Result) -> None:
    options, table = result.summary["options"], _settings(pl.DataFrame(result["scenarios"]))
    pools = result.summary.get("pools", [])
    has_records = pl.col("classifier").is_in([pool["name"] for pool in pools])
    given, drawn = table.filter(~has_records), table.filter(has_records)
    singles = given.filter(pl.col("second").is_null())
    is_right = pl.col("assumed_prevalence") == pl.col("true_prevalence")
    right, wrong = singles.filter(is_right).drop("assumed_prevalence"), singles.clear()
    if right.is_empty():
        right = singles
    if beliefs := [p for p in options["assumed_prevalences"] if not isinstance(p, str)]:
        wrong = singles.filter(pl.col("assumed_prevalence").is_in(beliefs))
    elif len(right) < len(singles):
        wrong = singles.filter(~is_right.all().over("assumed_prevalence"))
    _add_chart(section, right, "tpf", "true_prevalence")
    _add_chart(section, right, "fpf", "true_prevalence")
    _add_chart(section, wrong, "utility_lost_per_1000", "true_prevalence")
    _add_chart(section, right, "best_threshold_sd", "records")
    _add_chart(section, right, "coverage", "records")
    pairs = given.drop_nulls("second")
    if drawn.height:
        drawn = _add_shifts(section, drawn, options)
        right = pl.concat([right, drawn.filter(pl.col("second").is_null())], how="diagonal")
        pairs = pl.concat([pairs, drawn.drop_nulls("second")])
    targets = options.get("targets", {})
    _add_chart(section, pairs, "power", "records", limits=targets.get("power"))
    if table["records"].n_unique() > 1 and "auc_width" in table.columns:
        for measure in dict.fromkeys([*(f"{name}_width" for name in WIDTHS), *targets]):
            is_paired = measure.startswith(("difference", "second", "power"))
            if measure in table.columns and measure != "power" and (targets or drawn.height):
                rows, limits = pairs if is_paired else right, targets.get(measure, {})
                _add_chart(section, rows, measure, "records", "_by_size", limits)


def _add_shifts(section: Section, drawn: pl.DataFrame, options: Row) -> pl.DataFrame:
    """Draw each change to the records with the others at rest. Return the rows with all at rest."""
    at_rest = {"mix": pl.col("mix") == AS_THEY_ARE}
    for name, rest in UNCHANGED.items():
        nearest = min(
            drawn[name].drop_nulls().unique().sort(), key=lambda v: abs(v - rest), default=rest
        )
        at_rest[name] = pl.col(name).fill_null(nearest) == nearest
    if options["assumed_prevalences"] in ([], ["true"]) and not options["training_prevalences"]:
        drawn = drawn.with_columns(assumed_prevalence=pl.lit(None, pl.Float64))
    else:
        is_right = pl.col("assumed_prevalence") == pl.col("true_prevalence")
        is_right &= "true" in options["assumed_prevalences"]
        drawn = drawn.with_columns(pl.when(~is_right).then("assumed_prevalence").name.keep())
    largest = drawn.filter(pl.col("records") == pl.max("records"))
    section.say(
        "Studies from records draw their case mix from those records.",
        f"Where the records are changed, studies of {largest['records'][0]:,} are drawn, with each "
        "other change at its least.",
        "Risks that are right give 1 for observed over expected, and 1 for the slope.",
    )
    for name in ("true_prevalence", *at_rest):
        rows = largest.filter(*(rest for other, rest in at_rest.items() if other != name))
        if (rows := rows.drop_nulls(name))[name].n_unique() > 1:
            extra = ("tpf", "fpf", "net_benefit") if name == "true_prevalence" else ()
            for measure in (*OF_SHIFTS, *extra):
                own = rows.filter(pl.col("second").is_null() != (measure == "difference"))
                _add_chart(section, own, measure, name, f"_by_{name}")
    columns = {"Of": _who, "Records": cell("records")} | _setting_columns(drawn)
    for name, heading in (
        *(("auc", "Area"), ("slope", "Slope"), ("observed_over_expected", "O/E")),
        *(("tpf", "Sensitivity"), ("fpf", "False alarms"), ("net_benefit", "Net benefit")),
        ("difference", "Difference"),
    ):
        if drawn[name].count():
            columns |= {
                heading: cell(name, ".3g"),
                f"{heading}: width": cell(f"{name}_width", ".3g"),
            }
    section.add_table("Studies from records", drawn.to_dicts(), columns, is_folded=True)
    return drawn.filter(*at_rest.values())


def _add_refits(section: Section, refits: pl.DataFrame, targets: Row) -> None:
    section.say(
        "A refit draws records, fits its model to them, and is judged on the whole population.",
        "A slope under 1 means that its risks are too extreme, and one over 1 too flat.",
        "Means leave out the fits that failed.",
    )
    for measure in dict.fromkeys([*OF_REFITS, *targets]):
        if measure in refits.columns and (measure != "failed" or refits["failed"].sum()):
            _add_chart(section, refits, measure, "records", "_of_refits", targets.get(measure))
    columns = {"Of": _who, "Records": cell("records")} | _setting_columns(refits)
    for name, heading in (
        *(("cases", "Cases"), ("coefficients", "Coefficients"), ("calibration_slope", "Slope")),
        *(("calibration_slope_sd", "SD of slope"), ("folded_slope", "Folded slope")),
        *(("auc_loss", "Area lost"), ("net_benefit_loss", "Net benefit lost")),
    ):
        columns[heading] = cell(name, ",.0f" if name == "cases" else ".3g")
    columns["Error of risks"] = cell("mean_absolute_error", percent)
    for name in refits.select("^(failed.*|unscored)$").columns:
        if not name.endswith("_mcse") and refits[name].sum():
            heading = name.replace("failed_", "failed: ").replace("_", " ")
            columns[heading.capitalize()] = cell(name, percent)
    section.add_table("Refits", refits.to_dicts(), columns, is_folded=True)


def _setting_columns(table: pl.DataFrame) -> Columns:
    """Show the settings that vary for any one classifier."""
    columns: Columns = {"Prevalence": cell("own_prevalence", percent)}
    who = [name for name in ("classifier", "second", "refit") if name in table.columns]
    for name in (n for n in AXES if n in table.columns and n not in ("records", "true_prevalence")):
        if table.select((pl.col(name).n_unique().over(who) > 1).any()).item():
            style = percent if name in SHARES else wording.name if name == "mix" else ".4g"
            word = AXES[name][1] or AXES[name][0]
            columns[word if len(word) == 1 else word[0].upper() + word[1:]] = cell(name, style)
    return columns


def _add_sizes(section: Section, sizes: pl.DataFrame) -> None:
    def bounds(row: Row) -> str:
        ends = (
            f"{e.replace('_', ' ')} {row[e]:g}"
            for e in ("at_least", "at_most")
            if row[e] is not None
        )
        return " ".join([row["target"], *(end.replace(" ", "\xa0") for end in ends)])

    def size(row: Row) -> str:
        found = f"{row['records']:,}" if row["records"] else "none on the grid"
        return found + (" (close)" if row["is_close"] else "")

    columns: Columns = {"Of": _who, "Target": bounds, "Smallest size": size}
    columns |= {"Value": cell("value", ".3g")} | _setting_columns(sizes)
    section.say(
        "The smallest size is the least on the grid from which the mean meets a target. Where it "
        "is marked as close, more replicates could change it."
    )
    rows = sorted(sizes.to_dicts(), key=lambda row: (row["of"], row["target"] != "all"))
    section.add_table("The smallest size that meets each target", rows, columns, len(rows) > 30)


def _add_chart(
    section: Section,
    rows: pl.DataFrame,
    measure: str,
    first: str,
    suffix: str = "",
    limits: Row | None = None,
) -> None:
    """Draw a measure against `first`, or else the first thing that varies."""
    every = rows
    if (rows := rows.drop_nulls(measure)).is_empty():
        return
    names = [name for name in dict.fromkeys([first, *AXES]) if name in rows.columns]
    who = [name for name in ("classifier", "second", "refit", "ridge") if name in rows.columns]
    within = rows.group_by(who).agg(pl.n_unique(*names))
    varied = [name for name in names if within[name].max() != 1]
    x, *others = varied or [first]
    if (
        x == "threshold"
        and "rud" in names
        and rows.n_unique(["threshold", "rud"]) == rows["rud"].n_unique()
    ):
        x, others = "rud", [name for name in others if name != "rud"]
    title, axis = MEASURES.get(measure, (f"The measure {measure}", measure))
    if suffix:
        title = title.replace("The cost of assuming the wrong prevalence", "Utility lost")
        title += f", by {AXES[x][0].lower()}"
    elif measure == "utility_lost_per_1000" and "assumed_prevalence" not in varied:
        others.append("assumed_prevalence")
    if (rows := rows.drop_nulls(x)).is_empty():
        return
    mixes = rows[x].unique(maintain_order=True).to_list()[:MOST_MIXES] if x == "mix" else []
    rows = rows.filter(pl.col(x).is_in(mixes)) if mixes else rows.sort(x, maintain_order=True)
    # Lines go in the grid's order, so that each has one colour in all charts.
    lines = rows.partition_by(*who, *others, as_dict=True)
    keys = every.select(*who, *others).unique(maintain_order=True).rows()
    series = [lines[key] for key in keys if key in lines]
    shown = drawing.evenly(series, drawing.MOST_SERIES)
    height = (1.2 + 0.3 * len(mixes) if mixes else drawing.HEIGHT - 0.4) + 0.19 * len(shown)
    figure, axes = drawing.canvas(*((axis, "") if mixes else (AXES[x][0], axis)), height)
    for line, colour in zip(shown, drawing.COLOURS, strict=False):
        points = line[drawing.evenly(range(line.height), 100)]
        at, y, errors = points[x], points[measure], 2 * points[f"{measure}_mcse"].fill_null(0)
        name = _legend(points.row(0, named=True), others)
        if mixes:
            places = [mixes.index(mix) for mix in at]
            axes.hlines(places, y - errors, y + errors, color=colour, alpha=0.3, linewidth=5)
            axes.plot(y, places, "o", color=colour, gid=name)
        else:
            axes.fill_between(at, y - errors, y + errors, color=colour, alpha=0.18, linewidth=0)
            style = "o-" if len(points) < 20 else "-"
            axes.plot(at, y, style, color=colour, markersize=3, gid=name)
    ends = [end for end in (limits or {}).values() if end is not None]
    for end in ends:
        axes.axhline(end, color=drawing.INK, linestyle=":", linewidth=1)
    if measure in ("slope", "calibration_slope", "observed_over_expected"):
        # Without this, the axis would blow up chance into a trend.
        (axes.axvline if mixes else axes.axhline)(1, color=drawing.FAINT, linewidth=1)
        axes.update_datalim([(0.9, 0.9), (1.1, 1.1)], updatex=bool(mixes), updatey=not mixes)
    elif measure == "auc":
        middle = float(rows[measure].to_numpy().mean())
        span = [(middle - 0.02,) * 2, (middle + 0.02,) * 2]
        axes.update_datalim(span, updatex=bool(mixes), updatey=not mixes)
    axes.autoscale_view()
    axes.locator_params("x", nbins=5)
    if mixes:
        drawing.name_rows(axes, mixes)
    else:
        (drawing.in_percent if x in SHARES else drawing.in_numbers)(axes.xaxis)
    if measure in IN_PERCENT:
        drawing.in_percent(axes.yaxis)
    drawing.legend(axes, columns=1)
    some = len(shown) < len(series) and f"{len(shown)} of {len(series):,} lines are drawn."
    target = ends and "The dotted line is the target."
    section.add_chart(f"simulated_{measure}{suffix}", title, figure, some, target)


def _who(row: Row) -> str:
    names = (row.get(column) for column in ("classifier", "second", "refit"))
    who = " against ".join(wording.name(name, 16) for name in names if name)
    return f"{who}, ridge {row['ridge']}" if row.get("ridge") else who


def _legend(row: Row, varied: list[str]) -> str:
    values = (
        f"{AXES[name][1]} {percent(row[name]) if name in SHARES else format(row[name], ',.6g')}"
        for name in varied
        if row[name] is not None and name != "mix"
    )
    mix = [wording.name(row["mix"], 24)] if "mix" in varied else []
    return ", ".join([_who(row), *values, *mix])
