"""Judge a night against the one before: its models, its files, its sites and its records."""

import contextlib
import datetime
import sys
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from oddsmill.kernels.arrays import Floats
from oddsmill.results.manifest import DRIFT_UNCHECKED
from oddsmill.scoring.alerts import Alert, describe_alerts, model_changes, some_of, without_echoes
from oddsmill.scoring.arrivals import NEW, OLD, REWRITTEN, Arrivals
from oddsmill.scoring.attendance import Attendance
from oddsmill.scoring.baseline import Baseline, Counts, split_rewritten
from oddsmill.scoring.by_file import ByFile, Identities
from oddsmill.scoring.drift import Judge
from oddsmill.scoring.job import Job
from oddsmill.scoring.ledger import Heading, KnownFile, Ledger
from oddsmill.scoring.profile import Profile
from oddsmill.scoring.recounting import Tonight
from oddsmill.sources.store import Store
from oddsmill.system.classes import dataclass
from oddsmill.system.imports import deferred

estimating = deferred("oddsmill.scoring.estimating")

# A run within this time of the last arrival is a retry. A later one has waited in vain as well.
RETRY = datetime.timedelta(hours=20)
FEW_CHANGES = 10  # A change of values in so many rows is never beyond chance.
NOW_NORMAL = "The change in {} has lasted or was accepted, and counts as normal from now on."
NO_COUNTS = DRIFT_UNCHECKED + "the earlier result has no counts to compare with."
NOT_COMPARED = DRIFT_UNCHECKED + (
    "rewritten files are unlike the baseline in {}, and may always have been. Their earlier "
    "counts were kept together with those of a file that is gone."
)


@dataclass
class Memory:
    """What a night leaves for the next in its ledger, beside the baseline's profile and gaps."""

    night: int = 0
    arrived: str = ""  # when records last came
    preparation: str | None = None
    # For each file: its first night and its time, and whether it came on a night with drift.
    ages: list[list[int]] = field(default_factory=list)
    suspects: list[bool] = field(default_factory=list)
    window: int = 0  # see `Arrivals.lost`
    sites: dict[str, Any] = field(default_factory=dict)
    numbers: list[Any] = field(default_factory=list)
    doubted: dict[str, Any] = field(default_factory=dict)
    told: dict[str, int] = field(default_factory=dict)
    has_adapted: bool = False  # if so, old files may be unlike what is normal now
    # For a retry.
    alerts: list[dict[str, Any]] = field(default_factory=list)
    drift: list[dict[str, Any]] = field(default_factory=list)


class Watch:
    def __init__(
        self, job: Job, scoring: str, store: Store, files: list[KnownFile], ledger: Ledger
    ) -> None:
        """`scoring` is a digest of the models and options that shape the risks and flags."""
        self._job, self._store, self._ledger, self.notes = job, store, ledger, list[str]()
        self._memory = memory = Memory(**ledger.earlier.memory)
        self._judge = Judge(job.counted, [score.name for score in job.scores], job.by)
        self.heading = Heading(files, scoring=scoring, layout=self._judge.layout)
        self._is_scored_alike = ledger.earlier.scoring == scoring
        preparation = store.facts.get("preparation", {}).get("digest")
        is_prepared_anew = bool(memory.night) and preparation != memory.preparation
        memory.preparation = preparation
        self.arrivals = Arrivals(store, files, ledger, is_prepared_anew)
        self.whole, self._dropped_sites = Profile(), set[str]()
        self._is_estimated = False  # whether some replaced rows are known only in part

    def judge(
        self, tonight: Tonight, summary: Mapping[str, Any], is_redone: bool
    ) -> tuple[list[Alert], list[dict[str, Any]]]:
        """Return the alerts and the drift, and complete the `heading`.

        `summary` has tonight's options and scores. `is_redone` says that unchanged files were
        scored again, which takes a reason other than new records.
        """
        memory, arrivals, ledger = self._memory, self.arrivals, self._ledger
        self._tonight = tonight
        by_file = ByFile(tonight.entries)
        arrivals.settle(by_file, self._job.scores[0].column("risk"), self._is_scored_alike)
        if by_file.unread(lookalikes := arrivals.lookalikes()):
            ledger.wait_for_drafts()
            by_file.read_kept_heads(lookalikes, self._job.keep)
        arrivals.check_rejected(summary["options"]["max_rejected"])
        baseline, attendance = self._recall()
        alerts = list(model_changes(ledger.summary, summary)) if ledger.summary else []
        alerts += (lost := list(arrivals.lost(memory.ages, memory.suspects, memory.window)))
        alerts += arrivals.shortened()
        memory.window = arrivals.window or memory.window
        alerts += () if self._job.key else arrivals.set_repeats_apart()
        new, altered, replaced = self._sort_records(baseline, bool(lost))
        has_arrivals = bool(new or altered)
        if not (self._job.by and self._has_counts):
            has_arrivals = bool(arrivals.spans(arrivals.files(NEW) | arrivals.files(REWRITTEN)))
        if has_arrivals and self._job.by and ledger.has_result and not baseline.normal:
            self.notes.append(NO_COUNTS)
        changes, adopted = baseline.take(new, altered, replaced)
        if self._is_estimated and baseline.excused:
            self.notes.append(
                NOT_COMPARED.format(some_of(list(map(repr, sorted(baseline.excused)))))
            )
        if lost:  # The sites whose files are all gone are reported with those.
            attendance.sites = {k: v for k, v in attendance.sites.items() if k in self.whole.names}
        missing = self._call_roll(attendance, new, altered)
        # Records that have lost their site explain why the sites seem to have sent none.
        alerts += () if any(c.kind == "site" and not c.site for c in changes) else missing
        alerts += without_echoes(changes, len(new.profile.names | altered.profile.names))
        drift = list(map(vars, changes))
        if adopted:
            self.notes.append(NOW_NORMAL.format(some_of(list(map(repr, adopted)))))
        now, is_same = datetime.datetime.now(datetime.UTC), not (has_arrivals or alerts)
        is_same = (
            is_same
            and bool(ledger.summary)
            and len(self.heading.files) >= len(ledger.earlier.files)
        )
        memory.alerts, memory.drift = (
            (memory.alerts, memory.drift) if is_same else (describe_alerts(alerts), drift)
        )
        if is_same:
            alerts = self._waited(now, is_redone) + [Alert(**alert) for alert in memory.alerts]
        if has_arrivals or not memory.arrived:
            memory.arrived = now.isoformat(timespec="seconds")
        memory.has_adapted |= bool(adopted)
        self._remember(baseline, attendance, bool(changes))
        return alerts, memory.drift

    def _recall(self) -> tuple[Baseline, Attendance]:
        memory, earlier, judge = self._memory, self._ledger.earlier, self._judge
        # Counts by another column, or of sites that have since been hidden, are of no use.
        self._has_counts = bool(judge.by) and earlier.layout[:1] == [judge.by]
        baseline, attendance = Baseline(judge), Attendance()
        if self._has_counts:
            normal = self._counts([{"profile": earlier.profile, "numbers": memory.numbers}])
            if not normal.profile.may_name_ids:
                gaps = judge.aligned(Profile.from_json(earlier.gaps), earlier.layout, False)
                doubted = self._counts([memory.doubted] if memory.doubted else [])
                baseline = Baseline(judge, normal, gaps, doubted, memory.told)
                attendance = (
                    Attendance(memory.sites) if memory.night else Attendance.of(normal.profile)
                )
        if self._ledger.accepted:
            if memory.drift:
                baseline.accept()
            attendance.excuse()
            memory.alerts, memory.drift, memory.suspects = [], [], []
        return baseline, attendance

    def _counts(self, tallies: Sequence[dict[str, Any]]) -> Counts:
        """Return counts of the earlier run, without what tonight's models count otherwise."""
        counts, layout = Counts.of(tallies), self._ledger.earlier.layout
        profile = self._judge.aligned(counts.profile, layout, self._is_scored_alike)
        return Counts(profile, counts.numbers)

    def _sort_records(self, baseline: Baseline, has_lost: bool) -> list[Counts]:
        """Return the new, the altered, and those that they replace unless suspect."""
        arrivals, memory, earlier = self.arrivals, self._memory, self._ledger.earlier
        if not self._job.by:
            return [Counts()] * 3
        is_alike = self._is_scored_alike and earlier.layout == self.heading.layout
        is_lacking = has_lost or not (is_alike and memory.night)
        if not baseline.normal or (is_lacking and not memory.has_adapted):
            # The old files give what a new model counts. Lost files may have been wrong.
            marks = arrivals.carried(memory.suspects, [False] * len(self.heading.files))
            old = self._count(arrivals.files(OLD) - _suspects(self.heading.files, marks))
            if has_lost:
                baseline.normal, baseline.gaps, old = old, Profile(), baseline.normal
            baseline.fill(old)
        new = self._count(arrivals.files(NEW))
        if not (self._has_counts and arrivals.replaced):
            return [new, self._count(arrivals.files(REWRITTEN)), Counts()]
        added, altered, replaced = self._split_rewritten()
        is_trusted = arrivals.replaced.isdisjoint(_suspects(earlier.files, memory.suspects))
        return [new + added, altered, replaced if is_trusted else Counts()]

    def _split_rewritten(self) -> tuple[Counts, Counts, Counts]:
        """Return the rows that files have gained, those that replace others, and those others."""
        arrivals, names = self.arrivals, self.arrivals.successors
        rows = arrivals.beside_gone()
        rewritten = self._count(arrivals.files(REWRITTEN) - {names[file] for file in rows})
        replaced, beside = self._count_replaced(arrivals.replaced - rows.keys())
        added, altered = split_rewritten(
            self._judge, replaced, rewritten, arrivals.start_alike, beside.profile
        )
        sites, dropped = set(rewritten.profile.vectors), set(replaced.profile.vectors)
        if rows:
            mixed = self._count_replaced(rows)[0]
            later, first, before = self._split_beside_gone(rows, mixed)
            added, altered, replaced = added + later, altered + first, replaced + before
            sites.update(first.profile.vectors, later.profile.vectors)
            others = {key: own[0] for key, own in mixed.profile.vectors.items() if key not in sites}
            gone = mixed.profile.records() - sum(rows.values())
            if self._is_estimated and sum(others.values()) != gone:  # Or else they went with files.
                dropped.update(others)
        self._dropped_sites = dropped - sites
        return added, altered, replaced

    def _split_beside_gone(self, rows: dict[str | None, int], mixed: Counts) -> list[Counts]:
        """Do the same for files of these earlier lengths, whose counts are `mixed` with gone ones'.

        What they have gained is found by its place.
        """
        arrivals, risks = self.arrivals, self._paired_risks(rows)
        changed = estimating.changed_rows(self._job, risks)
        are_in_place = arrivals.start_alike or changed <= FEW_CHANGES
        ends = {arrivals.successors[f]: n if are_in_place else sys.maxsize for f, n in rows.items()}
        first = self._tonight.counts([(file, 0, end) for file, end in ends.items()])
        later = self._tonight.counts([(file, end, sys.maxsize) for file, end in ends.items()])
        self._is_estimated = changed > FEW_CHANGES
        if not (first and (changed or first.without(mixed))):  # No risk shows a new site.
            return [later, Counts(), Counts()]
        before = estimating.earlier_counts(self._job, first, mixed, sum(rows.values()), risks)
        return [later, first, before]

    def _paired_risks(self, files: Identities) -> dict[str, Floats]:
        """Return nothing if the earlier risks cannot be compared with tonight's."""
        self._ledger.wait_for_drafts()
        columns = [column for score in self._job.scores for column in estimating.columns_of(score)]
        with contextlib.suppress(OSError, ValueError):  # Finding damage is left to `verify`.
            if self._is_scored_alike:
                return {column: self.arrivals.paired_risks(files, column) for column in columns}
        return {}

    def _count(self, files: Identities) -> Counts:
        if len(files) == len(self.arrivals.kinds):
            return self._tonight.all_counts()
        return self._tonight.counts(self.arrivals.spans(files) if files else ())

    def _count_replaced(self, files: Identities) -> tuple[Counts, Counts]:
        """Return the earlier counts of these files, and those of the others in their parts."""
        entries, unchanged = self.arrivals.replaced_rows(files)
        is_rescaled = self._job.matches_means and self._is_scored_alike
        beside = self._tonight.counts(unchanged, self._ledger.earlier.ratios if is_rescaled else ())
        return self._counts([entry.tally for entry in entries]).without(beside), beside

    def _call_roll(self, attendance: Attendance, new: Counts, altered: Counts) -> list[Alert]:
        """A site is missed among the new records, or where rewritten files no longer have it."""
        vectors = altered.profile.vectors | new.profile.vectors
        came = {key: float(vector[0]) for key, vector in vectors.items()}
        chances = dict.fromkeys(attendance.sites, new.profile.records())
        dropped = self._dropped_sites | (attendance.sites.keys() - self.whole.vectors.keys())
        chances |= dict.fromkeys(dropped, sum(came.values()))
        return list(attendance.take(self.whole.names, came, chances)) if came else []

    def _waited(self, now: datetime.datetime, is_redone: bool) -> list[Alert]:
        arrived = datetime.datetime.fromisoformat(
            self._memory.arrived or self._ledger.summary["started"]
        )
        if is_redone or now - arrived < RETRY:
            return []
        return [Alert("nothing", f"No new records have come since {arrived:%Y-%m-%d %H:%M} UTC.")]

    def _remember(self, baseline: Baseline, attendance: Attendance, has_drift: bool) -> None:
        memory, heading, arrivals = self._memory, self.heading, self.arrivals
        memory.night += 1
        ages = [[memory.night, source.modified] for source in self._store.sources]
        memory.ages = arrivals.carried(memory.ages, ages)
        is_old = [arrivals.kinds[file.identity] == OLD for file in heading.files]
        marks = arrivals.carried(memory.suspects, [False] * len(ages))
        is_retry = bool(memory.drift) and not has_drift
        memory.suspects = [
            mark if old else has_drift or is_retry for old, mark in zip(is_old, marks, strict=True)
        ]
        memory.sites, memory.told = attendance.sites, baseline.told
        memory.numbers = baseline.normal.numbers.to_json()
        memory.doubted = baseline.doubted.to_json() if baseline.doubted else {}
        heading.profile, heading.gaps = baseline.normal.profile.to_json(), baseline.gaps.to_json()
        heading.memory = vars(memory)


def _suspects(files: Sequence[KnownFile], marks: Sequence[bool]) -> set[str | None]:
    return {file.identity for file, mark in zip(files, marks, strict=False) if mark}
