"""What records normally look like, and when a change becomes normal.

Only nights without drift are added to the baseline. The last one with drift is kept beside it, so
that a change which stays the same can be told from another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np

from oddsmill.cells.levels import level_key
from oddsmill.kernels.arrays import Floats
from oddsmill.kernels.histograms import BINS, IN_STEPS, SQUARES
from oddsmill.scoring.drift import OF_COLUMNS, OF_SCORES, Drift, Judge
from oddsmill.scoring.histograms import Histograms
from oddsmill.scoring.profile import Profile, spans
from oddsmill.system.classes import dataclass

# The nights on which one change is reported, after which it is normal.
LASTING, SOONER = 7, {"vanished": 3, "site": 1}
# The share of a file's new rows that may be offset by changes to its old ones.
CORRECTIONS = 0.1
# The median of a chi-square with one degree of freedom, and the multiple of it that chance allows.
MEDIAN_CHI_SQUARE, WIDEST_SCATTER = 0.455, 2.5
FEWEST_LEVELS, FEWEST_EXPECTED = 8, 5
ROUNDING = 1e-11  # how much the order of adding may change a sum of risks


@dataclass(frozen=True)
class Counts:
    """Some records. A column or a score whose counts at a site are all 0 is unknown there."""

    profile: Profile = field(default_factory=Profile)
    numbers: Histograms = field(default_factory=Histograms)

    @classmethod
    def of(cls, tallies: Sequence[dict[str, Any]], profile: Profile | None = None) -> Self:
        """Add up what `to_json` or a `Tally` wrote. The sum of the profiles may be known."""
        if profile is None:
            profile = Profile.total(Profile.from_json(tally["profile"]) for tally in tallies)
        numbers = (Histograms.from_json(tally.get("numbers", ())) for tally in tallies)
        return cls(profile, Histograms.total(numbers))

    def to_json(self) -> dict[str, Any]:
        return {"profile": self.profile.to_json(), "numbers": self.numbers.to_json()}

    def __bool__(self) -> bool:
        return bool(self.profile.vectors)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(Profile.total([self.profile, other.profile]), self.numbers + other.numbers)

    def without(self, some: "Counts") -> "Counts":
        """Take away some of the records. What is unknown stays so."""
        if not some:
            return self
        profile, numbers = Profile(), self.numbers + -some.numbers
        for key, vector in self.profile.vectors.items():
            if (left := (vector - some.profile.vectors.get(key, 0)).clip(0))[0]:
                profile.add_site(self.profile.names[key], left, key)
        return Counts(profile, numbers.where(numbers.weights > 0))


@dataclass
class Baseline:
    """`gaps` counts, for each site and level, the normal records since it was last seen."""

    judge: Judge
    normal: Counts = field(default_factory=Counts)
    gaps: Profile = field(default_factory=Profile)
    doubted: Counts = field(default_factory=Counts)
    told: dict[str, int] = field(default_factory=dict)  # the nights of drift, by column or score
    # The columns in which tonight's altered records were unusual, but like those they replaced.
    excused: set[str] = field(default_factory=set)

    def fill(self, known: Counts, outgrown: bool = False) -> None:
        """Take from `known` what is unknown, and if `outgrown` also what it has more records of."""
        if not known:
            return
        profile, sizes = Profile.total([self.normal.profile]), self.judge.sizes
        for key, vector in known.profile.vectors.items():
            before = profile.vectors.get(key, 0 * vector)
            taken = sizes(before) < (sizes(vector) if outgrown else 1)
            profile.names[key] = known.profile.names[key]
            profile.vectors[key] = np.where(taken, vector, before)
            if key in self.gaps.vectors:
                self.gaps.vectors[key] = self.gaps.vectors[key] * ~taken
        first, second = self.normal.numbers, known.numbers
        if outgrown and known.profile.records() > self.normal.profile.records():
            first, second = second, first
        self.normal = Counts(profile, first.filled_from(second))

    def take(self, new: Counts, altered: Counts, replaced: Counts) -> tuple[list[Drift], list[str]]:
        """Return tonight's drift, and the columns whose change has become normal.

        The `altered` records stand in place of others. They may be like the `replaced` ones.
        """
        tonight = new + altered
        if not tonight:
            return [], []
        found = self._compare(self.normal, new, self.gaps)
        if changes := self._compare(self.normal, altered):
            differing = {(c.site, c.column) for c in self._compare(replaced, altered)}
            found += (
                change
                for change in changes
                if (change.site, change.column) in differing
                or 2 * replaced.profile.records(change.site) < change.records
            )
            unusual = {change.column for change in changes if change.kind in OF_COLUMNS}
            self.excused = unusual - {change.column for change in found}
        if self.told:
            unlike = {change.column for change in self._compare(self.doubted, tonight)}
            unlike |= {c.column for c in found if not self.doubted.profile.records(c.site)}
            self.told = {name: told for name, told in self.told.items() if name not in unlike}
        live = {
            change.column for change in found if self.told.get(change.column, 0) < _last(change)
        }
        lasting = {c.column for c in found if c.kind not in OF_SCORES} - live
        if lasting:  # Their effect on the risks lasts as well.
            live -= {c.column for c in found if c.kind in OF_SCORES and c.column in self.told}
        adopted = [change for change in found if change.column not in live]
        self._forget(adopted)
        if live:
            self.doubted, self.told = tonight, {n: self.told.get(n, 0) + 1 for n in sorted(live)}
        else:
            for change in adopted:
                self.told.pop(change.column, None)
            self.doubted = self.doubted if self.told else Counts()
            self.gaps = _widened(self.gaps, new.profile) if self.normal else Profile()
            self.normal += new
            # A rewritten file mostly holds the same rows again, which must not count twice.
            self.fill(altered, outgrown=True)
        if live and adopted:
            self._learn(tonight, live)
        drift = [change for change in dict.fromkeys(found) if change.column in live]
        return drift, sorted({c.column for c in adopted if c.kind not in ("site", *OF_SCORES)})

    def accept(self) -> None:
        """Take the last drift for normal if the next records show it too."""
        self.told = dict.fromkeys(self.told, LASTING)

    def _compare(self, earlier: Counts, new: Counts, gaps: Profile | None = None) -> list[Drift]:
        if not (earlier and new):
            return []
        gaps = _widened(gaps or Profile(), new.profile)
        return self.judge.compare(
            earlier.profile, new.profile, gaps, (earlier.numbers, new.numbers)
        )

    def _forget(self, changes: Sequence[Drift]) -> None:
        """Make the changed columns and the scores unknown at the sites concerned."""
        judge, profile, numbers = self.judge, self.normal.profile, self.normal.numbers
        for column in {change.column for change in changes if change.kind != "site"}:
            sites = {change.site for change in changes if change.column == column}
            keys = list(profile.vectors) if None in sites else [level_key(str(s)) for s in sites]
            numbers, kept = numbers.without(column, keys), ~judge.places_of([column, *judge.scores])
            for vectors in (profile.vectors, self.gaps.vectors):
                vectors |= {key: vectors[key] * kept for key in keys if key in vectors}
        self.normal = Counts(profile, numbers)

    def _learn(self, tonight: Counts, doubtful: Iterable[str]) -> None:
        """Fill in what was just forgotten, from a night that is doubtful in other columns."""
        profile, numbers = tonight.profile, tonight.numbers
        kept = ~self.judge.places_of([*doubtful, *self.judge.scores])
        for column in doubtful:
            numbers = numbers.without(column, list(profile.vectors))
        vectors = {key: vector * kept for key, vector in profile.vectors.items()}
        self.fill(Counts(Profile(profile.names, vectors), numbers))


def split_rewritten(
    judge: Judge, before: Counts, now: Counts, start_alike: bool, beside: Profile
) -> tuple[Counts, Counts]:
    """Return the rows that rewritten files have gained, and those that stand in place of others.

    The sums of `before` were rounded together with those `beside` them.
    """
    added, altered = Profile(), Profile()
    for key, vector in now.profile.vectors.items():
        name, old = now.profile.names[key], before.profile.vectors.get(key, 0 * vector)
        known = vector * (judge.sizes(old) > 0) if old[0] else vector
        if (np.abs(known - old) <= ROUNDING * (old + beside.vectors.get(key, 0))).all():
            continue
        if not old[0] or _was_added_to(judge, old, known, start_alike):
            added.add_site(name, (known - old).clip(0))
        else:
            altered.add_site(name, vector)
    gain = now.numbers + -before.numbers
    weights = gain.weights[gain.keys & (IN_STEPS + BINS - 1) < SQUARES]
    # The same rows are sampled again only if they have kept their places.
    if start_alike and -weights.clip(max=0).sum() <= CORRECTIONS * weights.clip(0).sum():
        # A site at which a few old rows were corrected has only gained rows, all the same.
        return Counts(added, gain.where(gain.weights > 0)), Counts(altered)
    for key in added.vectors:  # Only their numbers are compared as a whole.
        vector = now.profile.vectors[key]
        altered.add_site(added.names[key], vector * (np.arange(len(vector)) == 0))
    return Counts(added), Counts(altered, now.numbers)


def _last(change: Drift) -> int:
    return (
        LASTING if change.kind == "site" and not change.site else SOONER.get(change.kind, LASTING)
    )


def _was_added_to(judge: Judge, before: Floats, now: Floats, start_alike: bool) -> bool:
    """Tell whether a site's rows in rewritten files are the earlier ones and some more."""
    before, gain = before[judge.counts], (now - before)[judge.counts]
    undone = max((-gain[span].clip(max=0).sum() for _, span in spans(judge.columns)), default=0)
    if gain[0] <= 0 or undone > CORRECTIONS * gain[0]:
        return False
    # The difference of two separate samples scatters more widely than added rows do.
    shares = before / before[0]
    variances = gain[0] * shares * (1 - shares)
    telling = variances >= FEWEST_EXPECTED
    if start_alike or telling.sum() < FEWEST_LEVELS:
        return start_alike
    if np.mean(gain[telling] == 0) > 0.25:
        return True
    scatter = np.median((gain - gain[0] * shares)[telling] ** 2 / variances[telling])
    return bool(scatter <= WIDEST_SCATTER * MEDIAN_CHI_SQUARE * now[0] / before[0])


def _widened(gaps: Profile, new: Profile) -> Profile:
    widened = Profile(gaps.names | new.names, dict(gaps.vectors))
    for key, vector in new.vectors.items():
        widened.vectors[key] = np.where(vector > 0, 0, gaps.vectors.get(key, 0) + vector[0])
    return widened
