"""The column that names each record. A run without one imports no more than this."""

from collections.abc import Callable
from typing import Any, TypeVar

from oddsmill.engine.engine import Engine
from oddsmill.engine.runs import Run
from oddsmill.options.scoring import ScoreOptions
from oddsmill.sources.partitions import Partition

Outcome = TypeVar("Outcome")


class NoKey:
    """What a pass that scores has to do with keys. See `KeyCheck`."""

    indexer: Any = None

    def add(self, partition: Partition, indexed: Any) -> None:
        """Take what the `indexer` made of a partition."""

    def around(self, score: Callable[[], Outcome]) -> Outcome:
        return score()


def start_check(options: ScoreOptions, engine: Engine, run: Run) -> NoKey:
    if not options.key:
        return NoKey()
    from oddsmill.scoring.keys.checking import KeyCheck

    return KeyCheck(options, engine, run)
