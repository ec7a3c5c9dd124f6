"""Fit some specifications on one store: read it, select, estimate, cross-validate, publish."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from oddsmill.fitting import tables
from oddsmill.fitting.curve_ratios import curve_rows
from oddsmill.fitting.heldout import HeldOut
from oddsmill.fitting.linearity import as_factors, check_slopes
from oddsmill.fitting.optimism import Bootstrap
from oddsmill.fitting.radiologists import fit_mixed
from oddsmill.options.fitting import FitOptions
from oddsmill.regression import ridge
from oddsmill.regression.coefficients import Coefficients, build_model
from oddsmill.regression.column_summaries import ColumnSummaries
from oddsmill.regression.diagnosis import check_estimate
from oddsmill.regression.plans import Fitted, Plan
from oddsmill.regression.probes import Algorithm, Records, together
from oddsmill.regression.readers import too_many_levels
from oddsmill.regression.sample import Folds, Subset
from oddsmill.regression.sandwich import with_errors
from oddsmill.regression.selection import Step, enter_last
from oddsmill.regression.specification import Specification
from oddsmill.regression.training import Solution, Training
from oddsmill.regression.variables import (
    FEW_LEVELS,
    MOST_COEFFICIENTS,
    Group,
    Vocabulary,
    describe_variables,
    unmet_knots,
    unmet_merges,
)
from oddsmill.results.result import Result
from oddsmill.studies.survey import Survey

WALD_TESTS = ("wald_p", "nonlinear_df", "nonlinear_wald", "nonlinear_p")
RECORDED = (
    "folds",
    "select_once",
    "drop_one",
    "radiologist",
    "confidence",
    "seed",
    "ridge",
    "optimism",
)


def risk_columns(models: Sequence[Plan | Specification]) -> list[str]:
    return [f"risk_{model.name}" for model in models] if models[1:] else ["risk"]


class Fitting:
    def __init__(self, survey: Survey, options: FitOptions, plans: list[Plan]) -> None:
        """The study's last predictor is the radiologist, if there is one."""
        self._run, self._options, self._plans = survey.run, options, plans
        resamples = bool(options.optimism) or options.ridge == "auto"
        # A curve's odds ratios are given at percentiles of the numbers that it interacts with.
        skims = not any(plan.spec.interactions for plan in plans)
        summaries = ColumnSummaries.collect(survey, bool(options.folds) or resamples, skims)
        variables = describe_variables(summaries.columns)
        factors = as_factors(variables, summaries.columns)
        self._twins: list[Group] = [(len(variables) + at,) for at in range(len(factors))]
        self._random = (len(variables) - 1,)
        groups = [group for plan in plans for group in plan.groups]
        if options.radiologist:
            variables[-1] = replace(variables[-1], reference=None)
            groups.append(self._random)
        vocabulary = Vocabulary(variables + factors, groups + self._twins)
        if max(len(vocabulary.of_groups(plan.groups)) for plan in plans) > MOST_COEFFICIENTS:
            raise vocabulary.too_many_coefficients()
        refits = [resamples, options.folds, options.drop_one, *(p.spec.selects for p in plans)]
        self._records = Records(
            survey, summaries, vocabulary, options.folds, options.seed, resamples, not any(refits)
        )
        sample = self._records.sample
        for variable in variables if sample.is_clustered else ():
            if len(variable.levels) >= max(sample.patients, FEW_LEVELS):
                raise too_many_levels(variable.column)
        survey.run.warnings += unmet_merges(variables)
        survey.run.notes += unmet_knots(variables)
        survey.run.notes += survey.study.remedies(survey.engine.account)
        self._rows = collections.defaultdict[str, list[tables.Row]](list)

    def finish(self) -> Result:
        records, options, plans = self._records, self._options, self._plans
        checks = (check_slopes(records, plan.groups, self._twins) for plan in plans)
        if self._twins:
            records.run("Checking slopes", together(checks))
        # The folds share the passes of the whole fit, unless they must wait for its terms.
        early = [] if options.select_once else [self._fit_folds(plan, None) for plan in plans]
        both: list[Any] = [together(map(self._fit_whole, plans)), together(early)]
        found, in_folds = records.run("Fitting", together(both))
        facts = [self._report(plan, *parts) for plan, parts in zip(plans, found, strict=True)]
        estimates = [fitted.estimate for fitted, *_ in found]
        for plan, estimate in zip(plans, estimates, strict=True) if options.optimism else ():
            self._correct_optimism(plan, estimate)
        more, unseen = {}, None
        if folds := records.sample.folds:
            late = map(self._fit_folds, plans, [estimate.groups for estimate in estimates])
            in_folds = in_folds or records.run("Cross-validating", together(late))
            more["folds"] = self._cross_validate(folds, in_folds)
            unseen = int(more["folds"]["unseen"].sum())
        frames = {
            table: pl.DataFrame(rows, {"model": pl.String, **tables.SCHEMAS[table]})
            for table, rows in self._rows.items()
        }
        specifications = [plan.spec.model_dump(exclude_none=True) for plan in plans]
        given = {"specifications": specifications, **options.pick(*RECORDED)}
        return records.survey.finish(
            frames | more, given, fits=facts, unseen=unseen, passes=records.passes
        )

    def _add(self, table: str, rows: Iterable[tables.Row], **keys: Any) -> None:
        self._rows[table] += (keys | row for row in rows)

    def _fit_whole(self, plan: Plan) -> Algorithm[tuple[Fitted, list[Step], float]]:
        """Also return each term's test as the last to enter, and the null deviance."""
        may_sample = not self._options.ridge
        training = yield from Training.start(self._records, plan.groups, may_sample=may_sample)
        fitted = yield from plan.fit(training, None, bool(self._options.folds))
        estimate = fitted.estimate
        self._run.warnings += check_estimate(plan.name, estimate)
        estimate = replace(estimate, fit=(yield from with_errors(estimate.fit, training.sample)))
        last = []
        if plan.spec.selects or self._options.drop_one:
            last = yield from enter_last(training, estimate.groups, estimate.fit)
        return replace(fitted, estimate=estimate), last, training.null.deviance

    def _fit_folds(self, plan: Plan, chosen: list[Group] | None) -> Algorithm[list[Fitted]]:
        folds = self._records.sample.folds
        return together(
            self._refit(plan, rest, chosen) for rest in (folds.training if folds else ())
        )

    def _refit(
        self, plan: Plan, subset: Subset, chosen: list[Group] | None = None
    ) -> Algorithm[Fitted]:
        training = yield from Training.start(self._records, plan.groups, subset)
        return (yield from plan.fit(training, chosen, falls_back=True))

    def _report(self, plan: Plan, fitted: Fitted, last: list[Step], null: float) -> dict[str, Any]:
        """Add a model and its tables to the result, and return its facts for the summary."""
        estimate, steps, name, spec = fitted.estimate, fitted.steps, plan.name, plan.spec
        confidence, fit = self._options.confidence, estimate.fit
        effects = tables.coefficient_rows(estimate, found := Coefficients.of(estimate), confidence)
        terms = tables.term_rows(estimate, last)
        method: dict[str, Any] = {"method": "Firth" if fit.is_firth else "maximum likelihood"}
        if penalty := fitted.penalty:
            # A shrunken estimate over its error has no known distribution.
            effects = (row | {"p": None} for row in effects)
            terms = (row | dict.fromkeys(WALD_TESTS) for row in terms)
            size = ridge.effective_coefficients(fit)
            method = {"method": "ridge", "penalty": penalty, "effective_coefficients": size}
        self._add("coefficients", effects, model=name)
        if curves := list(curve_rows(estimate, confidence)):
            self._add("curves", curves, model=name)
        self._add("terms", terms, model=name)
        for tried, deviance in fitted.tried.items():
            row = {"penalty": tried, "deviance": deviance, "chosen": tried == penalty}
            self._add("ridge", [row], model=name)
        self._add("selection", tables.step_rows(estimate.vocabulary, steps), model=name)
        provenance = self._records.provenance(
            "oddsmill fit",
            **method,
            selection=f"forward, p < {spec.entry:g}" if spec.selects else "none",
            coefficients=len(fit.features),
            deviance=float(fit.deviance),
            null_deviance=float(null),
        )
        self._run.models[name] = build_model(
            estimate,
            found,
            name=name,
            prevalence=self._records.sample.prevalence,
            provenance=provenance,
        )
        checked = self._check_radiologists(name, estimate) if self._options.radiologist else {}
        return {"name": name, **provenance, **checked}

    def _correct_optimism(self, plan: Plan, estimate: Solution) -> None:
        def build(subset: Subset) -> Algorithm[Solution]:
            return (yield from self._refit(plan, subset)).estimate

        bootstrap = Bootstrap(self._records, estimate, build)
        self._run.notes += bootstrap.run(plan.name, self._options.optimism or 0)
        self._add("optimism", bootstrap.rows(), model=plan.name)

    def _check_radiologists(self, name: str, estimate: Solution) -> dict[str, Any]:
        intercepts = estimate.vocabulary.of_group[self._random]
        if estimate.fit.is_firth or len(intercepts) < 2:
            self._run.warnings.append(
                f"{name!r} was not checked with a random intercept, which needs a fit without "
                "Firth's penalty, and two radiologists or more."
            )
            return {}
        mixed = fit_mixed(self._records, estimate.fit, intercepts)
        self._add("radiologist", tables.radiologist_rows(estimate, mixed.fit), model=name)
        change = float(estimate.fit.deviance - mixed.fit.deviance)
        facts = {"count": len(intercepts), "sd": mixed.sd, "deviance_change": change, "p": mixed.p}
        return {"radiologists": facts}

    def _cross_validate(self, folds: Folds, found: list[list[Fitted]]) -> pl.DataFrame:
        run, records, survey = self._run, self._records, self._records.survey
        estimates = {}
        for plan, column, fits in zip(self._plans, risk_columns(self._plans), found, strict=True):
            estimates[column] = [fitted.estimate for fitted in fits]
            for fold, fitted in enumerate(fits, 1):
                if fitted.steps:
                    rows = tables.step_rows(records.vocabulary, fitted.steps)
                    self._add("fold_selection", rows, model=plan.name, fold=fold)
            if separated := sum(estimate.separated is not None for estimate in estimates[column]):
                run.notes.append(
                    f"{plan.name!r} met separation in {separated} of {len(fits)} folds, which were "
                    "fitted with Firth's penalty."
                )
        form = run.settings.format
        heldout = HeldOut(records.encoder, estimates, survey.kept_types, run.drafts, form)
        scored = list(survey.each(heldout.score, survey.engine.partitions, "Scoring"))
        run.parts["heldout"] = [part for part, _ in scored]
        if (unseen := np.sum([counts for _, counts in scored], axis=0)).any():
            run.warnings.append(
                f"{unseen.sum():,} held-out rows have a level, or a combination of levels, that "
                "their training folds lack. They have no risk from any model."
            )
        if not survey.study.patient:
            run.notes.append(
                "Each row was taken as a patient of its own. If it is not, give `patient=`."
            )
        return folds.table.with_columns(unseen=unseen).cast(pl.Int64)
