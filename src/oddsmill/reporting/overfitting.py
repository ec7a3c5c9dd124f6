"""What `fit` did about overfitting: the ridge penalty, and the correction for optimism."""

from oddsmill.figures import wording
from oddsmill.figures.wording import score_name
from oddsmill.reporting.content import Section, cell, rows_of
from oddsmill.results.result import Result

MEASURES = {"auc": "ROC area", "calibration_slope": "Calibration slope", "brier": "Brier score"}


def _figure(value: float) -> str:
    return f"{value:.3f}" if abs(value) >= 0.1 else wording.number(value)


def add_overfitting(section: Section, result: Result, name: str) -> None:
    facts = next(facts for facts in result.summary["fits"] if facts["name"] == name)
    if "penalty" in facts:
        section.say(
            f"Its effects were shrunk by a ridge penalty of {wording.number(facts['penalty'], 6)}"
            + (", chosen by cross-validation." if "ridge" in result else "."),
            f"Its {facts['coefficients']:,} coefficients then count as "
            f"{facts['effective_coefficients']:.1f}.",
            "The intervals take the penalty as prior knowledge, and are no tests.",
        )
    rows = {row["measure"]: row for row in rows_of(result, "optimism") if row["model"] == name}
    if not rows:
        return
    area, slope = rows["auc"], rows["calibration_slope"]["corrected"]
    section.say(
        "A model does best on the records that it was fitted on.",
        f"The ROC area of {score_name(name)} is {area['apparent']:.3f} on these, and "
        f"{area['corrected']:.3f} is to be expected on new ones like them, by "
        f"{wording.plural(area['replicates'], 'bootstrap replicate')}.",
        slope is not None
        and f"Its calibration slope there would be {slope:.2f}. Below 1, risks are too extreme.",
    )
    columns = {
        "": cell("measure", MEASURES.__getitem__),
        "On these records": cell("apparent", _figure),
        "Optimism": cell("optimism", lambda value: wording.number(value, 2)),
        "Expected on new ones": cell("corrected", _figure),
    }
    section.add_table(f"Optimism of {score_name(name)}", list(rows.values()), columns)
