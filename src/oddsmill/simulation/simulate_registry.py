"""`oddsmill.simulate_registry`. Its records are synthetic, and describe no real patients."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmill.engine.executors import run_in_turns
from oddsmill.engine.progress import progress
from oddsmill.engine.runs import start_run
from oddsmill.model.model import Model
from oddsmill.options.checks import load_model
from oddsmill.options.declaring import takes
from oddsmill.options.simulation import REGISTRY_FILE, SimulateRegistryOptions
from oddsmill.results.parts import write_draft, write_records
from oddsmill.results.result import Result
from oddsmill.simulation import tumours
from oddsmill.simulation.diagnoses import draw_outcomes, invented_model, made_up_note
from oddsmill.simulation.population import Levels, draw_population
from oddsmill.stats.odds import to_prevalence
from oddsmill.studies.statuses import STATUSES
from oddsmill.system.classes import dataclass

PARTITION_ROWS = 500_000
# The records, sites and prevalence, where the options do not give them.
USUAL, PAPER = (0, 12, 0.008), (62_219, 1, 0.0082)
SYNTHETIC = "The records are synthetic, and describe no real patients."
TUNED = "They are tuned to resemble the study of Chhatwal and others, and reproduce nothing."


@dataclass(frozen=True)
class RegistryDesign:
    records: int
    sites: int
    model: Model
    is_invented: bool
    faults: bool
    seed: int
    drafts: Path | None


@dataclass(frozen=True)
class Drawn:
    parts: dict[str, Any]
    entries: pa.Table
    counts: dict[str, float]


@takes(SimulateRegistryOptions)
def simulate_registry(options: SimulateRegistryOptions) -> Result:
    """Draw a synthetic mammography store, its cancer registry, and the model behind both.

    Returns:
        A `Result` with the `records`, the `registry` and the true `model`.

    Example:
        >>> drawn = oddsmill.simulate_registry(2000, sites=2, prevalence=0.03)
        >>> drawn["records"].num_rows
        2000
    """
    usual_rows, usual_sites, usual_prevalence = PAPER if options.preset else USUAL
    rows, sites, model = options.records or usual_rows, options.sites or usual_sites, options.model
    prevalence = options.prevalence or usual_prevalence
    if model is None:
        truth = invented_model(sites, prevalence)
    else:
        # Random records would break the constraints, and the covariance is that of other data.
        truth = load_model(model).model_copy(update={"constraints": (), "covariance": None})
    notes = made_up_note(truth, sites)
    partitions, totals = range(0, rows, PARTITION_ROWS), dict[str, float]()
    with (
        start_run(options, inputs=()) as run,
        progress("Drawing", rows, options.quiet, "records") as advance,
    ):
        design = RegistryDesign(
            rows, sites, truth, model is None, options.faults, options.seed, run.drafts
        )
        results = run_in_turns(run.workers().executor, functools.partial(_draw, design), partitions)
        for first, drawn in zip(partitions, results, strict=True):
            for name, part in drawn.parts.items():
                run.parts.setdefault(name, []).append(part)
            run.add_text(REGISTRY_FILE, tumours.to_csv(drawn.entries, has_header=first == 0))
            totals = {name: totals.get(name, 0) + count for name, count in drawn.counts.items()}
            advance(min(PARTITION_ROWS, rows - first))
        mean_risk = to_prevalence(totals.pop("risk") / rows)
        words = f"{SYNTHETIC} {TUNED}" if options.preset else SYNTHETIC
        provenance = {"source": "oddsmill simulate registry", "data": words}
        run.models[truth.name] = truth.model_copy(
            update={"prevalence": mean_risk, "provenance": provenance}
        )
        run.notes += [words, *notes]
        chosen = {"records": rows, "sites": sites, "prevalence": None if model else prevalence}
        chosen |= options.pick("preset", "faults", "seed")
        through = str(tumours.COMPLETE_THROUGH[design.faults])
        facts = {"synthetic": words, "records": rows, **totals, "complete_through": through}
        return run.finish({}, chosen, facts)


def _draw(design: RegistryDesign, first: int) -> Drawn:
    generator = np.random.default_rng([design.seed, first])
    rows = min(PARTITION_ROWS, design.records - first)
    population = draw_population(generator, first, rows, design.sites)
    risks = draw_outcomes(generator, population, design.model, design.is_invented)
    entries, parts = tumours.register(generator, population), {}
    order = np.arange(rows)
    if design.faults:
        order, status, entries = tumours.plant_faults(generator, population, entries)
        statuses = Levels(status, STATUSES).to_arrow().dictionary_decode()
        truth = pa.table({"record_id": first + order, "status": statuses})
        parts["truth"] = write_draft(truth, design.drafts, "arrow")
    table, registry = population.to_arrow(), tumours.to_arrow(entries)
    parts["records"] = write_records(table.take(order) if design.faults else table, design.drafts)
    parts["registry"] = write_draft(registry, design.drafts, "arrow")
    counts = {
        "patients": 1 + int(np.count_nonzero(np.diff(population.columns["patient_id"][order]))),
        "exams": 1 + int(np.count_nonzero(np.diff(population.exams[order]))),
        "cases": int(population.columns["cancer"][order].sum()),
        "risk": float(risks.sum()),
    }
    return Drawn(parts, registry, counts)
