"""ROC areas, threshold sweeps and the bootstrap, on synthetic risks with no ties."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import oddsmill
from benchmarks.comparisons import Comparison, print_target
from oddsmill.benchmarking.timing import Race

MILLION = 1_000_000
GROUPS = 1000
SHARES = (0.01, 0.5)
THRESHOLDS = np.linspace(0, 1, 1001).tolist()
REPLICATES, RIVAL_REPLICATES = 1000, 100


def draw(rows: int, share: float, seed: int = 2009) -> pl.DataFrame:
    """Return true risks from a binormal classifier whose area is 0.86."""
    generator = np.random.default_rng(seed)
    cancer = generator.random(rows) < share
    log_odds = 1.5 * generator.normal(1.5 * cancer) - 1.125 + np.log(share / (1 - share))
    return pl.DataFrame({"cancer": cancer, "risk": 1 / (1 + np.exp(-log_odds))})


def comparisons(rows: int | None) -> Iterator[Comparison]:
    large = rows or 10 * MILLION
    for share in SHARES:
        yield from (_areas(size, share) for size in (large // 100, large // 10, large))
    # With many cases, rapidstats takes most of a minute for ten million.
    yield from (_sweeps(large // 10, share) for share in SHARES)
    yield _sweeps(large, SHARES[0])


def bootstraps(rows: int | None) -> Iterator[Comparison]:
    return (_bootstraps(rows or MILLION, share) for share in SHARES)


def intervals(out: Path, rows: int, repeats: int) -> None:
    """Time the default `evaluate` against one with `bootstrap=0`, in a warm process."""
    for share in SHARES:
        job = {"records": draw(rows, share), "outcome": "cancer", "scores": "risk", "quiet": True}
        ways = {
            name: lambda _, job=job | options: oddsmill.evaluate(**job)
            for name, options in (("bootstrap=0", {"bootstrap": 0}), ("the default", {}))
        }
        race = Race(ways, out)
        assert race.run("bootstrap=0").auc == race.run("the default").auc
        race.repeat(list(ways), repeats)
        print(f"\n### evaluate on {rows:,} records in memory, {share:.0%} cases\n")
        for name in ways:
            print(f"- seconds with {name}: {race.median(name):.3f}")
        ratio = race.median("the default") / race.median("bootstrap=0")
        print_target("the default over bootstrap=0", ratio, most=3)


def groups(out: Path, rows: int, repeats: int) -> None:
    """Time `evaluate` with no groups, with one, and with 1,000 of unequal sizes in no order."""
    generator = np.random.default_rng(0)
    sizes, patients = generator.lognormal(0, 1, GROUPS), np.arange(rows) // 3
    sites = generator.choice(GROUPS, rows, p=sizes / sizes.sum())[patients]
    names = pl.Series([f"site {number}" for number in range(GROUPS)])
    frame = draw(rows, SHARES[0]).with_columns(
        one=pl.lit(names[0]), many=names.gather(sites), patient=patients
    )

    def area(by: str | None, patient: str | None) -> object:
        job = {"outcome": "cancer", "scores": "risk", "quiet": True}
        found = oddsmill.evaluate(frame, by=by, patient=patient, **job)
        return found["groups" if by else "auc"]["auc"][0].as_py()

    for patient in (None, "patient"):
        ways = {
            name: lambda _, by=by, patient=patient: area(by, patient)
            for name, by in (("no groups", None), ("one group", "one"), ("1,000 groups", "many"))
        }
        race = Race(ways, out, time.process_time)
        for name, members in zip(ways, (frame, frame, frame.filter(many=names[0])), strict=True):
            expected = numpy_area(members["cancer"].to_numpy(), members["risk"].to_numpy())
            np.testing.assert_allclose(race.run(name), expected, rtol=0, atol=1e-12)
        race.repeat(list(ways), repeats)
        print(f"\n### evaluate on {rows:,} records, {'by patient' if patient else 'independent'}\n")
        for name in ways:
            print(f"- processor seconds with {name}: {race.median(name):.2f}")
        ratio = race.median("1,000 groups") / race.median("one group")
        print_target("1,000 groups over one", ratio, most=2)


def build_store(folder: Path, rows: int) -> None:
    """Write a store with 1% cases, unless it is there.

    A patient has three rows: adjacent in the column `adjacent`, and far apart in `scattered`,
    which `text` spells as a letter and ten digits, and `random` as 16 hexadecimal digits.
    """
    if not (folder / "_done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for number, first in enumerate(range(0, rows, MILLION)):
            frame = draw(min(MILLION, rows - first), SHARES[0], number)
            places = first + np.arange(len(frame))
            frame = frame.with_columns(
                adjacent=places // 3,
                scattered=places * 7_919_003 % rows // 3,
                month=places * 12 // rows,
            ).with_columns(text=pl.format("P{}", pl.col("scattered") + 10**9))
            spelled = frame["scattered"].hash().to_numpy().tobytes().hex().encode()
            frame = frame.with_columns(random=pl.Series(np.frombuffer(spelled, "S16")).cast(str))
            frame.write_parquet(folder / f"part-{number}.parquet")
        (folder / "_done").touch()


def check_store(folder: Path, out: Path) -> None:
    """Raise unless the published area equals that from sorting every score."""
    records = pl.read_parquet(folder / "*.parquet", columns=["cancer", "risk"])
    expected = numpy_area(records["cancer"].to_numpy(), records["risk"].to_numpy())
    np.testing.assert_allclose(oddsmill.read(out).auc["auc"], expected, rtol=0, atol=1e-14)


def numpy_area(cancer: np.ndarray, risks: np.ndarray) -> float:
    cases, controls = risks[cancer], risks[~cancer]
    cases.sort()
    controls.sort()
    twice = sum(np.searchsorted(controls, cases, side).sum() for side in ("left", "right"))
    return twice / (2 * len(cases) * len(controls))


def _areas(rows: int, share: float) -> Comparison:
    """Only oddsmill's time includes an interval."""
    import polars_ds
    import rapidstats
    import scors

    frame = draw(rows, share)
    cancer, risks = frame["cancer"].to_numpy(), frame["risk"].to_numpy()
    counted = frame.cast({"cancer": pl.UInt32})
    ways = {
        "oddsmill": lambda: oddsmill.roc(cancer, risks).auc.value,
        "rapidstats": lambda: rapidstats.metrics.roc_auc(frame["cancer"], frame["risk"]),
        "scors": lambda: scors.roc_auc(cancer, risks),
        "polars-ds": lambda: counted.select(polars_ds.query_roc_auc("cancer", "risk")).item(),
        "numpy": lambda: numpy_area(cancer, risks),
    }
    targets = {("rapidstats",): 20 if share < 0.5 else 5, ("scors", "polars-ds", "numpy"): 2}
    return Comparison(f"ROC area of {rows:,} scores, {share:.0%} cases", ways, 1e-9, targets)


def _sweeps(rows: int, share: float) -> Comparison:
    """The rivals sweep one prevalence. oddsmill sweeps 100, of which the first is compared."""
    import rapidstats

    frame = draw(rows, share)
    cancer, risks = frame["cancer"].to_numpy(), frame["risk"].to_numpy()
    grid = {"thresholds": THRESHOLDS, "prevalences": np.linspace(share, 0.2, 100)}
    # rapidstats gives no row for a threshold above every risk.
    reached = np.searchsorted(THRESHOLDS, risks.max())

    def with_oddsmill() -> object:
        found = oddsmill.sweep(
            frame, outcome="cancer", scores="risk", from_prevalence=share, quiet=True, **grid
        )
        return [found.sweep[name][:reached].to_numpy() for name in ("tp", "fp")]

    def with_rapidstats() -> object:
        found = rapidstats.metrics.confusion_matrix_at_thresholds(
            frame["cancer"], frame["risk"], THRESHOLDS, metrics=["tp", "fp"], strategy="cum_sum"
        ).sort("threshold")
        return [found.filter(metric=name)["value"][:reached] for name in ("tp", "fp")]

    def with_numpy() -> object:
        classes = (np.sort(risks[cancer]), np.sort(risks[~cancer]))
        return [len(risks) - np.searchsorted(risks, THRESHOLDS[:reached]) for risks in classes]

    ways = {"oddsmill": with_oddsmill, "rapidstats": with_rapidstats, "numpy": with_numpy}
    targets = {("rapidstats",): 20}
    return Comparison(f"Sweep of {rows:,} risks, {share:.0%} cases", ways, 0, targets)


def _bootstraps(rows: int, share: float) -> Comparison:
    import rapidstats

    frame = draw(rows, share)
    cancer, risks = frame["cancer"].to_numpy(), frame["risk"].to_numpy()

    def with_oddsmill() -> object:
        return np.quantile(oddsmill.roc(cancer, risks).bootstrap(REPLICATES), [0.025, 0.975])

    def with_rapidstats() -> object:
        # Of its two ways to draw, this is the faster.
        drawing = rapidstats.Bootstrap(RIVAL_REPLICATES, sampling_method="poisson", seed=0)
        return drawing.roc_auc(frame["cancer"], frame["risk"])[::2]

    return Comparison(
        f"{REPLICATES:,} bootstrap areas of {rows:,} scores, {share:.0%} cases",
        {"oddsmill": with_oddsmill, "rapidstats": with_rapidstats},
        tolerance=oddsmill.roc(cancer, risks).auc.se,
        targets={("rapidstats",): 100} if share < 0.5 else {},
        parts={"rapidstats": REPLICATES / RIVAL_REPLICATES},
    )
