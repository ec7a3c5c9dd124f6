"""The scenario file of `simulate sweep`, and the grid that it spans."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from oddsmill.errors import InputError, UsageError
from oddsmill.model.documents import check_document, read_toml
from oddsmill.model.schema import (
    BeforeValidator,
    Field,
    Frozen,
    Number,
    StrictBool,
    fields_of,
    model_validator,
)
from oddsmill.risks.utilities import Utilities
from oddsmill.simulation.entries import (
    WORDS,
    Classifier,
    Origin,
    Pair,
    Refit,
    Reweighting,
    Several,
    Share,
    Target,
    Whole,
)
from oddsmill.system.classes import dataclass
from oddsmill.system.paths import DATA

SHIPPED = DATA / "scenarios"
MOST_SCENARIOS, MOST_RECORDS, MOST_CASES = 1_000_000, 10**9, 10**7
MOST_FROM_RECORDS = 20_000
CALIBRATION = ("observed_over_expected", "slope")


def _assumed(value: Any) -> Any:
    if value not in WORDS and not (isinstance(value, float) and 1e-9 <= value <= 1 - 1e-9):
        raise ValueError('it should lie between 0 and 1, or be "true" or "training"')
    return value


def _targets(given: Any) -> Any:
    """A bare number is plain only for a width."""
    targets = dict(given) if isinstance(given, Mapping) else {}
    for name, target in targets.items():
        if not isinstance(target, Mapping):
            if not str(name).endswith("_width"):
                raise ValueError(f"write {name} = {{ at_least = ... }}, or {{ at_most = ... }}")
            targets[name] = {"at_most": target}
    return targets or given


@dataclass(frozen=True)
class Shift:
    """How a scenario's patients differ from the records. What is None stays as it is there."""

    set_prevalence: float | None = None
    true_intercept: float | None = None
    true_slope: float | None = None
    reweighting: str | None = None
    factor: float | None = None

    def describe(self) -> str:
        given = ", ".join(f"{k} {v!r}" for k, v in vars(self).items() if v is not None)
        return f"The scenario with {given}" if given else "The truth"


class Grid(Frozen):
    classifiers: dict[str, Classifier] = Field(default_factory=dict)
    refits: dict[str, Refit] = Field(default_factory=dict)
    pairs: tuple[Pair, ...] = ()
    true_prevalences: Annotated[tuple[Share, ...], Several] = ()
    true_intercepts: Annotated[tuple[Annotated[Number, Field(ge=-20, le=20)], ...], Several] = ()
    true_slopes: Annotated[tuple[Annotated[Number, Field(ge=-10, le=10)], ...], Several] = ()
    reweightings: dict[str, Reweighting] = Field(default_factory=dict)
    targets: Annotated[dict[str, Target], BeforeValidator(_targets)] = Field(default_factory=dict)
    training_prevalences: Annotated[tuple[Share, ...], Several] = ()
    assumed_prevalences: Annotated[
        tuple[Annotated[Any, BeforeValidator(_assumed)], ...], Several
    ] = ()
    records: Annotated[tuple[Annotated[Whole, Field(ge=4, le=MOST_RECORDS)], ...], Several]
    rud: Annotated[tuple[Annotated[Number, Field(ge=1e-12, le=1e12)], ...], Several] = ()
    utilities: Annotated[tuple[Utilities, ...], Several] = ()
    thresholds: Annotated[tuple[Share, ...], Several] = ()
    replicates: Annotated[Whole, Field(ge=1, le=10**10)] = 1000
    fixed_cases: StrictBool = False
    calibration: StrictBool = False
    confidence: Annotated[Number, Field(ge=0.5, le=0.999999)] = 0.95
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.origins:
            raise ValueError("it needs 'classifiers' or 'refits'")
        for pair in self.pairs:
            self._check_pair(pair)
        if not self.true_prevalences and any(c.records is None for c in self.classifiers.values()):
            raise ValueError("the key 'true_prevalences' is missing")
        with_records = [origin for origin in self.origins if origin.records is not None]
        if self.reweightings and not with_records:
            raise ValueError("'reweightings' needs a classifier with 'records'")
        if (self.true_intercepts or self.true_slopes) and all(o.outcome for o in with_records):
            raise ValueError(
                "'true_intercepts' and 'true_slopes' need 'records' whose outcomes a model draws"
            )
        if self.fixed_cases and any(origin.patient for origin in with_records):
            raise ValueError("whole patients cannot be drawn with 'fixed_cases'")
        if self.rud and self.utilities:
            raise ValueError("give 'rud' or 'utilities', not both")
        if not all(worth.favours_right_decisions for worth in self.utilities):
            raise ValueError("each of 'utilities' needs tp above fn, and tn above fp")
        for size, most, kind in (
            (self.size(with_records=False), MOST_SCENARIOS, "scenarios"),
            (self.size(with_records=True), MOST_FROM_RECORDS, "scenarios from records"),
        ):
            if size > most:
                raise ValueError(f"the grid has {size:,} {kind}, over the limit of {most:,}")
        for prevalence in self.true_prevalences:
            self.check_cases(prevalence, ValueError)
        return self

    def _check_pair(self, pair: Pair) -> None:
        for name in (pair.first, pair.second):
            own = self.classifiers.get(name)
            if not own or (own.model and own.records is None):
                raise ValueError(
                    f"a pair names {name!r}, which is no binormal classifier and has no 'records'"
                )
        first, second = self.classifiers[pair.first], self.classifiers[pair.second]
        for key in (key for key in fields_of(Origin) if key != "truth"):
            one, other = getattr(first, key), getattr(second, key)
            if one is not other and (type(one) is not type(other) or (one == other) is not True):
                raise ValueError(f"the pair {pair.first!r} and {pair.second!r} differ in {key!r}")
        if bool(pair.correlation) == bool(first.model):
            raise ValueError("a binormal pair needs 'correlation', and one of models takes none")

    def check_cases(self, prevalence: float, error: type[Exception] = InputError) -> None:
        if max(self.records) * prevalence > MOST_CASES:
            raise error(f"'records' gives over {MOST_CASES:,} cases in a study, the limit")
        if self.fixed_cases and not round(min(self.records) * prevalence):
            raise error("with 'fixed_cases', some of 'records' are too few for one case")

    @property
    def calibrates(self) -> bool:
        """Whether to measure the calibration of classifiers that have no records."""
        return self.calibration or any(name.startswith(CALIBRATION) for name in self.targets)

    @property
    def origins(self) -> list[Origin]:
        tables = (table for _, table in self if isinstance(table, dict))
        return [entry for table in tables for entry in table.values() if isinstance(entry, Origin)]

    def shifts(self, origin: Origin) -> list[Shift]:
        """Return the ways in which these records vary. An outcome column cannot be bent."""
        bends: list[Any] = [self.true_intercepts or [0.0], self.true_slopes or [1.0]]
        weighings = [(n, f) for n, r in self.reweightings.items() for f in r.factors or [None]]
        axes = self.true_prevalences or [None], *([[None]] * 2 if origin.outcome else bends)
        points = itertools.product(itertools.product(*axes), [(None, None), *weighings])
        return [Shift(*first, *second) for first, second in points]

    def shown(self) -> dict[str, Any]:
        """Return the options for `_run.json`."""
        tables = {key: value for key, value in self if isinstance(value, dict)}
        origins = {
            key: {name: origin.shown() for name, origin in table.items()}
            for key, table in tables.items()
            if all(isinstance(origin, Origin) for origin in table.values())
        }
        return self.model_copy(origins).model_dump()

    @property
    def worths(self) -> Sequence[Utilities]:
        return self.utilities or [Utilities.of_ratio(rud) for rud in self.rud or [1 / 49]]

    def size(self, with_records: bool) -> int:
        """Count the scenarios of the classifiers that have records, or of the others."""
        bends = len(self.true_intercepts or [0]) * len(self.true_slopes or [1])
        mixes = 1 + sum(len(r.factors) or 1 for r in self.reweightings.values())
        sizes = dict.fromkeys(self.classifiers, 0)
        for name, c in self.classifiers.items():
            if with_records and c.records is not None:
                sizes[name] = mixes * (1 if c.outcome else bends)
            elif not with_records and c.records is None:
                sizes[name] = max(len(c.a), 1) * len(c.b)
        axes = (self.training_prevalences, self.assumed_prevalences, self.worths, self.thresholds)
        singles = sum(sizes.values()) * math.prod(len(axis) or 1 for axis in axes)
        pairs = sum(
            sizes[p.first] * (sizes[p.second] * len(p.correlation) or 1) for p in self.pairs
        )
        return (singles + pairs) * len(self.true_prevalences or [0]) * len(self.records)


@dataclass(frozen=True)
class Scenario:
    """One point of the grid. A pair has no threshold, and one classifier no second."""

    classifier: str
    a: float | None
    b: float | None
    true_prevalence: float
    records: int
    training_prevalence: float | None = None
    assumed_prevalence: float | None = None
    rud: float | None = None
    gain: float | None = None  # the utility of a cancer found, less that of one missed
    threshold: float | None = None
    second: str | None = None
    second_a: float | None = None
    second_b: float | None = None
    correlation: float | None = None
    # The fields of a `Shift`.
    set_prevalence: float | None = None
    true_intercept: float | None = None
    true_slope: float | None = None
    reweighting: str | None = None
    factor: float | None = None


def read_grid(scenarios: Any) -> tuple[Grid, Path]:
    """Return the grid, and the folder that its model files are relative to."""
    if isinstance(scenarios, Mapping):
        return check_document(Grid, dict(scenarios), "the scenarios"), Path()
    if not isinstance(scenarios, str | os.PathLike):
        raise UsageError("The scenarios are a TOML file, or its content.")
    shipped = {file.stem: file for file in sorted(SHIPPED.iterdir())}
    path = Path(scenarios) if Path(scenarios).is_file() else shipped.get(str(scenarios))
    if path is None:
        raise InputError(
            f"There is no file {scenarios}. The shipped scenarios are {', '.join(shipped)}."
        )
    return check_document(Grid, read_toml(path), scenarios), path.parent
