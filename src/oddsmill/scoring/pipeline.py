"""Run a scoring job over a store, into memory or into a result folder."""

import dataclasses
import functools
import os
import time
from typing import Any

import pyarrow as pa

from oddsmill.engine.engine import Engine, Reduced
from oddsmill.engine.runs import start_run
from oddsmill.engine.scans import Scans
from oddsmill.errors import HeldError, OddsmillError, ResultWarning, warn_caller
from oddsmill.options.scoring import SITE, ScoreOptions
from oddsmill.prepare.opening import open_records, select_rows, unrepeated_steps
from oddsmill.results.keeping import deliver_night, stage_copies
from oddsmill.results.manifest import CHALLENGER
from oddsmill.results.parts import join_parts
from oddsmill.results.publishing import refuse_if_in_use
from oddsmill.results.result import Result
from oddsmill.scoring.batches import ScoreBatches, Scored, challenger
from oddsmill.scoring.formula_check import check_formula
from oddsmill.scoring.job import UNREADABLE, Job
from oddsmill.scoring.keys import NoKey, start_check
from oddsmill.scoring.nightly import Night
from oddsmill.scoring.planning import add_challenger, make_job
from oddsmill.scoring.reducers import matching_ratios
from oddsmill.scoring.summary import stated_options, summarise
from oddsmill.scoring.tally import Tally
from oddsmill.sources.kept import kept_types, with_key
from oddsmill.sources.pandas_frames import with_index
from oddsmill.sources.partitions import Partition, plan_partitions
from oddsmill.sources.store import Store
from oddsmill.sources.text.options import TextOptions


def score_records(options: ScoreOptions) -> Result | pa.Table:
    """Return only the table where the caller needs no more, since a summary takes time."""
    clock, job = time.perf_counter(), make_job(options, bool(options.out and options.drift))
    if options.out:
        refuse_if_in_use(options.out)
    job, shadow_notes = add_challenger(options, job)
    scans = Scans(None if options.full else options.out)
    job, store = _open(options, job, scans if options.out else None)
    planned = time.perf_counter() - clock
    with start_run(options, store.files) as run:
        run.take_part()
        engine = run.engine(store)
        run.notes += store.notes
        for model in filter(None, (score.model for score in job.scores)):
            run.notes += unrepeated_steps(model, store)
        if run.staged:
            night = Night(job, options, engine, run.staged)
            facts = night.stage(run)
            job, tally, newly_scored = night.job, night.tally, night.newly_scored
        else:
            select_rows(engine)
            store = engine.store
            keys = start_check(options, engine, run)
            if options.scaling == "mean":
                job = job.with_ratios(matching_ratios(engine, job))
            engine.partitions = plan_partitions(store, engine.workers.count, taper=False)
            parts = _score_in_memory(job, engine, keys)
            scores = with_index(join_parts([part.scores for part in parts]), options.records, store)
            run.parts = {"scores": [scores], "rejected": engine.account.rejected}
            tally = functools.reduce(Tally.add, (part.tally for part in parts))
            facts, newly_scored = {"work": None, "alerts": [], "drift": []}, engine.account.used
        if job.key:
            run.no_rejected = with_key(run.no_rejected, job.key, kept_types(engine.store))
        run.notes += [] if options.scaling else check_formula(job, tally)
        facts["challenger"] = None
        if job.challenger:
            facts["challenger"] = challenger.summarise_challenger(job.challenger, tally.challenger)
            shadow_notes += challenger.unscored_notes(facts["challenger"])
        run.notes += shadow_notes
        for note in () if run.staged or options.details else shadow_notes:
            warn_caller(ResultWarning(note))
        if not (run.staged or options.details or engine.account.at_fault):
            return scores
        chosen = stated_options(options, job, tally) | {"workers": engine.workers.count}
        chosen["drift"] = job.by is not None  # A run with no folder has nothing to compare with.
        models = [score.model for score in job.scores if score.model]
        if run.staged:
            chosen |= options.pick("hold", "history")
            scans.stage(run.staged)
            stage_copies(run.staged, models, _copy_of_preparation(store, job))
            if job.challenger and (shadow := job.challenger.scores[0].model):
                run.add_text(f"{CHALLENGER}{run.staged.run}.json", shadow.to_json())
        else:
            run.models = {model.name: model for model in models}
        facts |= {"planning_seconds": planned, **_speed(newly_scored, clock)}
        facts |= engine.store.describe(tokens=bool(run.staged))
        result = run.finish(
            {}, chosen, summarise(job, tally, engine.account) | facts, deliver_night
        )
    # What is returned counts the time of publishing too.
    result.summary |= _speed(newly_scored, clock)
    if result.summary.get("held"):
        raise HeldError.of(result)
    return result


def _open(options: ScoreOptions, job: Job, scans: Scans | None) -> tuple[Job, Store]:
    """Open the challenger's columns too, unless that fails and the records can be read again."""
    text, records = (
        dataclasses.replace(TextOptions.of_terms(job.terms), scans=scans),
        options.records,
    )
    wanted = job.challenger.needs.columns if job.challenger else []
    if also := tuple(column for column in wanted if column not in job.needs.columns):
        try:
            return job, open_records(options, job.needs, options.out, text, also)
        except OddsmillError:
            is_named = isinstance(records, str | os.PathLike | list | tuple | dict)
            if not (is_named or hasattr(records, "shape") or hasattr(records, "collect_schema")):
                raise
            job = job.with_obstacle(UNREADABLE)
    return job, open_records(options, job.needs, options.out, text)


def _score_in_memory(job: Job, engine: Engine, keys: NoKey) -> list[Scored]:
    done: dict[Partition, Reduced[Scored]] = {}

    def score() -> None:
        """A second pass takes only the partitions that have superseded rows."""
        steps = [done[p] if p in done and not len(p.superseded()) else p for p in engine.partitions]
        reducer = ScoreBatches(job, kept_types(engine.store), None, "arrow", keys.indexer)
        for part, partition in zip(engine.each(reducer, steps), engine.partitions, strict=True):
            done[partition] = part
            keys.add(partition, part.state.keys)

    keys.around(score)
    return [part.state for part in done.values()]


def _copy_of_preparation(store: Store, job: Job) -> dict[str, Any] | None:
    if "preparation" not in store.facts:
        return None
    from oddsmill.prepare.copying import copy_of

    public = [*(term.column for term in job.terms), job.by or SITE]
    return copy_of(store, [job.key] if job.key else [], public)


def _speed(rows: int, clock: float) -> dict[str, float]:
    seconds = time.perf_counter() - clock
    return {"seconds": seconds, "rows_per_second": rows / seconds}
