"""The terms that raise each record's risk most."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsmill.kernels.arrays import Floats, Integers
from oddsmill.model.basis import of_numbers
from oddsmill.model.model import Model
from oddsmill.risks.adding import as_stored
from oddsmill.risks.references import baseline_of, term_rows, without_blanks
from oddsmill.sources.batch import Batch
from oddsmill.sources.needs import Use
from oddsmill.system.classes import dataclass

# A smaller effect is a rounding error, as of a float32 against its own reference.
LEAST_EFFECT = 1e-6


@dataclass(frozen=True)
class Readings:
    """What a model makes of some records. The last axis of each array is the record."""

    is_usable: NDArray[np.bool_]
    features: list[Any]  # of each term, as `encode` gives them
    numbers: dict[str, Floats]  # NaN for a blank

    @classmethod
    def of(cls, model: Model, batch: Batch, places: Integers) -> "Readings":
        """Only a few of a batch's rows are wanted, so no term is computed for the others."""
        is_usable, features, numbers = ~batch.faults.mask[places], [], {}
        for term in model.terms:
            if term.reads_levels:
                coded = batch.coded(term.column)
                encoded = term.encode(coded.texts)[coded.codes[places]]
            else:
                values = batch.encoded(Use(term.column, False)).floats(term.column)[places]
                stored = as_stored(term, batch.partition.kinds.get(term.column))
                is_usable &= stored.takes(values)
                numbers[term.column] = np.where(stored.is_blank(values), np.nan, values)
                with np.errstate(all="ignore"):
                    encoded = stored.encode(stored.filled(values))
            features.append(np.asarray(encoded))
        return cls(is_usable, features, numbers)

    @classmethod
    def join(cls, parts: Sequence["Readings"]) -> "Readings":
        features = zip(*(part.features for part in parts), strict=True)
        return cls(
            np.concatenate([part.is_usable for part in parts]),
            [np.concatenate(each, axis=-1) for each in features],
            {name: np.concatenate([p.numbers[name] for p in parts]) for name in parts[0].numbers},
        )


def plain_slopes(model: Model) -> set[str]:
    """Return the columns of numbers for which the model has no reference but 0."""
    pairs = list(zip(model.terms, term_rows(model), strict=True))
    curved = {term.column for term in of_numbers(model.terms) if term.baselines}
    return {term.column for term, row in pairs if row == term.column} - curved


def typical(values: Floats) -> float:
    """An age of 0 would make every patient's age her chief risk. But 0 suits a yes or no."""
    values = np.sort(values[~np.isnan(values)])
    return 0.0 if np.isin(values, (0, 1)).all() else float(values[(len(values) - 1) // 2])


class Contributions:
    """Each column's share of the log-odds, as `explain` finds it, and each interaction's."""

    def __init__(self, model: Model, seen: Readings, typicals: dict[str, float]) -> None:
        self._model, self._seen, self._row_of = model, seen, term_rows(model)
        self._firsts = {row: self._row_of.index(row) for row in self._row_of}
        self._references: dict[Any, Floats | None] = {}
        self._bases: list[Floats] = []  # each term's features at its reference
        self._effects: dict[Any, Any] = dict.fromkeys(self._firsts, 0.0)
        self._total = np.where(seen.is_usable, model.intercept, np.nan)
        for term, row, features in zip(model.terms, self._row_of, seen.features, strict=True):
            base = np.zeros(len(term.labels()))
            if row == term.column:
                sharing = [t for t, of in zip(model.terms, self._row_of, strict=True) if of == row]
                at = (
                    np.array([typicals[row]])
                    if row in typicals
                    else baseline_of(of_numbers(sharing))
                )
                self._references[row] = at
                if at is not None and term.is_categorical:
                    base[without_blanks(term).encode(at)] = 1
                elif at is not None:
                    base = np.ravel(without_blanks(term).encode(at))
            elif term.reference is not None:
                base[term.labels().index(term.reference)] = 1
            self._bases.append(base)
            self._total += (effect := term.weigh(features))
            self._effects[row] += effect - base @ np.array(term.coefficients)
        for joint in model.interactions:
            self._add_joint(joint.effect, *map(model.locate, joint.of))

    @property
    def risks(self) -> Floats:
        return np.asarray(1 / (1 + np.exp(-self._total)))

    def strongest(self, count: int, records: Integers) -> list[tuple[list[str | None], Floats]]:
        """Return words and odds ratios: of each record's strongest term, its next, and so on."""
        rows, found = list(self._effects), []
        effects = np.array([effect[records] for effect in self._effects.values()])
        effects = np.vstack([effects.reshape(len(rows), len(records)), np.zeros(len(records))])
        for _ in range(count):
            best, each = effects.argmax(axis=0), np.arange(len(records))
            effect, words = effects[best, each], np.full(len(records), None)
            effects[best, each], raises = 0, effect > LEAST_EFFECT
            for number in set(best[raises].tolist()):
                chosen = raises & (best == number)
                words[chosen] = self._words(rows[number], records[chosen])
            found.append((words.tolist(), np.where(raises, np.exp(effect.clip(0, 700)), np.nan)))
        return found

    def _add_joint(self, effect: float, *parts: tuple[int, int]) -> None:
        (a, x, x0), (b, y, y0) = map(self._feature, parts)
        self._total += effect * x * y
        if a == b:
            self._effects[a] += effect * (x * y - x0 * y0)
            return
        self._effects[a] += effect * (x - x0) * y0
        self._effects[b] += effect * (y - y0) * x0
        pair = tuple(sorted((a, b), key=self._firsts.__getitem__))
        self._effects[pair] = self._effects.get(pair, 0.0) + effect * (x - x0) * (y - y0)

    def _feature(self, part: tuple[int, int]) -> tuple[Any, Any, float]:
        number, place = part
        features = self._seen.features[number]
        own = features == place if self._model.terms[number].is_categorical else features[place]
        return self._row_of[number], own, self._bases[number][place]

    def _words(self, row: Any, records: Integers) -> list[str]:
        if row not in self._firsts:
            sides = (self._words(side, records) for side in row)
            return list(map(" with ".join, zip(*sides, strict=True)))
        term: Any = self._model.terms[self._firsts[row]]
        if row != term.column:
            labels = [f"{term.column}: {label}" for label in term.labels()]
            return [labels[place] for place in self._seen.features[self._firsts[row]][records]]
        at = self._references[row]
        against = "" if at is None else f" (against {at[0]:.6g})"
        return [
            f"{row}: {f'{value:.6g}' if value == value else f'blank, taken as {term.missing}'}"
            + against
            for value in self._seen.numbers[row][records].tolist()
        ]
