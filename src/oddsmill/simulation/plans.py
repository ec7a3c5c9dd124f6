"""What a sweep runs. Each kind of study has a planner, whose plan becomes a table of the result."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, get_args, get_type_hints

import polars as pl
import xxhash

from oddsmill.engine.runs import Run
from oddsmill.kernels.arrays import Floats
from oddsmill.system.classes import dataclass


class Experiment(Protocol):
    """One scenario, ready to run. It is sent to the workers, so it must pickle."""

    @property
    def key(self) -> Any:
        """Its `repr` covers all that the measures depend on. A run resumes only the same key."""

    @property
    def exact(self) -> Mapping[str, float]:
        """The true values of the measures that have one, and the `Measures.facts`."""

    @property
    def cost(self) -> float:
        """Of a replicate, in rough nanoseconds."""

    def run(self, first: int, count: int) -> Floats:
        """Return a row of measures for each replicate, with NaN for any that it lacks."""


@dataclass(frozen=True)
class Measures:
    """Each of `names` gets its mean over the replicates, and that mean's error as NAME_mcse."""

    names: tuple[str, ...]
    exact: tuple[str, ...] = ()  # these also get NAME_exact
    spreads: tuple[str, ...] = ()  # these also get NAME_sd and NAME_sd_mcse
    facts: tuple[str, ...] = ()  # columns that are copied from `Experiment.exact`
    # Columns that count the replicates which have a measure.
    counts: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        return [*self.names, *(f"{name}_sd" for name in self.spreads)]


@dataclass(frozen=True)
class Plan:
    """`points` are dataclasses of one type, with a field `records`. Each has an experiment."""

    points: Sequence[Any]
    experiments: Sequence[Experiment]

    def describe(self) -> pl.DataFrame:
        kind = type(self.points[0])
        hints, types = get_type_hints(kind), {str: pl.String, int: pl.Int64, bool: pl.Boolean}
        schema = {
            name: types.get((*get_args(hints[name]), hints[name])[0], pl.Float64)
            for name in (field.name for field in dataclasses.fields(kind))
        }
        rows = [tuple(vars(point).values()) for point in self.points]
        frame = pl.DataFrame(rows, schema, orient="row")
        return frame.select(pl.int_range(pl.len(), dtype=pl.Int64).alias("scenario"), pl.all())


class Planner(Protocol):
    """It is made before the run starts, from the grid and the `Pools`, and requests its pools."""

    table: str  # has a row for each scenario
    replicates_table: str
    measures: Measures

    def plan(self, run: Run) -> Plan: ...

    def notes(self, table: pl.DataFrame) -> list[str]:
        """Say what a reader of the finished table should know."""


def stream_key(*facts: Any) -> int:
    """Return an int64 for `kernels.random.key_stream`. Give the seed, and no name or neighbour."""
    rounded = tuple(f"{fact:.12g}" if isinstance(fact, float) else fact for fact in facts)
    return xxhash.xxh3_64_intdigest(repr(rounded).encode()) - 2**63
