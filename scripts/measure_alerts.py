"""Count the false alarms in docs/alerts.md. Run `python -m scripts.measure_alerts [NIGHTS]`.

Synthetic nights are drawn from one population, counted as `score` counts them, and judged against
the baseline that the nights before them have left. Nothing is written.
"""

import collections
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.stats import beta

import oddsmill
from oddsmill.options.scoring import ScoreOptions
from oddsmill.scoring.attendance import Attendance
from oddsmill.scoring.baseline import Baseline, Counts
from oddsmill.scoring.batches import score_batch
from oddsmill.scoring.drift import Judge
from oddsmill.scoring.planning import make_job
from oddsmill.sources.batch import Batch
from oddsmill.sources.frames import FrameSource
from oddsmill.sources.partitions import Partition
from oddsmill.sources.source import Piece

LEVELS = {"not present": 0, "round": 0.3, "spiculated": 2.5}
SLOPES = {"age": 0.02, "size": 0.002, "z": 0.3, "births": -0.1, "ph": 0.01, "height": 0.001}
# A folder starts afresh after so many nights, since a young baseline is the least certain.
NIGHTS_IN_A_FOLDER = 50


class Design(NamedTuple):
    sites: int
    factors: int
    first_rows: int
    usual_rows: int  # a night has from a tenth to four times as many


DESIGNS = {
    "one small clinic": Design(1, 3, 100, 40),
    "three sites": Design(3, 3, 20_000, 1500),
    "40 sites": Design(40, 12, 60_000, 5000),
}


def draw(design: Design, rows: int, generator: np.random.Generator) -> pl.DataFrame:
    """Sites differ in size and in their patients, and their volumes vary from night to night."""
    volumes = generator.gamma(20, 1 / np.sqrt(1 + np.arange(design.sites)))
    site = generator.choice(design.sites, rows, p=volumes / volumes.sum())
    site = np.sort(site) if generator.random() < 0.5 else site
    tilt, levels = site / design.sites, pl.Series([None, "round", "spiculated"])
    chances = generator.random((design.factors, rows)) * (1 + tilt)
    return pl.DataFrame(
        {
            "site": site,
            "age": np.round(generator.normal(52 + 12 * tilt, 11)),
            "size": generator.lognormal(2.5, 0.9, rows),
            "z": generator.standard_t(4, rows),
            "births": generator.poisson(1 + tilt),
            "ph": np.round(generator.normal(7.4 + 0.02 * tilt, 0.04), 2),
            "height": generator.normal(165, 8, rows),
            **{f"c{n}": levels.gather((u < 0.1) * 1 + (u < 0.01)) for n, u in enumerate(chances)},
        }
    )


def model_of(design: Design) -> oddsmill.Model:
    terms = [{"column": name, "slope": slope} for name, slope in SLOPES.items()]
    factor = {"levels": LEVELS, "missing": "not present"}
    terms += [{"column": f"c{number}", **factor} for number in range(design.factors)]
    return oddsmill.Model(intercept=-6, terms=terms)


def alarms(
    design: Design, seed: int, spoil: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame
) -> Iterator[set[str]]:
    """Yield the kinds of alert on each night of a folder but its first. `spoil` alters those."""
    model = model_of(design)
    job = make_job(ScoreOptions(records="-", model=[model], threshold=0.02), profiled=True)
    baseline, attendance = Baseline(Judge(job.counted, [model.name], job.by)), Attendance()
    generator = np.random.default_rng(seed)
    for night in range(1 + NIGHTS_IN_A_FOLDER):
        rows = (
            int(design.usual_rows * 0.1 * 40 ** generator.random()) if night else design.first_rows
        )
        frame = draw(design, rows, generator)
        source = FrameSource(spoil(frame) if night else frame, job.needs, None)
        batch = Batch(Partition([Piece(source, 0, source.rows)], job.needs), job.terms, True)
        new = Counts.of([score_batch(job, {}, batch).tally.to_json()])
        drift, _ = baseline.take(new, Counts(), Counts())
        came = {key: vector[0] for key, vector in new.profile.vectors.items()}
        chances = dict.fromkeys(attendance.sites, source.rows)
        missing = list(attendance.take(new.profile.names, came, chances))
        if night:
            yield {alert.kind for alert in (*drift, *missing)}


def main(nights: int) -> None:
    print(
        "| design | nights | false alarms | 95% upper limit, per 1,000 nights |\n|---|---|---|---|"
    )
    for name, design in DESIGNS.items():
        seeds = range(-(-nights // NIGHTS_IN_A_FOLDER))
        found = [kinds for seed in seeds for kinds in alarms(design, seed)]
        false = sum(map(bool, found))
        limit = 1000 * beta.ppf(0.95, false + 1, len(found) - false)
        kinds = dict(collections.Counter(kind for kinds in found for kind in kinds)) or ""
        print(f"| {name} | {len(found):,} | {false} {kinds}| {limit:.2f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
