"""Compare new records with earlier ones, site by site.

A change is reported when it is both large and beyond chance. Chance is judged by the log of the
likelihood ratio, L: by Chernoff's bound, noise passes L with probability under 2 exp(-L). The bar
is set so that all the tests of a night together raise a false alarm on one night in a thousand.
"""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels import sites as sums
from oddsmill.kernels.arrays import Floats
from oddsmill.risks.level_counts import BLANK, CountedColumn
from oddsmill.scoring.distributions import OTHER_UNITS, Distributions, distributions
from oddsmill.scoring.histograms import Histograms
from oddsmill.scoring.profile import Profile, spans
from oddsmill.system.classes import dataclass

FALSE_ALARMS = 0.001
# The least ratio worth a message: of a level's odds, and of the mean risk or the odds of a flag.
LEVEL_RATIO, SCORE_RATIO = 1.5, 1.2
# The edges of a histogram count as so many tests, since neighbours nearly always agree.
CUTS, FEWEST_FOR_MEDIAN = 100, 20
# The kinds of drift, with the likelier causes first.
OF_COLUMNS, OF_SCORES = ("blank", "number", "vanished", "level"), ("risk", "flagged")


@dataclass(frozen=True)
class Drift:
    """One change. `earlier` and `now` are shares of the records, or mean risks."""

    kind: str  # 'site', or one of OF_COLUMNS or OF_SCORES
    site: str | None  # None for all sites together, or records that have none
    column: str  # or the name of the score
    level: str | None
    earlier: float
    now: float
    records: int
    message: str


@dataclass(frozen=True)
class Judge:
    """Compares the levels and numbers of `columns`, and the risks and flags of `scores`."""

    columns: Sequence[CountedColumn]
    scores: Sequence[str]
    by: str | None

    @property
    def layout(self) -> list[Any]:
        return [self.by, [[column.term.column, *column.levels] for column in self.columns]]

    @property
    def counts(self) -> slice:
        """The part of a profile's vectors that counts records and levels."""
        return slice(sum(self._lengths) - sums.SUMS * len(self.scores))

    @functools.cached_property
    def _lengths(self) -> list[int]:
        return [1, *(len(c.levels) for c in self.columns), *[sums.SUMS] * len(self.scores)]

    def places_of(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Mark the entries of a vector that belong to these columns and scores."""
        own = [None, *(column.term.column for column in self.columns), *self.scores]
        return np.repeat([name in names for name in own], self._lengths)

    def sizes(self, vectors: Floats) -> Floats:
        """Return for each entry the records that its column or its score was counted in."""
        starts = np.cumsum([0, *self._lengths[:-1]])
        totals = np.add.reduceat(vectors, starts, axis=-1)
        first = 1 + len(self.columns)
        totals[..., first:] = vectors[..., starts[first:] + sums.SCORED]
        return totals.repeat(self._lengths, axis=-1)

    def aligned(self, profile: Profile, layout: list[Any], has_scores: bool) -> Profile:
        """Return a profile of another layout in this one, with 0 for what it does not know."""
        ends = list(itertools.accumulate((len(names) - 1 for names in layout[1]), initial=1))
        starts = {tuple(names): at for names, at in zip(layout[1], ends, strict=False)}
        found = [starts.get(tuple(names)) for names in self.layout[1]]
        found += [ends[-1] + sums.SUMS * n if has_scores else None for n in range(len(self.scores))]
        pairs = zip([0, *found], self._lengths, strict=True)
        places = np.array([-1 if at is None else at + n for at, size in pairs for n in range(size)])
        vectors = {key: vector[places] * (places >= 0) for key, vector in profile.vectors.items()}
        return Profile(dict(profile.names), vectors)

    def compare(
        self, earlier: Profile, new: Profile, gaps: Profile, numbers: tuple[Histograms, Histograms]
    ) -> list[Drift]:
        """`gaps` include the new records, so a rare level that stays away is noticed in the end.

        `numbers` are the earlier histograms, and the new ones.
        """
        everyone, rows = np.sum(list(earlier.vectors.values()), axis=0), new.records()
        measured = [column.term.column for column in self.columns if not column.term.reads_levels]
        tests = len(everyone) + len(self.columns) + CUTS * len(measured)
        bar = math.log(2 * (len(new.vectors) + 1) * tests / FALSE_ALARMS)
        keys = sorted(earlier.vectors.keys() & new.vectors.keys())
        found = list(self._overall(earlier, new, keys, bar)) if len(keys) > 1 else []
        places = {}
        for key, now in sorted(new.vectors.items()):
            site, has_others = new.names[key] or None, bool(earlier.vectors.keys() - {""})
            where = f"At site {site!r}" if site else "In the records" + " with no site" * has_others
            places[key] = place = _Place(site, where)
            before = earlier.vectors.get(key, everyone)
            changes = _Comparison(place, before, now, gaps.vectors[key], bar).all(self)
            is_known = key in earlier.vectors
            if not is_known and _evidence(0, everyone[0], now[0], rows, 1) > bar:
                words = f"{now[0]:,.0f} records have come, and there were none before"
                found.append(
                    place.drift("site", str(self.by), None, 0, now[0] / rows, now[0], words)
                )
            # A new site has a mix of its own, but no reason for a column to be blank.
            found += (change for change in changes if is_known or change.kind == "blank")
        records = np.array([new.vectors[key][0] for key in places])
        is_new = np.array([key not in earlier.vectors for key in places])
        for name in measured:
            views = distributions(name, *numbers, list(places), is_new, list(earlier.vectors))
            found += {
                change.site: change  # The finer view says it better.
                for view in views
                for change in _shifts(name, list(places.values()), view, records, is_new, bar)
            }.values()
        return found

    def _overall(
        self, earlier: Profile, new: Profile, keys: list[str], bar: float
    ) -> Iterator[Drift]:
        before, now = (np.array([each.vectors[key] for key in keys]) for each in (earlier, new))
        old, rows = self.sizes(before), self.sizes(now)
        pooled, total = _pooled(before, old, rows), (now * (old > 0)).sum(axis=0)
        gaps = np.where(total > 0, 0, self.sizes(total))
        return _Comparison(EVERYWHERE, pooled, total, gaps, bar).all(self)


class _Place(NamedTuple):
    site: str | None
    where: str

    def drift(
        self, kind: str, column: str, level: str | None, old: Any, new: Any, rows: Any, words: str
    ) -> Drift:
        numbers = float(old), float(new), int(rows)
        return Drift(kind, self.site, column, level, *numbers, f"{self.where}, {words}.")


EVERYWHERE = _Place(None, "In all sites taken together")


def _pooled(before: Floats, sizes: Floats, rows: Floats) -> Floats:
    """Weight each site's earlier counts to tonight's mix, and give them their effective number."""
    weights = rows / np.where(sizes > 0, sizes, np.inf)
    total, spread = (rows * (sizes > 0)).sum(axis=0), (weights * rows).sum(axis=0)
    return np.asarray((weights * before).sum(axis=0) * total / np.where(spread > 0, spread, 1))


def _shifts(
    name: str,
    places: list[_Place],
    view: Distributions,
    records: Floats,
    is_new: NDArray[np.bool_],
    bar: float,
) -> Iterator[Drift]:
    """Compare the share of the numbers above each edge of a bin.

    A sample with unequal weights counts as (sum of weights)² / (sum of their squares) records.
    """
    before, now = view.before, view.now
    bins = np.flatnonzero((before + now)[:, :-1].any(axis=0))
    if len(bins) < 2:
        return
    tails = [table[:, bins[::-1]].cumsum(axis=1)[:, ::-1] for table in (before, now)]
    squares = [table[:, -1:].clip(1) for table in (before, now)]
    old, new = (t * (t[:, :1] / s).clip(max=1) for t, s in zip(tails, squares, strict=True))
    if (both := (old[:, 0] > 0) & (new[:, 0] > 0) & ~is_new).sum() > 1:
        pooled = _pooled(old[both], old[both, :1], new[both, :1])
        old, new = np.vstack([old, pooled]), np.vstack([new, new[both].sum(axis=0)])
        places, records = [*places, EVERYWHERE], np.append(records, records[both].sum())
        is_new = np.append(is_new, False)
    was, is_ = (
        counts / np.where(counts[:, :1] > 0, counts[:, :1], np.nan) for counts in (old, new)
    )
    evidence = _evidence(old, old[:, :1], new, new[:, :1], LEVEL_RATIO)
    # A new site has a mix of its own, but no reason for other units.
    evidence *= np.abs(was - is_) >= np.where(is_new, OTHER_UNITS, view.least_shift)[:, None]
    edge = functools.partial(_rounded, digits=view.digits)
    for row in np.flatnonzero(evidence.max(axis=1) > bar).tolist():
        cut = int(evidence[row].argmax())
        verb = "risen" if is_[row, cut] > was[row, cut] else "fallen"
        words = (
            f"the numbers in {name!r} have {verb}: "
            f"{_share(was[row, cut])} of earlier ones were at least about "
            f"{edge(view.edges[bins[cut]])}, and {_share(is_[row, cut])} in the "
            f"{records[row]:,.0f} new records"
        )
        medians = [edge(view.edges[bins[(s[row] >= 0.5).sum() - 1]]) for s in (was, is_)]
        if medians[0] != medians[1] and min(old[row, 0], new[row, 0]) >= FEWEST_FOR_MEDIAN:
            words += ". The median went from about {} to about {}".format(*medians)
        yield places[row].drift(
            "number", name, None, was[row, cut], is_[row, cut], records[row], words
        )


def _rounded(number: float, digits: int) -> str:
    return f"{float(f'{number:.{digits}g}'):,.12g}" if abs(number) > 1e-7 else "0"


@dataclass(frozen=True)
class _Comparison:
    place: _Place
    before: Floats
    now: Floats
    gaps: Floats
    bar: float

    def all(self, judge: Judge) -> Iterator[Drift]:
        before, now, levels = self.before, self.now, judge.counts
        size, rows = judge.sizes(before)[levels], judge.sizes(now)[levels]
        shifts = _evidence(before[levels], size, now[levels], rows, LEVEL_RATIO)
        absences = _absence(before[levels], size, self.gaps[levels], rows)
        # Most columns can be passed over, by tests that are quicker on lists.
        beyond, gaps = (np.maximum(shifts, absences) > self.bar).tolist(), self.gaps.tolist()
        for column, span in spans(judge.columns):
            if (any(beyond[span]) or all(gaps[span][1:])) and size[span.start] and rows[span.start]:
                yield from self._column(column, span, shifts[span], absences[span])
        for number, score in enumerate(judge.scores):
            at = levels.stop + sums.SUMS * number
            yield from self._score(score, before[at : at + sums.SUMS], now[at : at + sums.SUMS])

    def _column(
        self, column: CountedColumn, span: slice, shifts: Floats, absences: Floats
    ) -> Iterator[Drift]:
        name, before, gaps = column.term.column, self.before[span], self.gaps[span]
        filled, gap = before[1:].sum(), gaps[1:].min(initial=math.inf)
        size, rows = before.sum(), self.now[span].sum()
        has_several = np.count_nonzero(before[1:]) > 1 or not column.term.is_categorical
        if gap and has_several and _absence(filled, size, gap, rows) > self.bar:
            share, blank = filled / _before_gap(filled, size, gap, rows), column.levels[0]
            words = (
                f"{name!r} has gone blank: {_share(share)} of earlier records had a value"
                f"{f' other than {blank!r}' * (blank != BLANK)}, and none of the last {gap:,.0f}"
            )
            yield self.place.drift("blank", name, None, share, 0, gap, words)
            return
        # A blank that vanishes is a shift like any other.
        vanished = 1 + np.flatnonzero(absences[1:] > self.bar)
        for place in vanished.tolist():
            level, gap = column.levels[place], gaps[place]
            share = before[place] / _before_gap(before[place], size, gap, rows)
            words = (
                f"{level!r} has vanished from {name!r}: {_share(share)} of earlier records had it, "
                f"and none of the last {gap:,.0f}"
            )
            yield self.place.drift("vanished", name, level, share, 0, gap, words)
        if not len(vanished) and shifts.max() > self.bar:
            # Shares add up to 1, so one change moves them all. Of two alike, name the rarer.
            place = int(np.argmin(np.where(shifts >= 0.99 * shifts.max(), before, np.inf)))
            level, old, new = column.levels[place], before[place], self.now[span][place]
            old, new = old / size, new / rows
            words = (
                f"{level!r} in {name!r} {'jumped' if new > old else 'fell'} from {_share(old)} of "
                f"earlier records to {_share(new)} of the {rows:,.0f} new ones"
            )
            yield self.place.drift("level", name, level, old, new, rows, words)

    def _score(self, name: str, before: Floats, now: Floats) -> Iterator[Drift]:
        size, rows = before[sums.SCORED], now[sums.SCORED]
        if not (size and rows):
            return
        old, new = before / size, now / rows
        # A sum of risks varies like a count of events of this size. One outlier makes it large.
        unit = max(means[sums.SQUARES] / max(means[sums.RISKS], 1e-300) for means in (old, new))
        risks = (before[sums.RISKS], size, now[sums.RISKS], rows)
        verb = "rose" if new[sums.RISKS] > old[sums.RISKS] else "fell"
        if _evidence(*risks, SCORE_RATIO) > self.bar * unit:
            words = (
                f"the cancers that {name!r} expects {verb} from {_rate(old[sums.RISKS])} to "
                f"{_rate(new[sums.RISKS])} per 1,000, in {rows:,.0f} new records"
            )
            yield self.place.drift(
                "risk", name, None, old[sums.RISKS], new[sums.RISKS], rows, words
            )
        if _evidence(before[sums.FLAGGED], size, now[sums.FLAGGED], rows, SCORE_RATIO) > self.bar:
            was, is_ = old[sums.FLAGGED], new[sums.FLAGGED]
            words = (
                f"the share that {name!r} flags {'rose' if is_ > was else 'fell'} from "
                f"{_share(was)} to {_share(is_)}, in {rows:,.0f} new records"
            )
            yield self.place.drift("flagged", name, None, was, is_, rows, words)


def _absence(count: Any, size: Any, gap: Any, rows: Any) -> Floats:
    return _evidence(count, _before_gap(count, size, gap, rows), 0 * count, gap, 1)


def _before_gap(count: Any, size: Any, gap: Any, rows: Any) -> Any:
    return np.maximum(size - (gap - rows), count)


def _evidence(old: Any, size: Any, new: Any, rows: Any, least_ratio: float) -> Floats:
    """Return L for two shares, or 0 where their odds differ by less than `least_ratio`."""
    cells = np.array(np.broadcast_arrays(old, size - old, new, rows - new), float).clip(0)
    with np.errstate(all="ignore"):
        pooled = (old + new) / (size + rows)
        expected = np.array(
            [size * pooled, size * (1 - pooled), rows * pooled, rows * (1 - pooled)]
        )
        evidence = np.where(cells > 0, cells * np.log(cells / expected), 0).sum(axis=0)
        ratio = np.abs(np.log(cells[0] * cells[3]) - np.log(cells[1] * cells[2]))
    return np.where((ratio >= math.log(least_ratio)) & np.isfinite(evidence), evidence, 0)


def _share(value: float) -> str:
    return f"{100 * value:.3g}%"


def _rate(share: float) -> str:
    """Give three digits per 1,000, where 1,000 itself would have an exponent."""
    return f"{float(f'{1000 * share:.3g}'):,g}"
