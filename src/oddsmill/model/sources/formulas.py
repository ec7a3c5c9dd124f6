"""Models fitted from a formula: by statsmodels, or by R through the function in `data/`."""

import itertools
import re
import warnings
from typing import Any

import numpy as np
from pydantic import ConfigDict, ValidationError

from oddsmill.errors import ModelError
from oddsmill.model.model import Model
from oddsmill.model.sources.probing import Column, Source
from oddsmill.model.terms import Frozen, Number

STATSMODELS = Source("statsmodels", [])
RUNAWAY = 0.3
WORD = re.compile(r"""Q\(["'](.+?)["']\)|`(.+?)`|([^\W\d]\w*)""")
LITERAL = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?")


class _RColumn(Frozen):
    name: str
    levels: list[str] = []  # noqa: RUF012
    cuts: list[Number] = []  # noqa: RUF012
    values: list[str] | list[Number]


class _RExport(Frozen):
    model_config = ConfigDict(extra="ignore")

    columns: list[_RColumn]
    pairs: list[tuple[str, str]]
    log_odds: list[Number]
    prevalence: Number | None
    classes: tuple[str, str]


def from_r(content: Any, origin: str, positive: Any, **keys: Any) -> Model:
    try:
        export = _RExport.model_validate(content)
        records = {own.name: own.values for own in export.columns}
        if not set(itertools.chain(*export.pairs)) <= set(records) or any(
            len(own.values) != len(export.log_odds)
            or isinstance(own.values[0], str) != bool(own.levels)
            for own in export.columns
        ):
            raise IndexError
    except (ValidationError, IndexError):
        raise ModelError(f"{origin} is not as oddsmill_export wrote it. Export it again.") from None
    columns = [Column(own.name, own.levels, cuts=own.cuts) for own in export.columns]
    source = Source("R glm", columns, export.pairs)
    sign, label = source.direction(export.classes, positive)
    if keys["prevalence"] is None and export.prevalence is not None:
        keys["prevalence"] = export.prevalence if sign > 0 else 1 - export.prevalence
    log_odds = sign * np.array(export.log_odds)
    return source.rebuild(records, log_odds, provenance={"positive": label}, **keys)


def from_statsmodels(results: Any, positive: Any, **keys: Any) -> Model:
    fitted = getattr(results, "model", None)
    frame = getattr(getattr(fitted, "data", None), "frame", None)
    if fitted is None or frame is None or not hasattr(results, "params"):
        raise STATSMODELS.refusal("give the result of fitting a formula, as smf.logit(...).fit()")
    family: Any = getattr(fitted, "family", None)
    is_binomial = type(family).__name__ == "Binomial" and type(family.link).__name__ == "Logit"
    if not (type(fitted).__name__ == "Logit" or (type(fitted).__name__ == "GLM" and is_binomial)):
        raise STATSMODELS.refusal("it is no Logit, nor a binomial GLM with the logit link")
    if any(np.any(getattr(fitted, name, None)) for name in ("offset", "exposure")):
        raise STATSMODELS.refusal("it has an offset, which is no column of the records")
    weights = (
        np.ones(len(fitted.endog)) * getattr(fitted, "iweights", 1) * getattr(fitted, "n_trials", 1)
    )
    _check_estimates(results, weights)
    frame = frame[frame.index.isin(fitted.data.row_labels)]
    source = _read_formula(fitted, frame)
    # An outcome of text becomes a column for each class, and the first is the one predicted.
    labels = re.findall(r"\[(?:T\.)?(.*)\]$", "\n".join(np.ravel(fitted.endog_names)), re.MULTILINE)
    if len(labels) not in (0, 2):
        raise source.refusal("its outcome does not have two classes")
    sign, label = source.direction(labels[::-1] or (0, 1), positive)
    if keys["prevalence"] is None and np.all(getattr(fitted, "var_weights", 1) == 1):
        share = float(np.average(fitted.endog, weights=weights))
        keys["prevalence"] = share if sign > 0 else 1 - share

    def predict(records: Any) -> Any:
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                found = results.predict(records, which="linear")
        except Exception as error:  # a formula can run any code
            raise source.refusal(
                "its formula fails on new records. For a factor, write C(column)"
            ) from error
        return sign * found.reindex(records.index).to_numpy(float)

    probes = source.draw()
    synthetic = type(frame)(probes, index=range(max(map(len, probes.values()), default=10)))
    synthetic = synthetic.astype(
        {own.name: frame[own.name].dtype for own in source.columns if own.levels}
    )
    model = source.rebuild(probes, predict(synthetic), provenance={"positive": label}, **keys)
    sample = frame.iloc[:: -(-len(frame) // 20_000)].reset_index(drop=True)
    source.check(model, {name: list(sample[name].to_numpy()) for name in probes}, predict(sample))
    return model


def _check_estimates(results: Any, weights: Any) -> None:
    fitted = results.model
    design = fitted.exog / np.abs(fitted.exog).max(axis=0).clip(1e-300)
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise STATSMODELS.refusal("its predictors are collinear, so some predictions are arbitrary")
    if not re.search("L1|Regularized", type(results).__name__):
        # At a maximum, one more Newton step moves nothing. Under separation it moves log-odds by 1.
        risks = np.clip(results.predict(), 1e-15, 1 - 1e-15)
        roots = np.sqrt(weights * risks * (1 - risks))
        working = (fitted.endog - risks) / (risks * (1 - risks))
        step = np.abs(np.linalg.lstsq(design * roots[:, None], working * roots)[0])
        if step.max() > RUNAWAY:
            names = [
                name for name, own in zip(fitted.exog_names, step, strict=True) if own > RUNAWAY
            ]
            raise STATSMODELS.refusal(
                f"its estimates of {', '.join(names[:5])} have not converged, as under separation. "
                "Merge levels, or use oddsmill fit --firth"
            )
    if not getattr(
        results, "converged", getattr(results, "mle_retvals", {}).get("converged", True)
    ):
        raise STATSMODELS.refusal("its fit did not converge")


def _read_formula(fitted: Any, frame: Any) -> Source:
    specification = getattr(fitted.data, "model_spec", None) or fitted.data.design_info
    factors, cuts, pairs = set(), dict[str, set[float]](), set[tuple[str, str]]()
    for term in specification.terms:
        together = []
        for factor in term.factors:
            code = getattr(factor, "code", None) or factor.expr
            names = [
                name for words in WORD.findall(code) for name in words if name in frame.columns
            ]
            bare = WORD.sub(lambda found: "x" if found[1] or found[2] else found[0], code)
            if re.fullmatch(r"C\(\s*\w+\s*(,.*)?\)", bare):
                factors.update(names[:1])
                names = names[:1]
            for name in names:
                literals = map(float, LITERAL.findall(bare))
                cuts.setdefault(name, set()).update(sign * n for n in literals for sign in (1, -1))
            together += names
        pairs.update(itertools.combinations(sorted(set(together)), 2))
    columns = []
    for name, own in cuts.items():
        values = frame[name].dropna()
        if name in factors or values.dtype.kind not in "iuf":
            columns.append(Column(name, list(values.drop_duplicates().sort_values().to_numpy())))
        else:
            columns.append(Column(name, (), float(values.min()), float(values.max()), sorted(own)))
    return Source(STATSMODELS.name, columns, sorted(pairs))
