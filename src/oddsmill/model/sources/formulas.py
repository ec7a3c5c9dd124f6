"""Models fitted from a formula: by statsmodels, or by R through the function in `data/`."""

import itertools
import re
import warnings
from typing import Any

import numpy as np
from pydantic import ConfigDict, ValidationError

from oddsmill.errors import ModelError
from oddsmill.model.levels import NO, level_key
from oddsmill.model.model import Model
from oddsmill.model.sources.probing import Column, Source
from oddsmill.model.terms import Frozen, Number

STATSMODELS = Source("statsmodels", [])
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
    positive: str


def from_r(content: Any, origin: str, **keys: Any) -> Model:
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
    provenance = _outcome(source, export.positive)
    keys["prevalence"] = keys["prevalence"] or export.prevalence
    return source.rebuild(records, export.log_odds, provenance=provenance, **keys)


def from_statsmodels(results: Any, **keys: Any) -> Model:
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
    if not getattr(
        results, "converged", getattr(results, "mle_retvals", {}).get("converged", True)
    ):
        raise STATSMODELS.refusal("its fit did not converge")
    if (
        np.linalg.matrix_rank(fitted.exog / np.abs(fitted.exog).max(axis=0).clip(1e-300))
        < fitted.exog.shape[1]
    ):
        raise STATSMODELS.refusal("its predictors are collinear, so some predictions are arbitrary")
    frame = frame[frame.index.isin(fitted.data.row_labels)]
    source = _read_formula(fitted, frame)
    if keys["prevalence"] is None and np.all(getattr(fitted, "var_weights", 1) == 1):
        weights = (
            np.ones(len(fitted.endog))
            * getattr(fitted, "iweights", 1)
            * getattr(fitted, "n_trials", 1)
        )
        keys["prevalence"] = float(np.average(fitted.endog, weights=weights))
    label = re.search(r"\[(?:T\.)?(.*)\]$", np.ravel(fitted.endog_names)[0])
    provenance = _outcome(source, label[1] if label else "1")

    def predict(records: Any) -> Any:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return results.predict(records, which="linear").reindex(records.index).to_numpy(float)

    probes = source.draw()
    synthetic = type(frame)(probes, index=range(max(map(len, probes.values()), default=10)))
    synthetic = synthetic.astype(
        {own.name: frame[own.name].dtype for own in source.columns if own.levels}
    )
    model = source.rebuild(probes, predict(synthetic), provenance=provenance, **keys)
    sample = frame.iloc[:: -(-len(frame) // 20_000)].reset_index(drop=True)
    source.check(model, {name: list(sample[name]) for name in probes}, predict(sample))
    return model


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
            columns.append(Column(name, values.drop_duplicates().sort_values().tolist()))
        else:
            columns.append(Column(name, (), float(values.min()), float(values.max()), sorted(own)))
    return Source(STATSMODELS.name, columns, sorted(pairs))


def _outcome(source: Source, positive: str) -> dict[str, str]:
    if level_key(positive) in NO:
        raise source.refusal(
            f"it gives the probability of {positive!r}. Fit it again with 1 for a case"
        )
    return {"positive": positive}
