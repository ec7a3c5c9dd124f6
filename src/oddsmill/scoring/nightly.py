"""Score into a folder: do only the work that is new, and compare new records with earlier ones."""

from typing import Any

import pyarrow as pa

from oddsmill.engine.engine import Engine
from oddsmill.engine.reuse import digest_of
from oddsmill.engine.runs import Run
from oddsmill.options.scoring import ScoreOptions
from oddsmill.prepare.opening import select_rows
from oddsmill.results.parts import draft_name, write_part
from oddsmill.results.publishing import Publication
from oddsmill.scoring.alerts import Alert, describe_alerts
from oddsmill.scoring.batches import ScoreBatches
from oddsmill.scoring.job import Job
from oddsmill.scoring.keys import start_check
from oddsmill.scoring.ledger import Entry, KnownFile, Ledger
from oddsmill.scoring.planning import shaping_options
from oddsmill.scoring.recounting import Tonight
from oddsmill.scoring.reducers import holds_ids, matching_ratios
from oddsmill.scoring.summary import stated_options, summarise
from oddsmill.scoring.tally import Tally
from oddsmill.scoring.watch import Watch
from oddsmill.sources.kept import kept_types
from oddsmill.sources.partitions import Partition
from oddsmill.sources.types import IN_ARROW, kinds_of
from oddsmill.system.imports import installed_version
from oddsmill.version import code_version

HIDDEN_SITES = (
    "The values of {!r} are so many, or have so few records each, that they could be ids. Levels "
    "and drift take all records as one site. If another column holds the site, name it with `by=`."
)


class Night:
    """One run. `job`, `tally` and `newly_scored` describe it once `stage` has returned."""

    def __init__(
        self, job: Job, options: ScoreOptions, engine: Engine, result: Publication
    ) -> None:
        self.job, self._options, self._engine, self._result = job, options, engine, result
        self.alerts: list[Alert] = []  # any added before `stage` returns are listed first
        self._ledger, preparation = Ledger(result), engine.store.facts.get("preparation")
        self._scoring = digest_of(
            shaping_options(options, job) | dict.fromkeys(("keep", "format")),
            [score.digest for score in job.scores],
        )
        steps = preparation and preparation["digest"]
        code = (code_version(), installed_version("polars"), pa.__version__)
        known = {} if options.full else self._ledger.earlier.selections
        self._selections = select_rows(
            engine, known, digest_of(code, self._scoring, steps, job.needs)
        )
        self._store = engine.store
        self._scored: dict[str, Partition] = {}  # by draft, in any of the passes of this run
        self._recalled = set[str]()  # the drafts that were made of an earlier run's parts
        self._files = [KnownFile.of(source, engine.store.mask) for source in engine.store.sources]
        self._kept_types = kept_types(engine.store)
        kinds = kinds_of(self._kept_types).items()
        kept = {name: kind if kind in IN_ARROW else self._kept_types[name] for name, kind in kinds}
        own = job.challenger
        shadow = own and (own.scores[0].digest, own.obstacle, engine.store.shadow_tables)
        self._shadow = digest_of(shadow) if shadow else ""
        self._recipe = digest_of(code, self._scoring, steps, kept, options.format, job.key)

    def stage(self, run: Run) -> dict[str, Any]:
        """Score and stage everything. Return the night's facts for the summary."""
        engine, earlier, by = self._engine, self._ledger.earlier, self.job.by
        self._keys = start_check(self._options, engine, run)
        if self._options.scaling == "mean":
            same = (earlier.recipe, earlier.files) == (self._recipe, self._files)
            same = (
                same
                and earlier.shadow == self._shadow
                and all(file.identity for file in self._files)
            )
            ratios = (
                earlier.ratios
                if same and not self._options.full
                else matching_ratios(engine, self.job)
            )
            self.job = self.job.with_ratios(ratios)
        # Sites are counted while scoring, so a pass of their own is made only on suspicion.
        hides_sites = bool(by and earlier.hides_sites and holds_ids(engine, by))
        steps = self._keys.around(lambda: self._score(hides_sites))
        if by and self._watch.whole.may_name_ids and holds_ids(engine, by):
            hides_sites = True
            steps = self._score(hides_sites)
        if by:  # A long table is then written while the night is judged.
            levels, staged = self._watch.whole.level_table(self.job.counted), self._result
            part = write_part(levels, staged.drafts, draft_name("arrow"), staged.disk)
            run.parts["levels"] = [part]
        work, heading = self._describe_work(steps), self._watch.heading
        summary = summarise(self.job, self.tally, engine.account)
        summary["options"] = stated_options(self._options, self.job, self.tally)
        is_redone = self._files == earlier.files and all(file.identity for file in self._files)
        is_redone = is_redone and work["reused_rows"] < engine.store.rows
        if earlier.shadow != self._shadow:  # That must not hide a night on which nothing came.
            is_redone &= self._options.full or earlier.recipe != self._recipe
        counted = self.job.without_sites() if hides_sites else self.job
        tonight = Tonight(counted, engine, self._entries, self._watch.whole)
        alerts, drift = self._watch.judge(tonight, summary, is_redone)
        run.notes += self._watch.notes + ([HIDDEN_SITES.format(by)] if hides_sites else [])
        heading.recipe, heading.hides_sites = self._recipe, hides_sites
        heading.selections, heading.whole = self._selections, self._watch.whole.to_json()
        heading.ratios, heading.shadow = self.job.ratios, self._shadow
        self._ledger.stage(heading, self._entries)
        if not any(entry.rejected for entry in self._entries):
            run.parts["rejected"] = []
        return {"work": work, "alerts": describe_alerts(self.alerts + alerts), "drift": drift}

    def _score(self, hides_sites: bool) -> list[Entry | Partition]:
        job, store, drafts = self.job, self._store, self._result.drafts
        job = job.without_sites() if hides_sites else job
        self._result.disk.wait()  # A second pass reads the drafts of the first.
        self._watch = watch = Watch(job, self._scoring, store, self._files, self._ledger)
        key = digest_of(self._recipe, self._shadow, job.ratios, hides_sites)
        workers, full = self._engine.workers.count, self._options.full
        steps = self._ledger.plan(store, key, workers, full, watch.arrivals.kinds, job.use_pages)
        reducer = ScoreBatches(
            job,
            self._kept_types,
            drafts,
            self._options.format,
            self._keys.indexer,
            self._result.disk,
        )
        parts = self._engine.each(
            reducer, [s.reduced() if isinstance(s, Entry) else s for s in steps]
        )
        self._entries: list[Entry] = []
        self.newly_scored = 0
        watch.whole = self._ledger.profile_of([step for step in steps if isinstance(step, Entry)])
        for part, step in zip(parts, steps, strict=True):
            if isinstance(step, Partition):
                self._keys.add(partition := step, part.state.keys)
                step = Entry.of(drafts, key, partition, part)
                if part.state.is_recalled and partition.earlier.scores["file"] not in self._scored:
                    self._recalled.add(step.scores["file"])
                else:
                    self._scored[step.scores["file"]] = partition
                self._ledger.record(step)
                self._result.settle(step.scores)
            self.newly_scored += part.account.used * (step.scores["file"] in self._scored)
            tally = part.state.tally
            self.tally: Tally = self.tally.add(tally) if self._entries else tally
            self._entries.append(step)
            watch.whole.add(tally.profile)
        return [self._scored.get(entry.scores["file"], entry) for entry in self._entries]

    def _describe_work(self, steps: list[Entry | Partition]) -> dict[str, int]:
        """Say how the input differs from that of the earlier run, and what was done about it."""
        places = {file.place for file in self._ledger.earlier.files}
        known = {file.identity for file in self._ledger.earlier.files} - {None}
        changed = [file.place in places for file in self._files if file.identity not in known]
        pieces = [piece for step in steps if isinstance(step, Partition) for piece in step.pieces]
        finished = [step for step in steps if isinstance(step, Entry)]
        drafts = [entry.scores for entry in finished if entry.folder == self._result.drafts]
        resumed = sum(draft["rows"] for draft in drafts if draft["file"] not in self._recalled)
        return {
            "files": len(self._files),
            "new_files": changed.count(False),
            "changed_files": changed.count(True),
            "gone_files": len(places - {file.place for file in self._files}),
            "scored_files": len({piece.source for piece in pieces}),
            "scored_rows": sum(piece.rows for piece in pieces),
            "reused_rows": sum(entry.scores["rows"] for entry in finished) - resumed,
            "resumed_rows": resumed,
        }
