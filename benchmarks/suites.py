"""What is timed, and the targets."""

from dataclasses import dataclass, replace

MILLION = 1_000_000
RIVALS = ("polars", "duckdb", "scikit-learn")


@dataclass(frozen=True)
class Case:
    """A store, the ways to time on it, and the least speed-up over the fastest rival."""

    rows: int
    mix: str = "sparse"
    writer: str = "pyarrow"
    values: str = "text"
    rows_per_file: int = MILLION
    ways: tuple[str, ...] = ("oddsmill", "polars", "duckdb", "floor")
    warm_target: float | None = None
    whole_target: float | None = None

    @property
    def name(self) -> str:
        files = -(-self.rows // self.rows_per_file)
        kind = "continuous" if self.values == "continuous" else f"{self.mix}-{self.values}"
        return f"{kind}-{self.writer}-{self.rows}-rows-{files}-files"


def _both_writers(*cases: Case) -> list[Case]:
    return [replace(case, writer=writer) for case in cases for writer in ("pyarrow", "polars")]


EVERY_WAY = ("oddsmill", "oddsmill-no-drift", "oddsmill-polars-decoder", *RIVALS, "floor")
NO_FLOOR = ("oddsmill", "polars", "duckdb")
SUITES = {
    "main": _both_writers(
        Case(10 * MILLION, "sparse", ways=EVERY_WAY, warm_target=4),
        Case(10 * MILLION, "dense", ways=EVERY_WAY, warm_target=3),
    ),
    "large": _both_writers(
        Case(100 * MILLION, "sparse", whole_target=3),
        Case(100 * MILLION, "dense", whole_target=3),
    ),
    "types": _both_writers(
        Case(10 * MILLION, "sparse", values="integer", warm_target=2),
        Case(10 * MILLION, "dense", values="integer", warm_target=2),
        Case(10 * MILLION, values="continuous", warm_target=1),
    ),
    "layouts": _both_writers(
        Case(10 * MILLION, rows_per_file=10 * MILLION, ways=NO_FLOOR),
        Case(10 * MILLION, rows_per_file=1000, ways=NO_FLOOR),
    ),
    "workers": _both_writers(
        Case(10 * MILLION, "sparse", ways=("oddsmill", "oddsmill-one-worker")),
        Case(10 * MILLION, "dense", ways=("oddsmill", "oddsmill-one-worker")),
    ),
    "start-up": [Case(1000, ways=NO_FLOOR)],
}
