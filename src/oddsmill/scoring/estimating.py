"""Estimate what rewritten files held, when their counts were kept with those of a gone file.

The files are taken to have been as they are tonight, unless something shows otherwise. So an
estimate may hide a change, but does not make one up.
"""

from collections.abc import Mapping

import numpy as np

from oddsmill.kernels import sites as sums
from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.kernels.histograms import BINS, SQUARES
from oddsmill.scoring.baseline import Counts
from oddsmill.scoring.histograms import Histograms
from oddsmill.scoring.job import Job, Score
from oddsmill.scoring.profile import Profile, spans

# So many of the commonest steps in log-odds are traced, in columns of up to so many levels.
MOST_STEPS, MOST_LEVELS, STEP_DIGITS = 100, 300, 7


def columns_of(score: Score) -> list[str]:
    """Name the score's risks in the result. The last are those that it flags by."""
    return [score.column(kind) for kind in ("risk", "scaled_risk")[: 1 + bool(score.odds_ratios)]]


def changed_rows(job: Job, risks: Mapping[str, Floats]) -> float:
    """With a key, a row that has no risk may be superseded, which would hide any change in it."""
    if not risks:
        return np.inf
    old, new = np.hstack([risks[score.column("risk")] for score in job.scores])
    return float((~np.isclose(old, new, rtol=0, atol=0, equal_nan=not job.key)).sum())


def earlier_counts(
    job: Job, now: Counts, mixed: Counts, rows: int, risks: Mapping[str, Floats]
) -> Counts:
    """Return the counts of so many `rows`, which lie within the `mixed` ones.

    `risks` has for each of `columns_of` the earlier risks over tonight's, or is empty.
    """
    profile, vectors, share = Profile(), now.profile.vectors, rows / now.profile.records()
    total = np.sum(list(vectors.values()), axis=0)
    shift = _shown_by_risks(job, risks, total, share) if risks else 0
    for key, vector in vectors.items():
        if (most := mixed.profile.vectors.get(key)) is not None:
            # The shift is of all sites together. Where a count is 0, they share it by their sizes.
            weights = (vector + 1e-9 * vector[0]) / (total + 1e-9 * total[0])
            wanted = (vector + shift * weights).clip(0) * min(share, most[0] / vector[0])
            found = np.minimum(wanted, most)
            for _, span in spans(job.counted):
                found[span] = _fitted(wanted[span], most[span], wanted[0])
            profile.add_site(now.profile.names[key], found, key)
    return Counts(profile, _earlier_numbers(now.numbers, mixed.numbers, share))


def _shown_by_risks(job: Job, risks: Mapping[str, Floats], total: Floats, share: float) -> Floats:
    """Return what must be added to tonight's `total` vector to undo the changes in the risks."""
    shift = np.zeros_like(total)
    of_scores = shift[-sums.SUMS * len(job.scores) :].reshape(-1, sums.SUMS)
    for score, own in zip(job.scores, of_scores, strict=True):
        pairs = [risks[name][:, np.isfinite(risks[name]).all(axis=0)] for name in columns_of(score)]
        expected = pairs[0 if job.matches_means else -1]
        flags = pairs[-1] >= (np.inf if score.threshold is None else score.threshold)
        own[[sums.FLAGGED, sums.RISKS, sums.SQUARES]] = [
            old.sum() - new.sum() for old, new in (flags, expected, expected**2)
        ]
        shift += _recoded(job, score, pairs[0], total)
    # No more rows can have had a value that cannot be scored than had no risk.
    unscored = np.isnan(risks[job.scores[0].column("risk")][0]).sum() / share
    for column, span in spans(job.counted):
        faults = [span.start] * (getattr(column.term, "missing", None) is None)
        faults += [span.stop - 1] * column.term.reads_levels
        shift[faults] = (unscored - total[faults]).clip(max=0)
    return shift


def _recoded(job: Job, score: Score, risks: Floats, total: Floats) -> Floats:
    """A row whose log-odds moved by the difference of two levels' effects has changed its level."""
    moves, pairs = np.zeros_like(total), [np.zeros((3, 0))]
    for column, span in spans(job.counted):
        term, is_own = column.term, any(column.term is term for term in score.terms)
        if is_own and term.is_categorical and len(column.levels) <= MOST_LEVELS:
            effects = np.array(term.coefficients)
            places = span.start + column.numbers[: len(effects)]
            table = np.broadcast_arrays(places[:, None], places, effects[:, None] - effects)
            pairs.append(np.reshape(table, (3, -1)))
    *ends, differences = np.hstack(pairs)
    before, after = np.array(ends, int)
    # A risk that is still found elsewhere may be that of a row which has only moved.
    risks = risks[:, ((risks > 0) & (risks < 1)).all(axis=0) & ~np.isin(*risks)]
    old, new = np.log(risks) - np.log1p(-risks)
    steps, counts = np.unique((old - new).round(STEP_DIGITS), return_counts=True)
    for at in counts.argsort()[-MOST_STEPS:]:
        fits = (np.abs(differences - steps[at]) < 0.1**STEP_DIGITS) & (total[after] >= counts[at])
        if fits.sum() == 1:
            moves[before[fits]] += counts[at]
            moves[after[fits]] -= counts[at]
    return moves


def _earlier_numbers(now: Histograms, mixed: Histograms, share: float) -> Histograms:
    places = now.keys.searchsorted(mixed.keys)
    is_met = np.append(now.keys, -1)[places] == mixed.keys
    like, weights = np.append(now.weights, 0)[places] * is_met * share, np.zeros_like(mixed.weights)
    for group in np.unique(now.keys // BINS).tolist():
        own, bins = _bins(now.keys, group), _bins(mixed.keys, group)
        size = now.weights[own].sum() * share
        weights[bins] = _fitted(like[bins], mixed.weights[bins].astype(float), size).round()
    are_squares = mixed.keys % BINS == SQUARES
    weights[are_squares] = like[are_squares]
    return Histograms(mixed.keys, weights).where(weights > 0)


def _bins(keys: Integers, group: int) -> slice:
    return slice(*keys.searchsorted([group * BINS, group * BINS + SQUARES]))


def _fitted(wanted: Floats, most: Floats, size: float) -> Floats:
    """Cut the counts down to `most`, and put the rest first where it makes the least difference."""
    found = np.minimum(wanted, most)
    for likeness in (wanted, wanted > 0, 1):
        if (weights := (most - found) * likeness).sum() > 0:
            found = np.minimum(found + max(size - found.sum(), 0) * weights / weights.sum(), most)
    return found
