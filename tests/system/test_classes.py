"""The quick decorator, against the standard one."""

import dataclasses
import inspect
from dataclasses import field

import pytest

from oddsmill.system import classes


def behaviour(decorator, settings):
    @decorator(**settings)
    class Base:
        a: int
        b: tuple = field(default_factory=tuple, repr=False)
        note: str = field(default="", compare=False, kw_only=True)

    @decorator(**settings)
    class Record(Base):
        c: float = 0.5
        twice: int = field(init=False)
        empty: frozenset = field(init=False, default_factory=frozenset)

        def __post_init__(self):
            vars(self)["twice"] = 2 * self.a

    def outcome(action):
        try:
            return action()
        except (TypeError, AttributeError) as error:
            return type(error)

    one = Record(a=1, note="x")
    actions = [
        lambda: [(each.name, each.kind) for each in inspect.signature(Record).parameters.values()],
        lambda: (repr(one), repr(Base(a=1)), dataclasses.asdict(one)),
        lambda: vars(dataclasses.replace(one, a=4, b=(1,))),
        lambda: vars(Record(1, (2,), 3.0)),
        lambda: Record(1, (2,), 3.0, "x"),
        lambda: Record(),
        lambda: Record(a=1, twice=2),
        lambda: [one == other for other in (one, Record(a=1), Record(a=2), Base(a=1), 1)],
        lambda: len({one, Record(a=1), Record(a=1, b=(1,))}),
        lambda: setattr(one, "a", 2),
        lambda: delattr(one, "c"),
        lambda: setattr(one, "other", 2),
        lambda: setattr(type("Plain", (Record,), {})(a=1), "other", 2),
        lambda: setattr(type("Plain", (Record,), {})(a=1), "a", 2),
    ]
    return list(map(outcome, actions))


@pytest.mark.parametrize(
    "settings", [{}, {"frozen": True}, {"frozen": True, "eq": False}, {"kw_only": True}]
)
def test_a_class_behaves_as_a_standard_dataclass_does(settings):
    assert behaviour(classes.dataclass, settings) == behaviour(dataclasses.dataclass, settings)


def test_a_class_keeps_the_methods_that_it_defines():
    @classes.dataclass(frozen=True)
    class Secret:
        password: str

        def __repr__(self):
            return "hidden"

    assert repr(Secret("a")) == "hidden"
