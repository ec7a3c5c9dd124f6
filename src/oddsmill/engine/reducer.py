"""What a verb does with a batch of records, and how two states merge."""

import abc
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from oddsmill.engine.account import Account
from oddsmill.model.basis import Term
from oddsmill.sources.batch import Batch

State = TypeVar("State")
Item = TypeVar("Item")


class Reducer(abc.ABC, Generic[State]):
    """It is sent to the workers, and its states come back, so both must pickle."""

    label: str | None = "Reading"  # for the progress bar, if there is to be one
    # Every term that it gives to a batch, in order, so that each column is read once.
    terms: Sequence[Term] = ()
    uses_pages = True
    # About how many numbers a state holds. Large states each take several partitions.
    state_size = 0

    @abc.abstractmethod
    def reduce(self, batch: Batch) -> State:
        """Summarise a batch. Rows that cannot be used go to `batch.faults`."""

    def merge(self, earlier: State, later: State) -> State:
        """Join the states of consecutive rows. The result must not depend on where they are cut."""
        return earlier + later  # type: ignore[operator, no-any-return]

    def add(self, state: State, batch: Batch) -> State:
        """Do as `reduce` and `merge`, for a state that is too large to make for each batch."""
        return self.merge(state, self.reduce(batch))


class Accounting(Reducer[State]):
    """The reducer of the one pass that lists the rows set aside, and shows that none is lost."""

    use = "used"  # what is done with a row, for messages

    @abc.abstractmethod
    def rows_used(self, state: State) -> int:
        """Count the rows that a state holds, from the state itself."""

    def rows_at_fault(self, account: Account) -> int:
        """Count the rows that `max_rejected` limits."""
        return account.at_fault

    def remedies(self, account: Account) -> list[str]:
        """Return sentences on how rows that were set aside might be used, the likeliest first."""
        return []


class Gather(Reducer[list[Item]]):
    """Lists what a function makes of each batch."""

    def __init__(self, read: Callable[[Batch], Item], label: str | None = "Reading") -> None:
        self._read, self.label = read, label

    def reduce(self, batch: Batch) -> list[Item]:
        return [self._read(batch)]
