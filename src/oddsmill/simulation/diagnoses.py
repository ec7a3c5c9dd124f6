"""Draw the cancers of synthetic records from a model, and the radiologists' assessments."""

import math
from collections.abc import Sequence

import numpy as np

from oddsmill.engine.engine import Engine
from oddsmill.engine.executors import Workers, threads
from oddsmill.engine.reducer import Accounting
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.probabilities import to_risks
from oddsmill.model.basis import Term
from oddsmill.model.model import Model
from oddsmill.model.terms import Factor
from oddsmill.risks.log_odds import LogOdds, model_risks
from oddsmill.simulation import lexicon, made_up
from oddsmill.simulation.population import Array, Levels, Population, draw_population, site_names
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Needs
from oddsmill.sources.store import open_store
from oddsmill.system.imports import pl

PILOT_ROWS = 200_000
SITE_SPREAD = 0.4
# Readers lean a little each way. Of every 24, the sixth recalls far more, for an audit to find.
READER_SPREAD, EAGERNESS = 0.06, 0.65
# A reader's impression: some of the descriptors' log-odds, what else a cancer shows, and noise.
HEED, INSIGHT, NOISE = 0.15, 3.0, 1.4
CATEGORIES = ("1", "2", "3", "0", "4", "5")
IMPRESSIONS = (1.65, 1.85, 3.5, 5.5)  # where categories 3, 0, 4 and 5 begin


def _invented_terms(sites: int) -> tuple[Term, ...]:
    """The sites' effects are evenly spread."""
    if sites == 1:
        return tuple(lexicon.true_terms())
    effects = np.random.default_rng(0).permutation(np.linspace(-SITE_SPREAD, SITE_SPREAD, sites))
    levels = dict(zip(site_names(sites), effects.round(3).tolist(), strict=True))
    return (*lexicon.true_terms(), Factor(column="site", levels=levels))


def invented_model(sites: int, prevalence: float) -> Model:
    """Return the model whose risks have this mean."""
    terms = _invented_terms(sites)
    pilot = draw_population(np.random.default_rng(0), 0, PILOT_ROWS, sites)
    odds, low, high = np.exp(_log_odds(terms, pilot)), -50.0, 50.0
    while high - low > 1e-5:
        middle = (low + high) / 2
        is_low = np.mean(odds / (odds + math.exp(-middle))) < prevalence
        low, high = (middle, high) if is_low else (low, middle)
    return Model(name="synthetic", intercept=round(low, 4), prevalence=prevalence, terms=terms)


def draw_outcomes(
    generator: np.random.Generator, population: Population, model: Model, is_invented: bool
) -> Floats:
    """Add the assessments and the outcomes to the records. Return their true risks."""
    looks = _log_odds(lexicon.true_terms(), population)
    reads_assessment = not is_invented and any(term.column == "birads" for term in model.terms)
    if is_invented:
        of_sites = [term for term in model.terms if term.column == "site"]
        risks = looks + model.intercept + _log_odds(of_sites, population)
        to_risks(risks)
    else:
        if reads_assessment:
            _assess(generator, population, looks, generator.random(len(looks)) < np.exp(looks - 9))
        risks = _risks_of(generator, population, model)
    cancer = generator.random(len(risks)) < risks
    if not reads_assessment:
        _assess(generator, population, looks, cancer)
    population.columns["cancer"] = cancer
    return risks


def _assess(
    generator: np.random.Generator, population: Population, looks: Floats, cancer: Array
) -> None:
    """A record that shows nothing is category 1, even if a cancer is hiding there."""
    columns, readers = population.columns, population.columns["reader"]
    leanings = READER_SPREAD * np.cos(2.4 * np.arange(len(readers.names)))
    leanings[5::24] += EAGERNESS
    impression = HEED * looks + INSIGHT * cancer + leanings[readers.codes]
    impression += NOISE * generator.standard_normal(len(looks))
    codes = (1 + np.searchsorted(IMPRESSIONS, impression)) * (population.shows > 0)
    chance = generator.random(len(looks))
    recommended = (codes >= 4) | ((codes == 3) & (cancer | (chance < 0.05)))
    columns["birads"] = Levels(codes.astype(np.int8), CATEGORIES)
    columns["biopsy_recommended"] = recommended
    columns["biopsy_done"] = recommended & (cancer | (generator.random(len(looks)) < 0.9))


def _log_odds(terms: Sequence[Term], population: Population) -> Floats:
    total = np.zeros(len(population.exams))
    for term in terms:
        column = population.columns[term.column]
        if term.reads_levels:
            total += term.effects_of([*column.names, ""]).take(column.codes)
        else:
            total += term.weigh(term.encode(column.astype(np.float64)))
    return total


def _risks_of(generator: np.random.Generator, population: Population, model: Model) -> Floats:
    """Score with any model, once the records have columns that it can read."""
    made_up.add_columns(generator, population, model)
    frame = pl.DataFrame(population.to_arrow(["record_id", *{term.column for term in model.terms}]))
    store = open_store(frame, Needs.of_terms(model.terms, kept=("record_id",)))
    with threads(1) as executor:
        engine = Engine(store, Workers(executor, 1), max_rejected=0)
        return np.concatenate(engine.run(_TrueRisks(model)))


class _TrueRisks(Accounting[list[Floats]]):
    use = "scored"

    def __init__(self, model: Model) -> None:
        self._log_odds = LogOdds(model)
        self.terms = self._log_odds.terms

    def reduce(self, batch: Batch) -> list[Floats]:
        return model_risks(self._log_odds, batch)

    def rows_used(self, state: list[Floats]) -> int:
        return sum(map(len, state))


def made_up_note(model: Model, sites: int) -> list[str]:
    """Name the columns that are drawn only for a model's sake."""
    sample = draw_population(np.random.default_rng(0), 0, 1, sites)
    sample.columns["birads"] = Levels(np.zeros(1, np.int8), CATEGORIES)
    columns = ", ".join(map(repr, made_up.foreign_columns(model, sample)))
    words = f"For {model.name!r}, these columns were made up, and may be unrealistic: {columns}."
    return [words] if columns else []


def sites_of_invented(model: Model) -> int | None:
    """If the model is the one behind the synthetic registry, return how many sites that has."""
    sites = next((len(t.labels()) for t in model.terms if t.column == "site" and t.reads_levels), 1)
    return sites if model.terms == _invented_terms(sites) and not model.interactions else None
