"""Kill nightly runs at random moments, fill the disk and lock the folder. Check every result.

Each round changes the store, starts a run, and stops it. The folder must then hold last night's
result or tonight's, and the next run must equal a plain NumPy computation. The folder keeps a few
nights, so each run prunes one. Some rounds stop a run that holds its night, or `accept`. Every kept
or held night is checked in the same way.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

import oddsmill

EFFECTS = {"none": 0.0, "round": 0.4, "spiculated": 2.5}
MODEL = {"format": 1, "intercept": -4, "terms": [{"column": "margins", "levels": EFFECTS}]}
PUBLISHING = ("os.link", "os.rename", "os.remove", "os.rmdir")
FILES, MOST_ROWS, NIGHTS, NOBODY = 12, 200_000, 3, 65534
# A kill comes at one of so many changes to the folders, which is about as many as there are.
STEPS = {"kill while publishing": 280, "kill while holding": 150, "kill while accepting": 390}
# A night with an alert is never published unasked, and a held one is never lost.
FORBIDDEN = {("kill while holding", "tonight's"), ("kill while accepting", "last night's")}
KILLS = ("kill", *STEPS)


class Registry:
    """A store that changes every night, and a result folder."""

    def __init__(self, root: Path, out: Path, chance: random.Random) -> None:
        self.root, self.out, self._chance, self._next_id = root, out, chance, 0
        self._frames: dict[int, pl.DataFrame] = {}
        self.nights: list[pl.DataFrame] = []  # what the folder should keep, oldest first
        self._spoilt = 2 * FILES
        (root / "records").mkdir()
        (root / "model.json").write_text(json.dumps(MODEL))
        for number in range(FILES):
            self._write(number)

    def change(self) -> None:
        for number in self._chance.sample(range(2 * FILES), 8):
            if number in self._frames and len(self._frames) > FILES and self._chance.random() < 0.5:
                del self._frames[number]
                (self.root / "records" / f"{number}.parquet").unlink()
            else:
                self._write(number)

    def spoil(self) -> None:
        """Add a file of one level, which raises an alert. It differs from the last such file.

        It is long enough to show among the night's other new records.
        """
        self._spoilt += 1
        self._write(self._spoilt, np.eye(4)[self._spoilt % 3], 4 * MOST_ROWS)

    def mend(self) -> None:
        if self._frames.pop(self._spoilt, None) is not None:
            (self.root / "records" / f"{self._spoilt}.parquet").unlink()

    def expected(self) -> pl.DataFrame:
        frame = pl.concat(self._frames[number] for number in sorted(self._frames))
        log_odds = frame["margins"].replace_strict(EFFECTS, default=np.nan).to_numpy() - 4
        return frame.select("id", risk=1 / (1 + np.exp(-log_odds)))

    def check(self, tonight: pl.DataFrame) -> str:
        """Return what the folder holds, once each of its nights has proved whole."""
        runs = pl.DataFrame(oddsmill.history(self.out).runs).filter("kept")
        held = runs.filter(status="held")["run"].to_list()
        kept = runs.filter(pl.col("status") != "held")["run"].to_list()
        is_new = self.holds(tonight)
        if is_new and not (self.nights and tonight.equals(self.nights[-1])):  # A retry adds none.
            self.nights = [*self.nights, tonight][-NIGHTS:]
        pairs = [*zip(self.nights, kept, strict=True), *((tonight, run) for run in held)]
        if not (all(self.holds(*pair) for pair in pairs) and oddsmill.verify(self.out)):
            raise SystemExit("A night is torn.")
        return "tonight's" if is_new else "last night's" + ", tonight's held" * len(held)

    def holds(self, expected: pl.DataFrame, run: str | None = None) -> bool:
        found = pl.DataFrame(oddsmill.read(self.out, run=run))
        rejected = oddsmill.read(self.out, "rejected", run=run)
        return (
            found["id"].equals(expected["id"])
            and np.allclose(found["risk"].to_numpy(), expected["risk"], 1e-14, 0, equal_nan=True)
            and len(rejected) == expected["risk"].is_nan().sum()
        )

    def _write(
        self, number: int, shares: Sequence[float] = (0.6, 0.3, 0.0999, 0.0001), rows: int = 0
    ) -> None:
        rows = rows or self._chance.randrange(MOST_ROWS // 10, MOST_ROWS)
        generator = np.random.default_rng(self._chance.getrandbits(32))
        codes = generator.choice(4, rows, p=shares)
        ids = pl.int_range(self._next_id, self._next_id + rows, eager=True)
        frame = pl.DataFrame(
            {"id": ids, "margins": pl.Series([*EFFECTS, "other"]).gather(codes), "site": "a"}
        )
        frame.write_parquet(self.root / "records" / f"{number}.parquet")
        self._frames[number], self._next_id = frame, self._next_id + rows


def score(root: Path, out: Path, hold: bool = False) -> oddsmill.Result:
    options = {"model": root / "model.json", "key": "id", "history": NIGHTS, "hold": hold}
    try:
        return oddsmill.score(root / "records", out=out, **options)
    except oddsmill.HeldError as held:
        return held.result


def victim(root: Path, out: Path, fault: str, amount: int) -> None:
    """Load everything first, so that the fault meets the run and not the start-up."""
    with tempfile.TemporaryDirectory() as scratch:
        first = min((root / "records").iterdir())
        oddsmill.score(first, model=root / "model.json", key="id", out=scratch)
        oddsmill.history(scratch)
        accept = oddsmill.accept

    def die_at_a_step(event: str, _: object) -> None:
        nonlocal amount
        amount -= event in PUBLISHING
        if amount < 0 and event in PUBLISHING:
            os.kill(os.getpid(), signal.SIGKILL)

    if fault in STEPS:
        sys.addaudithook(die_at_a_step)
    elif fault == "file size limit":
        resource.setrlimit(resource.RLIMIT_FSIZE, (amount, amount))
    elif fault == "unwritable folder" and os.geteuid() == 0:
        os.setuid(NOBODY)
    print("ready", flush=True)
    try:
        accept(out) if fault == "kill while accepting" else score(root, out, "holding" in fault)
    except oddsmill.OutputError as error:
        sys.exit(str(error))


@contextlib.contextmanager
def hardship(fault: str, out: Path, amount: int):
    ballast = out.with_name("ballast")
    if fault == "full disk":
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(out).free - amount)
    if fault == "unwritable folder":
        out.chmod(0o555)
    try:
        yield
    finally:
        out.chmod(0o755)
        ballast.unlink(missing_ok=True)


def strike(registry: Registry, fault: str, seconds: float, chance: random.Random) -> str:
    """Return how the run ended."""
    amount = chance.randrange(STEPS.get(fault, MOST_ROWS))
    words = [__file__, "--victim", registry.root, registry.out, fault, amount]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        hardship(fault, registry.out, amount),
        subprocess.Popen([sys.executable, *map(str, words)], **pipes) as child,
    ):
        if child.stdout.readline() and fault == "kill":
            time.sleep(chance.uniform(0, seconds))
            child.kill()
        complaint = child.communicate()[1]
    if fault.startswith("kill") and child.returncode in (0, -signal.SIGKILL):
        return "killed" if child.returncode else "finished first"
    if child.returncode == 1 and complaint.startswith("Cannot write to"):
        return "refused"
    raise SystemExit(f"{fault}: status {child.returncode}\n{complaint}")


def run_rounds(root: Path, arguments: argparse.Namespace, out: Path) -> collections.Counter:
    chance, outcomes = random.Random(arguments.seed), collections.Counter()
    registry = Registry(root, out, chance)
    for _ in range(NIGHTS):
        registry.change()
        score(root, out)
        registry.check(registry.expected())
    others = ["file size limit", "unwritable folder", *["full disk"] * bool(arguments.small_disk)]
    others, kills, seconds = others * max(arguments.kills // 40, 1), 0, 0.03
    while others or kills < arguments.kills:
        fault = others.pop() if others else KILLS[kills % len(KILLS)]
        # A file of the user's own makes a run move its parts in, and not swap the folder.
        (out / "notes.txt").unlink(missing_ok=True)
        if chance.random() < 0.5:
            (out / "notes.txt").write_text("mine")
        registry.mend()
        registry.change()
        if fault in ("kill while holding", "kill while accepting"):
            registry.spoil()
        if fault == "kill while accepting" and not score(root, out, hold=True).summary.held:
            raise SystemExit("A night with an alert was published.")
        after, ending = registry.expected(), strike(registry, fault, seconds, chance)
        kills += ending == "killed"
        left = registry.check(after)
        if (fault, left) in FORBIDDEN:
            raise SystemExit(f"{fault} left {left} result.")
        summary = score(root, out).summary
        hidden = {path.name for path in (*out.glob(".*"), *out.parent.glob(".*"))}
        if registry.check(after) != "tonight's" or hidden != {".oddsmill-lock"}:
            raise SystemExit(f"After {fault}, the next run is wrong or untidy: {hidden}")
        outcomes[fault, ending, left, "resumed" if summary.work.resumed_rows else ""] += 1
        if summary.work.scored_files > 4:
            seconds = 1.2 * summary.seconds
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", help="a folder on a spare file system, to be filled")
    parser.add_argument("--victim", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.victim:
        root, out, fault, amount = arguments.victim
        return victim(Path(root), Path(out), fault, int(amount))
    with (
        tempfile.TemporaryDirectory() as root,
        tempfile.TemporaryDirectory(dir=arguments.small_disk) as disk,
    ):
        for folder in (root, disk):
            Path(folder).chmod(0o755)
        outcomes = run_rounds(Path(root), arguments, Path(disk, "scores"))
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:4}  {', '.join(filter(None, outcome))}")
    return print("No torn result, and no lost or doubled row.")


if __name__ == "__main__":
    main()
