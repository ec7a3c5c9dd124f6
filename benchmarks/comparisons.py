"""Time several ways to one answer in a warm process, taking turns."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oddsmill.benchmarking.timing import Race

# Quick comparisons get more rounds.
SECONDS = 3


@dataclass(frozen=True)
class Comparison:
    """Each way returns numbers, which must equal oddsmill's within `tolerance`."""

    name: str
    ways: Mapping[str, Callable[[], object]]
    tolerance: float
    # The least speed-up over the fastest of some ways.
    targets: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    # A slow way does one part in so many of the work, and its time is scaled up.
    parts: Mapping[str, float] = field(default_factory=dict)
    # These take minutes, so their first run is timed and is the only one.
    once: tuple[str, ...] = ()
    # Some ways leave threads spinning, so each waits for those of the last.
    waits: bool = False
    # Turns what oddsmill returns into those numbers, outside the timing.
    read: Callable[[Any], object] = np.asarray


class _WaitingRace(Race):
    """OpenBLAS's threads spin for 0.1 s after a call, which takes a core from the next way."""

    def clear(self) -> None:
        super().clear()
        for _ in range(100):
            used = time.process_time()
            time.sleep(0.01)
            if time.process_time() - used < 0.002:
                return


def compare(comparison: Comparison, out: Path, repeats: int) -> None:
    kind = _WaitingRace if comparison.waits else Race
    race = kind({name: lambda _, way=way: way() for name, way in comparison.ways.items()}, out)
    expected = comparison.read(race.run("oddsmill"))
    for name in [name for name in race.ways if name != "oddsmill"]:
        found, tolerance = race.run(name), comparison.tolerance
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=name)
    race.repeat([name for name in race.ways if name not in comparison.once], repeats, SECONDS)
    seconds = {name: race.median(name) * comparison.parts.get(name, 1) for name in race.ways}
    print(f"\n### {comparison.name}\n\n| way | warm, s | ratio |\n|---|---|---|")
    for name, median in seconds.items():
        print(f"| {name} | {median:.3g} | {median / seconds['oddsmill']:.1f} |")
    print()
    for rivals, least in comparison.targets.items():
        ratio = min(seconds[name] for name in rivals) / seconds["oddsmill"]
        print_target(f"speed-up over {', '.join(rivals)}", ratio, least=least)


def print_target(name: str, value: float, least: float = 0, most: float = float("inf")) -> None:
    bound = f"at least {least}" if least else f"at most {most}"
    verdict = "met" if least <= value <= most else "MISSED"
    print(f"- {name}: {value:.2f} ({bound}: {verdict})", flush=True)
